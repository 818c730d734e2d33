//! A child process that cannot outlive this one.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, Write},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Command, ExitStatus, Stdio},
    sync::{Arc, Condvar, Mutex, mpsc},
    thread,
};

use rustix::{
    fs::{MemfdFlags, memfd_create},
    io::{Errno, FdFlags, fcntl_setfd, retry_on_intr},
    process::{
        Pid, Signal, WaitId, WaitIdOptions, getpid, getppid, kill_process_group,
        set_parent_process_death_signal, waitid,
    },
};

/// A child that is yet to start.
///
/// Every file and socket reaches it as an inherited descriptor. So no user's path meets its option
/// syntax, and nothing is created that would have to be removed.
pub(crate) struct Launch {
    pub command: Command,
    files: Vec<OwnedFd>,
}

impl Launch {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self { command: Command::new(program), files: Vec::new() }
    }

    /// Returns the path under which the child finds `file`. Its number stays the same.
    pub fn inherit(&mut self, file: OwnedFd) -> String {
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        self.files.push(file);
        path
    }

    /// Returns the path under which the child finds `content`, in a file that is only in memory.
    pub fn file(&mut self, content: &[u8]) -> io::Result<String> {
        let mut file = File::from(memfd_create("redoubt", MemfdFlags::CLOEXEC)?);
        file.write_all(content)?;
        Ok(self.inherit(file.into()))
    }

    /// Starts the child, with all that it prints going to `messages`.
    pub fn spawn(mut self, messages: UnixStream) -> io::Result<Tethered> {
        let messages = OwnedFd::from(messages);
        self.command.stdin(Stdio::null()).stdout(messages.try_clone()?).stderr(messages);
        Tethered::spawn(self.command, self.files)
    }
}

/// A child in a process group of its own, which the kernel kills if this process dies. Clones
/// refer to the same child.
#[derive(Clone)]
pub(crate) struct Tethered {
    group: Pid,
    status: Arc<(Mutex<Option<ExitStatus>>, Condvar)>,
}

impl Tethered {
    /// Starts `command`, which inherits `files` under their present numbers.
    fn spawn(mut command: Command, files: Vec<OwnedFd>) -> io::Result<Self> {
        let parent = getpid();
        let tether = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid() != Some(parent) {
                return Err(Errno::SRCH.into());
            }
            files.iter().try_for_each(|file| Ok(fcntl_setfd(file, FdFlags::empty())?))
        };
        // SAFETY: `tether` only makes system calls. It neither allocates nor takes a lock, so it
        // may run between fork and exec.
        unsafe { command.process_group(0).pre_exec(tether) };

        // The death signal comes when the *thread* that forked ends, so one thread is set aside to
        // live as long as the child.
        let (report, spawned) = mpsc::channel();
        thread::spawn(move || {
            let child = command.spawn();
            drop(command);
            let mut child = match child {
                Ok(child) => child,
                Err(error) => return drop(report.send(Err(error))),
            };
            let this = Self { group: Pid::from_child(&child), status: Arc::default() };
            let _ = report.send(Ok(this.clone()));

            // Until the child is reaped, under the lock, no other process can take its number.
            let ended = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            let _ = retry_on_intr(|| waitid(WaitId::Pid(this.group), ended));
            this.kill();
            let (status, changed) = &*this.status;
            let mut status = status.lock().unwrap();
            *status = Some(child.wait().unwrap_or_default());
            changed.notify_all();
        });
        spawned.recv().map_err(io::Error::other)?
    }

    /// Kills the child and whatever it started.
    pub fn kill(&self) {
        let status = self.status.0.lock().unwrap();
        if status.is_none() {
            let _ = kill_process_group(self.group, Signal::KILL);
        }
    }

    /// As [`Self::kill`], but returns only once the child is gone.
    pub fn end(&self) {
        self.kill();
        self.wait();
    }

    pub fn wait(&self) -> ExitStatus {
        let (status, changed) = &*self.status;
        let status = changed.wait_while(status.lock().unwrap(), |status| status.is_none());
        status.unwrap().expect("the wait ends only with a status")
    }
}

#[cfg(test)]
mod tests {
    use std::{io::Read, os::unix::process::ExitStatusExt};

    use super::*;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn the_child_outlives_the_thread_that_asked_for_it() {
        let spawn = || Tethered::spawn(shell("sleep 0.2; exit 7"), Vec::new()).unwrap();
        let child = thread::spawn(spawn).join().unwrap();
        assert_eq!(child.wait().code(), Some(7));
    }

    #[test]
    fn killing_the_child_also_ends_what_it_started() {
        let (mut output, writer) = io::pipe().unwrap();
        let mut command = shell("sleep 1000 & echo; wait");
        command.stdout(writer);
        let child = Tethered::spawn(command, Vec::new()).unwrap();
        output.read_exact(&mut [0]).unwrap();
        child.kill();
        assert_eq!(child.wait().signal(), Some(9));
        assert_eq!(output.read(&mut [0]).unwrap(), 0, "no writer is left");
    }
}
