//! A KVM host that this process booted, and the link to its agent.

use std::{
    io::{self, ErrorKind},
    os::unix::net::UnixStream,
    sync::{OnceLock, mpsc},
    thread,
    time::Duration,
};

use anyhow::{Error, Result, anyhow};
use redoubt_protocol::mux::{Link, Stream};

use crate::{Anchor, Emulator, Hardware, Images, Probes, patience::or_hang_up, probes::Attached};

/// How long a host may take to boot, or to answer a request. It takes seconds on a quiet computer.
pub(crate) const HOST_PATIENCE: Duration = Duration::from_secs(180);
/// How long QEMU gets to end by itself, and so to say why, once the link has broken.
const EXIT_PATIENCE: Duration = Duration::from_secs(3);

pub(crate) struct Host {
    emulator: Emulator,
    port: UnixStream,
    link: OnceLock<io::Result<Link>>,
    failure: OnceLock<String>,
}

impl Host {
    /// Starts the boot, and does not wait for it.
    pub fn boot(hardware: &Hardware, images: &Images, probes: &Probes) -> Result<Self> {
        let (emulator, port) = Emulator::boot_host(hardware, images, probes)?;
        Ok(Self { emulator, port, link: OnceLock::new(), failure: OnceLock::new() })
    }

    /// Waits for the host's agent to be up.
    fn link(&self) -> Result<&Link> {
        let connect = || {
            let patience = self.attached().patience(HOST_PATIENCE);
            // A host that stops reading would otherwise hold up every stream's writer for ever.
            self.port.set_write_timeout(Some(patience))?;
            let greet = || Link::connect(self.port.try_clone()?, self.port.try_clone()?);
            or_hang_up(patience, &self.port, greet)
        };
        self.link.get_or_init(connect).as_ref().map_err(|error| self.explain(error))
    }

    /// Opens a stream to the host's agent. If the machine has failed, the error says how.
    pub fn open(&self) -> Result<Stream> {
        self.link()?.open().map_err(|error| match error.kind() {
            ErrorKind::Other => error.into(),
            _ => self.explain(&error),
        })
    }

    /// Fails if the machine has. It does not wait for the boot.
    pub fn check(&self) -> Result<()> {
        match self.link.get() {
            Some(_) => self.open().map(drop),
            None => Ok(()),
        }
    }

    /// Waits for the machine to fail, and says how it did.
    pub fn wait(&self) -> Error {
        self.link().map_or_else(|error| error, |link| self.explain(&link.wait()))
    }

    pub fn anchor(&self) -> Option<Anchor> {
        self.emulator.anchor().cloned()
    }

    pub fn attached(&self) -> &Attached {
        self.emulator.attached()
    }

    pub fn kill(&self) {
        self.emulator.kill();
    }

    /// Ends a machine whose link has broken, and finds the cause.
    fn explain(&self, broken: &io::Error) -> Error {
        let diagnose = || {
            let end = thread::scope(|scope| {
                let (report, ended) = mpsc::channel();
                scope.spawn(move || report.send(self.emulator.wait()));
                let end = ended.recv_timeout(EXIT_PATIENCE);
                self.kill();
                end
            });
            let logs = self.emulator.quote_logs();
            // Finding the backtrace may have taken longer than QEMU's exit is given.
            if let Some(report) = self.emulator.monitor_panic() {
                return report.to_owned();
            }
            match end {
                Ok(Err(error)) => format!("{error:#}"),
                Ok(Ok(())) => format!("the machine powered off or reset unexpectedly{logs}"),
                Err(_) => format!("the host does not answer: {broken}{logs}"),
            }
        };
        anyhow!(self.failure.get_or_init(diagnose).clone())
    }
}
