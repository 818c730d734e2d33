//! Ties the proofs to the monitor's code, which runs here on the fake machine. `cargo xtask prove`
//! runs this.

mod compare;
mod host;
mod mmu;
mod monitor;
mod pick;
mod races;
mod realm;
mod state;
mod world;

use anyhow::{Context, Result, bail};

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let number = |text: &str| text.parse().with_context(|| format!("`{text}` is no number"));
    match arguments[..] {
        ["compare", seed, checker, calls] => {
            fastrand::seed(number(seed)?);
            compare::run(checker, number(calls)?)
        }
        ["race", seed] => {
            fastrand::seed(number(seed)?);
            races::run()
        }
        _ => bail!("usage: redoubt-tie compare SEED CHECKER CALLS | race SEED"),
    }
}
