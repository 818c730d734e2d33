//! The results of a run, and their files.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::{Figure, Group, Kind, plot, table};

/// The version of the JSON. Raise it when a field changes its meaning or goes.
const VERSION: u64 = 1;
const FILE: &str = "results.json";

/// By how much an instruction count may pass the recorded one.
const ALLOWED_GROWTH: f64 = 0.02;

/// What some groups measured.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    version: u64,
    groups: Vec<Measurement>,
}

/// What one group measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    /// The group.
    pub group: Group,
    /// The computer that it ran on.
    pub computer: String,
    /// Its results.
    pub figures: Vec<Figure>,
}

impl Default for Report {
    fn default() -> Self {
        Self { version: VERSION, groups: Vec::new() }
    }
}

impl Report {
    /// Reads what [`Report::save`] left in `folder`. Without that, the report is empty.
    pub fn load(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let report = match fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            text => text.map_err(Into::into).and_then(|text| Self::parse(&text)),
        };
        report.with_context(|| format!("cannot read {}", path.display()))
    }

    fn parse(text: &str) -> Result<Self> {
        let version = &serde_json::from_str::<serde_json::Value>(text)?["version"];
        ensure!(version == VERSION, "its version is {version}, and only {VERSION} is known");
        let report: Self = serde_json::from_str(text)?;
        report.groups.iter().flat_map(|group| &group.figures).try_for_each(Figure::check)?;
        Ok(report)
    }

    /// Writes the JSON and the plots.
    pub fn save(&self, folder: &Path) -> Result<()> {
        let save = || -> Result<()> {
            fs::create_dir_all(folder)?;
            fs::write(folder.join(FILE), serde_json::to_string_pretty(self)? + "\n")?;
            for kind in Kind::ALL {
                if let Some(plot) = plot::draw(&self.figures(kind))? {
                    fs::write(folder.join(kind.name()).with_extension("svg"), plot)?;
                }
            }
            Ok(())
        };
        save().with_context(|| format!("cannot write the results to {}", folder.display()))
    }

    /// Adds a group's results, in place of any that it had.
    pub fn insert(&mut self, measurement: Measurement) {
        self.groups.retain(|old| old.group != measurement.group);
        self.groups.push(measurement);
        self.groups.sort_by_key(|measurement| measurement.group);
    }

    /// The figures of one kind.
    pub fn figures(&self, kind: Kind) -> Vec<&Figure> {
        let all = self.groups.iter().flat_map(|group| &group.figures);
        all.filter(|figure| figure.kind == kind).collect()
    }

    /// The table of one kind of figure, in Markdown, unless there is none.
    pub fn table(&self, kind: Kind) -> Option<String> {
        table::markdown(&self.figures(kind))
    }

    /// Where the figures of one kind were measured, and how often: a sentence for each case.
    pub fn origin(&self, kind: Kind) -> Vec<String> {
        let mut cases = BTreeMap::<_, Vec<_>>::new();
        for Measurement { group, computer, figures } in &self.groups {
            let of_kind = figures.iter().filter(|figure| figure.kind == kind);
            if let Some(rounds) = of_kind.map(|figure| figure.ours.len()).max() {
                cases.entry((rounds, computer)).or_default().push(format!("`{group}`"));
            }
        }
        let sentence = |((rounds, computer), groups): (_, Vec<_>)| {
            format!("{}: {rounds} rounds on {computer}.", groups.join(", "))
        };
        cases.into_iter().map(sentence).collect()
    }

    /// A line for each of these instruction `counts` that has grown too much, or is not in here.
    pub fn outgrown_by(&self, counts: &[Figure]) -> Vec<String> {
        let recorded = self.figures(Kind::Instructions);
        let complaint = |count: &Figure| {
            let (name, now) = (&count.name, count.value().median);
            let Some(before) = recorded.iter().find(|figure| figure.name == *name) else {
                return Some(format!("{name} has no recorded count"));
            };
            let before = before.value().median;
            (now > before * (1.0 + ALLOWED_GROWTH)).then(|| {
                let growth = 100.0 * (now / before - 1.0);
                format!("{name} takes {now} instructions, {growth:.1}% more than {before}")
            })
        };
        counts.iter().filter_map(complaint).collect()
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    fn count(name: &str, instructions: f64) -> Figure {
        Figure::new(Kind::Instructions, name, 150.0, "instructions", [&[instructions], &[300.0]])
    }

    fn measurement(group: Group, figure: Figure) -> Measurement {
        Measurement { group, computer: "an abacus".into(), figures: vec![figure] }
    }

    /// A report with one count and one overhead.
    pub fn report() -> Report {
        let boot = Figure::new(Kind::Overhead, "Boot", 1.15, "s", [&[2.2, 2.6], &[2.0, 2.0]]);
        let mut report = Report::default();
        report.insert(measurement(Group::Boot, boot.beside(&[("PEF", 1.16)])));
        report.insert(measurement(Group::Calls, count("call", 100.0)));
        report
    }

    #[test]
    fn a_report_comes_back_as_it_was_saved() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(Report::load(folder.path()).unwrap(), Report::default());
        report().save(folder.path()).unwrap();
        assert_eq!(Report::load(folder.path()).unwrap(), report());
    }

    #[test]
    fn another_version_and_a_damaged_file_are_refused() {
        let error = Report::parse(r#"{"version": 2, "other": []}"#).unwrap_err();
        assert!(error.to_string().contains("version is 2"), "{error}");
        let whole = serde_json::to_string(&report()).unwrap();
        for text in ["", "[]", &whole[..50], &whole.replace("[100.0]", "[]")] {
            assert!(Report::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn measuring_a_group_again_leaves_the_others() {
        let mut changed = report();
        changed.insert(measurement(Group::Calls, count("call", 90.0)));
        assert_eq!(changed.figures(Kind::Instructions), [&count("call", 90.0)]);
        assert_eq!(changed.figures(Kind::Overhead), report().figures(Kind::Overhead));
    }

    #[test]
    fn a_count_may_shrink_or_grow_by_two_percent_but_no_more() {
        let counts = [count("call", 50.0), count("call", 102.0), count("call", 103.0)];
        let complaints = report().outgrown_by(&counts);
        assert_eq!(complaints, ["call takes 103 instructions, 3.0% more than 100"]);
        assert_eq!(report().outgrown_by(&[count("new", 1.0)]), ["new has no recorded count"]);
    }
}
