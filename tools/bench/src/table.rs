//! Figures as Markdown tables, padded so that they read well on a terminal too.

use std::iter;

use crate::{Figure, Kind, Spread};

/// The table of figures that are all of one kind, unless there are none.
pub fn markdown(figures: &[&Figure]) -> Option<String> {
    let headings = cells(figures.first()?).into_iter().map(|cell| cell.0.to_owned()).collect();
    let texts = |figure: &&Figure| cells(figure).into_iter().map(|cell| cell.1).collect();
    let mut rows: Vec<Vec<String>> =
        iter::once(headings).chain(figures.iter().map(texts)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<usize> = (0..rows[0].len()).filter_map(width).collect();
    rows.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(text, width)| format!("| {text:width$} "));
        cells.collect::<String>() + "|\n"
    };
    Some(rows.iter().map(line).collect())
}

/// A figure's row, with the heading of each cell.
fn cells(figure: &Figure) -> Vec<(&'static str, String)> {
    let Figure { name, target, unit, .. } = figure;
    let Spread { low, median, high } = figure.value();
    let ours = Spread::of(&figure.ours).median;
    let baseline = if figure.stands_alone() { 0.0 } else { Spread::of(&figure.baseline).median };
    let met = ("Met", if figure.is_met() { "yes" } else { "**no**" }.to_owned());
    let costs = format!("{} against {} {unit}", number(ours), number(baseline));
    let target = |show: fn(f64) -> String| ("Target", target.map(show).unwrap_or_default());
    let papers = figure.published.iter().map(|p| format!("{} {:.2}", p.system, p.overhead));
    let papers = papers.collect::<Vec<_>>().join(", ");
    let ratio = |heading| {
        vec![
            ("What", name.clone()),
            (heading, format!("{median:.2}")),
            ("Range", format!("{low:.2} to {high:.2}")),
            target(|it| it.to_string()),
            met.clone(),
            ("Median costs", costs.clone()),
        ]
    };
    match figure.kind {
        Kind::Instructions => vec![
            ("Call", format!("`{name}`")),
            ("Instructions", number(median)),
            target(number),
            met,
            (
                "Arm's firmware",
                if figure.stands_alone() { "none".into() } else { number(baseline) },
            ),
        ],
        Kind::SpeedUp => ratio("Times as fast"),
        Kind::Overhead => [ratio("Times as long"), vec![("Papers", papers)]].concat(),
        Kind::Model => vec![
            ("Engine and program", name.clone()),
            ("Times as long", format!("{median:.2}")),
            ("Costs", costs),
            ("The paper's programs", papers),
        ],
        Kind::Share => vec![
            ("What", name.clone()),
            ("Share", format!("{median:.2}%")),
            target(|it| format!("{it}%")),
            met,
            ("Sizes", costs),
        ],
        Kind::Pal => vec![
            ("What", name.clone()),
            ("Cost", format!("{} {unit}", number(median))),
            target(number),
            met,
            ("Against", format!("{}: {}", figure.against, number(baseline))),
            ("The paper", figure.paper.clone()),
        ],
    }
}

/// At least three digits of a positive number, with commas between its thousands.
pub fn number(value: f64) -> String {
    if value < 100.0 && value.fract() != 0.0 {
        let decimals = (2.0 - value.log10().floor()) as usize;
        return format!("{value:.decimals$}");
    }
    let digits = format!("{value:.0}");
    let thousands = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    thousands.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::tests::report;

    #[test]
    fn numbers_keep_three_digits_and_get_commas() {
        let shown = [0.012345, 1.2345, 12.345, 99.0, 123.45, 1205.0, 21_200_000.0].map(number);
        assert_eq!(shown, ["0.0123", "1.23", "12.3", "99", "123", "1,205", "21,200,000"]);
    }

    #[test]
    fn a_ratio_is_shown_with_its_spread_its_target_and_the_papers() {
        let expected = "\
| What | Times as long | Range        | Target | Met    | Median costs     | Papers   |
| ---- | ------------- | ------------ | ------ | ------ | ---------------- | -------- |
| Boot | 1.20          | 1.10 to 1.30 | 1.15   | **no** | 2.40 against 2 s | PEF 1.16 |
";
        assert_eq!(report().table(Kind::Overhead).unwrap(), expected);
        assert_eq!(report().table(Kind::SpeedUp), None);
    }
}
