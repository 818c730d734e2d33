//! Installing the system packages that `redoubt-setup` lists.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail};
pub use redoubt_setup::packages::*;

use crate::cache::Cache;

/// All that the tests need.
pub const FOR_TESTS: &[&[Package]] =
    &[RUN, ROOT_DISKS, KEY_SERVER, DEBUGGER, PROGRAM, BUILD, TEST, PROOF];

/// Installs the missing packages where it may, and otherwise fails and names them.
pub fn require(cache: &Cache, lists: &[&[Package]]) -> Result<()> {
    let names = missing(lists);
    if names.is_empty() {
        return Ok(());
    }
    if !is_on_path("apt-get") || Path::new("/proc/self").metadata()?.uid() != 0 {
        bail!("some system packages are missing. To get them:\n\n    {}\n", how_to_install(&names));
    }
    let step = cache.step("packages", &format!("installing {}", names.join(" ")))?;
    let quietly = |program| {
        let mut command = Command::new(program);
        command.env("DEBIAN_FRONTEND", "noninteractive");
        command
    };
    // One unreachable source makes this fail. Whether that matters shows when installing.
    let _ = step.run(quietly("apt-get").arg("update"));
    // Finishes an interrupted installation, if there is one and nobody else is installing.
    let _ = step.run(quietly("dpkg").args(["--configure", "--pending"]));
    step.run(
        quietly("apt-get")
            .args(["install", "--yes", "--no-install-recommends"])
            .args(["-o", "DPkg::Lock::Timeout=600"])
            .args(names),
    )
}

/// Whether a program can be run by its name.
pub fn is_on_path(program: &str) -> bool {
    redoubt_setup::find_program(program).is_some()
}
