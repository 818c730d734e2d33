//! A hostile host, played by the test on its own machine.
//!
//! It takes the place of the supervisor's socket, through which every stream to the host's agent
//! passes. So it sees, and can change, exactly what the host can.

use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use redoubt_abi::esm::Operand;
use redoubt_layout::{Role, SealedPlan};
use redoubt_protocol::host::{self, GuestId, GuestSpec, ProgramSpec, Request, SealedSpec};
use redoubt_protocol::message::{read_array, receive_first, receive_reply, send_first, send_reply};
use redoubt_protocol::stream::{Duplex, relay};
use zerocopy::FromBytes;

use crate::sandbox::Sandbox;

/// The machine that `start` uses, from the sandbox's working directory.
pub const MACHINE: &str = "redoubt/machine";
/// How the supervisor's request for a stream is encoded.
pub const STREAM_REQUEST: u8 = 1;

/// All that the host is given to start a guest from.
#[derive(Clone)]
pub struct Upload {
    pub spec: GuestSpec,
    pub kernel: Vec<u8>,
    pub initrd: Vec<u8>,
}

/// The same for a sealed image.
#[derive(Clone)]
pub struct SealedUpload {
    pub spec: SealedSpec,
    pub plan: Vec<u8>,
}

impl SealedUpload {
    pub fn decoded(&self) -> SealedPlan {
        SealedPlan::from_bytes(self.plan.clone()).unwrap()
    }

    pub fn operand(&mut self) -> &mut Operand {
        let range = self.decoded().range(Role::Operand);
        Operand::mut_from_bytes(&mut self.plan[range]).unwrap()
    }

    /// Changes the last byte of a part.
    pub fn flip_last_of(&mut self, role: Role) {
        let end = self.decoded().range(role).end;
        self.plan[end - 1] ^= 1;
    }
}

/// The same for an encrypted program.
pub struct ProgramUpload {
    pub spec: ProgramSpec,
    pub runtime: Vec<u8>,
    pub package: Vec<u8>,
}

/// Gets the owner's end and the agent's end of a channel.
type Meddler = dyn Fn(&UnixStream, &UnixStream) -> io::Result<()> + Send + Sync;

type Player = dyn Fn(&UnixStream) -> io::Result<()> + Send + Sync;

#[derive(Clone, Default)]
pub enum Conduct {
    #[default]
    Honest,
    /// Starts something other than what it was given.
    Start(fn(&mut Upload)),
    /// The same with a sealed image.
    StartSealed(Arc<dyn Fn(&mut SealedUpload) + Send + Sync>),
    /// The same with an encrypted program.
    StartProgram(Arc<dyn Fn(&mut ProgramUpload) + Send + Sync>),
    /// Leads every channel to this guest.
    Divert(GuestId),
    /// Does not just relay a channel.
    Meddle(Arc<Meddler>),
    /// Answers on a VMM's control socket itself.
    PlayVmm(Arc<Player>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Towards {
    Agent,
    Owner,
}

impl Conduct {
    /// Sends what `edit` makes of each record in one direction, given its number. `None` cuts the
    /// channel.
    pub fn editing(
        towards: Towards,
        edit: impl Fn(usize, Vec<u8>) -> Option<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        Self::Meddle(Arc::new(move |owner, agent| {
            let (mut from, mut to) =
                if towards == Towards::Agent { (owner, agent) } else { (agent, owner) };
            thread::scope(|scope| {
                scope.spawn(move || (io::copy(&mut { to }, &mut { from }), from.finish()));
                let mut edited = (0..).map_while(|index| edit(index, record(&mut from).ok()?));
                let sent = edited.try_for_each(|bytes| to.write_all(&bytes));
                to.finish();
                sent
            })
        }))
    }
}

/// Reads one record of the owner's channel, with its length.
pub fn record(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let length = read_array(stream)?;
    Ok([&length[..], &read_vec(stream, u16::from_le_bytes(length).into())?].concat())
}

fn read_vec(stream: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

#[derive(Default)]
struct Memory {
    conduct: Conduct,
    /// The request that makes a connection to the supervisor a stream to the host.
    stream_request: Vec<u8>,
    last_start: Option<(Upload, GuestId)>,
    last_sealed_start: Option<(SealedUpload, GuestId)>,
    capture: Vec<u8>,
}

pub struct HostileHost {
    supervisor: PathBuf,
    memory: Mutex<Memory>,
}

impl HostileHost {
    /// Takes over the sandbox's [`MACHINE`], which is up.
    pub fn of(sandbox: &Sandbox) -> Arc<Self> {
        let (socket, ours) = (sandbox.path(MACHINE).join("socket"), sandbox.path("relay"));
        let host = Arc::new(Self { supervisor: sandbox.path("real"), memory: Mutex::default() });
        fs::hard_link(&socket, &host.supervisor).unwrap();
        let listener = UnixListener::bind(&ours).unwrap();
        fs::rename(ours, socket).unwrap();
        let serving = host.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let host = serving.clone();
                thread::spawn(move || host.serve(&client));
            }
        });
        host
    }

    pub fn behave(&self, conduct: Conduct) {
        self.memory.lock().unwrap().conduct = conduct;
    }

    /// Whether `text` was on any stream that it has relayed.
    pub fn has_seen(&self, text: &str) -> bool {
        let capture = &self.memory.lock().unwrap().capture;
        capture.windows(text.len()).any(|bytes| bytes == text.as_bytes())
    }

    /// The guest that it was last asked to start.
    pub fn last_start(&self) -> (Upload, GuestId) {
        self.memory.lock().unwrap().last_start.clone().unwrap()
    }

