//! `redoubt anchors` and `redoubt machine`.

use anyhow::{Context, Result};
use redoubt_identity::{Anchor, Machine};
use redoubt_launcher::Images;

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
        MachineVerb::Create { folder, no_secure_boot, identity } => {
            Machine::create(folder, &identity.vendor()?, &build, !no_secure_boot)?;
        }
        MachineVerb::Reflash { folder, identity } => {
            let absent = || format!("there is no machine in {}", folder.display());
            Machine::open(folder)?.with_context(absent)?.reflash(&identity.vendor()?, &build)?;
        }
    }
    Ok(0)
}
