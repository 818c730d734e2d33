//! A virtual CPU. KVM handles its PSCI calls, timers and interrupts, which leaves MMIO.

use std::mem::offset_of;

use anyhow::{Context, Result, bail};
use kvm_bindings::*;
use kvm_ioctls::{VcpuExit, VcpuFd, VmFd};
use redoubt_layout::BootPlan;

use super::shortage::Shortage;
use super::{CORRUPTED, features};
use crate::bus::Bus;
use crate::ending::Ending;
use crate::gate::Gate;

pub struct Vcpu(VcpuFd);

impl Vcpu {
    /// KVM resets each to EL1 with interrupts masked, as Linux's boot protocol asks.
    pub fn create_all(vm: &VmFd, plan: &BootPlan) -> Result<Vec<Self>> {
        let mut init = kvm_vcpu_init::default();
        vm.get_preferred_target(&mut init)?;
        init.features[0] |= features::request(vm, plan.features)?;
        let mut vcpus = Vec::new();
        for id in 0..plan.cpus {
            let vcpu = Self(vm.create_vcpu(id.into())?);
            vcpu.0.vcpu_init(&init)?;
            if let Some(bits) = plan.features.sve {
                features::limit_vectors(&vcpu.0, bits)?;
            }
            if id == 0 {
                vcpu.set_register(offset_of!(kvm_regs, regs.pc), plan.entry.pc)?;
                // KVM has reset them to zero, and each call costs time.
                for (index, value) in plan.registers().into_iter().enumerate().filter(|x| x.1 != 0)
                {
                    vcpu.set_register(offset_of!(kvm_regs, regs.regs) + 8 * index, value)?;
                }
                init.features[0] |= 1 << KVM_ARM_VCPU_POWER_OFF;
            }
            vcpus.push(vcpu);
        }
        Ok(vcpus)
    }

    /// The interrupt controller must exist.
    pub fn start_pmu(&self) -> Result<()> {
        features::start_pmu(&self.0)
    }

    /// KVM names a core register by its offset in `kvm_regs`, in 32-bit words.
    fn set_register(&self, offset: usize, value: u64) -> Result<()> {
        let id =
            KVM_REG_ARM64 | KVM_REG_SIZE_U64 | u64::from(KVM_REG_ARM_CORE) | (offset as u64 / 4);
        self.0.set_one_reg(id, &value.to_ne_bytes())?;
        Ok(())
    }

    /// Runs a guest that has no devices yet, until it makes a hypercall that KVM passes on.
    pub fn run_until_hypercall(&mut self) -> Result<()> {
        loop {
            match self.0.run() {
                Ok(VcpuExit::Hypercall(_)) => return Ok(()),
                Ok(VcpuExit::SystemEvent(..)) => bail!("it ended as an ordinary VM"),
                Ok(_) => bail!("its kernel went on without asking"),
                Err(error) if matches!(error.errno(), libc::EINTR | libc::EAGAIN) => {}
                Err(error) => return Err(error).context("cannot run it"),
            }
        }
    }

    /// Runs whenever `gate` is open, until the whole guest ends.
    pub fn run(mut self, bus: &Bus, gate: &Gate) -> Result<Ending> {
        let mut shortage = Shortage::default();
        gate.pass();
        loop {
            // KVM then only completes the last access to a device.
            let is_pausing = !gate.is_open();
            self.0.set_kvm_immediate_exit(is_pausing.into());
            match self.0.run() {
                Ok(VcpuExit::MmioRead(address, data)) => bus.read(address, data),
                Ok(VcpuExit::MmioWrite(address, data)) => bus.write(address, data),
                Ok(VcpuExit::SystemEvent(KVM_SYSTEM_EVENT_SHUTDOWN, _)) => {
                    return Ok(Ending::PoweredOff);
                }
                Ok(VcpuExit::SystemEvent(KVM_SYSTEM_EVENT_RESET, _)) => return Ok(Ending::Reset),
                Ok(VcpuExit::MemoryFault { gpa, .. }) => {
                    bail!("the guest used the private address {gpa:#x}, where it has no memory")
                }
                Ok(exit) => bail!("the guest stopped for an unexpected reason: {exit:?}"),
                Err(error) => match error.errno() {
                    libc::EINTR if is_pausing => gate.pass(),
                    libc::EINTR | libc::EAGAIN => {}
                    libc::ENOMEM => shortage.wait()?,
                    libc::EHWPOISON => bail!(CORRUPTED),
                    libc::EBADMSG => {
                        bail!("the monitor refuses a page that was changed in the host's swap")
                    }
                    libc::ENOSYS => {
                        bail!("the guest accessed a device in a way that cannot be emulated")
                    }
                    _ => return Err(error).context("cannot run the guest"),
                },
            }
        }
    }
}
