//! `redoubt pal password`: the client of the `password` PAL.

use std::{
    io::{self, BufRead, IsTerminal, Read},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use redoubt_launcher::{Images, Machine, Pal, PalCall, PalRun, PalState, new_challenge};
use redoubt_password::MAX_SIZE;
use redoubt_verifier::PalStatus;
use zeroize::Zeroizing;

use super::HostArgs;
use crate::scope::Scope;

#[derive(Debug, Args)]
pub struct Password {
    /// Check the password against this record [default: print a record for it]
    record: Option<String>,
    /// The PAL's sealed keys, which are made on first use
    #[arg(long, value_name = "FILE")]
    state: PathBuf,
    #[command(flatten)]
    pub host: HostArgs,
}

pub fn run(scope: &Scope, args: &Password) -> Result<u8> {
    let password = read_password()?;
    let mut state = PalState::open(&args.state)?;
    ensure!(
        args.record.is_none() || !state.sealed().is_empty(),
        "{} has no keys, so it did not make that record",
        args.state.display()
    );
    let machine = args.host.get(scope, true)?;
    super::run::report(&submit(&machine, &mut state, &password, args.record.as_deref())?)
}

/// Has the PAL check `password` against `record`, or make one for it.
pub fn submit(
    machine: &Machine,
    state: &mut PalState,
    password: &[u8],
    record: Option<&str>,
) -> Result<PalRun> {
    let pal = Pal::built_in("password", &Images::get()?)?;
    // The quote shows that the key is this PAL's, and not one that the host has made up.
    let key = pal.run(machine, &PalCall::new(&["key"], b"")?, state)?;
    if key.ending != Ok(PalStatus::Success) {
        return Ok(key);
    }
    let key = redoubt_protocol::hex::decode_array(&String::from_utf8_lossy(&key.output))?;

    let challenge = hex::encode(&new_challenge()?[..16]);
    let arguments = record.map_or(vec!["hash"], |record| vec!["check", record.trim(), &challenge]);
    let message = redoubt_password::encrypt(&key, password, &arguments);
    let message = message.context("cannot encrypt to the PAL's key")?;
    pal.run(machine, &PalCall::new(&arguments, &message)?, state)
}

/// The first line of stdin.
fn read_password() -> Result<Zeroizing<Vec<u8>>> {
    ensure!(!io::stdin().is_terminal(), "a terminal would show the password: pipe it in");
    let room = MAX_SIZE + "\r\n".len();
    let mut line = Zeroizing::new(Vec::with_capacity(room));
    io::stdin()
        .lock()
        .take(room as u64)
        .read_until(b'\n', &mut line)
        .context("cannot read stdin")?;
    if line.pop_if(|last| *last == b'\n').is_some() {
        line.pop_if(|last| *last == b'\r');
    }
    ensure!((1..=MAX_SIZE).contains(&line.len()), "a password has 1 to {MAX_SIZE} bytes");
    Ok(line)
}
