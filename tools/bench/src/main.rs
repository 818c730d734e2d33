//! `cargo xtask bench`. xtask asks this program which parts it needs, builds them, and becomes it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum, value_parser};
use redoubt_bench::{Group, Kind, Lab, Page, Report};

/// Redoubt's own failure, as in xtask.
const FAILED: u8 = 125;

/// Measures Redoubt against its targets, prints the tables, and puts them in docs/performance.md
/// with their JSON and plots. The groups that are not measured keep their figures there.
#[derive(Parser)]
#[command(name = "cargo xtask bench", bin_name = "cargo xtask bench")]
struct Arguments {
    /// What to measure. The default is all
    #[arg(value_name = "GROUP")]
    groups: Vec<Group>,
    /// How often to measure each wall-clock figure. Workloads in guests run twice as often
    #[arg(long, value_name = "N", default_value_t = 7, value_parser = value_parser!(u32).range(1..=1000))]
    rounds: u32,
    /// Also compare with this flash image of Arm's firmware, in the group `emulator`
    #[arg(long, value_name = "FLASH")]
    reference: Option<PathBuf>,
    /// Write the JSON and the plots to this folder, and leave docs/performance.md alone
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Only list the parts that must be built first
    #[arg(long, hide = true)]
    list_parts: bool,
}

fn main() -> ExitCode {
    match run(Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("bench: {error:#}");
            ExitCode::from(FAILED)
        }
    }
}

fn run(arguments: Arguments) -> Result<()> {
    let Arguments { groups: named, rounds, reference, out, list_parts } = arguments;
    let mut groups = Group::value_variants().to_vec();
    groups.retain(|group| named.is_empty() || named.contains(group));
    if let Some(flash) = &reference {
        ensure!(groups.contains(&Group::Emulator), "only the group `emulator` uses --reference");
        ensure!(flash.is_file(), "--reference names {}, which is no file", flash.display());
    }
    if list_parts {
        let parts: BTreeSet<_> = groups.iter().flat_map(|group| group.parts()).collect();
        println!("parts: {}", Vec::from_iter(parts).join(" "));
        return Ok(());
    }

    let lab = Lab::from_env(rounds, reference)?;
    let (mut report, mut failed) = (Report::default(), Vec::new());
    // A run is long, so each group is saved as it ends, and one that fails does not stop the rest.
    for group in groups {
        eprintln!("bench: measuring {group}");
        let start = Instant::now();
        match group.measure(&lab) {
            Ok(measurement) => {
                eprintln!("bench: {group} took {} s", start.elapsed().as_secs());
                report.insert(measurement.clone());
                match &out {
                    Some(folder) => report.save(folder)?,
                    None => Page::of_checkout().record(measurement)?,
                }
            }
            Err(error) => {
                eprintln!("bench: {group} failed: {error:#}");
                failed.push(group.to_string());
            }
        }
    }
    Kind::ALL.iter().filter_map(|&kind| report.table(kind)).for_each(|table| println!("{table}"));
    ensure!(failed.is_empty(), "these groups failed: {}", failed.join(", "));
    let place = out.unwrap_or_else(|| "docs/performance".into());
    eprintln!("bench: the JSON and the plots are in {}", place.display());
    Ok(())
}
