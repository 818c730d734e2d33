//! What the host does for each request of [`redoubt_protocol::host`].

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::{Context, Result};
use redoubt_init::command;
use redoubt_protocol::host::{CpuSpec, Event, GuestId, Request};
use redoubt_protocol::message::{receive_first, send, send_reply};
use redoubt_protocol::mux::Stream;
use redoubt_protocol::stream::{Duplex, relay};
use redoubt_protocol::sync::lock;

use crate::disks::Disks;
use crate::guest::Guest;
use crate::launch::Launch;
use crate::memory::{self, Budget, Cost};
use crate::upload::{self, GuestFolder};
use crate::{tickets, tpm};

pub struct Host {
    memory: Budget,
    disks: Disks,
    guests: Mutex<BTreeMap<GuestId, Arc<Guest>>>,
    last_guest: AtomicU64,
}

impl Host {
    pub fn new() -> Result<Self> {
        Ok(Self {
            memory: Budget::of_host()?,
            disks: Disks::default(),
            guests: Mutex::default(),
            last_guest: AtomicU64::new(0),
        })
    }

    /// Serves one stream to its end. It needs a thread to itself, whose network it may change.
    pub fn handle(&self, mut stream: &Stream) {
        if let Err(refusal) = self.dispatch(stream) {
            // A client that has gone needs no answer.
            let _ = send_reply::<()>(&mut stream, Err(&refusal));
        }
        stream.close();
    }

    /// An error becomes the reply, so nothing may fail once the last reply has gone.
    fn dispatch(&self, mut stream: &Stream) -> Result<()> {
        match receive_first(&mut stream)? {
            Request::AttachDisk => self.disks.attach(stream)?,
            Request::Start { spec, kernel_size, initrd_size } => {
                let launch = Launch::linux(spec, CpuSpec::default(), kernel_size, initrd_size);
                self.run_guest(stream, &launch)?;
            }
            Request::StartWith { spec, cpu, kernel_size, initrd_size } => {
                self.run_guest(stream, &Launch::linux(spec, cpu, kernel_size, initrd_size))?;
            }
            Request::StartSealed { spec, plan_size } => {
                self.run_guest(stream, &Launch::sealed(spec, plan_size))?;
            }
            Request::StartProgram { spec, runtime_size, package_size } => {
                self.run_guest(stream, &Launch::program(spec, runtime_size, package_size))?;
            }
            Request::StartArriving { memory, disks } => {
                self.run_guest(stream, &Launch::arriving(memory, disks))?;
            }
            Request::Stop { guest } => {
                if let Ok(guest) = self.guest(guest) {
                    guest.stop();
                }
                agree(stream)?;
            }
            Request::ConnectAgent { guest } => {
                let session = self.guest(guest)?.open_session()?;
                agree(stream)?;
                relay(stream, &session);
            }
            Request::ConnectTcp { guest, port } => {
                let connection = self.guest(guest)?.network.connect(port)?;
                agree(stream)?;
                relay(stream, &*connection);
            }
            Request::ConnectConsole { guest } => {
                let mut console = self.guest(guest)?.vmm.console_input.try_clone()?;
                agree(stream)?;
                // Either side may end first.
                let _ = io::copy(&mut stream, &mut console);
            }
            Request::ConnectVmm { guest } => {
                let control = self.guest(guest)?.connect_vmm()?;
                agree(stream)?;
                relay(stream, &control);
            }
            Request::ConnectImport { guest } => {
                let import = self.guest(guest)?.vmm.take_import()?;
                agree(stream)?;
                relay(stream, &import);
            }
            Request::CheckLink { guest } => {
                self.guest(guest)?.check_link()?;
                agree(stream)?;
            }
            Request::IssueTicket => send_reply(&mut stream, Ok(tickets::issue()?))?,
            Request::ListTickets => send_reply(&mut stream, Ok(tickets::list()?))?,
            Request::CancelTicket { ticket } => {
                tickets::cancel(ticket)?;
                agree(stream)?;
            }
            Request::Swapped { guest } => {
                let vmm = self.guest(guest)?.vmm.process.id();
                send_reply(&mut stream, Ok(memory::swapped(vmm)?))?;
            }
            Request::Unpack { size } => {
                let _room = self.memory.reserve(Cost::in_ram(size), "the archive")?;
                agree(stream)?;
                upload::unpack(stream, size)?;
                agree(stream)?;
            }
            Request::Tpm => {
                let device = tpm::open()?;
                agree(stream)?;
                tpm::serve(device, stream)?;
            }
            Request::Run => {
                agree(stream)?;
                command::serve(stream.clone(), stream);
            }
        }
        Ok(())
    }

    fn guest(&self, id: GuestId) -> Result<Arc<Guest>> {
        lock(&self.guests).get(&id).cloned().context("the guest has ended")
    }

    /// A guest's whole life.
    fn run_guest(&self, mut client: &Stream, launch: &Launch) -> Result<()> {
        let id = GuestId(self.last_guest.fetch_add(1, Ordering::Relaxed) + 1);
        let disks = self.disks.take(&launch.disks)?;
        let what = format!("a guest of {} MiB", launch.memory >> 20);
        let cost = Cost::of_guest(launch.memory, launch.files_size(), launch.paging());
        let room = self.memory.reserve(cost, &what)?;
        agree(client)?;
        let folder = GuestFolder::receive(id, client, &launch.files)?;
        let (guest, console) = Guest::start(launch, &folder, disks)?;
        let guest = Arc::new(guest);
        lock(&self.guests).insert(id, Arc::clone(&guest));

        let ending = thread::scope(|scope| {
            let attended =
                send_reply(&mut client, Ok(id)).and_then(|()| guest.attend(scope, client, console));
            let ending = guest.wait(attended);
            drop((folder, room));
            lock(&self.guests).remove(&id);
            guest.mark_freed();
            ending
        });
        // A client that has gone needs no news.
        let _ = send(&mut client, &Event::Ended(ending));
        Ok(())
    }
}

fn agree(mut stream: &Stream) -> io::Result<()> {
    send_reply(&mut stream, Ok(()))
}