    /// The sealed image that it was last asked to start.
    pub fn last_sealed_start(&self) -> (SealedUpload, GuestId) {
        self.memory.lock().unwrap().last_sealed_start.clone().unwrap()
    }

    /// A stream of its own to the host's agent.
    pub fn stream(&self) -> io::Result<UnixStream> {
        let mut stream = UnixStream::connect(&self.supervisor)?;
        stream.write_all(&self.memory.lock().unwrap().stream_request)?;
        receive_reply::<()>(&mut stream).map(|()| stream)
    }

    /// Starts a guest, which lasts as long as the stream.
    pub fn start(&self, upload: &Upload) -> io::Result<(UnixStream, GuestId)> {
        let mut stream = self.stream()?;
        let guest = host::start(&mut stream, upload.spec.clone(), &upload.kernel, &upload.initrd)?;
        Ok((stream, guest))
    }

    /// As [`Self::start`], for a sealed image.
    pub fn start_sealed(&self, upload: &SealedUpload) -> io::Result<(UnixStream, GuestId)> {
        let mut stream = self.stream()?;
        let guest = host::start_sealed(&mut stream, upload.spec.clone(), &upload.plan)?;
        Ok((stream, guest))
    }

    fn serve(&self, mut client: &UnixStream) -> io::Result<()> {
        let head: [u8; 5] = read_array(&mut client)?;
        let [_version, length @ ..] = head;
        let body = read_vec(&mut client, u32::from_le_bytes(length) as usize)?;
        let request = [&head[..], &body].concat();
        if body[0] != STREAM_REQUEST {
            let mut supervisor = UnixStream::connect(&self.supervisor)?;
            return supervisor.write_all(&request).map(|()| relay(client, &supervisor));
        }
        self.memory.lock().unwrap().stream_request = request;
        send_reply(&mut client, Ok(()))?;
        self.serve_stream(client)
    }

    fn serve_stream(&self, mut client: &UnixStream) -> io::Result<()> {
        let request = receive_first(&mut client)?;
        let conduct = self.memory.lock().unwrap().conduct.clone();
        if let (Request::ConnectVmm { .. }, Conduct::PlayVmm(play)) = (&request, &conduct) {
            return send_reply(&mut client, Ok(())).and_then(|()| play(client));
        }
        let server = match request {
            Request::Start { spec, kernel_size, initrd_size } => {
                send_reply(&mut client, Ok(()))?;
                let kernel = read_vec(&mut client, kernel_size as usize)?;
                let initrd = read_vec(&mut client, initrd_size as usize)?;
                let mut upload = Upload { spec, kernel, initrd };
                if let Conduct::Start(change) = conduct {
                    change(&mut upload);
                }
                let (server, guest) = self.start(&upload)?;
                self.memory.lock().unwrap().last_start = Some((upload, guest));
                send_reply(&mut client, Ok(guest))?;
                server
            }
            Request::StartSealed { spec, plan_size } => {
                send_reply(&mut client, Ok(()))?;
                let plan = read_vec(&mut client, plan_size as usize)?;
                self.memory.lock().unwrap().capture.extend(&plan);
                let mut upload = SealedUpload { spec, plan };
                if let Conduct::StartSealed(change) = conduct {
                    change(&mut upload);
                }
                let (server, guest) = match self.start_sealed(&upload) {
                    Ok(started) => started,
                    Err(error) => return send_reply::<()>(&mut client, Err(&error)),
                };
                self.memory.lock().unwrap().last_sealed_start = Some((upload, guest));
                send_reply(&mut client, Ok(guest))?;
                server
            }
            Request::StartProgram { spec, runtime_size, package_size } => {
                send_reply(&mut client, Ok(()))?;
                let runtime = read_vec(&mut client, runtime_size as usize)?;
                let package = read_vec(&mut client, package_size as usize)?;
                self.memory.lock().unwrap().capture.extend(&package);
                let mut upload = ProgramUpload { spec, runtime, package };
                if let Conduct::StartProgram(change) = conduct {
                    change(&mut upload);
                }
                let (ProgramUpload { spec, runtime, package }, mut server) =
                    (upload, self.stream()?);
                let guest = host::start_program(&mut server, spec, &runtime, &package)?;
                send_reply(&mut client, Ok(guest))?;
                server
            }
            Request::ConnectAgent { guest } => {
                let guest = if let Conduct::Divert(other) = conduct { other } else { guest };
                let mut server = self.stream()?;
                host::connect_agent(&mut server, guest)?;
                send_reply(&mut client, Ok(()))?;
                if let Conduct::Meddle(meddle) = conduct {
                    return meddle(client, &server);
                }
                server
            }
            other => {
                let mut server = self.stream()?;
                send_first(&mut server, &other)?;
                server
            }
        };
        relay(&Tap { stream: client, host: self }, &Tap { stream: &server, host: self });
        Ok(())
    }
}

/// A stream whose incoming bytes are captured.
struct Tap<'a> {
    stream: &'a UnixStream,
    host: &'a HostileHost,
}

impl Duplex for Tap<'_> {
    fn receive(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.stream.receive(buffer)?;
        self.host.memory.lock().unwrap().capture.extend(&buffer[..length]);
        Ok(length)
    }

    fn send(&self, bytes: &[u8]) -> io::Result<()> {
        self.stream.send(bytes)
    }

    fn finish(&self) {
        self.stream.finish();
    }

    fn close(&self) {
        self.stream.close();
    }
}
