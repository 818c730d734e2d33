//! Requests to the host's agent. Each function sends one on a new stream and waits for the answer.

use std::fmt;
use std::io::{self, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::message::{printable, receive, receive_reply, send, send_first};

/// The name of the virtio-serial port that is the link between the launcher and the host's agent.
pub const PORT_NAME: &str = "redoubt.link";

/// The serial number of the disk that the host may format as its swap.
pub const SWAP_SERIAL: &str = "redoubt.swap";

/// Names a guest for as long as the machine is up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GuestId(pub u64);

/// Names a disk from [`attach_disk`] until a guest takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DiskId(pub u64);

/// The virtual machine to start. Every guest has vsock and a network card.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GuestSpec {
    /// How many CPUs it has.
    pub cpus: u32,
    /// Its RAM in bytes.
    pub memory: u64,
    /// What follows the platform's own arguments on the kernel's command line.
    pub append: String,
    /// Whether the console is virtio's, and not the first UART.
    pub virtio_console: bool,
    /// Its disks, in order.
    pub disks: Vec<DiskId>,
    /// `None` makes an ordinary VM.
    pub realm: Option<RealmSpec>,
}

impl GuestSpec {
    /// Whether it is a realm whose kernel arguments have it consent to being moved.
    pub fn is_movable(&self) -> bool {
        self.realm.is_some() && crate::guest::is_movable(&self.append)
    }
}

/// The optional parts of a guest's CPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuSpec {
    /// The longest SVE vector in bits, or `None` for no SVE.
    pub sve: Option<u32>,
    /// Whether there are performance monitors.
    pub pmu: bool,
}

/// What only a realm has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RealmSpec {
    /// The algorithm of its measurements.
    pub hash: HashAlgorithm,
    /// Its personalization value.
    #[serde(with = "serde_bytes")]
    pub personalization: [u8; 64],
}

/// What a sealed realm needs beside its plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SealedSpec {
    /// Its RAM in bytes, as in the plan.
    pub memory: u64,
    /// Its personalization value.
    #[serde(with = "serde_bytes")]
    pub personalization: [u8; 64],
    /// Its disks, in order: as many as the plan has.
    pub disks: Vec<DiskId>,
    /// Whether the plan has it consent to being moved.
    pub movable: bool,
}

/// What an encrypted program needs beside its runtime and its package.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProgramSpec {
    /// Its realm's RAM in bytes.
    pub memory: u64,
    /// That realm's personalization value, which names its session.
    #[serde(with = "serde_bytes")]
    pub personalization: [u8; 64],
    /// The seconds since 1970.
    pub date: u64,
}

/// A realm's measurement algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HashAlgorithm {
    /// SHA-256.
    Sha256,
    /// SHA-512.
    Sha512,
}

/// The first message on each stream. The function of the same name says what follows it.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the functions below document each request")]
pub enum Request {
    AttachDisk,
    Start { spec: GuestSpec, kernel_size: u64, initrd_size: u64 },
    Stop { guest: GuestId },
    ConnectAgent { guest: GuestId },
    ConnectTcp { guest: GuestId, port: u16 },
    ConnectConsole { guest: GuestId },
    Unpack { size: u64 },
    Run,
    StartWith { spec: GuestSpec, cpu: CpuSpec, kernel_size: u64, initrd_size: u64 },
    StartSealed { spec: SealedSpec, plan_size: u64 },
    Tpm,
    ConnectVmm { guest: GuestId },
    CheckLink { guest: GuestId },
    StartArriving { memory: u64, disks: Vec<DiskId> },
    ConnectImport { guest: GuestId },
    IssueTicket,
    ListTickets,
    CancelTicket { ticket: u64 },
    Swapped { guest: GuestId },
    StartProgram { spec: ProgramSpec, runtime_size: u64, package_size: u64 },
}

/// News of a guest, on the stream that started it.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// Output on its console.
    Console(#[serde(with = "serde_bytes")] Vec<u8>),
    /// The last event: the guest has ended, and the host has back all that it used.
    Ended(Ending),
}

