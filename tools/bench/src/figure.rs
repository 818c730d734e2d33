//! One row of the results: what was measured, and what it comes to.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// How a figure follows from its two costs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Our cost itself.
    Instructions,
    /// The baseline's cost over ours. Only here is more better.
    SpeedUp,
    /// Our cost over the baseline's.
    Overhead,
    /// The same, in percent.
    Share,
    /// Our cost itself, in its own unit, beside a baseline and a paper that have to be named.
    Pal,
    /// A design's cycles over those of the plain core, in the model of EDAP. It has no target.
    Model,
}

impl Kind {
    /// In the order in which they are shown.
    pub const ALL: [Self; 6] =
        [Self::Instructions, Self::SpeedUp, Self::Overhead, Self::Share, Self::Pal, Self::Model];

    /// The name of its table and its plot.
    pub fn name(self) -> &'static str {
        match self {
            Self::Instructions => "instructions",
            Self::SpeedUp => "speed-up",
            Self::Overhead => "overhead",
            Self::Share => "share",
            Self::Pal => "pal",
            Self::Model => "model",
        }
    }
}

/// Something that was measured, beside a baseline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Figure {
    /// What it is.
    pub name: String,
    /// What its value means.
    pub kind: Kind,
    /// The worst value that will do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<f64>,
    /// The unit of the costs.
    pub unit: String,
    /// Our cost in each round.
    pub ours: Vec<f64>,
    /// The baseline's cost in the same rounds. A count of instructions may have none.
    pub baseline: Vec<f64>,
    /// What the papers found for such work.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub published: Vec<Published>,
    /// What the baseline is, where the kind does not say.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub against: String,
    /// A paper's cost of such work, in words.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub paper: String,
}

/// A paper's figure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Published {
    /// The system that it describes.
    pub system: String,
    /// Its cost of protected work, over that of ordinary work.
    pub overhead: f64,
}

impl Figure {
    /// A figure with our costs and the baseline's.
    pub fn new(
        kind: Kind,
        name: &str,
        target: impl Into<Option<f64>>,
        unit: &str,
        costs: [&[f64]; 2],
    ) -> Self {
        let [ours, baseline] = costs.map(<[f64]>::to_vec);
        let (name, target, unit) = (name.to_owned(), target.into(), unit.to_owned());
        let (published, against, paper) = Default::default();
        Self { name, kind, target, unit, ours, baseline, published, against, paper }
    }

    /// Names the `baseline`, and adds what a `paper` found.
    pub fn against(self, baseline: &str, paper: &str) -> Self {
        Self { against: baseline.into(), paper: paper.into(), ..self }
    }

    /// Adds the overheads of other systems.
    pub fn beside(mut self, others: &[(&str, f64)]) -> Self {
        let published =
            others.iter().map(|&(system, overhead)| Published { system: system.into(), overhead });
        self.published.extend(published);
        self
    }

    /// Whether it is a count that has nothing to be compared with.
    pub fn stands_alone(&self) -> bool {
        self.kind == Kind::Instructions && self.baseline.is_empty()
    }

    /// Refuses costs that give no value.
    pub fn check(&self) -> Result<()> {
        let Self { name, ours, baseline, .. } = self;
        let is_paired = ours.len() == baseline.len() || self.stands_alone();
        ensure!(!ours.is_empty() && is_paired, "{name} lacks a round's cost");
        let mut numbers = ours.iter().chain(baseline).chain(&self.target);
        ensure!(
            numbers.all(|number| number.is_finite() && *number > 0.0),
            "{name} has a cost or a target that is no positive number: {ours:?}, {baseline:?}"
        );
        Ok(())
    }

    /// Each round gives a value of its own, so a slow spell of the computer slows both of its sides.
    pub fn value(&self) -> Spread {
        if self.stands_alone() {
            return Spread::of(&self.ours);
        }
        let rounds = self.ours.iter().zip(&self.baseline);
        let values = rounds.map(|(&ours, &baseline)| match self.kind {
            Kind::Instructions | Kind::Pal => ours,
            Kind::SpeedUp => baseline / ours,
            Kind::Overhead | Kind::Model => ours / baseline,
            Kind::Share => 100.0 * ours / baseline,
        });
        Spread::of(&values.collect::<Vec<_>>())
    }

    /// Whether the median is at the target, or better.
    pub fn is_met(&self) -> bool {
        let value = self.value().median;
        let meets =
            |target| if self.kind == Kind::SpeedUp { value >= target } else { value <= target };
        self.target.is_none_or(meets)
    }
}

/// Where some numbers lie.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    /// The lowest.
    pub low: f64,
    /// The middle one, or the mean of the middle two.
    pub median: f64,
    /// The highest.
    pub high: f64,
}

impl Spread {
    /// The spread of at least one number.
    pub fn of(numbers: &[f64]) -> Self {
        let mut sorted = numbers.to_vec();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        let median = sorted[last / 2].midpoint(sorted[last.div_ceil(2)]);
        Self { low: sorted[0], median, high: sorted[last] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figure(kind: Kind, target: f64, ours: &[f64], baseline: &[f64]) -> Figure {
        Figure::new(kind, "work", target, "s", [ours, baseline])
    }

    #[test]
    fn a_spread_has_the_median_and_both_ends() {
        assert_eq!(Spread::of(&[3.0]), Spread { low: 3.0, median: 3.0, high: 3.0 });
        assert_eq!(Spread::of(&[9.0, 1.0, 2.0]), Spread { low: 1.0, median: 2.0, high: 9.0 });
        assert_eq!(Spread::of(&[9.0, 1.0, 4.0, 2.0]).median, 3.0);
    }

    #[test]
    fn a_ratio_is_taken_within_each_round() {
        // The medians of the two sides are 4 and 1, which no round saw together.
        let value = figure(Kind::Overhead, 1.0, &[1.0, 4.0, 8.0], &[1.0, 1.0, 8.0]).value();
        assert_eq!(value, Spread { low: 1.0, median: 1.0, high: 4.0 });
    }

    #[test]
    fn a_speed_up_must_reach_its_target_and_the_rest_must_not_pass_it() {
        for (kind, value, too_hard) in [
            (Kind::Instructions, 2.0, 1.0),
            (Kind::SpeedUp, 4.0, 4.1),
            (Kind::Overhead, 0.25, 0.24),
            (Kind::Share, 25.0, 24.0),
        ] {
            assert_eq!(figure(kind, value, &[2.0], &[8.0]).value().median, value);
            assert!(figure(kind, value, &[2.0], &[8.0]).is_met());
            assert!(!figure(kind, too_hard, &[2.0], &[8.0]).is_met());
        }
    }

    #[test]
    fn costs_that_give_no_value_are_refused() {
        figure(Kind::Overhead, 1.0, &[1.0], &[1.0]).check().unwrap();
        assert!(figure(Kind::Overhead, 1.0, &[], &[]).check().is_err());
        for baseline in [&[][..], &[1.0, 1.0], &[0.0], &[-1.0], &[f64::NAN], &[f64::INFINITY]] {
            assert!(figure(Kind::Overhead, 1.0, &[1.0], baseline).check().is_err(), "{baseline:?}");
        }
    }
}
