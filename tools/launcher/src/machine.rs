//! A KVM host to run things on: this process's own, or one shared through a machine's folder.

use std::{
    io::{self, ErrorKind, Read},
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{Command, Stdio},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use redoubt_protocol::{host, message::send, stream::relay};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    Addition, Agent, Anchor, Debugger, Hardware, Images, MachineFolder, MachineOptions, Needs,
    Size, TraceFile, additions,
    host::{HOST_PATIENCE, Host},
    input, log,
    patience::within,
    probes::Attached,
    qemu::PAYLOAD_ROOM,
    wire::{self, Boot, BootId, MemberRequest, Request, Welcome},
};

/// How long to wait for a machine that is just being powered on or off.
const JOIN_PATIENCE: Duration = Duration::from_secs(30);
const JOIN_PAUSE: Duration = Duration::from_millis(100);
/// How long a supervisor may take over what needs no answer from the host.
pub(crate) const SUPERVISOR_PATIENCE: Duration = Duration::from_secs(30);
/// Later guests join a shared machine, and should not all have to share one CPU.
const SHARED_CPUS: u32 = 2;

/// A booted, or still booting, KVM host. Clones share it.
///
/// It is given up by [`Self::leave`], by dropping the last clone, or by the death of this process.
#[derive(Clone)]
pub struct Machine(Arc<Inner>);

struct Inner {
    hardware: Hardware,
    anchor: Option<Anchor>,
    attached: Attached,
    access: Access,
}

enum Access {
    Own(Box<Host>),
    Shared { folder: MachineFolder, boot: BootId, membership: Mutex<UnixStream> },
}

impl Machine {
    /// Starts booting a copy of the default machine, which no other process can reach, and which
    /// leaves nothing behind.
    pub fn throwaway(options: &MachineOptions, needs: Needs, images: &Images) -> Result<Self> {
        let hardware = options.hardware(needs, images)?;
        let host = Box::new(Host::boot(&hardware, images, &options.probes)?);
        let (anchor, attached) = (host.anchor(), host.attached().clone());
        Ok(Self(Arc::new(Inner { hardware, anchor, attached, access: Access::Own(host) })))
    }

    /// Joins the machine in `folder`, and starts booting it if it is not up.
    ///
    /// `supervisor` gives a command that calls [`supervise`](crate::supervise) with its standard
    /// input, in a session of its own.
    pub fn join(
        folder: &MachineFolder,
        options: &MachineOptions,
        needs: Needs,
        images: &Images,
        supervisor: impl Fn() -> Command,
    ) -> Result<Self> {
        let shared = Needs { cpus: needs.cpus.max(SHARED_CPUS), ..needs };
        let hardware = options.hardware_of(Some(folder), shared, images)?;
        let (images, probes) = (images.clone(), options.probes.for_machine(folder));
        let (swap, dram) = (hardware.swap, hardware.dram.clone());
        let boot = Boot { folder: folder.path().to_owned(), hardware, images, probes, swap, dram };
        let started = Instant::now();
        loop {
            let (membership, answer) = match folder.connect()? {
                Some(socket) => match ask(socket, &Request::Join) {
                    // It was just powering the machine off.
                    (socket, Err(error)) if wire::has_gone(&error) => (socket, Ok(None)),
                    asked => asked,
                },
                None => ask(spawn_supervisor(supervisor())?, &boot),
            };
            if let Some(welcome) = answer.map_err(supervisor_error)? {
                let machine = Self::member(folder, membership, welcome);
                options.check_against(needs, &machine.0.hardware)?;
                ensure!(
                    machine.debugger().is_some() || !options.probes.gdb,
                    "the machine is already up, and without --gdb"
                );
                machine.check_trace(options.probes.trace.as_ref())?;
                ensure!(
                    machine.anchor().is_some()
                        || options.firmware.is_some()
                        || options.qemu.is_some(),
                    "the machine is already up with no root of trust: to join it unattested, \
                    repeat the --firmware or --qemu that booted it"
                );
                return Ok(machine);
            }
            ensure!(
                started.elapsed() < JOIN_PATIENCE,
                "the machine {} is in use, and takes no guests",
                folder.path().display()
            );
            thread::sleep(JOIN_PAUSE);
        }
    }

