//! KVM's GICv3.

use kvm_bindings::*;
use kvm_ioctls::{Error, VmFd};
use redoubt_layout::map;

/// The 32 private interrupts, and the fewest shared ones that KVM allows. Linux configures every
/// one at boot, with an exit each.
const INTERRUPTS: u32 = 64;

/// All vCPUs must exist already. The GIC then lasts as long as the VM.
pub fn create(vm: &VmFd) -> Result<(), Error> {
    let mut request =
        kvm_create_device { type_: kvm_device_type_KVM_DEV_TYPE_ARM_VGIC_V3, fd: 0, flags: 0 };
    let gic = vm.create_device(&mut request)?;
    let set = |group, attribute: u32, value: *const ()| {
        gic.set_device_attr(&kvm_device_attr {
            group,
            attr: attribute.into(),
            addr: value as u64,
            flags: 0,
        })
    };
    let (distributor, redistributors) = (map::GIC_DISTRIBUTOR, map::GIC_REDISTRIBUTORS);
    let interrupts = INTERRUPTS;
    set(KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_DIST, (&raw const distributor).cast())?;
    set(
        KVM_DEV_ARM_VGIC_GRP_ADDR,
        KVM_VGIC_V3_ADDR_TYPE_REDIST,
        (&raw const redistributors).cast(),
    )?;
    set(KVM_DEV_ARM_VGIC_GRP_NR_IRQS, 0, (&raw const interrupts).cast())?;
    set(KVM_DEV_ARM_VGIC_GRP_CTRL, KVM_DEV_ARM_VGIC_CTRL_INIT, std::ptr::null())
}
