//! A realm and an ordinary VM that are alike, side by side on one machine, and take turns to work.

use std::ffi::OsString;

use anyhow::Result;

use crate::rounds::interleave;
use crate::shell::Shell;
use crate::{Figure, Kind, Lab};

/// Room for fio, whose libraries are part of the initrd.
pub const MEMORY: &str = "512M";

/// These targets are near the computer's noise, which many short rounds cancel best.
pub const MORE_ROUNDS: u32 = 2;

/// CCA's bound for most of its applications.
pub const CCA: (&str, f64) = ("CCA", 1.08);

/// One of the two.
pub struct Guest {
    pub is_realm: bool,
    pub shell: Shell,
}

/// What a workload measures.
pub struct Row {
    pub name: &'static str,
    pub unit: &'static str,
    pub published: &'static [(&'static str, f64)],
}

/// The two guests, and what they have measured.
pub struct Guests {
    rounds: u32,
    target: f64,
    pub both: [Guest; 2],
    pub figures: Vec<Figure>,
}

impl Guests {
    /// Boots them with a set of `workloads`, and the `options` of `run` for each by its name.
    pub fn boot(
        lab: &Lab,
        workloads: &str,
        target: f64,
        options: impl Fn(&str) -> Result<Vec<OsString>>,
    ) -> Result<Self> {
        let boot = |name, is_realm: bool| -> Result<Guest> {
            let mut options = options(name)?;
            options.extend(["--memory", MEMORY, "--host-cpus", "1"].map(OsString::from));
            options.extend((!is_realm).then(|| "--normal".into()));
            Ok(Guest { is_realm, shell: Shell::open(lab, name, workloads, &options)? })
        };
        let both = [boot("realm", true)?, boot("ordinary", false)?];
        Ok(Self { rounds: MORE_ROUNDS * lab.rounds, target, both, figures: Vec::new() })
    }

    /// Adds a figure for each cost that `work` gives.
    ///
    /// The first run in each guest does not count. In it QEMU translates the code, and the host
    /// backs the memory.
    pub fn compare<const N: usize>(
        &mut self,
        rows: [Row; N],
        mut work: impl FnMut(&mut Guest) -> Result<[f64; N]>,
    ) -> Result<()> {
        interleave(1, &mut self.both, &mut work)?;
        let costs = interleave(self.rounds, &mut self.both, work)?;
        for ((row, realm), ordinary) in rows.iter().zip(&costs[0]).zip(&costs[1]) {
            let costs = [&realm[..], ordinary];
            let figure = Figure::new(Kind::Overhead, row.name, self.target, row.unit, costs);
            self.figures.push(figure.beside(row.published));
        }
        Ok(())
    }
}