    /// Joins the machine in `folder` as it is, if it is up.
    pub(crate) fn join_running(folder: &MachineFolder) -> Result<Self> {
        const OFF: &str = "the machine has powered off";
        let (membership, answer) = ask(folder.connect()?.context(OFF)?, &Request::Join);
        Ok(Self::member(folder, membership, answer.map_err(supervisor_error)?.context(OFF)?))
    }

    fn member(folder: &MachineFolder, membership: UnixStream, welcome: Welcome) -> Self {
        let Welcome { boot, hardware, anchor } = welcome;
        let (swap, dram) =
            (ask_or_default(folder, &Request::Swap), ask_or_default(folder, &Request::Dram));
        let hardware = Hardware { swap, dram, ..hardware };
        let membership = Mutex::new(membership);
        let access = Access::Shared { folder: folder.clone(), boot, membership };
        Self(Arc::new(Inner { hardware, anchor, attached: attached_to(folder), access }))
    }

    /// The machine's trust anchor. It is from this computer's files, never from the host. `None`
    /// if the machine was booted with another firmware, or with a QEMU that has no root of trust.
    pub fn anchor(&self) -> Option<&Anchor> {
        self.0.anchor.as_ref()
    }

    /// The way to debug the machine, if it was booted for that. Nothing that waits for such a
    /// machine has a time limit, but for ending a guest.
    pub fn debugger(&self) -> Option<&Debugger> {
        self.0.attached.debugger.as_ref()
    }

    /// Where its calls are recorded, if it is traced.
    pub fn trace(&self) -> Option<&TraceFile> {
        self.0.attached.trace.as_ref()
    }

