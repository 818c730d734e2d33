//! Ends child processes when this one ends, even by `kill -9`.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result};

/// Runs a command to its end, with no input. It and its descendants end with this process.
pub fn run(command: &mut Command) -> Result<ExitStatus> {
    let watcher = Watcher::start()?;
    let status = command.stdin(Stdio::null()).process_group(watcher.0.id().try_into()?).status();
    status.with_context(|| format!("cannot run {}", command.get_program().display()))
}

/// The leader of a process group, which ends the group when its input closes. The kernel closes
/// that however this process dies.
struct Watcher(Child);

impl Watcher {
    fn start() -> Result<Self> {
        // Not KILL: `make` and `ninja` must get the chance to remove half-written outputs.
        let child = Command::new("sh")
            .args(["-c", "read -r _; kill -TERM 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        Ok(Self(child.context("cannot run sh")?))
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        // Waiting closes the input first.
        let _ = self.0.wait();
    }
}
