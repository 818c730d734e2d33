//! `redoubt anchors`, `redoubt firmware-keys` and `redoubt machine`.

use std::{path::Path, time::UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use redoubt_identity::{Anchor, FirmwareKeys, Hex, Machine};
use redoubt_launcher::Images;
use serde_json::json;

use crate::{
    args::{IdentityArgs, MachineChoice, MachineVerb},
    stdio,
};

pub fn anchors(choice: &MachineChoice, identity: &IdentityArgs) -> Result<u8> {
    let machine = open_or_make(Some(&choice.path()?), identity)?;
    stdio::print(Anchor::store(&[machine.anchor()?]))?;
    Ok(0)
}

pub fn firmware_keys(keys: &[Hex<32>], identity: &IdentityArgs) -> Result<u8> {
    stdio::print(list_firmware_keys(keys, identity)?.to_json())?;
    Ok(0)
}

pub fn manage(verb: &MachineVerb) -> Result<u8> {
    let build = || Images::get()?.build();
    match verb {
        MachineVerb::Create { folder, no_secure_boot, json, identity } => {
            let build = build()?;
            let machine = Machine::create(folder, &identity.vendor()?, &build, !no_secure_boot)?;
            describe(*json, folder, &machine)?;
        }
        MachineVerb::Export { folder, machine, identity } => {
            let agree = folder.is_none() || machine.is_none() || folder == machine;
            ensure!(agree, "DIR and --machine name different machines: give one");
            let folder = folder.as_deref().or(machine.as_deref());
            stdio::print(open_or_make(folder, identity)?.enrolment()?.to_json())?;
        }
        MachineVerb::Reflash { folder, json, identity } => {
            let machine = existing(folder)?;
            machine.reflash(&identity.vendor()?, &build()?)?;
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

/// The machine in `folder`, or the default one.
pub fn open_or_make(folder: Option<&Path>, identity: &IdentityArgs) -> Result<Machine> {
    let path = folder.map_or_else(Machine::default_path, |folder| Ok(folder.to_owned()))?;
    if let Some(machine) = Machine::open(&path)? {
        return Ok(machine);
    }
    let build = Images::get()?.build()?;
    Machine::open_or_create(&path, &identity.vendor()?, &build)
}

pub fn existing(folder: &Path) -> Result<Machine> {
    Machine::open(folder)?.with_context(|| format!("there is no machine in {}", folder.display()))
}

/// Has the vendor sign a list now. With no `keys`, it lists its own.
pub fn list_firmware_keys(keys: &[Hex<32>], identity: &IdentityArgs) -> Result<FirmwareKeys> {
    let vendor = identity.vendor()?;
    let mut keys: Vec<_> = keys.iter().map(|key| key.0).collect();
    if keys.is_empty() {
        keys.push(vendor.signer());
    }
    FirmwareKeys::issue(&vendor, UNIX_EPOCH.elapsed()?.as_secs().cast_signed(), &keys)
}