    fn check_trace(&self, wanted: Option<&TraceFile>) -> Result<()> {
        match (wanted, self.trace()) {
            (Some(_), None) => bail!("the machine is already up, and without --trace"),
            (Some(wanted), Some(file)) if wanted != file => {
                bail!("the machine is already up, and traces to {}", file.path().display())
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn attached(&self) -> &Attached {
        &self.0.attached
    }

    /// Connects to the host's own agent.
    pub fn connect_agent(&self) -> Result<Agent> {
        Ok(Agent::of_host(self.request(host::run)?.0)?)
    }

    /// Connects to the host's TPM. The result sends one command, and returns the response.
    pub fn tpm(&self) -> Result<impl FnMut(&[u8]) -> io::Result<Vec<u8>> + use<>> {
        let (mut stream, ()) = self.request(host::tpm)?;
        Ok(move |command: &[u8]| {
            within(HOST_PATIENCE, &mut stream, |stream| host::ask_tpm(stream, command))
        })
    }

    /// Copies files to the host. They stay until the machine powers off.
    pub fn add(&self, additions: &[Addition], images: &Images) -> Result<()> {
        if additions.is_empty() {
            return Ok(());
        }
        let base = input::read("host's initramfs", &images.host_initrd(), PAYLOAD_ROOM)?;
        let limit = Size::from_bytes(self.0.hardware.memory.bytes() / 4);
        let archive = additions::pack(additions, &base, limit)?.archive;
        self.request(|stream| host::unpack(stream, &archive)).map(drop)
    }

    /// Returns the machine's own failure if it has had one, which then caused `error`.
    pub fn explain(&self, error: Error) -> Error {
        let health = match &self.0.access {
            Access::Own(host) => host.check(),
            Access::Shared { .. } => self.tell_supervisor(&MemberRequest::Check),
        };
        health.err().unwrap_or(error)
    }

    /// Gives the machine up. Unless another process has joined it, it is off when this returns.
    pub fn leave(&self) {
        self.0.leave();
    }

    pub(crate) fn hardware(&self) -> &Hardware {
        &self.0.hardware
    }

    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.0.access, Access::Shared { .. })
    }

    /// Makes one request of the host's agent, on a new stream.
    pub(crate) fn request<T>(
        &self,
        request: impl FnOnce(&mut UnixStream) -> io::Result<T>,
    ) -> Result<(UnixStream, T)> {
        let patience = self.attached().patience(HOST_PATIENCE);
        self.request_within(patience, request).map_err(|error| self.explain(error))
    }

    /// As [`Self::request`], but the host may stay silent for `patience`, and errors are raw.
    pub(crate) fn request_within<T>(
        &self,
        patience: Duration,
        request: impl FnOnce(&mut UnixStream) -> io::Result<T>,
    ) -> Result<(UnixStream, T)> {
        let mut stream = match &self.0.access {
            Access::Own(host) => {
                let (stream, (ours, relayed)) = (host.open()?, UnixStream::pair()?);
                thread::spawn(move || relay(&relayed, &stream));
                ours
            }
            Access::Shared { folder, boot, .. } => open_stream(folder, *boot)?,
        };
        let answer = within(patience, &mut stream, request)?;
        Ok((stream, answer))
    }

    /// Does nothing on a throwaway machine, which has no supervisor.
    pub(crate) fn tell_supervisor(&self, request: &MemberRequest) -> Result<()> {
        let Access::Shared { membership, .. } = &self.0.access else { return Ok(()) };
        wire::call(&membership.lock().unwrap(), request).map_err(supervisor_error)
    }
}

impl Inner {
    fn leave(&self) {
        match &self.access {
            Access::Own(host) => host.kill(),
            Access::Shared { membership, .. } => {
                let mut membership = membership.lock().unwrap();
                if send(&mut *membership, &MemberRequest::Leave).is_ok() {
                    let _ = membership.read_to_end(&mut Vec::new());
                }
            }
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.leave();
    }
}

/// Returns our end of the supervisor's standard input.
fn spawn_supervisor(mut command: Command) -> Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    let stderr = if log::echoing() { Stdio::inherit() } else { Stdio::null() };
    command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(stderr);
    let mut child = command.spawn().context("cannot start the machine's supervisor")?;
    thread::spawn(move || child.wait());
    Ok(ours)
}

/// Asks to be a member.
fn ask(socket: UnixStream, first: &impl Serialize) -> (UnixStream, io::Result<Option<Welcome>>) {
    let answer = socket
        .set_read_timeout(Some(SUPERVISOR_PATIENCE))
        .and_then(|()| wire::open(&socket, first));
    (socket, answer)
}

/// A refusal speaks for itself.
fn supervisor_error(error: io::Error) -> Error {
    match error.kind() {
        ErrorKind::Other => error.into(),
        ErrorKind::WouldBlock => anyhow!("the machine's supervisor does not answer"),
        _ => Error::new(error).context("lost the machine's supervisor"),
    }
}

/// What watches the machine in `folder`, as far as its supervisor tells.
pub(crate) fn attached_to(folder: &MachineFolder) -> Attached {
    ask_or_default(folder, &Request::Attached)
}

/// Asks what an older supervisor does not know.
pub(crate) fn ask_or_default<T: DeserializeOwned + Default>(
    folder: &MachineFolder,
    request: &Request,
) -> T {
    let ask =
        |mut socket| within(SUPERVISOR_PATIENCE, &mut socket, |socket| wire::open(socket, request));
    folder.connect().ok().flatten().and_then(|socket| ask(socket).ok()).unwrap_or_default()
}

/// Opens a stream to the host's agent through a supervisor, which waits for the host to boot.
pub(crate) fn open_stream(folder: &MachineFolder, boot: BootId) -> Result<UnixStream> {
    let socket = folder.connect()?.context("the machine has powered off")?;
    wire::open::<()>(&socket, &Request::Stream(boot))?;
    Ok(socket)
}
