//! `redoubt dump` and `redoubt core`.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use redoubt_image::Draft;
use redoubt_launcher::{Dump, StoredRealm};
use serde_json::json;

use crate::{
    args::{self, IdentityArgs, IgnoredMachine, MachineChoice},
    moving, named, progress, stdio,
};

#[derive(Debug, Args)]
pub struct MakeDump {
    /// The realm, as `ps` names it
    #[arg(value_parser = args::name)]
    name: String,
    /// The dump to write
    file: PathBuf,
    /// Describe the dump in JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    machine: MachineChoice,
    #[command(flatten)]
    identity: IdentityArgs,
}

#[derive(Debug, Args)]
pub struct MakeCore {
    /// What `dump` wrote
    dump: PathBuf,
    /// The core file to write. It holds the realm's secrets in the clear
    core: PathBuf,
    /// The CPU whose virtual addresses the core file has: the kernel's, and its last process's
    #[arg(long, value_name = "N", default_value_t = 0)]
    cpu: usize,
    /// Describe the dump in JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    _machine: IgnoredMachine,
    #[command(flatten)]
    identity: IdentityArgs,
}

pub fn dump(args: &MakeDump) -> Result<u8> {
    let (guest, owner) = (named::find(&args.name, &args.machine)?, args.identity.owner()?);
    let draft = draft(&args.file, 0o666)?;
    progress::show("dumping the realm");
    let file = draft.file().try_clone()?;
    let dump = guest.dump(&owner, &file)?;
    draft.finish_alone()?;
    describe(&dump, args.json)
}

pub fn core(args: &MakeCore) -> Result<u8> {
    let (path, owner) = (&args.dump, args.identity.owner()?);
    let unusable = || format!("cannot use the dump {}", path.display());
    ensure!(path.metadata().with_context(unusable)?.is_file(), "{}: not a file", unusable());
    let is_same = args.core.canonicalize().ok() == path.canonicalize().ok();
    ensure!(!is_same, "the core file would replace the dump");
    let file = File::open(path).with_context(unusable)?;
    progress::show("decrypting the dump");
    let dump = Dump::open(&file, &owner).with_context(unusable)?;
    let draft = draft(&args.core, 0o600)?;
    let unwritable = || format!("cannot make a core file of {}", path.display());
    dump.write_core(draft.file(), args.cpu).with_context(unwritable)?;
    draft.finish_alone()?;
    describe(&dump, args.json)
}

/// Starts a file that is to replace the one at `path`, unless that is a suspended realm.
pub fn draft(path: &Path, mode: u32) -> Result<Draft> {
    ensure!(!StoredRealm::is_at(path), "cannot write {}: it holds a realm", path.display());
    moving::survive_size_limit()?;
    Draft::beside_image(path, mode)
}

fn describe(dump: &Dump, json: bool) -> Result<u8> {
    let (realm, machine) = (hex::encode(dump.realm()), hex::encode(dump.machine()));
    let pcs: Vec<_> = dump.program_counters().map(|pc| format!("{pc:#x}")).collect();
    if json {
        let memory = dump.memory();
        stdio::print_json(
            json!({ "realm": realm, "machine": machine, "memory_bytes": memory, "pcs": pcs }),
        )?;
    } else {
        let (memory, pcs) = (dump.memory() >> 20, pcs.join(" "));
        stdio::print(format_args!(
            "realm    {realm}\nmachine  {machine}\nmemory   {memory} MiB\npc       {pcs}"
        ))?;
    }
    Ok(0)
}
