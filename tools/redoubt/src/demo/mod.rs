//! `redoubt demo`.

mod attestation;
mod cold_boot;
mod isolation;
mod lockbox;
mod migration;
mod pal;

use anyhow::Result;
use clap::ValueEnum;
use serde_json::json;

use crate::{progress, scope::Scope, stdio};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Demo {
    /// Root on the host finds a secret in an ordinary VM, and cannot find one in a realm
    Isolation,
    /// A realm proves what it runs, and a replayed, a changed and a forged proof are refused
    Attestation,
    /// A sealed image opens on the machine that its owner authorized, and on no other
    Lockbox,
    /// A running realm moves to another machine, as ciphertext, and cannot be cloned on the way
    Migration,
    /// Small functions run with nothing else trusted, and prove what they made of their input
    Pal,
    /// A thief reads a realm's secret from the memory chips, unless the machine encrypts them
    ColdBoot,
}

/// Runs `demo`, or lists them all.
pub fn run(scope: &Scope, demo: Option<Demo>) -> Result<u8> {
    match demo {
        Some(Demo::Isolation) => isolation::run(scope)?,
        Some(Demo::Attestation) => attestation::run(scope)?,
        Some(Demo::Lockbox) => lockbox::run(scope)?,
        Some(Demo::Migration) => migration::run(scope)?,
        Some(Demo::Pal) => pal::run(scope)?,
        Some(Demo::ColdBoot) => cold_boot::run(scope)?,
        None => {
            for (name, summary) in all() {
                stdio::print(format_args!("{name:14}{summary}"))?;
            }
        }
    }
    Ok(0)
}

pub fn list_as_json() -> Result<u8> {
    let demos = all().map(|(name, summary)| json!({ "name": name, "summary": summary }));
    stdio::print_json(json!({ "demos": demos.collect::<Vec<_>>() })).map(|()| 0)
}

/// Each demo's name and summary.
fn all() -> impl Iterator<Item = (String, String)> {
    Demo::value_variants().iter().filter_map(Demo::to_possible_value).map(|demo| {
        (demo.get_name().to_owned(), demo.get_help().cloned().unwrap_or_default().to_string())
    })
}

fn say(line: &str) -> Result<()> {
    progress::clear();
    stdio::print(line)
}
