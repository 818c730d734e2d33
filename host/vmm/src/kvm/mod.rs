//! Building the guest in KVM, from its boot plan.

mod audit;
mod cpus;
mod features;
mod gic;
mod grants;
mod promote;
mod realm;
mod shortage;
pub mod transfer;
mod vcpu;

use anyhow::{Context, Result};
use kvm_bindings::kvm_userspace_memory_region;
use kvm_ioctls::{IoEventAddress, Kvm, NoDatamatch, VmFd};
use redoubt_layout::BootPlan;
use redoubt_layout::map::{IPA_BITS, Slot};
use redoubt_protocol::transfer::import::Arrival;
use vm_memory::{Bytes, GuestAddress, GuestMemoryBackend};
use vmm_sys_util::eventfd::{EFD_NONBLOCK, EventFd};

pub use self::cpus::Cpus;
use self::gic::Gic;
pub use self::vcpu::Vcpu;
use crate::memory::Memory;
use crate::virtio::Transport;

const NO_MEMORY: &str = "the host has no memory left for the guest";
const CORRUPTED: &str = "the monitor has ended the realm: a page of its memory failed its \
    integrity check, so the DRAM has been tampered with";

pub struct Vm {
    fd: VmFd,
    pub gic: Gic,
}

/// Where the content of a realm's segments comes from.
#[derive(Clone, Copy)]
enum Source {
    Plan,
    /// What an ordinary VM has left at their addresses.
    Memory,
}

impl Vm {
    /// Makes a guest whose vCPUs are ready to run.
    pub fn build(plan: &BootPlan, memory: Memory, movable: bool) -> Result<(Self, Vec<Vcpu>)> {
        Self::build_from(Source::Plan, plan, memory, movable)
    }

    /// Makes an empty realm, into which the monitor has begun to import.
    pub fn await_realm(
        arrival: &Arrival,
        plan: &BootPlan,
        memory: Memory,
    ) -> Result<(Self, Vec<Vcpu>)> {
        let (vm, vcpus) = Self::create(plan, memory, true)?;
        vm.begin_import(arrival)?;
        Ok((vm, vcpus))
    }

    fn build_from(
        source: Source,
        plan: &BootPlan,
        memory: Memory,
        movable: bool,
    ) -> Result<(Self, Vec<Vcpu>)> {
        let (vm, vcpus) = Self::create(plan, memory, movable)?;
        if plan.realm.is_some() {
            realm::fill(&vm.fd, plan, source)?;
        } else {
            for segment in &plan.segments {
                memory.write_slice(&segment.bytes, GuestAddress(segment.address))?;
            }
        }
        Ok((vm, vcpus))
    }

    /// Makes all of a guest but the content of its memory.
    fn create(plan: &BootPlan, memory: Memory, movable: bool) -> Result<(Self, Vec<Vcpu>)> {
        let kvm = Kvm::new().context("cannot open /dev/kvm")?;
        let kind = if plan.realm.is_some() { realm::vm_type(&kvm)? } else { 0 };
        let vm =
            kvm.create_vm_with_type(kind | u64::from(IPA_BITS)).context("cannot create a VM")?;
        add_ram(&vm, plan, memory).context("cannot give the guest its memory")?;
        let vcpus = Vcpu::create_all(&vm, plan).context("cannot create the guest's CPUs")?;
        let gic = Gic::create(&vm).context("cannot create the guest's interrupt controller")?;
        if plan.features.pmu {
            vcpus.iter().try_for_each(Vcpu::start_pmu).context("cannot give the guest a PMU")?;
        }
        if let Some(parameters) = &plan.realm {
            realm::create(&vm, parameters, movable).context("cannot create the realm")?;
        }
        Ok((Self { fd: vm, gic }, vcpus))
    }

    /// Each write to the result is an edge on the slot's interrupt.
    pub fn interrupt(&self, slot: Slot) -> Result<EventFd> {
        let line = EventFd::new(EFD_NONBLOCK)?;
        self.fd.register_irqfd(&line, slot.spi).context("cannot connect a device's interrupt")?;
        Ok(line)
    }

    pub fn add_shortcuts(&self, slot: Slot, transport: &Transport) -> Result<()> {
        for shortcut in transport.shortcuts() {
            let address = IoEventAddress::Mmio(slot.address + shortcut.offset);
            match shortcut.value {
                Some(value) => self.fd.register_ioevent(shortcut.event, &address, value),
                None => self.fd.register_ioevent(shortcut.event, &address, NoDatamatch),
            }
            .context("cannot connect a device's notifications")?;
        }
        Ok(())
    }
}

fn add_ram(vm: &VmFd, plan: &BootPlan, memory: Memory) -> Result<()> {
    let size = plan.ram.end - plan.ram.start;
    let mapping = memory.get_slice(GuestAddress(plan.ram.start), size.try_into()?)?;
    let start = mapping.ptr_guard_mut().as_ptr();
    // Huge pages spare the guest most of its faults.
    // SAFETY: the range is one mapping, and this advice changes no content. It may be refused.
    unsafe { libc::madvise(start.cast(), mapping.len(), libc::MADV_HUGEPAGE) };
    let region = kvm_userspace_memory_region {
        guest_phys_addr: plan.ram.start,
        memory_size: size,
        userspace_addr: start as u64,
        ..Default::default()
    };
    // SAFETY: the mapping has this size, is never unmapped, and is only accessed as volatile
    // memory. It is the VM's only region, so it overlaps no other.
    Ok(unsafe { vm.set_user_memory_region(region) }?)
}
