//! The GICv3. The normal world gets every interrupt but one, with which EL3 wakes a CPU that is off.

use arm_gic::gicv3::{
    GicCpuInterface, GicError, GicV3, Group, SecureIntGroup, SgiTarget, SgiTargetGroup,
};
use arm_gic::{IntId, InterruptGroup, UniqueMmioPointer};

use super::{device, wait_for_interrupt};
use crate::layout::{GIC_DISTRIBUTOR, GIC_REDISTRIBUTORS};

/// In group 0, which the normal world can neither send nor configure.
const WAKE: IntId = IntId::sgi(15);

/// Sets the GIC up for `cpus` CPUs. The first CPU calls this once, before the normal world runs.
pub fn init(cpus: usize) -> Result<(), GicError> {
    // SAFETY: the GIC is mapped there, and nothing else touches its registers yet.
    let mut gic = unsafe {
        GicV3::new(
            UniqueMmioPointer::new(device(GIC_DISTRIBUTOR)),
            device(GIC_REDISTRIBUTORS),
            cpus,
        )
    }?;
    init_cpu_interface();
    let distributor = gic.distributor();
    distributor.enable_affinity_routing_non_secure(true);
    distributor.configure_default_settings();
    distributor.enable_group0(true);
    for cpu in 0..cpus {
        let mut redistributor = gic.redistributor(cpu)?;
        redistributor.mark_core_awake()?;
        redistributor.configure_default_settings();
        redistributor.set_group(WAKE, Group::Secure(SecureIntGroup::Group0))?;
        redistributor.set_interrupt_priority(WAKE, 0)?;
        redistributor.enable_interrupt(WAKE, true)?;
    }
    Ok(())
}

fn init_cpu_interface() {
    GicCpuInterface::enable_system_register_el3(true);
    GicCpuInterface::set_priority_mask(0xff);
    GicCpuInterface::enable_group1_non_secure(false);
    // SAFETY: EL3 is handling no interrupt. The host can write these, and so hold `WAKE` off.
    unsafe {
        write_sysreg!(icc_ap0r0_el1, 0);
        write_sysreg!(icc_bpr0_el1, 0);
    }
}

/// Sleeps until another CPU calls [`wake`]. Needs neither the MMU nor any static.
pub fn sleep() {
    init_cpu_interface();
    GicCpuInterface::enable_group0(true);
    while GicCpuInterface::get_and_acknowledge_interrupt(InterruptGroup::Group0) != Some(WAKE) {
        wait_for_interrupt();
    }
    GicCpuInterface::end_interrupt(WAKE, InterruptGroup::Group0);
    GicCpuInterface::enable_group0(false);
}

/// Ends the present or the next [`sleep`] of a CPU.
pub fn wake(cpu: usize) {
    let target =
        SgiTarget::List { affinity3: 0, affinity2: 0, affinity1: 0, target_list: 1 << cpu };
    GicCpuInterface::send_sgi(WAKE, target, SgiTargetGroup::Group0).expect("WAKE is an SGI");
}
