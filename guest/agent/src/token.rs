//! Attestation tokens, through Linux's configfs-tsm.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use redoubt_channel::Challenge;

use crate::{NAME, driver};

const CONFIGFS: &str = "/sys/kernel/config";
const REPORTS: &str = "/sys/kernel/config/tsm/report";

/// The realm's token for `challenge`.
pub fn request(challenge: &Challenge) -> Result<Vec<u8>> {
    driver::require_realm()?;
    let request = || {
        let report = new_report()?;
        let token = fs::write(report.join("inblob"), challenge)
            .and_then(|()| fs::read(report.join("outblob")));
        fs::remove_dir(&report).and(token)
    };
    request().with_context(|| format!("cannot get a token through {REPORTS}"))
}

/// Mounts configfs again, if a command has unmounted it.
pub fn remount() -> Result<()> {
    if !Path::new(REPORTS).exists() {
        mount(Some("configfs"), CONFIGFS, Some("configfs"), MsFlags::empty(), None::<&str>)
            .with_context(|| format!("cannot mount {CONFIGFS}"))?;
    }
    Ok(())
}

/// Makes a folder that no other request uses.
fn new_report() -> io::Result<PathBuf> {
    let mut number = 0_u64;
    loop {
        let path = Path::new(REPORTS).join(format!("{NAME}-{number}"));
        match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            made => return made.map(|()| path),
        }
    }
}
