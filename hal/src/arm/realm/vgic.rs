//! The GIC's virtual CPU interface. The specification lets a run overwrite the host's values.

use core::arch::asm;

use redoubt_abi::rmi::{GicEntry, GicExit};

use crate::vcpu::PrivateGic;

const HCR_ENABLE: u64 = 1;

#[inline]
pub fn load(list_registers: u8, from_host: &GicEntry, private: &PrivateGic) {
    macro_rules! load {
        ($n:literal) => {
            write_sysreg!([ich_lr $n _el2], from_host.lrs[$n])
        };
    }
    // SAFETY: virtual interrupts reach only EL1 and EL0.
    unsafe {
        private.load();
        each_below!(list_registers, load());
        write_sysreg!(ich_hcr_el2, from_host.hcr | HCR_ENABLE);
    }
}

/// Saves the interface and turns it off. The realm's active priorities do not stay in it.
#[inline]
pub fn save(list_registers: u8, private: &mut PrivateGic) -> GicExit {
    // SAFETY: a barrier changes no state. This one ends the realm's own accesses to the interface.
    unsafe { asm!("dsb sy", "isb", options(nostack)) }
    *private = PrivateGic::save();
    let mut exit = GicExit {
        hcr: read_sysreg!(ich_hcr_el2) & !HCR_ENABLE,
        misr: read_sysreg!(ich_misr_el2),
        vmcr: private.ich_vmcr_el2,
        ..GicExit::default()
    };
    macro_rules! save {
        ($n:literal) => {
            exit.lrs[$n] = read_sysreg!([ich_lr $n _el2])
        };
    }
    each_below!(list_registers, save());
    // SAFETY: virtual interrupts reach only EL1 and EL0.
    unsafe {
        write_sysreg!(ich_hcr_el2, 0);
        PrivateGic::default().load();
    }
    exit
}
