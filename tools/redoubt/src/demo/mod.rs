//! `redoubt demo`.

mod attestation;
mod isolation;

use anyhow::Result;
use clap::ValueEnum;

use crate::{progress, scope::Scope, stdio};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Demo {
    /// Root on the host finds a secret in an ordinary VM, and cannot find one in a realm
    Isolation,
    /// A realm proves what it runs, and a replayed, a changed and a forged proof are refused
    Attestation,
}

/// Runs `demo`, or lists them all.
pub fn run(scope: &Scope, demo: Option<Demo>) -> Result<u8> {
    match demo {
        Some(Demo::Isolation) => isolation::run(scope)?,
        Some(Demo::Attestation) => attestation::run(scope)?,
        None => {
            for demo in Demo::value_variants().iter().filter_map(Demo::to_possible_value) {
                let summary = demo.get_help().cloned().unwrap_or_default();
                stdio::print(format_args!("{:14}{summary}", demo.get_name()))?;
            }
        }
    }
    Ok(0)
}

fn say(line: &str) -> Result<()> {
    progress::clear();
    stdio::print(line)
}