/// How a guest ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// It powered off.
    PoweredOff,
    /// It reset itself.
    Reset,
    /// Its kernel panicked. The text says so, and quotes the panic.
    Panicked(String),
    /// [`stop`] killed it.
    Killed,
    /// Its VMM failed, for this reason.
    Failed(String),
    /// It was sealed, and did not open. The text says so, and gives the cause.
    Refused(String),
    /// It was suspended, or has migrated.
    Moved,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::PoweredOff => f.write_str("the guest powered off"),
            Self::Reset => f.write_str("the guest reset itself"),
            Self::Panicked(text) | Self::Refused(text) => f.write_str(&printable(text)),
            Self::Killed => f.write_str("the guest was stopped"),
            Self::Moved => f.write_str("the realm was suspended, or has migrated"),
            Self::Failed(reason) => write!(f, "the VMM failed: {}", printable(reason)),
        }
    }
}

/// Offers a disk for [`GuestSpec::disks`]. The caller then runs [`crate::disk::serve`] on `stream`.
pub fn attach_disk(stream: &mut (impl Read + Write)) -> io::Result<DiskId> {
    call(stream, &Request::AttachDisk)
}

/// Starts a guest, which is killed when `stream` ends. An empty `initrd` means none.
///
/// The caller then reads [`next_event`] until the guest ends: its console stalls otherwise.
pub fn start(
    stream: &mut (impl Read + Write),
    spec: GuestSpec,
    kernel: &[u8],
    initrd: &[u8],
) -> io::Result<GuestId> {
    start_with(stream, spec, CpuSpec::default(), kernel, initrd)
}

/// As [`start`], with more in the guest's CPUs.
pub fn start_with(
    stream: &mut (impl Read + Write),
    spec: GuestSpec,
    cpu: CpuSpec,
    kernel: &[u8],
    initrd: &[u8],
) -> io::Result<GuestId> {
    let (kernel_size, initrd_size) = (kernel.len() as u64, initrd.len() as u64);
    // A host that is still up from an earlier build knows only the plain request.
    let request = match cpu == CpuSpec::default() {
        true => Request::Start { spec, kernel_size, initrd_size },
        false => Request::StartWith { spec, cpu, kernel_size, initrd_size },
    };
    upload(stream, &request, &[kernel, initrd])
}

/// As [`start`], for the realm that the stored form of a sealed `plan` describes.
pub fn start_sealed(
    stream: &mut (impl Read + Write),
    spec: SealedSpec,
    plan: &[u8],
) -> io::Result<GuestId> {
    upload(stream, &Request::StartSealed { spec, plan_size: plan.len() as u64 }, &[plan])
}

/// As [`start`], for an encrypted program. Its console's output is its results.
pub fn start_program(
    stream: &mut (impl Read + Write),
    spec: ProgramSpec,
    runtime: &[u8],
    package: &[u8],
) -> io::Result<GuestId> {
    let (runtime_size, package_size) = (runtime.len() as u64, package.len() as u64);
    upload(stream, &Request::StartProgram { spec, runtime_size, package_size }, &[runtime, package])
}

/// As [`start`], for a realm that comes as a stream. Nothing runs until that has been committed
/// through [`connect_import`].
pub fn start_arriving(
    stream: &mut (impl Read + Write),
    memory: u64,
    disks: Vec<DiskId>,
) -> io::Result<GuestId> {
    upload(stream, &Request::StartArriving { memory, disks }, &[])
}

/// Waits for news on the stream of [`start`].
pub fn next_event(stream: &mut impl Read) -> io::Result<Event> {
    receive(stream)
}

/// Kills a guest. Returns when it is gone, also if it had ended already.
pub fn stop(stream: &mut (impl Read + Write), guest: GuestId) -> io::Result<()> {
    call(stream, &Request::Stop { guest })
}

