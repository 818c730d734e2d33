//! `cargo xtask test`: the unit tests, and the suites that run through QEMU.

use std::process::Command;

use anyhow::{Result, bail};

use crate::checkout::Checkout;
use crate::parts::{self, Part};
use crate::{bench, rust, system, tether};

/// The package whose tests need QEMU.
const PACKAGE: &str = "redoubt-tests";
/// Tests in a module of this name run only under `--all`, or when they are named.
const SLOW: &str = "slow::";

/// Tests that one Cargo command runs.
struct Suite {
    name: &'static str,
    home: Home,
    needs: &'static [&'static [Part]],
    /// What only its slow tests need, and so CI does not build.
    slow_needs: &'static [&'static [Part]],
}

/// Where a suite's tests are.
enum Home {
    /// In the test program of [`PACKAGE`] that has the suite's name.
    Program,
    /// In the benchmarks' package.
    Bench,
    /// In all other packages.
    Rest,
    /// In those packages' documentation. Even to list these takes seconds.
    Documentation,
}

/// Those that are quickest to build after an edit of the monitor come first.
const SUITES: &[Suite] = &[
    Suite {
        name: "abi",
        home: Home::Program,
        needs: &[&[Part::Qemu, Part::Monitor, Part::Bare]],
        slow_needs: &[],
    },
    Suite {
        name: "machine",
        home: Home::Program,
        needs: &[
            Part::MACHINE,
            Part::OPTIONAL,
            &[Part::RmiBench, Part::DebianKernel, Part::UpdatedMonitor, Part::Model],
            &[Part::Sysroot, Part::GuestHeaders, Part::Busybox, Part::StandardMonitor],
        ],
        slow_needs: &[&[Part::DebianRoots, Part::Bare, Part::Workloads]],
    },
    Suite { name: "unit", home: Home::Rest, needs: &[], slow_needs: &[&[Part::Model]] },
    Suite {
        name: "bench",
        home: Home::Bench,
        needs: &[&[Part::Qemu, Part::Monitor, Part::Redoubt, Part::RmiBench]],
        slow_needs: &[
            Part::MACHINE,
            &[Part::Bare, Part::Workloads, Part::DebianRoots, Part::UnpatchedQemu],
            &[Part::GrantBench, Part::Busybox, Part::CostModel],
        ],
    },
    Suite { name: "doc", home: Home::Documentation, needs: &[], slow_needs: &[] },
];

/// Which tests to run.
pub struct Selection<'a> {
    all: bool,
    name: Option<&'a str>,
}

impl<'a> Selection<'a> {
    /// Reads `[--all] [NAME]`.
    pub fn parse(arguments: &[&'a str]) -> Result<Self> {
        let mut selection = Self { all: false, name: None };
        for &argument in arguments {
            match argument {
                "--all" => selection.all = true,
                name if !name.starts_with('-') && selection.name.is_none() => {
                    selection.name = Some(name)
                }
                _ => bail!("unexpected `{argument}`. Usage: cargo xtask test [--all] [NAME]"),
            }
        }
        Ok(selection)
    }

    fn is_quick(&self) -> bool {
        !self.all && self.name.is_none()
    }

    /// Whether it is the quick look after an edit. The benchmarks count what ships.
    fn takes_a_draft(&self, suites: &[&Suite]) -> bool {
        self.name.is_some() && !self.all && matches!(suites[0].home, Home::Program)
    }

    /// The suites to run. Looking into a suite means building it, so without `--all` the search
    /// for a name ends at the first suite that has it.
    fn suites(&self, checkout: &Checkout) -> Result<Vec<&'static Suite>> {
        let Some(name) = self.name else {
            return Ok(SUITES.iter().collect());
        };
        let mut found = Vec::new();
        for suite in SUITES {
            if (self.all || found.is_empty()) && !suite.list(checkout, name)?.is_empty() {
                found.push(suite);
            }
        }
        if found.is_empty() {
            bail!("no test has `{name}` in its name");
        }
        Ok(found)
    }
}

/// Builds what the selected tests need, runs them, and tells whether all passed.
pub fn run(checkout: &Checkout, selection: &Selection) -> Result<bool> {
    system::require(&checkout.cache, system::FOR_TESTS)?;
    let suites = selection.suites(checkout)?;
    let draft = selection.takes_a_draft(&suites).then(|| checkout.drafting());
    let checkout = draft.as_ref().unwrap_or(checkout);
    if checkout.draft {
        eprintln!("xtask: this is a draft build of the monitor. --all tests the one that ships");
    }
    let mut needed = Vec::new();
    for suite in &suites {
        for part in suite.needs(checkout, selection)? {
            if !needed.contains(&part) {
                needed.push(part);
            }
        }
    }
    parts::build(checkout, &needed)?;

    let (mut failed, mut left_out) = (Vec::new(), Vec::new());
    for suite in &suites {
        let mut command = suite.cargo(checkout);
        command.args(selection.name);
        if selection.is_quick() {
            command.args(["--skip", SLOW]);
        }
        if !tether::run(&mut command)?.success() {
            failed.push(suite.name);
        } else if selection.is_quick() {
            left_out.extend(suite.list(checkout, SLOW)?);
        }
    }
    if selection.name.is_some() && !selection.all {
        let later = SUITES.iter().skip_while(|suite| suite.name != suites[0].name).skip(1);
        left_out.extend(later.map(|suite| format!("any matching {} tests", suite.name)));
    }
    if !left_out.is_empty() {
        eprintln!("xtask: left out, as there was no --all:\n    {}", left_out.join("\n    "));
    }
    if !failed.is_empty() {
        eprintln!("xtask: these suites failed: {}", failed.join(", "));
    }
    Ok(failed.is_empty())
}

impl Suite {
    fn needs(&self, checkout: &Checkout, selection: &Selection) -> Result<Vec<Part>> {
        let has_slow = match selection.name {
            _ if self.slow_needs.is_empty() => false,
            Some(name) => self.list(checkout, name)?.iter().any(|test| test.contains(SLOW)),
            None => selection.all,
        };
        Ok([self.needs, if has_slow { self.slow_needs } else { &[] }].concat().concat())
    }

    /// The command that runs the suite. Further arguments go to the test harness.
    fn cargo(&self, checkout: &Checkout) -> Command {
        let mut command = match self.home {
            Home::Program | Home::Bench => rust::native(checkout, "test"),
            Home::Rest | Home::Documentation => rust::native_workspace(checkout, "test"),
        };
        let others = ["--exclude", PACKAGE, "--exclude", bench::PACKAGE];
        match self.home {
            Home::Program => command.args(["--package", PACKAGE, "--test", self.name]),
            Home::Bench => command.args(["--package", bench::PACKAGE]),
            Home::Rest => command.args(others).arg("--all-targets"),
            Home::Documentation => command.args(others).arg("--doc"),
        };
        command.args(["--no-fail-fast", "--"]).envs(checkout.variables());
        command
    }

    /// The suite's tests that have `part` in their names.
    fn list(&self, checkout: &Checkout, part: &str) -> Result<Vec<String>> {
        let step = checkout.step("tests", &format!("building the {} tests", self.name))?;
        let list = step.read(self.cargo(checkout).args(["--list", part]))?;
        Ok(list.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned).collect())
    }
}
