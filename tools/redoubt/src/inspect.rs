//! `redoubt inspect`. It takes no key, so it has no secret to show.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use redoubt_abi::ultra::personalization;
use redoubt_image::{Image, VERSION};
use redoubt_launcher::{HashAlgorithm, Size};
use redoubt_layout::Role;
use redoubt_protocol::message::printable;
use serde_json::{Value, json};

use crate::{
    args::{IdentityArgs, IgnoredMachine},
    stdio,
};

#[derive(Debug, Args)]
pub struct Inspect {
    /// The sealed image
    image: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    _machine: IgnoredMachine,
    #[command(flatten)]
    _identity: IdentityArgs,
}

pub fn inspect(args: &Inspect) -> Result<u8> {
    let image = Image::read(&args.image)?;
    match args.json {
        true => stdio::print_json(as_json(&image))?,
        false => stdio::print(as_text(&image))?,
    }
    Ok(0)
}

fn as_json(image: &Image) -> Value {
    let (manifest, plan) = (image.manifest(), image.plan());
    let part = |role: Role| {
        json!({
            "name": role.to_string(),
            "address": plan.address(role),
            "bytes": plan.content(role).len(),
            "measured": plan.is_measured(role),
            "encrypted": is_encrypted(image, role),
        })
    };
    let mut machines = Vec::new();
    for lockbox in &image.lockboxes {
        let values = lockbox.pcr6();
        let pcr6: Vec<_> = values.iter().flatten().map(hex::encode).collect();
        machines
            .push(json!({ "serial": lockbox.machine, "pcr6": pcr6, "damaged": values.is_err() }));
    }
    json!({
        "format": VERSION,
        "id": hex::encode(image.id()),
        "owner": hex::encode(personalization(&image.owner())),
        "measurement": hex::encode(plan.rim().digest()),
        "hash": hash_name(plan.hash()),
        "cpus": plan.cpus(),
        "memory_bytes": plan.memory(),
        "sve": plan.features().sve,
        "pmu": plan.features().pmu,
        "disks": plan.devices().disks,
        "root": manifest.root,
        "append": manifest.append,
        "movable": plan.is_movable(),
        "promote": plan.promotes(),
        "requires_encrypted_memory": image.header().requires_encrypted_memory(),
        "agent": manifest.agent,
        "command": manifest.command,
        "secrets": manifest.secrets,
        "parts": Role::ALL.map(part),
        "machines": machines,
    })
}

fn as_text(image: &Image) -> String {
    let (manifest, plan) = (image.manifest(), image.plan());
    let yes_or_no = |yes: bool| if yes { "yes" } else { "no" }.to_owned();
    let part = |role: Role| {
        let measured = if plan.is_measured(role) { "measured" } else { "not measured" };
        let encrypted = if is_encrypted(image, role) { ", encrypted" } else { "" };
        let (address, size) = (plan.address(role), plan.content(role).len() >> 10);
        format!("{role:16} {address:#x} {size:7} KiB  {measured}{encrypted}")
    };
    let mut machines = Vec::new();
    for lockbox in &image.lockboxes {
        let values = lockbox.pcr6();
        let state = if values.is_ok() { "" } else { " (damaged)" };
        machines.push(format!("{}{state}", lockbox.machine));
        machines
            .extend(values.iter().flatten().map(|value| format!("  PCR 6 {}", hex::encode(value))));
    }
    let requires = image.header().requires_encrypted_memory();
    let rows = [
        ("format", vec![VERSION.to_string()]),
        ("id", vec![hex::encode(image.id())]),
        ("owner", vec![hex::encode(personalization(&image.owner()))]),
        ("measurement", vec![hex::encode(plan.rim().digest())]),
        ("hash", vec![hash_name(plan.hash()).to_owned()]),
        ("cpus", vec![plan.cpus().to_string()]),
        ("memory", vec![Size::from_bytes(plan.memory()).to_string()]),
        ("sve", plan.features().sve.iter().map(|bits| format!("{bits} bits")).collect()),
        ("pmu", vec![yes_or_no(plan.features().pmu)]),
        ("disks", vec![plan.devices().disks.to_string()]),
        ("root disk", vec![yes_or_no(manifest.root)]),
        ("append", vec![manifest.append.clone()]),
        ("movable", vec![yes_or_no(plan.is_movable())]),
        ("promote", vec![yes_or_no(plan.promotes())]),
        ("requires", Vec::from_iter(requires.then(|| "encrypted memory".to_owned()))),
        ("agent", vec![yes_or_no(manifest.agent)]),
        ("command", vec![yes_or_no(manifest.command)]),
        ("secrets", manifest.secrets.clone()),
        ("parts", Role::ALL.map(part).to_vec()),
        ("machines", machines),
    ];
    rows.map(|(label, lines)| row(label, &lines)).join("\n")
}

/// The lines are the image's words, and anybody can make an image.
fn row(label: &str, lines: &[String]) -> String {
    let lines: Vec<_> = lines.iter().map(|line| printable(line)).collect();
    let text = lines.join(&format!("\n{:13}", ""));
    format!("{label:13}{}", if text.is_empty() { "none" } else { &text })
}

fn is_encrypted(image: &Image, role: Role) -> bool {
    match role {
        Role::Kernel | Role::Initrd => image.plan().kernel_is_encrypted(),
        _ => role == Role::Body,
    }
}

fn hash_name(hash: HashAlgorithm) -> &'static str {
    match hash {
        HashAlgorithm::Sha256 => "sha256",
        HashAlgorithm::Sha512 => "sha512",
    }
}
