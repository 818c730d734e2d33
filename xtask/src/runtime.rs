//! The runtime of encrypted programs.

use anyhow::Result;

use crate::checkout::Checkout;
use crate::{files, parts, rust};

const PACKAGE: &str = "redoubt-runtime";

pub fn build(checkout: &Checkout) -> Result<()> {
    let step = checkout.step("runtime", "building the runtime of encrypted programs")?;
    let mut cargo = rust::BARE_METAL.builder(checkout, &[PACKAGE])?;
    step.run(parts::link_crypto(checkout, &step, &mut cargo)?)?;
    let runtime = parts::flatten(&step, &rust::BARE_METAL.output(checkout).join(PACKAGE))?;
    files::write(&checkout.images().join("runtime.bin"), runtime)
}
