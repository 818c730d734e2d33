//! The same theft of the memory chips, from a machine without the engine and from one with it.

use std::{fs, io::Read, path::Path, sync::Arc};

use anyhow::{Result, ensure};
use memchr::memmem::Finder;
use redoubt_launcher::{
    Dram, DramFile, GuestOptions, Hardware, Images, MachineOptions, Needs, Owner, PreparedGuest,
};
use tempfile::TempDir;

use super::say;
use crate::{progress, run, scope::Scope, session::capture};

/// Fills 32 MiB, twice the engine's cache, with the 32 random bytes that it then spells.
const MAKE_SECRET: &str = "cd /tmp; head -c 32 /dev/urandom >secret; cp secret copies
    for _ in 1 2 3 4; do cat $(yes copies | head -n 32) >more; mv more copies; done
    xxd -p -c 32 secret";
const COPIES: usize = 1 << 20;

pub fn run(scope: &Scope) -> Result<()> {
    let folder = Arc::new(TempDir::with_prefix("redoubt-demo-")?);
    let leftovers = Arc::clone(&folder);
    scope.defer(move || Ok(fs::remove_dir_all(leftovers.path())?));
    let dram = folder.path().join("dram");
    say("A realm makes a secret and fills 32 MiB with it. A thief cuts the power, takes the")?;
    say("memory chips before they fade, and searches them.")?;

    say("\n1. A machine without the memory-encryption engine")?;
    let copies = attack(scope, &dram, false)?;
    ensure!(copies >= COPIES, "the search missed the secret in clear DRAM, so it shows nothing");
    say("   Secret FOUND. The monitor keeps software out of a realm, but not a thief.")?;

    say("\n2. The same machine with the engine")?;
    ensure!(attack(scope, &dram, true)? == 0, "the DRAM holds the realm's secret");
    say("   Secret NOT FOUND. The chips hold ciphertext, and its keys went with the power.")?;

    say("\nCleartext was only in the processor's cache of 16 MiB. This holds inside the")?;
    say("emulated machine; whoever runs QEMU sees that cache too.")
}

/// Has a realm make a secret, cuts the power, and returns how often the DRAM holds the secret.
fn attack(scope: &Scope, dram: &Path, encrypted: bool) -> Result<usize> {
    let option = if encrypted { " --encrypt-memory" } else { "" };
    say(&format!("   $ redoubt run --dram-file dram{option}"))?;
    let (images, file) = (Images::get()?, Some(DramFile::new(dram)?));
    let memory = Some(Hardware::MIN_MEMORY);
    let options = MachineOptions { memory, dram: Dram { encrypted, file }, ..Default::default() };
    let machine = run::get_machine(scope, None, &options, Needs::default(), &images)?;
    progress::show("booting the guest");
    let prepared = PreparedGuest::new(&GuestOptions::default(), &images)?;
    let guest = prepared.start(&machine, "demo", &Owner::open(None)?, None)?;
    let (agent, command) = (guest.connect_agent()?, ["sh", "-ec", MAKE_SECRET]);
    let secret = hex::decode(capture(agent, &command, |error| guest.explain(error))?.trim_ascii())?;
    ensure!(secret.len() == 32, "the guest's secret has {} bytes", secret.len());
    say(&format!("   The realm's secret: {}", hex::encode(&secret)))?;

    // An orderly end would wipe the realm.
    machine.leave();
    progress::show("searching the DRAM");
    let copies = count(fs::File::open(dram)?, &secret)?;
    say(&format!("   The power is off. Copies of the secret in the DRAM: {copies}"))?;
    Ok(copies)
}

/// It goes by whole pages, since the next page of a realm is seldom the next in DRAM anyway.
fn count(mut dram: impl Read, secret: &[u8]) -> Result<usize> {
    let (finder, mut chunk, mut copies) = (Finder::new(secret), Vec::new(), 0);
    while dram.by_ref().take(1 << 20).read_to_end(&mut chunk)? > 0 {
        copies += finder.find_iter(&chunk).count();
        chunk.clear();
    }
    Ok(copies)
}