/// Waits until a guest's agent is up, or fails when the guest ends. `stream` then leads to the
/// agent, for the owner's channel.
pub fn connect_agent(stream: &mut (impl Read + Write), guest: GuestId) -> io::Result<()> {
    call(stream, &Request::ConnectAgent { guest })
}

/// Makes `stream` a TCP connection to a guest's port.
pub fn connect_tcp(stream: &mut (impl Read + Write), guest: GuestId, port: u16) -> io::Result<()> {
    call(stream, &Request::ConnectTcp { guest, port })
}

/// Makes what is written to `stream` the input of a guest's console.
pub fn connect_console(stream: &mut (impl Read + Write), guest: GuestId) -> io::Result<()> {
    call(stream, &Request::ConnectConsole { guest })
}

/// Makes `stream` a connection to the control socket of a realm's VMM, for one
/// [`transfer::Request`](crate::transfer::Request).
pub fn connect_vmm(stream: &mut (impl Read + Write), guest: GuestId) -> io::Result<()> {
    call(stream, &Request::ConnectVmm { guest })
}

/// Fails if the link to a guest's agent could not be made again after a move.
pub fn check_link(stream: &mut (impl Read + Write), guest: GuestId) -> io::Result<()> {
    call(stream, &Request::CheckLink { guest })
}

/// Makes `stream` ready for the one [`Import`](crate::transfer::import::Import) of a guest from
/// [`start_arriving`].
pub fn connect_import(stream: &mut (impl Read + Write), guest: GuestId) -> io::Result<()> {
    call(stream, &Request::ConnectImport { guest })
}

/// Gets a ticket, with which one stream can start a realm on this machine once.
pub fn issue_ticket(stream: &mut (impl Read + Write)) -> io::Result<u64> {
    call(stream, &Request::IssueTicket)
}

/// The machine's tickets that are out.
pub fn list_tickets(stream: &mut (impl Read + Write)) -> io::Result<Vec<u64>> {
    call(stream, &Request::ListTickets)
}

/// Spends a ticket on nothing.
pub fn cancel_ticket(stream: &mut (impl Read + Write), ticket: u64) -> io::Result<()> {
    call(stream, &Request::CancelTicket { ticket })
}

/// How many bytes of a guest are in the host's swap.
pub fn swapped(stream: &mut (impl Read + Write), guest: GuestId) -> io::Result<u64> {
    call(stream, &Request::Swapped { guest })
}

/// Unpacks a newc cpio archive in the host's root folder.
pub fn unpack(stream: &mut (impl Read + Write), archive: &[u8]) -> io::Result<()> {
    upload(stream, &Request::Unpack { size: archive.len() as u64 }, &[archive])
}

/// Makes `stream` ready for [`crate::command::start`], to run a command on the host.
pub fn run(stream: &mut (impl Read + Write)) -> io::Result<()> {
    call(stream, &Request::Run)
}

/// Makes `stream` ready for [`ask_tpm`]. Its end frees all that the TPM has loaded for it.
pub fn tpm(stream: &mut (impl Read + Write)) -> io::Result<()> {
    call(stream, &Request::Tpm)
}

/// Sends the host's TPM one command, on the stream of [`tpm`], and returns its response.
pub fn ask_tpm(stream: &mut (impl Read + Write), command: &[u8]) -> io::Result<Vec<u8>> {
    send(stream, &command)?;
    receive_reply(stream)
}

fn call<T: DeserializeOwned>(stream: &mut (impl Read + Write), request: &Request) -> io::Result<T> {
    send_first(stream, request)?;
    receive_reply(stream)
}

/// The host answers twice: that it has room for the files, and then with the result.
fn upload<T: DeserializeOwned>(
    stream: &mut (impl Read + Write),
    request: &Request,
    files: &[&[u8]],
) -> io::Result<T> {
    call::<()>(stream, request)?;
    let sent = files.iter().try_for_each(|file| stream.write_all(file));
    let sent = sent.and_then(|()| stream.flush());
    // A host that gives up half-way says why, which is worth more than the broken pipe.
    let reply = receive_reply(stream)?;
    sent.map(|()| reply)
}
