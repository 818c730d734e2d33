//! The monitor's second build, which records every call. The usual one has none of that code.

use anyhow::Result;

use crate::checkout::Checkout;
use crate::{parts, rust};

const FEATURES: &str = "--features=redoubt-root/trace,redoubt-rmm/trace";

/// Fills `traced` in the folder of images.
pub fn build(checkout: &Checkout) -> Result<()> {
    let step = checkout.step("traced-monitor", "building the traced monitor")?;
    // Its programs get a folder of their own. All that has no such feature is compiled only once.
    let apart = Checkout { target: checkout.target.join("traced"), ..checkout.clone() };
    let mut cargo = parts::stages_builder(&apart, checkout, &step)?;
    if std::env::var_os("CARGO_BUILD_BUILD_DIR").is_none() {
        cargo.env("CARGO_BUILD_BUILD_DIR", &checkout.target);
    }
    step.run(cargo.arg(FEATURES))?;
    let built = rust::monitor(checkout).output(&apart);
    parts::place_firmware(&step, &built, &checkout.images().join("traced"))
}
