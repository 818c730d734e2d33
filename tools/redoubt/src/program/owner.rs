//! `redoubt program seal` and `open`. The doc comments are the help.

use std::{ffi::OsString, fs::File, path::PathBuf};

use anyhow::{Result, ensure};
use clap::{
    Args, ValueHint,
    builder::{OsStringValueParser, TypedValueParser},
};
use redoubt_identity::{Offer, Owner};
use redoubt_launcher::{Addition, Images, Package, Program, ProgramOptions, Results, Size};

use super::{Output, provider};
use crate::{
    args::{IdentityArgs, IgnoredMachine, MachineChoice},
    progress,
    scope::Scope,
    stdio,
};

#[derive(Debug, Args)]
pub struct Seal {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    /// The file to write
    #[arg(long, value_name = "PACKAGE")]
    out: PathBuf,
    /// What the provider's `program offer` printed [default: a new session on --machine]
    #[arg(long, value_name = "FILE", conflicts_with = "machine")]
    offer: Option<PathBuf>,
    /// The program's standard input [default: empty]
    #[arg(long, value_name = "FILE")]
    stdin: Option<PathBuf>,
    /// A file or folder for it to read, by default in /, where it starts. Repeatable
    #[arg(long, value_name = "SRC[:DEST]")]
    #[arg(value_parser = OsStringValueParser::new().map(|text| Addition::parse(&text)))]
    add: Vec<Addition>,
    /// A variable of its environment, which is otherwise empty. Repeatable
    #[arg(long, value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(variable))]
    env: Vec<OsString>,
    /// Its memory, with its files, such as 64M or 1.5G [default: 256M]
    #[arg(long, value_name = "SIZE", allow_hyphen_values = true)]
    memory: Option<Size>,
    #[command(flatten)]
    machine: MachineChoice,
    #[command(flatten)]
    identity: IdentityArgs,
}

#[derive(Debug, Args)]
pub struct Open {
    /// What `program run --out` wrote
    results: PathBuf,
    /// Refuse the results of any other of your packages than this
    #[arg(long, value_name = "FILE")]
    package: Option<PathBuf>,
    #[command(flatten)]
    _machine: IgnoredMachine,
    #[command(flatten)]
    identity: IdentityArgs,
}

fn variable(text: OsString) -> Result<OsString> {
    let equals = text.as_encoded_bytes().iter().position(|&byte| byte == b'=');
    ensure!(equals.is_some_and(|at| at > 0), "it takes NAME=VALUE");
    Ok(text)
}

pub fn seal(scope: &Scope, args: &Seal) -> Result<u8> {
    let options = ProgramOptions {
        program: args.command[0].clone().into(),
        arguments: args.command[1..].to_vec(),
        environment: args.env.clone(),
        stdin: args.stdin.clone(),
        additions: args.add.clone(),
        memory: args.memory,
    };
    let (images, owner) = (Images::get()?, args.identity.owner()?);
    let program = Program::new(&options, &images)?;
    let (key, added) = (args.identity.key_path()?, args.add.iter().map(|it| &it.source));
    let inputs = added.chain([&options.program, &key]).chain(&args.stdin).chain(&args.offer);
    let output = Output::begin(scope, &args.out, inputs)?;

    let (offer, machine) = match &args.offer {
        Some(path) => (Offer::read(path)?, None),
        None => {
            let machine = provider::join(scope, &args.machine, &args.identity, &images)?;
            (machine.offer(&images)?, Some(machine))
        }
    };
    progress::show("sealing the program");
    let sealed = args.identity.vendor_key().and_then(|vendor| {
        program.seal(&offer, &vendor, &owner, &output.file)?;
        output.finish()
    });
    if let (Err(_), Some(machine)) = (&sealed, machine) {
        // The first failure is the one to report.
        let _ = machine.cancel_ticket(offer.ticket);
    }
    sealed.map(|()| 0)
}

pub fn open(args: &Open) -> Result<u8> {
    let owner = args.identity.owner()?;
    let wanted = args.package.as_deref().map(Package::read).transpose()?.map(|it| it.id());
    super::with_results(&args.results, |results| {
        ensure!(wanted.is_none_or(|id| id == results.package()), "they are another package's");
        show(results, &owner)
    })
}

/// Gives the program's streams to ours, and returns its status.
pub fn show(results: Results<File>, owner: &Owner) -> Result<u8> {
    progress::clear();
    let ending = results.open(owner, stdio::write)?;
    let cause = match ending.signal {
        0 => return Ok(ending.status as u8),
        4 => "SIGILL, an illegal instruction".into(),
        5 => "SIGTRAP".into(),
        6 => "SIGABRT".into(),
        7 => "SIGBUS".into(),
        9 => "SIGKILL, as when its --memory runs out".into(),
        11 => "SIGSEGV, a forbidden access to memory".into(),
        other => format!("signal {other}"),
    };
    stdio::note(format_args!("the program was killed at {:#x} by {cause}", ending.pc))?;
    Ok(ending.status as u8)
}
