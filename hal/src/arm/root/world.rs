//! The world switch.
//!
//! EL3 swaps only what the RMM needs in order to run at all. The much larger state that a realm
//! needs is swapped by the RMM, and only when it enters one.

use core::arch::naked_asm;

use redoubt_abi::call::Registers;

use crate::arm::exception::{self, ESR_UNDEFINED, Vector, vectors};
use crate::arm::mmu::SCTLR_OFF;
use crate::layout::{RMM_CODE, Ram};
use crate::vcpu::Context;

vectors!(3, own = own_exception);

#[unsafe(naked)]
extern "C" fn own_exception() -> ! {
    naked_asm!("adr x3, {}", "b call_on_spare_stack", sym super::halt_on_exception);
}

pub(super) fn install_vectors() {
    // SAFETY: this is a vector table.
    unsafe { write_sysreg!(vbar_el3, (&raw const VECTORS) as u64) }
}

/// Runs `context` until its next exception to EL3.
///
/// # Safety
///
/// It must be a lower world's, or sound to run at EL3.
#[inline]
pub(super) unsafe fn run(context: &mut Context) -> Vector {
    // SAFETY: the caller's promise.
    unsafe { run_lower(context) }
}

register_bank! {
    /// The EL2 registers that the RMM depends on.
    struct El2Registers { hcr_el2, sctlr_el2, tcr_el2, ttbr0_el2, mair_el2, vbar_el2, sp_el2 }
}

register_bank! {
    /// The EL2 registers that an exception in the RMM overwrites.
    #[derive(PartialEq)]
    struct ExceptionRegisters { elr_el2, spsr_el2, esr_el2, far_el2 }
}

/// Bits of `SCR_EL3`. No interrupt or abort is routed to EL3.
mod scr {
    pub const NS: u64 = 1 << 0;
    pub const RES1: u64 = 0b11 << 4;
    pub const HVC: u64 = 1 << 8;
    pub const AARCH64: u64 = 1 << 10;
    pub const POINTER_AUTHENTICATION: u64 = 0b11 << 16;
    pub const CONTEXT_NUMBERS: u64 = 1 << 25;
    pub const FINE_GRAINED_TRAPS: u64 = 1 << 27;
    pub const COUNTER_OFFSET: u64 = 1 << 28;
    pub const HCRX: u64 = 1 << 38;
    pub const NSE: u64 = 1 << 62;

    const BOTH: u64 =
        NS | RES1 | AARCH64 | POINTER_AUTHENTICATION | CONTEXT_NUMBERS | COUNTER_OFFSET | HCRX;
    /// Without [`FINE_GRAINED_TRAPS`], the host's values in those registers cannot steer a
    /// realm, and need no swapping. Without [`HVC`], that instruction is undefined, as it must be.
    pub const REALM: u64 = BOTH | NSE;
    pub const NORMAL: u64 = BOTH | HVC | FINE_GRAINED_TRAPS;
}

/// The Realm world on one CPU, while the normal world is the current one.
pub struct RealmWorld {
    world: World,
    /// As the RMM's start left them, but for the stack pointer. Each visit begins with these.
    el2: El2Registers,
}

impl RealmWorld {
    /// Has `boot` run the RMM from its first instruction. The normal world must not have started.
    pub fn start(ram: Ram, boot: impl FnOnce(&mut World)) -> Self {
        let mut world = World::enter(scr::REALM, RMM_CODE, ram.size);
        boot(&mut world);
        Self { world, el2: El2Registers::save() }
    }

    /// Makes this the current world while `body` runs it, and then the normal world again.
    #[inline]
    pub fn visit<R>(&mut self, body: impl FnOnce(&mut World) -> R) -> R {
        let (host, host_exception) = (El2Registers::save(), ExceptionRegisters::save());
        // SAFETY: EL3 depends on none of these, and the return to the world synchronises them.
        unsafe {
            self.el2.load();
            write_sysreg!(scr_el3, scr::REALM);
        }
        let result = body(&mut self.world);
        self.el2.sp_el2 = read_sysreg!(sp_el2);
        // SAFETY: as above; these are the values from before.
        unsafe {
            // Most calls take no exception, and a write costs far more than a read.
            if ExceptionRegisters::save() != host_exception {
                host_exception.load();
            }
            host.load();
            write_sysreg!(scr_el3, scr::NORMAL);
        }
        result
    }
}

/// The normal or the Realm world, on one CPU.
pub struct World {
    context: Context,
}

impl World {
    /// Makes the normal world the current one, about to run `entry` at EL2 with the MMU off.
    pub fn enter_normal(entry: u64, x0: u64) -> Self {
        Self::enter(scr::NORMAL, entry, x0)
    }

    fn enter(scr: u64, entry: u64, x0: u64) -> Self {
        const HCR_AARCH64: u64 = 1 << 31;
        let el2 = El2Registers { hcr_el2: HCR_AARCH64, sctlr_el2: SCTLR_OFF, ..Default::default() };
        // SAFETY: EL3 depends on none of these, and the return to the world synchronises them.
        unsafe {
            ExceptionRegisters::default().load();
            el2.load();
            write_sysreg!(scr_el3, scr);
        }
        Self { context: Context::new(2, entry, &[x0]) }
    }

    /// The registers of the world's last SMC, which its next run takes as the answer.
    #[inline]
    pub fn call(&mut self) -> &mut Registers {
        self.context.call()
    }

    /// Runs the world, which must be the current one, until its next SMC.
    #[inline]
    pub fn run(&mut self) {
        const SMC: u64 = 0x17;
        loop {
            // SAFETY: neither world is Root, so the GPT keeps it from EL3's memory.
            let vector = unsafe { run(&mut self.context) };
            assert!(vector == Vector::Sync, "an asynchronous exception reached EL3");
            if exception::class(read_sysreg!(esr_el3)) == SMC {
                return;
            }
            self.make_undefined();
        }
    }

    /// Anything else that traps to EL3 is a feature that the world does not have.
    #[cold]
    fn make_undefined(&mut self) {
        // SAFETY: EL3 depends on none of these.
        unsafe {
            write_sysreg!(elr_el2, self.context.pc);
            write_sysreg!(spsr_el2, self.context.pstate);
            write_sysreg!(esr_el2, ESR_UNDEFINED);
        }
        exception::take(&mut self.context, 2, read_sysreg!(vbar_el2), read_sysreg!(sctlr_el2));
    }
}
