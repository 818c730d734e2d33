//! The GIC's virtual CPU interface. The specification lets a run overwrite the host's values.

use core::arch::asm;

use redoubt_abi::rmi::{GicEntry, GicExit};

use crate::vcpu::PrivateGic;

const HCR_ENABLE: u64 = 1;

/// Invokes the macro `$action` with the index and the name of each of `$count` list registers.
macro_rules! each_list_register {
    ($count:expr, $action:ident) => {
        each_list_register!($count, $action,
            0 ich_lr0_el2 1 ich_lr1_el2 2 ich_lr2_el2 3 ich_lr3_el2 4 ich_lr4_el2 5 ich_lr5_el2
            6 ich_lr6_el2 7 ich_lr7_el2 8 ich_lr8_el2 9 ich_lr9_el2 10 ich_lr10_el2 11 ich_lr11_el2
            12 ich_lr12_el2 13 ich_lr13_el2 14 ich_lr14_el2 15 ich_lr15_el2)
    };
    ($count:expr, $action:ident, $($index:literal $register:ident)*) => {
        'registers: {
            $(
                if $count == $index {
                    break 'registers;
                }
                $action!($index, $register);
            )*
        }
    };
}

#[inline]
pub fn load(list_registers: u8, from_host: &GicEntry, private: &PrivateGic) {
    macro_rules! load {
        ($index:literal, $register:ident) => {
            write_sysreg!($register, from_host.lrs[$index])
        };
    }
    // SAFETY: virtual interrupts reach only EL1 and EL0.
    unsafe {
        private.load();
        each_list_register!(list_registers, load);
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
        ($index:literal, $register:ident) => {
            exit.lrs[$index] = read_sysreg!($register)
        };
    }
    each_list_register!(list_registers, save);
    // SAFETY: virtual interrupts reach only EL1 and EL0.
    unsafe {
        write_sysreg!(ich_hcr_el2, 0);
        PrivateGic::default().load();
    }
    exit
}
