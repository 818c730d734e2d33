//! Ending with the parent process, so that no guest is left running.

use std::os::fd::RawFd;
use std::os::unix::process::parent_id;
use std::{io, process, thread};

use anyhow::{Context, Result, ensure};

use crate::poll::{self, Watch};

/// Ends this process when its parent ends.
///
/// `PR_SET_PDEATHSIG` would not do: it fires when the parent's spawning *thread* ends.
pub fn exit_with_it() -> Result<()> {
    let parent = parent_id();
    // SAFETY: `pidfd_open` takes no pointer, and its result is checked.
    let pidfd = unsafe { libc::syscall(libc::SYS_pidfd_open, parent, 0) } as RawFd;
    if pidfd < 0 {
        return Err(io::Error::last_os_error()).context("cannot watch the VMM's parent");
    }
    ensure!(parent_id() == parent, "the VMM's parent has ended");
    thread::Builder::new().name("parent".into()).spawn(move || {
        // If the wait itself fails, ending is still the safe thing to do.
        let _ = poll::wait(&[Watch::input(&pidfd)]);
        process::exit(1);
    })?;
    Ok(())
}
