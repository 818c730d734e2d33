//! The host's parts of a stream. Suspended realms hold these types, so a change needs a new
//! `redoubt_protocol::transfer::file::FORMAT`.

use anyhow::{Context, Result, ensure};
use redoubt_protocol::message::{receive, send};
use redoubt_protocol::transfer::Part;
use serde::{Deserialize, Serialize};

use crate::kvm::transfer::VcpuState;
use crate::machine::Machine;
use crate::{shared, uart, virtio};

#[derive(Serialize, Deserialize)]
pub enum HostPart {
    Shared(shared::Pages),
    /// The last part of a stream.
    State(State),
}

impl HostPart {
    pub fn encode(&self) -> Result<Part> {
        let mut bytes = Vec::new();
        send(&mut bytes, self)?;
        Ok(Part::Host(bytes))
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Self> {
        let part = receive(&mut bytes).ok().filter(|_| bytes.is_empty());
        part.context("one of the host's parts of the stream is malformed")
    }
}

/// All of a paused guest that neither the monitor nor the shared memory has.
#[derive(Serialize, Deserialize)]
pub struct State {
    vcpus: Vec<VcpuState>,
    gic: Vec<u32>,
    uarts: [uart::Saved; 2],
    virtio: Vec<virtio::saved::Saved>,
}

impl State {
    pub fn of(machine: &Machine) -> Result<Self> {
        Ok(Self {
            vcpus: machine.vm.export_vcpus(machine.cpus())?,
            gic: machine.vm.gic.save(machine.cpus()).context("cannot read the guest's GIC")?,
            uarts: machine.uarts.each_ref().map(|uart| uart.save()),
            virtio: machine.virtio.iter().map(|transport| transport.save()).collect(),
        })
    }

    /// The GIC goes first, since a device may raise its interrupt again.
    pub fn restore(self, machine: &Machine) -> Result<()> {
        ensure!(self.virtio.len() == machine.virtio.len(), "the stream has other devices");
        machine.vm.import_vcpus(self.vcpus)?;
        machine.vm.gic.restore(machine.cpus(), &self.gic).context("cannot restore the GIC")?;
        for (uart, saved) in machine.uarts.iter().zip(self.uarts) {
            uart.restore(saved).context("cannot restore a UART")?;
        }
        for (transport, saved) in machine.virtio.iter().zip(self.virtio) {
            transport.restore(saved).context("cannot restore a virtio device")?;
        }
        Ok(())
    }
}
