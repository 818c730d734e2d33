//! `redoubt pal run`.

use std::{fs, num::NonZero, path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail};
use clap::Args;
use redoubt_identity::Hex;
use redoubt_launcher::{Killed, PalCall, PalRun, PalState};
use redoubt_protocol::{command::Pipe, message::printable};
use redoubt_verifier::PalStatus;

use super::{HostArgs, InputArgs};
use crate::{
    args::seconds,
    progress,
    scope::{Scope, TIMED_OUT},
    stdio,
};

/// Exception classes, from Arm's ESR_EL2.
const INSTRUCTION_ABORT: u64 = 0x20;
const DATA_ABORT: u64 = 0x24;

#[derive(Debug, Args)]
pub struct Run {
    /// A PAL's file, a project's folder, or ca, counter, factor, hello, password or rootkit
    pal: PathBuf,
    #[command(flatten)]
    input: InputArgs,
    /// Keep what the PAL seals in this file, and give it to the PAL if it exists
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// Write the quote to this file, for `redoubt pal verify`
    #[arg(long, value_name = "FILE", requires = "nonce")]
    quote: Option<PathBuf>,
    /// The 32 bytes that the quote must answer
    #[arg(long, value_name = "HEX")]
    nonce: Option<Hex<32>>,
    /// Have the host kill the PAL if one launch takes longer [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_hyphen_values = true)]
    time_limit: Option<Duration>,
    /// Launch a PAL that works in slices only this often [default: until it has finished]
    #[arg(long, value_name = "N", requires = "state")]
    slices: Option<NonZero<u64>>,
    #[command(flatten)]
    pub host: HostArgs,
}

pub fn run(scope: &Scope, args: &Run) -> Result<u8> {
    let pal = super::find(&args.pal)?;
    let mut call = PalCall::new(&args.input.arguments, &args.input.data()?)?;
    call.nonce = args.nonce.map_or(call.nonce, |nonce| nonce.0);
    call.time_limit = args.time_limit.unwrap_or(call.time_limit);
    let mut state = args.state.as_deref().map(PalState::open).transpose()?.unwrap_or_default();
    let machine = args.host.get(scope, args.state.is_some())?;

    let mut slices = 0;
    let run = loop {
        let before = state.sealed().to_vec();
        let run = pal.run(&machine, &call, &mut state)?;
        slices += 1;
        if run.ending == Ok(PalStatus::Unfinished) && args.slices != NonZero::new(slices) {
            progress::show(&format!("running slice {}", slices + 1));
            continue;
        }
        if args.state.is_none() && state.sealed() != before && run.ending == Ok(PalStatus::Success)
        {
            stdio::note("the PAL has sealed a state, which is lost without --state")?;
        }
        break run;
    };

    // The PAL may have moved its state on, so its output comes first.
    let status = report(&run);
    if let Some(path) = &args.quote {
        let failed = || format!("cannot write the quote {}", path.display());
        fs::write(path, &run.quote).with_context(failed)?;
    }
    status
}

/// Shows what came of a launch, and returns the exit status.
pub fn report(run: &PalRun) -> Result<u8> {
    progress::clear();
    match run.ending {
        Ok(PalStatus::Failure) => {
            let reason = printable(&String::from_utf8_lossy(&run.output));
            stdio::note(format_args!("the PAL failed: {reason}")).map(|()| PalStatus::Failure as u8)
        }
        Ok(status) => stdio::write(Pipe::Stdout, &run.output).map(|()| status as u8),
        Err(Killed::Overdue) => {
            stdio::note("the PAL was killed, as it ran beyond --time-limit").map(|()| TIMED_OUT)
        }
        Err(Killed::Faulted(redoubt_abi::pal::CORRUPTED)) => bail!(
            "the PAL was killed: a page of its memory failed its integrity check, so the DRAM has \
            been tampered with"
        ),
        Err(Killed::Faulted(class)) => {
            let cause = match class {
                DATA_ABORT => "used memory that it does not have, as when its stack overflows",
                INSTRUCTION_ABORT => "ran something that is no valid code",
                _ => "did something that a PAL may not",
            };
            bail!("the PAL was killed, as it {cause} (exception class {class:#x})")
        }
    }
}
