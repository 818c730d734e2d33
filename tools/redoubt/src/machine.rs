//! `redoubt anchors` and `redoubt machine`.

use std::path::Path;

use anyhow::{Context, Result};
use redoubt_identity::{Anchor, Machine};
use redoubt_launcher::Images;
use serde_json::json;

use crate::{
    args::{IdentityArgs, MachineChoice, MachineVerb},
    stdio,
};

pub fn anchors(choice: &MachineChoice, identity: &IdentityArgs) -> Result<u8> {
    let path = choice.path()?;
    let machine = match Machine::open(&path)? {
        Some(machine) => machine,
        None => {
            let build = Images::get()?.build()?;
            Machine::open_or_create(&path, &identity.vendor()?, &build)?
        }
    };
    stdio::print(Anchor::store(&[machine.anchor()?]))?;
    Ok(0)
}

pub fn manage(verb: &MachineVerb) -> Result<u8> {
    let build = Images::get()?.build()?;
    match verb {
        MachineVerb::Create { folder, no_secure_boot, json, identity } => {
            let machine = Machine::create(folder, &identity.vendor()?, &build, !no_secure_boot)?;
            describe(*json, folder, &machine)?;
        }
        MachineVerb::Reflash { folder, json, identity } => {
            let absent = || format!("there is no machine in {}", folder.display());
            let machine = Machine::open(folder)?.with_context(absent)?;
            machine.reflash(&identity.vendor()?, &build)?;
            describe(*json, folder, &machine)?;
        }
    }
    Ok(0)
}

/// Without `--json`, these verbs say nothing when they succeed.
fn describe(json: bool, folder: &Path, machine: &Machine) -> Result<()> {
    if !json {
        return Ok(());
    }
    let anchor = machine.anchor()?;
    stdio::print_json(json!({
        "folder": std::path::absolute(folder)?.to_string_lossy(),
        "instance_id": hex::encode(anchor.instance_id()),
        "secure_boot": anchor.secure_boot(),
    }))
}
