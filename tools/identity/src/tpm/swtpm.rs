//! A swtpm that serves this process alone, with no emulated machine.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Error, Result, anyhow};
use rustix::{
    fs::{MemfdFlags, memfd_create},
    io::{Errno, FdFlags, fcntl_setfd},
    process::{Signal, getpid, getppid, set_parent_process_death_signal},
};

use super::{HEADER_SIZE, Tpm};

/// The TPM emulator, to be found in `PATH`.
pub const SWTPM: &str = "swtpm";
/// Only a TPM that hangs comes near this.
const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(2);
const MAX_RESPONSE_SIZE: usize = 4096;

/// A running swtpm. It ends with this value, or with the thread that started it.
pub struct Swtpm(Child);

impl Swtpm {
    /// Starts a new TPM that is only in memory, with its sockets in `folder`. Returns it, and the
    /// path of the socket for commands, which is valid while `folder` is open.
    pub fn scratch(folder: &File) -> Result<(Self, String)> {
        let (state, theirs) = (memory_file()?, folder.try_clone()?);
        let backend = format!("backend-uri=file://{}", inherited(&state));
        let ports = [
            format!("--server=type=unixio,path={}/tpm", inherited(&theirs)),
            format!("--ctrl=type=unixio,path={}/tpm.ctrl", inherited(&theirs)),
        ];
        let mut swtpm = Self::start(&backend, &ports, vec![state.into(), theirs.into()])?;
        let (socket, started) = (format!("{}/tpm", inherited(folder)), Instant::now());
        for socket in [&socket, &format!("{socket}.ctrl")] {
            while UnixStream::connect(socket).is_err() {
                if swtpm.0.try_wait()?.is_some() || started.elapsed() > PATIENCE {
                    return Err(swtpm.explain(anyhow!("swtpm does not listen")));
                }
                thread::sleep(PAUSE);
            }
        }
        Ok((swtpm, socket))
    }

    /// The child inherits `files` under their present numbers.
    fn start(state: &str, ports: &[String], files: Vec<OwnedFd>) -> Result<Self> {
        let mut command = Command::new(SWTPM);
        command.args(["socket", "--tpm2", "--flags", "not-need-init,startup-clear"]);
        command.args(["--tpmstate", state]).args(ports);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        let parent = getpid();
        let tether = move || {
            // swtpm's own `--terminate` is not enough: if its peer dies at the wrong moment, it spins.
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid() != Some(parent) {
                return Err(Errno::SRCH.into());
            }
            Ok(files.iter().try_for_each(|file| fcntl_setfd(file, FdFlags::empty()))?)
        };
        // SAFETY: `tether` only makes system calls, so it may run between fork and exec.
        let spawned = unsafe { command.pre_exec(tether) }.spawn();
        spawned.map(Self).with_context(redoubt_setup::packages::cannot_start_swtpm)
    }

    /// Ends swtpm, and adds to `error` what it has printed.
    fn explain(mut self, error: Error) -> Error {
        let _ = self.0.kill();
        let messages = self.0.stderr.take().and_then(|pipe| io::read_to_string(pipe).ok());
        match messages.unwrap_or_default().trim() {
            "" => error,
            messages => anyhow!("{error:#} ({messages})"),
        }
    }
}

impl Drop for Swtpm {
    /// swtpm stores its state before it answers, so nothing is lost.
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Starts the TPM that has this `--tpmstate`, and does `work` with it. swtpm inherits `files`.
pub(super) fn talk<T>(
    state: &str,
    mut files: Vec<OwnedFd>,
    work: impl FnOnce(&mut Tpm) -> Result<T>,
) -> Result<T> {
    let (mut ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(PATIENCE))?;
    let port = format!("--fd={}", theirs.as_raw_fd());
    files.push(theirs.into());
    let swtpm = Swtpm::start(state, &[port], files)?;
    work(&mut Tpm(&mut |command| exchange(&mut ours, command)))
        .map_err(|error| swtpm.explain(error))
}

fn exchange(socket: &mut UnixStream, command: &[u8]) -> io::Result<Vec<u8>> {
    socket.write_all(command)?;
    let mut response = vec![0; HEADER_SIZE];
    socket.read_exact(&mut response)?;
    let size = u32::from_be_bytes([2, 3, 4, 5].map(|at| response[at])) as usize;
    response.resize(size.clamp(HEADER_SIZE, MAX_RESPONSE_SIZE), 0);
    socket.read_exact(&mut response[HEADER_SIZE..])?;
    Ok(response)
}

pub(super) fn memory_file() -> Result<File> {
    Ok(memfd_create("redoubt", MemfdFlags::CLOEXEC)?.into())
}

/// The path under which a process that has `file` open finds it.
pub(super) fn inherited(file: &impl AsFd) -> String {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd())
}
