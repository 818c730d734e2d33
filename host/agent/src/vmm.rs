//! One `redoubt-vmm` process. `docs/vmm.md` has its command line and its exit statuses.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc::SIGKILL;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use redoubt_init::process::Process;
use redoubt_protocol::host::Ending;
use redoubt_protocol::sync::lock;

use crate::launch::Launch;
use crate::network::TAP;
use crate::upload::GuestFolder;

const PROGRAM: &str = "/bin/redoubt-vmm";

const POWERED_OFF: i32 = 0;
const RESET: i32 = 3;
const PANICKED: i32 = 4;
const REFUSED: i32 = 5;
const MOVED: i32 = 6;

pub struct Vmm {
    pub process: Process,
    pub console_input: PipeWriter,
    /// The socket that leads to the guest's vsock ports.
    pub vsock: PathBuf,
    /// A realm's control socket.
    control: Option<PathBuf>,
    /// Where a realm that is arriving takes its stream, until the launcher has connected.
    import: Mutex<Option<UnixStream>>,
    uart: UnixListener,
    errors: PipeReader,
    killed: AtomicBool,
}

impl Vmm {
    /// Starts the process, and returns the console's output too.
    pub fn start(
        launch: &Launch,
        folder: &GuestFolder,
        disks: Vec<UnixStream>,
    ) -> Result<(Self, PipeReader)> {
        let (vsock, uart_path) = (folder.path("vsock"), folder.path("uart"));
        let uart = UnixListener::bind(&uart_path).context("cannot listen for the guest's UART")?;
        let (stdin, console_input) = io::pipe()?;
        let (console, stdout) = io::pipe()?;
        let (errors, stderr) = io::pipe()?;

        let mut command = Command::new(PROGRAM);
        command.args(&launch.options).args(["--memory", &launch.memory.to_string(), "--tap", TAP]);
        command.arg("--vsock").arg(&vsock).arg("--serial").arg(uart_path);
        command.args(launch.movable.then_some("--movable"));
        for (name, _) in &launch.files {
            command.arg(format!("--{name}")).arg(folder.path(name));
        }
        command.stdin(stdin).stdout(stdout).stderr(stderr).process_group(0);
        for disk in disks {
            bequeath(&mut command, "--disk-fd", disk);
        }
        let control = launch.realm.then(|| folder.path("control"));
        if let Some(path) = &control {
            command.arg("--control").arg(path);
        }
        let import = Mutex::new(None);
        if launch.arriving {
            let (ours, theirs) = UnixStream::pair()?;
            bequeath(&mut command, "--import-fd", theirs);
            *lock(&import) = Some(ours);
        }
        let process = Process::spawn(command).with_context(|| format!("cannot start {PROGRAM}"))?;
        let killed = AtomicBool::new(false);
        Ok((Self { process, console_input, vsock, control, import, uart, errors, killed }, console))
    }

    /// Connects to the control socket, which exists once [`Self::accept_uart`] has returned.
    pub fn connect_control(&self) -> Result<UnixStream> {
        let path = self.control.as_ref().context("the guest is not a realm")?;
        UnixStream::connect(path).context("cannot reach the realm's VMM")
    }

    /// The socket on which the VMM waits for its realm.
    pub fn take_import(&self) -> Result<UnixStream> {
        lock(&self.import).take().context("the guest waits for no stream")
    }

    /// Waits for the VMM to connect the second UART, which it does once its devices exist.
    pub fn accept_uart(&self) -> Result<UnixStream> {
        let mut watched =
            [self.uart.as_fd(), self.process.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut watched, PollTimeout::NONE)?;
        ensure!(watched[0].any() == Some(true), "the VMM has ended");
        Ok(self.uart.accept()?.0)
    }

    /// Kills the process on request, so that its end is no failure.
    pub fn kill(&self) {
        self.killed.store(true, Ordering::Relaxed);
        self.process.kill_group();
    }

    /// Waits for the process to end.
    pub fn wait(&self) -> Ending {
        const MAX_LAST_WORDS: u64 = 4096;
        let mut words = Vec::new();
        // Without its last words, the status still says how the VMM ended.
        let _ = (&self.errors).take(MAX_LAST_WORDS).read_to_end(&mut words);
        let _ = io::copy(&mut &self.errors, &mut io::sink());
        let status = self.process.wait();
        ending(status, String::from_utf8_lossy(&words).trim(), self.killed.load(Ordering::Relaxed))
    }
}

/// Has the VMM inherit `socket`, whose number is the value of `option`.
fn bequeath(command: &mut Command, option: &str, socket: UnixStream) {
    command.arg(option).arg(socket.as_raw_fd().to_string());
    let inherit = move || Ok(fcntl(&socket, FcntlArg::F_SETFD(FdFlag::empty())).map(drop)?);
    // SAFETY: the hook makes one async-signal-safe system call, and does not allocate.
    unsafe { command.pre_exec(inherit) };
}

fn ending(status: ExitStatus, last_words: &str, killed_on_request: bool) -> Ending {
    match (status.code(), status.signal()) {
        (Some(POWERED_OFF), _) => Ending::PoweredOff,
        (Some(RESET), _) => Ending::Reset,
        (Some(PANICKED), _) => Ending::Panicked(last_words.into()),
        (Some(REFUSED), _) => Ending::Refused(last_words.into()),
        (Some(MOVED), _) => Ending::Moved,
        (_, Some(SIGKILL)) if killed_on_request => Ending::Killed,
        (_, Some(SIGKILL)) => {
            Ending::Failed("it was killed, perhaps because the host ran out of memory".into())
        }
        _ if last_words.is_empty() => Ending::Failed(status.to_string()),
        _ => Ending::Failed(last_words.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kill_that_nobody_asked_for_is_a_failure() {
        let killed = ExitStatus::from_raw(SIGKILL);
        assert_eq!(ending(killed, "", true), Ending::Killed);
        assert!(matches!(ending(killed, "", false), Ending::Failed(_)));
    }

    #[test]
    fn a_panic_is_reported_even_if_a_stop_came_just_after() {
        let status = ExitStatus::from_raw(PANICKED << 8);
        assert_eq!(ending(status, "no init", true), Ending::Panicked("no init".into()));
    }
}
