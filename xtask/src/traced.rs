//! The monitor's second build, which records every call. The usual one has none of that code.

use anyhow::Result;

use crate::checkout::Checkout;
use crate::{extensions, parts};

const FEATURES: &str = "--features=redoubt-root/trace,redoubt-rmm/trace";

/// Fills `traced` in the folder of images.
pub fn build(checkout: &Checkout) -> Result<()> {
    let step = checkout.step("traced-monitor", "building the traced monitor")?;
    let options = [extensions::chosen()?, vec![FEATURES.to_owned()]].concat();
    let built = parts::build_variant(checkout, &step, "traced", &options)?;
    parts::place_firmware(&step, &built, &checkout.images().join("traced"))
}
