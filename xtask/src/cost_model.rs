//! The model of EDAP's costs: its plugin, and a QEMU that can load it.

use anyhow::Result;

use crate::checkout::Checkout;
use crate::{files, qemu, rust};

pub fn build(checkout: &Checkout) -> Result<()> {
    let folder = checkout.images().join("cost-model");
    files::link(&qemu::build_for_plugins(checkout)?, &folder.join(qemu::USER_PROGRAM))?;
    let step = checkout.step("cost-model", "building the cost model")?;
    step.run(rust::native(checkout, "build").args(["--release", "--package=redoubt-cost-model"]))?;
    files::link(
        &checkout.target.join("release/libredoubt_cost_model.so"),
        &folder.join("plugin.so"),
    )
}
