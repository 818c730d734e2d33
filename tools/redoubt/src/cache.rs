//! `redoubt images` and `redoubt clean`: filling the cache, and freeing it.

use anyhow::Result;
use clap::Args;
use redoubt_launcher::Images;
use redoubt_protocol::command::Pipe;
use redoubt_setup::cache::{self, Cleaned};
use serde_json::json;

use crate::stdio;

const CLEAN_HELP: &str = "\
The cache is $REDOUBT_CACHE, by default ~/.cache/redoubt. The next run builds QEMU and Linux again.
Machines, vendors and keys are never removed, nor is what a running build or machine uses.";

#[derive(Debug, Args)]
#[command(after_help = CLEAN_HELP)]
pub struct Clean {
    /// Only say how much would be freed
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn images() -> Result<u8> {
    let folder = std::path::absolute(Images::get()?.folder())?;
    stdio::write(Pipe::Stdout, &[folder.as_os_str().as_encoded_bytes(), b"\n"].concat()).map(|()| 0)
}

pub fn clean(args: &Clean) -> Result<u8> {
    let folder = cache::of_user()?;
    let Cleaned { freed, kept, in_use_by } = cache::clean(&folder, args.dry_run)?;
    let folder = folder.to_string_lossy();
    if args.json {
        let report = json!({
            "cache": folder, "dry_run": args.dry_run,
            "freed_bytes": freed, "kept_bytes": kept, "in_use_by": in_use_by,
        });
        return stdio::print_json(report).map(|()| 0);
    }
    let mib = |bytes| format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20));
    let verb = if args.dry_run { "Would free" } else { "Freed" };
    stdio::print(format_args!("{verb} {} in {folder}", mib(freed)))?;
    if let Some(user) = in_use_by {
        stdio::print(format_args!("Kept {}, which a running {user} may be using", mib(kept)))?;
    }
    Ok(0)
}
