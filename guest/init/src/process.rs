//! Child processes. Process 1 must reap orphans too, so one thread waits for every child, and no
//! other code in the program may wait for one.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc::{self, c_int, pid_t};
use nix::sys::eventfd::{EfdFlags, EventFd};
use redoubt_protocol::sync::{lock, wait_while};

static CHILDREN: Mutex<Children> =
    Mutex::new(Children { running: BTreeMap::new(), spawned: 0, any: false });
static CHILDREN_CHANGED: Condvar = Condvar::new();

/// Reaping happens only under this lock, so the ID of a running child is never another process's.
struct Children {
    running: BTreeMap<pid_t, Arc<Exit>>,
    spawned: u64,
    /// Whether there may be children, orphans included.
    any: bool,
}

struct Exit {
    status: OnceLock<ExitStatus>,
    happened: EventFd,
}

/// A child process. Its descriptor becomes readable when it has ended.
#[derive(Clone)]
pub struct Process {
    id: pid_t,
    exit: Arc<Exit>,
}

impl Process {
    /// Starts `command`, and closes this process's copies of the streams that it was given.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let happened = EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?;
        let exit = Arc::new(Exit { status: OnceLock::new(), happened });
        let mut children = lock(&CHILDREN);
        if children.spawned == 0 {
            thread::Builder::new().spawn(reap_for_ever)?;
        }
        children.spawned += 1;
        children.any = true;
        CHILDREN_CHANGED.notify_all();
        let id = command.spawn()?.id() as pid_t;
        children.running.insert(id, Arc::clone(&exit));
        Ok(Self { id, exit })
    }

    /// Its ID, which another process may have once it has ended.
    pub fn id(&self) -> pid_t {
        self.id
    }

    /// Waits for the process to end.
    pub fn wait(&self) -> ExitStatus {
        *self.exit.status.wait()
    }

    /// Signals the process group that this process leads, unless the process has ended.
    pub fn signal_group(&self, signal: c_int) {
        let _no_reaping = lock(&CHILDREN);
        if self.exit.status.get().is_none() {
            // SAFETY: `killpg` takes no pointers. `nix` has no names for real-time signals.
            unsafe { libc::killpg(self.id, signal) };
        }
    }

    /// Kills the process group that this process leads, unless the process has ended.
    pub fn kill_group(&self) {
        self.signal_group(libc::SIGKILL);
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.exit.happened.as_fd()
    }
}

/// Waits until no child is left, but no longer than `limit`. Returns whether none is.
pub(crate) fn wait_until_childless(limit: Duration) -> bool {
    let waited =
        CHILDREN_CHANGED.wait_timeout_while(lock(&CHILDREN), limit, |children| children.any);
    let (children, _) = waited.unwrap_or_else(PoisonError::into_inner);
    !children.any
}

fn reap_for_ever() {
    loop {
        let spawned = lock(&CHILDREN).spawned;
        let zombie = wait_for_zombie();
        let mut children = lock(&CHILDREN);
        if zombie != Err(Errno::ECHILD) {
            children.reap();
        } else if children.spawned == spawned {
            children.any = false;
            CHILDREN_CHANGED.notify_all();
            drop(wait_while(&CHILDREN_CHANGED, children, |children| !children.any));
        }
    }
}

/// Leaves the zombie in place: if it failed to `exec`, `Command::spawn` is about to reap it.
fn wait_for_zombie() -> nix::Result<()> {
    let mut info = std::mem::MaybeUninit::uninit();
    let flags = libc::WEXITED | libc::WNOWAIT;
    // SAFETY: `info` has room for the `siginfo_t` that the call writes.
    Errno::result(unsafe { libc::waitid(libc::P_ALL, 0, info.as_mut_ptr(), flags) }).map(drop)
}

impl Children {
    fn reap(&mut self) {
        let mut status = 0;
        // SAFETY: `status` is the one integer that the call writes.
        let id = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
        if let Some(exit) = self.running.remove(&id) {
            exit.status.get_or_init(|| ExitStatus::from_raw(status));
            // Writing to an event fails only when its count overflows.
            let _ = exit.happened.write(1);
        }
    }
}
