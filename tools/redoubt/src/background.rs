//! The two kinds of process that outlive a command. Both are this program, started again.
//!
//! A *supervisor* runs a shared machine. A *keeper* is what `start` leaves behind: a `run` with no
//! command, which holds one guest and serves its disks and ports. `resume` and `migrate` leave one too.

use std::{
    env,
    fs::{self, File},
    io::{Read, Write},
    os::{
        fd::{FromRawFd, OwnedFd, RawFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::Command,
    sync::{Arc, OnceLock},
    thread,
};

use anyhow::{Context, Result, bail};
use redoubt_protocol::{
    command::Pipe,
    message::{receive, send},
    stream::Duplex,
};
use rustix::{
    process::setsid,
    stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stdin, stdout},
};
use serde::{Deserialize, Serialize};

use crate::{progress, scope::Scope, stdio};

/// The command that starts a supervisor.
pub fn supervisor() -> Command {
    this_program("supervise")
}

/// Is that supervisor. Call it before the process opens a file.
pub fn supervise() -> Result<()> {
    drop(inherited_files());
    let founder = UnixStream::from(stdin().try_clone_to_owned()?);
    founder.local_addr().context("`supervise` is for redoubt's own use")?;
    setsid()?;
    dup2_stdin(null()?)?;
    redoubt_launcher::supervise(founder)
}

/// Has a keeper do what this process was asked to, and waits until its guest is up.
///
/// Until then the keeper reports on our stderr, and it ends when we do: its stdout is a socket
/// on which it says that it is ready, and waits to be released.
pub fn start_keeper(scope: &Scope) -> Result<u8> {
    let (tether, theirs) = UnixStream::pair()?;
    let mut command = this_program("--keeper");
    command.args(env::args_os().skip(1)).stdout(OwnedFd::from(theirs));
    let mut keeper = command.spawn().context("cannot start the keeper")?;
    drop(command);

    let cut = tether.try_clone()?;
    let _waiting = scope.await_work(move || cut.finish());
    match receive::<(Report, bool)>(&mut &tether) {
        Ok((report, stays)) if (&tether).write_all(&[0]).is_ok() || stays => {
            stdio::write(Pipe::Stdout, report.output.as_bytes())?;
            Ok(report.status)
        }
        _ => match keeper.wait()?.code() {
            Some(code) => Ok(code as u8),
            None => bail!("the guest was stopped before it was up"),
        },
    }
}

/// How the command that started a keeper is to end.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub output: String,
    pub status: u8,
}

/// Whether some work is given up or seen through, whichever is asked first. Clones share it.
#[derive(Clone, Default)]
pub struct Resolve(Arc<OnceLock<bool>>);

impl Resolve {
    /// Returns false if it is too late.
    pub fn give_up(&self) -> bool {
        !*self.0.get_or_init(|| false)
    }

    /// From now on, nothing gives the work up.
    pub fn see_through(&self) {
        let _ = self.0.set(true);
    }

    pub fn is_given_up(&self) -> bool {
        self.0.get() == Some(&false)
    }
}

/// The keeper's side of [`start_keeper`].
pub struct Keeper {
    /// A path such as `/dev/fd/63` may need them until the guest's files are read.
    inherited: Vec<OwnedFd>,
}

impl Keeper {
    /// Call it before the process opens a file.
    pub fn new() -> Self {
        Self { inherited: inherited_files() }
    }

    /// Does `boot`, but ends the process if `start` ends before that has resolved to see it
    /// through. Then lets go of all that it shares with the caller of `start`, and lets `start`
    /// return.
    pub fn release_after<T>(
        self,
        scope: &Scope,
        boot: impl FnOnce(&Resolve) -> Result<(T, Report)>,
    ) -> Result<T> {
        let mut tether = UnixStream::from(stdout().try_clone_to_owned()?);
        tether.local_addr().context("--keeper is for redoubt's own use")?;
        setsid()?;
        let resolve = Resolve::default();
        let (mut release, scope, watched) = (tether.try_clone()?, scope.clone(), resolve.clone());
        thread::spawn(move || {
            if release.read_exact(&mut [0]).is_err() && watched.give_up() {
                scope.terminate();
            }
        });

        let (booted, report) = boot(&resolve)?;
        progress::end();
        drop(self.inherited);
        env::set_current_dir("/")?;
        let null = null()?;
        dup2_stdin(&null)?;
        dup2_stdout(&null)?;
        dup2_stderr(&null)?;
        // If `start` has gone, the thread above has acted on that.
        let _ = send(&mut tether, &(report, resolve.0.get() == Some(&true)));
        Ok(booted)
    }
}

fn this_program(first_argument: &str) -> Command {
    // A rebuild may have replaced the file that this process came from.
    let path = env::current_exe().ok().filter(|path| path.exists());
    let mut command = Command::new(path.unwrap_or_else(|| "/proc/self/exe".into()));
    command.arg0("redoubt").arg(first_argument);
    command
}

fn null() -> Result<File> {
    Ok(File::options().read(true).write(true).open("/dev/null")?)
}

/// The files beyond the standard three that the parent left open. Kept in the background, a pipe
/// or a lock among them would make its owner wait.
fn inherited_files() -> Vec<OwnedFd> {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    // The listing's own descriptor is closed by now.
    paths.retain(|path| path.is_symlink());
    let numbers = paths.iter().filter_map(|path| path.file_name()?.to_str()?.parse::<RawFd>().ok());
    // SAFETY: each is open, and has no owner: the process has one thread and has opened nothing.
    numbers
        .filter(|&number| number > 2)
        .map(|number| unsafe { OwnedFd::from_raw_fd(number) })
        .collect()
}
