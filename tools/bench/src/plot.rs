//! Figures as bar charts, in SVG.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::{Figure, Kind, Spread, table};

// In pixels.
const WIDTH: u32 = 900;
const ROW: u32 = 30;
const NAMES: u32 = 350;
const VALUES: u32 = 80;
const LEGEND: u32 = 36;
const AXIS: u32 = 50;

const MET: RGBColor = RGBColor(0x8f, 0xb8, 0xde);
const MISSED: RGBColor = RGBColor(0xf0, 0xa8, 0x60);
const TARGET: RGBColor = RGBColor(0xc0, 0x20, 0x30);
const PAPER: RGBColor = RGBColor(0x20, 0x60, 0x30);
const GRID: RGBColor = RGBColor(0xe0, 0xe0, 0xe0);

/// What the bars of a kind of figure show, if it has a plot.
pub fn title(kind: Kind) -> Option<&'static str> {
    match kind {
        Kind::Instructions => Some("Instructions, as a fraction of those of Arm's firmware"),
        Kind::SpeedUp => Some("Times as fast"),
        Kind::Overhead => Some("Times as long in a realm"),
        Kind::Model => Some("Times as many cycles with the engine, in the model"),
        Kind::Share | Kind::Pal => None,
    }
}

/// A figure on the plot's scale.
struct Bar<'a> {
    figure: &'a Figure,
    value: Spread,
    target: Option<f64>,
    label: String,
}

impl<'a> Bar<'a> {
    fn new(figure: &'a Figure) -> Self {
        let Spread { low, median, high } = figure.value();
        let (scale, label) = match figure.kind {
            Kind::Instructions => (figure.baseline[0], table::number(median)),
            _ => (1.0, format!("{median:.2}")),
        };
        let value = Spread { low: low / scale, median: median / scale, high: high / scale };
        Self { figure, value, target: figure.target.map(|target| target / scale), label }
    }

    fn reach(&self) -> f64 {
        let published = self.figure.published.iter().map(|paper| paper.overhead);
        published.chain(self.target).fold(self.value.high, f64::max)
    }
}

/// The plot of figures that are all of one kind, unless there are none or it has no plot.
pub fn draw(figures: &[&Figure]) -> Result<Option<String>> {
    let Some(title) = figures.first().and_then(|figure| title(figure.kind)) else {
        return Ok(None);
    };
    let bars: Vec<Bar> =
        figures.iter().copied().filter(|it| !it.stands_alone()).map(Bar::new).collect();
    let mut svg = String::new();
    let height = LEGEND + ROW * bars.len() as u32 + AXIS;
    let area = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
    area.fill(&WHITE)?;
    draw_legend(&area, &bars)?;
    draw_bars(&area, &bars, title)?;
    area.present()?;
    drop(area);
    Ok(Some(svg))
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

fn text(anchor: HPos) -> TextStyle<'static> {
    TextStyle::from(("sans-serif", 16)).pos(Pos::new(anchor, VPos::Center))
}

fn draw_bars(area: &Area, bars: &[Bar], title: &str) -> Result<()> {
    let end = 1.05 * bars.iter().map(Bar::reach).fold(1.0, f64::max);
    let mut chart = ChartBuilder::on(area)
        .margin_top(LEGEND)
        .margin_left(NAMES)
        .margin_right(VALUES)
        .x_label_area_size(AXIS)
        .build_cartesian_2d(0.0..end, bars.len() as f64..0.0)?;
    let mut mesh = chart.configure_mesh();
    mesh.disable_y_mesh().max_light_lines(0).bold_line_style(GRID);
    mesh.x_desc(title).label_style(("sans-serif", 16)).draw()?;

    let plot = chart.plotting_area();
    for (row, bar) in bars.iter().enumerate() {
        let y = row as f64 + 0.5;
        let at = |x| EmptyElement::at((x, y));
        let Spread { low, median, high } = bar.value;
        let colour = if bar.figure.is_met() { MET } else { MISSED };
        plot.draw(&Rectangle::new([(0.0, y - 0.33), (median, y + 0.33)], colour.filled()))?;
        plot.draw(&PathElement::new([(low, y), (high, y)], BLACK.stroke_width(2)))?;
        if let Some(target) = bar.target {
            plot.draw(&(at(target) + target_mark()))?;
        }
        for paper in &bar.figure.published {
            plot.draw(&(at(paper.overhead) + paper_mark()))?;
        }
        plot.draw(&(at(0.0) + Text::new(bar.figure.name.clone(), (-10, 0), text(HPos::Right))))?;
        plot.draw(&(at(end) + Text::new(bar.label.clone(), (8, 0), text(HPos::Left))))?;
    }
    Ok(())
}

fn target_mark() -> PathElement<(i32, i32)> {
    PathElement::new([(0, -13), (0, 13)], TARGET.stroke_width(2))
}

fn paper_mark() -> Circle<(i32, i32), i32> {
    Circle::new((0, 0), 4, PAPER.stroke_width(2))
}

fn draw_legend(area: &Area, bars: &[Bar]) -> Result<()> {
    let at = |place: i32| EmptyElement::at((NAMES as i32 + 10 + 100 * place, LEGEND as i32 / 2));
    let label = |name| Text::new(name, (16, 0), text(HPos::Left));
    let swatch = |colour: RGBColor| Rectangle::new([(-10, -8), (10, 8)], colour.filled());
    if bars.iter().any(|bar| bar.target.is_some()) {
        area.draw(&(at(0) + swatch(MET) + label("Met")))?;
        area.draw(&(at(1) + swatch(MISSED) + label("Not met")))?;
        area.draw(&(at(2) + target_mark() + label("Target")))?;
    }
    if bars.iter().any(|bar| bar.figure.ours.len() > 1) {
        let line = PathElement::new([(-10, 0), (10, 0)], BLACK.stroke_width(2));
        area.draw(&(at(3) + line + label("Range")))?;
    }
    if bars.iter().any(|bar| !bar.figure.published.is_empty()) {
        area.draw(&(at(4) + paper_mark() + label("Papers")))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::tests::report;

    #[test]
    fn a_plot_names_each_figure_and_gives_its_value() {
        let svg = draw(&report().figures(Kind::Overhead)).unwrap().unwrap();
        let lines: Vec<&str> = svg.lines().collect();
        assert!(lines.contains(&"Boot") && lines.contains(&"1.20"), "{svg}");
        assert_eq!(lines.last(), Some(&"</svg>"));
        assert_eq!(draw(&[]).unwrap(), None);
    }
}
