//! `redoubt demo`.

mod isolation;

use anyhow::Result;
use clap::ValueEnum;

use crate::{scope::Scope, stdio};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Demo {
    /// Root on the host finds a secret in an ordinary VM, and cannot find one in a realm
    Isolation,
}

/// Runs `demo`, or lists them all.
pub fn run(scope: &Scope, demo: Option<Demo>) -> Result<u8> {
    match demo {
        Some(Demo::Isolation) => isolation::run(scope)?,
        None => {
            for demo in Demo::value_variants().iter().filter_map(Demo::to_possible_value) {
                let summary = demo.get_help().cloned().unwrap_or_default();
                stdio::print(format_args!("{:12}{summary}", demo.get_name()))?;
            }
        }
    }
    Ok(0)
}
