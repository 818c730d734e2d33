//! Putting the guest together, and running it to its end.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};
use redoubt_layout::VirtioKind;
use redoubt_layout::map::{MAILBOX, Slot, UARTS};
use redoubt_protocol::transfer::Shape;

use crate::boot::{self, Loaded};
use crate::bus::Bus;
use crate::console::ConsoleOutput;
use crate::control::{self, import};
use crate::courier::Courier;
use crate::ending::Ending;
use crate::ends::{self, Ends};
use crate::kvm::{Cpus, Vm};
use crate::mailbox::Mailbox;
use crate::memory::Memory;
use crate::options::Options;
use crate::uart::Uart;
use crate::virtio::Transport;
use crate::virtio::console::Console;

/// Runs the guest that `options` describes. Its threads go on until the process exits.
pub fn run(options: &Options) -> Result<Ending> {
    let (endings, first_ending) = mpsc::channel();
    let console = ConsoleOutput::new(File::from(io::stdout().as_fd().try_clone_to_owned()?));
    let assemble = |loaded, ends| Machine::assemble(loaded, ends, options, &console, &endings);
    let (machine, listener) = match options.import {
        Some(descriptor) => {
            let peer = ends::inherit(descriptor).context("cannot reach the realm's stream")?;
            let mut ends = Ends::open(options)?;
            let listener = ends.control.take();
            let build = |arrival: &_| assemble(boot::await_realm(arrival, options)?, ends);
            (import::arrive(peer, build)?, listener)
        }
        None => {
            let loaded = boot::load(options)?;
            let mut ends = Ends::open(options)?;
            let listener = ends.control.take();
            let machine = assemble(loaded, ends)?;
            machine.resume();
            (machine, listener)
        }
    };
    let machine = Arc::new(machine);
    if let Some(listener) = listener {
        let machine = machine.clone();
        spawn("control".into(), &endings, move || control::serve(&listener, machine))?;
    }

    let ending = first_ending.recv()?;
    machine.uarts[0].flush();
    Ok(match (ending, console.panic()) {
        (Ending::Reset, Some(reason)) => Ending::Panicked(reason),
        (ending, _) => ending,
    })
}

/// A guest with its devices and its threads.
pub(crate) struct Machine {
    pub vm: Vm,
    pub memory: Memory,
    pub ram: Range<u64>,
    /// `None` for an ordinary VM.
    pub shape: Option<Shape>,
    pub uarts: [Arc<Uart>; 2],
    pub virtio: Vec<Arc<Transport>>,
    pub endings: Sender<Ending>,
    cpus: Cpus,
}

impl Machine {
    /// Its vCPUs wait for [`Self::resume`].
    fn assemble(
        Loaded { vm, vcpus, memory, ram, shape, virtio: slots }: Loaded,
        Ends { virtio: mut devices, serial, .. }: Ends,
        options: &Options,
        console: &ConsoleOutput,
        endings: &Sender<Ending>,
    ) -> Result<Self> {
        let mut bus = Bus::default();
        let console_uart = add_uart(&vm, &mut bus, UARTS[0], console.clone())?;
        if slots.iter().any(|&(kind, _)| kind == VirtioKind::Console) {
            let input = io::stdin().as_fd().try_clone_to_owned()?;
            devices.insert(0, Box::new(Console::new(input.into(), console.clone())));
        } else {
            feed(console_uart.clone(), io::stdin())?;
        }
        let second_uart = match serial {
            Some(socket) => {
                let uart = add_uart(&vm, &mut bus, UARTS[1], socket.try_clone()?)?;
                feed(uart.clone(), socket)?;
                uart
            }
            None => add_uart(&vm, &mut bus, UARTS[1], io::sink())?,
        };

        let mut virtio = Vec::new();
        for ((kind, slot), device) in slots.into_iter().zip(devices) {
            let transport = Transport::new(device, memory, vm.interrupt(slot)?, shape.is_some())?;
            let transport = Arc::new(transport);
            vm.add_shortcuts(slot, &transport)?;
            bus.add(slot, transport.clone());
            virtio.push(transport.clone());
            spawn(format!("{kind:?}"), endings, move || {
                let Err(error) = transport.run();
                Err(error).with_context(|| format!("the device {kind:?} failed"))
            })?;
        }
        if options.movable {
            vm.allow_grants()?;
        }
        if options.plan.is_some() {
            bus.add(MAILBOX, Arc::new(Mailbox::new(memory, endings.clone())));
        }
        if let Some(path) = &options.package {
            let package = File::open(path).context("cannot open the package")?;
            let results = File::from(io::stdout().as_fd().try_clone_to_owned()?);
            let date = Duration::from_secs(options.date);
            let courier = Courier::new(memory, (package, results), date, endings.clone());
            bus.add(Slot { address: redoubt_program::mailbox::ADDRESS, spi: 0 }, Arc::new(courier));
        }

        let cpus = Cpus::start(vcpus, bus, endings)?;
        let (uarts, endings) = ([console_uart, second_uart], endings.clone());
        Ok(Self { vm, memory, ram, shape, uarts, virtio, endings, cpus })
    }

    pub fn cpus(&self) -> usize {
        self.cpus.count()
    }

    /// On success nothing changes the guest's memory or raises an interrupt until [`Self::resume`].
    pub fn pause(&self) -> Result<()> {
        self.cpus.pause()?;
        self.virtio.iter().for_each(|transport| transport.pause());
        self.uarts.iter().for_each(|uart| uart.pause());
        Ok(())
    }

    pub fn resume(&self) {
        self.uarts.iter().for_each(|uart| uart.resume());
        self.virtio.iter().for_each(|transport| transport.resume());
        self.cpus.resume();
    }
}

fn add_uart(
    vm: &Vm,
    bus: &mut Bus,
    slot: Slot,
    output: impl Write + Send + 'static,
) -> Result<Arc<Uart>> {
    let uart = Arc::new(Uart::new(vm.interrupt(slot)?, output));
    bus.add(slot, uart.clone());
    Ok(uart)
}

fn feed(uart: Arc<Uart>, input: impl Read + Send + 'static) -> Result<()> {
    thread::Builder::new().name("uart".into()).spawn(move || uart.receive_from(input))?;
    Ok(())
}

/// Starts a thread whose result ends the VMM.
pub(crate) fn spawn(
    name: String,
    endings: &Sender<Ending>,
    work: impl FnOnce() -> Result<Ending> + Send + 'static,
) -> Result<JoinHandle<()>> {
    let endings = endings.clone();
    let report = move || drop(endings.send(work().unwrap_or_else(Ending::Failed)));
    thread::Builder::new().name(name).spawn(report).context("cannot start a thread")
}
