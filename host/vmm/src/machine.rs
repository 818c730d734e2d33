//! Putting the guest together, and running it to its end.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, FromRawFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread;

use anyhow::{Context, Result, ensure};
use redoubt_layout::VirtioKind;
use redoubt_layout::map::{MAILBOX, Slot, UARTS};
use redoubt_protocol::disk::RemoteDisk;

use crate::boot::{self, Loaded};
use crate::bus::Bus;
use crate::console::ConsoleOutput;
use crate::ending::Ending;
use crate::kvm::Vm;
use crate::mailbox::Mailbox;
use crate::memory::Memory;
use crate::options::Options;
use crate::tap;
use crate::uart::Uart;
use crate::virtio::block::Block;
use crate::virtio::console::Console;
use crate::virtio::net::Network;
use crate::virtio::vsock::Vsock;
use crate::virtio::{Device, Transport};

/// Runs the guest that `options` describes. Its threads go on until the process exits.
pub fn run(options: &Options) -> Result<Ending> {
    let (endings, first_ending) = mpsc::channel();
    let console = ConsoleOutput::new(File::from(io::stdout().as_fd().try_clone_to_owned()?));
    let Loaded { vm, vcpus, memory, virtio } = boot::load(options)?;
    let mut machine = Machine { vm, memory, bus: Bus::default(), endings };
    for &(kind, slot) in &virtio {
        let device = open_device(kind, options, &console)?;
        machine.add_virtio(kind, slot, device, options.realm.is_some())?;
    }
    if options.plan.is_some() {
        machine.bus.add(MAILBOX, Arc::new(Mailbox::new(memory, machine.endings.clone())));
    }

    let console_uart = machine.add_uart(UARTS[0], console.clone())?;
    if !virtio.iter().any(|&(kind, _)| kind == VirtioKind::Console) {
        feed(console_uart.clone(), io::stdin())?;
    }
    match &options.serial {
        Some(path) => {
            let socket = UnixStream::connect(path)
                .with_context(|| format!("cannot connect to {}", path.display()))?;
            feed(machine.add_uart(UARTS[1], socket.try_clone()?)?, socket)?;
        }
        None => drop(machine.add_uart(UARTS[1], io::sink())?),
    }

    let bus = Arc::new(machine.bus);
    for (index, vcpu) in vcpus.into_iter().enumerate() {
        let bus = bus.clone();
        spawn(format!("vcpu{index}"), &machine.endings, move || vcpu.run(&bus))?;
    }
    let ending = first_ending.recv()?;
    console_uart.flush();
    Ok(match (ending, console.panic()) {
        (Ending::Reset, Some(reason)) => Ending::Panicked(reason),
        (ending, _) => ending,
    })
}

struct Machine {
    vm: Vm,
    memory: Memory,
    bus: Bus,
    endings: Sender<Ending>,
}

impl Machine {
    fn add_virtio(
        &mut self,
        kind: VirtioKind,
        slot: Slot,
        device: Box<dyn Device>,
        is_realm: bool,
    ) -> Result<()> {
        let transport =
            Arc::new(Transport::new(device, self.memory, self.vm.interrupt(slot)?, is_realm)?);
        self.vm.add_shortcuts(slot, &transport)?;
        self.bus.add(slot, transport.clone());
        spawn(format!("{kind:?}"), &self.endings, move || {
            let Err(error) = transport.run();
            Err(error).with_context(|| format!("the device {kind:?} failed"))
        })
    }

    fn add_uart(
        &mut self,
        slot: Slot,
        output: impl io::Write + Send + 'static,
    ) -> Result<Arc<Uart>> {
        let uart = Arc::new(Uart::new(self.vm.interrupt(slot)?, output));
        self.bus.add(slot, uart.clone());
        Ok(uart)
    }
}

fn open_device(
    kind: VirtioKind,
    options: &Options,
    console: &ConsoleOutput,
) -> Result<Box<dyn Device>> {
    Ok(match kind {
        VirtioKind::Console => {
            let input = io::stdin().as_fd().try_clone_to_owned()?;
            Box::new(Console::new(input.into(), console.clone()))
        }
        VirtioKind::Vsock => {
            let path = options.vsock.as_ref().context("no socket for vsock")?;
            let listener = UnixListener::bind(path)
                .with_context(|| format!("cannot listen on {}", path.display()))?;
            Box::new(Vsock::new(listener)?)
        }
        VirtioKind::Network => {
            let name = options.tap.as_ref().context("no tap for the network")?;
            Box::new(Network::new(
                tap::open(name).with_context(|| format!("cannot open the tap {name}"))?,
            ))
        }
        VirtioKind::Disk(index) => {
            let disk = connect_disk(options.disks[index]);
            Box::new(Block::new(disk.with_context(|| format!("cannot reach disk {}", index + 1))?))
        }
    })
}

/// Works on a copy of the descriptor, since the command line is no proof of owning it.
fn connect_disk(descriptor: RawFd) -> Result<RemoteDisk<UnixStream>> {
    // SAFETY: this call takes no pointer, and fails for a descriptor that is not open.
    let copy = unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 0) };
    ensure!(copy >= 0, io::Error::last_os_error());
    // SAFETY: the copy is open, and nothing else owns it.
    let socket = unsafe { UnixStream::from_raw_fd(copy) };
    // This also refuses anything but a Unix socket.
    socket.peer_addr()?;
    Ok(RemoteDisk::connect(socket)?)
}

fn feed(uart: Arc<Uart>, input: impl Read + Send + 'static) -> Result<()> {
    thread::Builder::new().name("uart".into()).spawn(move || uart.receive_from(input))?;
    Ok(())
}

/// Starts a thread whose result ends the VMM.
fn spawn(
    name: String,
    endings: &Sender<Ending>,
    work: impl FnOnce() -> Result<Ending> + Send + 'static,
) -> Result<()> {
    let endings = endings.clone();
    let report = move || drop(endings.send(work().unwrap_or_else(Ending::Failed)));
    thread::Builder::new().name(name).spawn(report).context("cannot start a thread")?;
    Ok(())
}
