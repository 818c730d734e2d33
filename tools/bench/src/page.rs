//! `docs/performance.md`, whose tables and plots come from the recorded results.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::{Kind, Measurement, Report, plot};

/// The name of the page, and of the folder beside it that has the results.
const NAME: &str = "performance";
/// Ends the text that `<!-- bench: KIND -->` starts.
const END: &str = "<!-- end -->";

/// The page of one checkout.
pub struct Page {
    docs: PathBuf,
}

impl Page {
    /// That of the checkout which this program was built from.
    pub fn of_checkout() -> Self {
        Self { docs: Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs") }
    }

    /// The results that the page shows.
    pub fn recorded(&self) -> Result<Report> {
        Report::load(&self.docs.join(NAME))
    }

    /// Replaces the results of one group, in the JSON, the plots and the tables.
    pub fn record(&self, measurement: Measurement) -> Result<()> {
        let mut report = self.recorded()?;
        report.insert(measurement);
        let text = fill(&self.text()?, &report)?;
        report.save(&self.docs.join(NAME))?;
        fs::write(self.path(), text).with_context(|| format!("cannot write {NAME}.md"))
    }

    /// Whether the tables are those of the recorded results.
    pub fn is_current(&self) -> Result<bool> {
        let text = self.text()?;
        Ok(fill(&text, &self.recorded()?)? == text)
    }

    fn path(&self) -> PathBuf {
        self.docs.join(NAME).with_extension("md")
    }

    fn text(&self) -> Result<String> {
        fs::read_to_string(self.path()).with_context(|| format!("cannot read {NAME}.md"))
    }
}

fn fill(page: &str, report: &Report) -> Result<String> {
    Kind::ALL.into_iter().try_fold(page.to_owned(), |page, kind| {
        let start = format!("<!-- bench: {} -->", kind.name());
        let parts = page.split_once(&start).and_then(|(before, rest)| {
            let (old, after) = rest.split_once(END)?;
            (!old.contains("<!--")).then_some((before, after))
        });
        let (before, after) =
            parts.with_context(|| format!("{NAME}.md has no `{start}` with its `{END}`"))?;
        Ok(format!("{before}{start}\n\n{}\n{END}{after}", section(report, kind)))
    })
}

fn section(report: &Report, kind: Kind) -> String {
    let Some(mut text) = report.table(kind) else {
        return "`cargo xtask bench` puts the figures here.\n".into();
    };
    if matches!(kind, Kind::SpeedUp | Kind::Overhead | Kind::Pal) {
        text += &format!("\n{}\n", report.origin(kind).join("\n"));
    }
    if let Some(title) = plot::title(kind) {
        text += &format!("\n![{title}]({NAME}/{}.svg)\n", kind.name());
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::tests::report;

    fn page() -> String {
        Kind::ALL
            .map(|kind| format!("Prose.\n<!-- bench: {} -->stale{END}\n", kind.name()))
            .concat()
    }

    #[test]
    fn only_the_marked_parts_of_the_page_are_rewritten() {
        let filled = fill(&page(), &report()).unwrap();
        assert_eq!((filled.matches("Prose.\n").count(), filled.contains("stale")), (6, false));
        assert!(filled.contains(&report().table(Kind::Overhead).unwrap()), "{filled}");
        assert!(filled.contains("`boot`: 2 rounds on an abacus."), "{filled}");
        assert!(filled.contains("overhead.svg") && !filled.contains("speed-up.svg"), "{filled}");
        assert_eq!(fill(&filled, &report()).unwrap(), filled);
    }

    #[test]
    fn a_page_that_has_lost_a_mark_is_refused_and_loses_no_prose() {
        for mark in [END, "<!-- bench: share -->"] {
            assert!(fill(&page().replacen(mark, "", 1), &report()).is_err(), "{mark}");
        }
    }
}
