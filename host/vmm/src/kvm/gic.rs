//! KVM's GICv3.

use anyhow::{Result, ensure};
use kvm_bindings::*;
use kvm_ioctls::{DeviceFd, VmFd};
use redoubt_layout::map;

/// The 32 private interrupts, and the fewest shared ones that KVM allows. Linux configures every
/// one at boot, with an exit each.
const INTERRUPTS: u32 = 64;

// Offsets in the distributor. A redistributor's second frame has the same for private interrupts.
const CONTROL: u64 = 0;
const GROUP: u64 = 0x80;
const SET_ENABLE: u64 = 0x100;
const CLEAR_ENABLE: u64 = 0x180;
const SET_PENDING: u64 = 0x200;
const SET_ACTIVE: u64 = 0x300;
const PRIORITY: u64 = 0x400;
const CONFIGURATION: u64 = 0xc00;
const ROUTE: u64 = 0x6000;
const SECOND_FRAME: u64 = 0x1_0000;

pub struct Gic(DeviceFd);

/// A 32-bit register, as KVM names it.
#[derive(Clone, Copy)]
struct Register {
    group: u32,
    attribute: u64,
}

impl Gic {
    /// All vCPUs must exist already.
    pub fn create(vm: &VmFd) -> Result<Self> {
        let mut request =
            kvm_create_device { type_: kvm_device_type_KVM_DEV_TYPE_ARM_VGIC_V3, fd: 0, flags: 0 };
        let gic = Self(vm.create_device(&mut request)?);
        let addresses = KVM_DEV_ARM_VGIC_GRP_ADDR;
        gic.set(addresses, KVM_VGIC_V3_ADDR_TYPE_DIST.into(), &map::GIC_DISTRIBUTOR)?;
        gic.set(addresses, KVM_VGIC_V3_ADDR_TYPE_REDIST.into(), &map::GIC_REDISTRIBUTORS)?;
        gic.set(KVM_DEV_ARM_VGIC_GRP_NR_IRQS, 0, &INTERRUPTS)?;
        gic.set(KVM_DEV_ARM_VGIC_GRP_CTRL, KVM_DEV_ARM_VGIC_CTRL_INIT.into(), &())?;
        Ok(gic)
    }

    /// The values of [`registers`]. No vCPU may be running.
    pub fn save(&self, cpus: usize) -> Result<Vec<u32>> {
        let read = |Register { group, attribute }| -> Result<u32> {
            let mut value = 0_u32;
            let addr = &raw mut value as u64;
            let mut request = kvm_device_attr { group, attr: attribute, addr, flags: 0 };
            // SAFETY: KVM writes 32 bits for a register of either group.
            unsafe { self.0.get_device_attr(&mut request) }?;
            Ok(value)
        };
        registers(cpus).into_iter().map(read).collect()
    }

    /// KVM takes any value in these registers, as it does from the guest.
    pub fn restore(&self, cpus: usize, values: &[u32]) -> Result<()> {
        let registers = registers(cpus);
        ensure!(registers.len() == values.len(), "the stream has another number of registers");
        for cpu in 0..cpus {
            // The software-generated interrupts start enabled.
            let Register { group, attribute } = Register::private(cpu, CLEAR_ENABLE);
            self.set(group, attribute, &u32::MAX)?;
        }
        let mut pairs = registers.iter().zip(values);
        pairs.try_for_each(|(register, value)| self.set(register.group, register.attribute, value))
    }

    fn set<T>(&self, group: u32, attr: u64, value: &T) -> Result<()> {
        let addr = std::ptr::from_ref(value) as u64;
        Ok(self.0.set_device_attr(&kvm_device_attr { group, attr, addr, flags: 0 })?)
    }
}

impl Register {
    fn shared(offset: u64) -> Self {
        Self { group: KVM_DEV_ARM_VGIC_GRP_DIST_REGS, attribute: offset }
    }

    /// A CPU's MPIDR is its index.
    fn private(cpu: usize, offset: u64) -> Self {
        let attribute = (cpu as u64) << KVM_DEV_ARM_VGIC_V3_MPIDR_SHIFT | (SECOND_FRAME + offset);
        Self { group: KVM_DEV_ARM_VGIC_GRP_REDIST_REGS, attribute }
    }
}

/// All that a realm's GIC holds, in the order of a stream: each interrupt is configured before it
/// is made pending. The CPU interfaces are the monitor's. No line's level is here, because devices
/// raise edges, and KVM learns of the timers and the PMU again at the first exit.
fn registers(cpus: usize) -> Vec<Register> {
    // The words with `bits` for each of 32 interrupts: the private ones, or else the shared ones.
    let words = |is_shared: bool, (base, bits): (u64, u64)| {
        (0..bits).map(move |word| base + 4 * (u64::from(is_shared) * bits + word))
    };
    let fields = [(GROUP, 1), (PRIORITY, 8), (SET_ENABLE, 1), (SET_PENDING, 1), (SET_ACTIVE, 1)];
    let mut all = vec![Register::shared(CONTROL)];
    all.extend(words(true, (CONFIGURATION, 2)).map(Register::shared));
    // The upper half of a route is an affinity level that KVM does not have.
    all.extend(words(true, (ROUTE, 64)).step_by(2).map(Register::shared));
    for field in fields {
        all.extend(words(true, field).map(Register::shared));
        for cpu in 0..cpus {
            all.extend(words(false, field).map(|offset| Register::private(cpu, offset)));
        }
    }
    all
}
