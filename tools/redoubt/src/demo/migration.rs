//! A running realm moves to a second machine, and three ways of cheating fail.

use std::{fs, path::Path, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use redoubt_channel::new_challenge;
use redoubt_launcher::{
    Guest, GuestOptions, Images, Machine, MachineFolder, MachineOptions, Needs, Owner,
    PreparedGuest, ResumeOptions, Size, StoredRealm,
};
use redoubt_verifier::{Anchors, Expected, Token};
use tempfile::TempDir;

use super::say;
use crate::{progress, run, scope::Scope, session::capture};

const NAME: &str = "counter";
const COUNT: &str =
    "i=0; while :; do i=$((i + 1)); echo $i >/tmp/n; mv /tmp/n /tmp/count; sleep 0.1; done";
const LOOK: &str = "until [ -e /tmp/count ]; do sleep 0.1; done; cat /tmp/secret /tmp/count";

pub fn run(scope: &Scope) -> Result<()> {
    let folder = Arc::new(TempDir::with_prefix("redoubt-demo-")?);
    let leftovers = Arc::clone(&folder);
    scope.defer(move || Ok(fs::remove_dir_all(leftovers.path())?));
    let (images, owner) = (Images::get()?, Owner::open(None)?);
    let boot = |name| {
        let (path, options) = (folder.path().join(name), MachineOptions::default());
        let options = MachineOptions { cpus: Some(1), ..options };
        let machine = run::get_machine(scope, Some(&path), &options, Needs::default(), &images)?;
        anyhow::Ok((MachineFolder::create(&path)?, machine))
    };
    let ((east, source), (west, destination)) = (boot("east")?, boot("west")?);

    say("A realm keeps a secret and counts, on the machine `east`. Neither host is trusted.")?;
    say(&format!("   $ redoubt start {NAME} --movable --machine east"))?;
    let options = GuestOptions { movable: true, memory: Size::from_mib(64), ..Default::default() };
    let prepared = PreparedGuest::new(&options, &images)?;
    let guest = run::start_guest(scope, prepared, &source, NAME, &owner, None)?;
    let secret = hex::encode(&new_challenge()?[..16]);
    shell(&guest, &format!("echo {secret} >/tmp/secret; ({COUNT}) >/dev/null 2>&1 &"))?;
    let before = look(&guest, &secret)?;

    say("\n1. Someone who is not its owner tries to move it")?;
    let stranger = Owner::open(Some(&folder.path().join("stranger.key")))?;
    let theft = east.guest(NAME)?.depart()?.migrate(&destination, &stranger, None, |_| Ok(()));
    expect_refusal(theft.map(drop), "not authorized")?;

    say("\n2. Its owner moves it to `west`, while it runs")?;
    say(&format!("   $ redoubt migrate {NAME} --machine east --to west --stream stream"))?;
    progress::show("migrating");
    let stream = folder.path().join("stream");
    let (arrived, transfer) =
        east.guest(NAME)?.depart()?.migrate(&destination, &owner, Some(&stream), |_| Ok(()))?;
    arrived.troubles.into_iter().next().map_or(Ok(()), Err)?;
    say(&format!("   The pages of each pass: {:?}. Only the last stopped it.", transfer.passes))?;
    let (total, pause) = (transfer.total.as_secs_f64(), transfer.pause.as_secs_f64());
    say(&format!("   MOVED in {total:.1} s, with a pause of {pause:.2} s."))?;
    ensure!(look(&arrived.guest, &secret)? > before, "the realm has stopped counting");

    say("\n3. Its next token names the new machine")?;
    let expected = Expected::new(new_challenge()?);
    let token =
        shell(&arrived.guest, &format!("redoubt-guest token {}", hex::encode(expected.challenge)))?;
    let verify = |machine: &Machine| {
        let anchor = machine.anchor().context("the machine has no root of trust")?;
        let anchors = Anchors::from_sec1(anchor.public_key())?;
        anyhow::Ok(Token::parse(&token)?.verify(&anchors, &expected).is_ok())
    };
    ensure!(verify(&destination)? && !verify(&source)?, "the token names the wrong machine");
    say("   VERIFIED under the anchor of `west`, and not under that of `east`.")?;

    say("\n4. The hosts have kept the stream, and try to make a clone of it")?;
    let is_in_clear = fs::read(&stream)?.windows(secret.len()).any(|at| at == secret.as_bytes());
    ensure!(!is_in_clear, "the secret is in the stream");
    say(&format!("   A search of its {} MiB does not find the secret.", transfer.bytes >> 20))?;
    say("   $ redoubt resume stream --machine east")?;
    expect_refusal(resume(&stream, &east, &source, &owner), "another machine")?;
    say("   $ redoubt resume stream --machine west")?;
    expect_refusal(resume(&stream, &west, &destination, &owner), "already been resumed")?;

    say("\nOnly the monitor of `west` could read the stream, and it spent a ticket to run it.")?;
    say("This holds inside the emulated machines; whoever runs QEMU sees all.")
}

fn shell(guest: &Guest, script: &str) -> Result<Vec<u8>> {
    capture(guest.connect_agent()?, &["sh", "-ec", script], |error| guest.explain(error))
}

/// Shows the realm's secret and its count, and returns the count.
fn look(guest: &Guest, secret: &str) -> Result<u64> {
    let output = String::from_utf8(shell(guest, LOOK)?)?;
    let count = output.strip_prefix(secret).context("the realm has lost its secret")?.trim();
    say(&format!("   The secret is {secret}, and the count {count}."))?;
    Ok(count.parse()?)
}

fn resume(stream: &Path, folder: &MachineFolder, machine: &Machine, owner: &Owner) -> Result<()> {
    let options = ResumeOptions { name: Some("clone".to_owned()), ..ResumeOptions::default() };
    StoredRealm::open(stream, folder)?.resume(machine, &options, owner, |_| Ok(())).map(drop)
}

fn expect_refusal(result: Result<()>, cause: &str) -> Result<()> {
    match result {
        Ok(()) => bail!("it worked, and should have been refused"),
        Err(error) if error.to_string().contains(cause) => say(&format!("   REFUSED: {error}.")),
        Err(error) => Err(error),
    }
}
