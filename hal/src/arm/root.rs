//! The machine as the Root world sees it: the first stage, and then EL3.

mod boot_ram;
mod engine;
pub mod gic;
mod gpt;
pub mod power;
mod records;
mod root_of_trust;
mod stage;
mod task;
pub mod tpm;
mod trace_port;
pub mod uart;
mod world;

use core::arch::asm;
use core::ops::Range;
use core::panic::PanicInfo;
use core::ptr::{self, NonNull};

pub use self::boot_ram::BootRam;
pub use self::engine::find_engine;
pub use self::gpt::Gpt;
pub use self::records::{Records, Slot};
pub use self::root_of_trust::{RootOfTrust, is_debugged};
pub use self::stage::{FirstStage, take_handover};
pub use self::task::Task;
pub use self::trace_port::TracePort;
pub use self::world::{RealmWorld, World};
use super::crash::{self, Frame};
pub use super::entropy::random;
use super::mmu::{self, DATA, DEVICE, NSE, RODATA};
use super::start::cpu_index;
use crate::layout::{self, IMAGE_PART, RMM_STAGED};

/// Turns this CPU's MMU on, and stops trapping what the lower levels may use. The first CPU builds
/// the tables, so it comes first.
pub fn init_cpu() {
    /// `SCCD`. Events are not counted at EL3 either, as `SPME` is clear.
    const MDCR_NO_CYCLES_AT_EL3: u64 = 1 << 23;
    const CPTR_SVE_ENABLED: u64 = 1 << 8;
    const ZCR_LONGEST: u64 = 0xf;

    world::install_vectors();
    if cpu_index() == 0 {
        mmu::map_image(NSE);
        mmu::map(RMM_STAGED..RMM_STAGED + IMAGE_PART, 0, RODATA | NSE);
        mmu::map(layout::HANDOVER, 0, DATA | NSE);
        mmu::map(layout::GPT, 0, DATA | NSE);
        mmu::map(layout::TPM, 0, DEVICE | NSE);
        mmu::map(layout::ENGINE, 0, DEVICE | NSE);
        mmu::map(layout::ROOT_OF_TRUST, 0, DEVICE | NSE);
        for device in
            [layout::GIC_DISTRIBUTOR, layout::GIC_REDISTRIBUTORS, layout::UART, layout::POWER_GPIO]
        {
            mmu::map(device, 0, DEVICE | NSE);
        }
    }
    // SAFETY: the tables map this image where it runs. The rest concerns only lower levels.
    unsafe {
        write_sysreg!(mair_el3, mmu::MAIR);
        write_sysreg!(tcr_el3, mmu::TCR);
        write_sysreg!(ttbr0_el3, mmu::root());
        asm!("tlbi alle3", "dsb nsh", "isb", options(nostack));
        write_sysreg!(sctlr_el3, mmu::SCTLR_ON);
        write_sysreg!(mdcr_el3, MDCR_NO_CYCLES_AT_EL3);
        write_sysreg!(cptr_el3, CPTR_SVE_ENABLED);
        asm!("isb", options(nostack));
        write_sysreg!(zcr_el3, ZCR_LONGEST);
    }
    assert!(read_sysreg!(id_aa64pfr0_el1) >> 52 & 0xf != 0, "this CPU has no RME");
}

/// Fills `bytes` from the CPU's entropy source, for a key that the boot cannot do without.
pub fn fill_random(bytes: &mut [u8; 32]) {
    for chunk in bytes.as_chunks_mut().0 {
        *chunk = random().expect("the CPU has no entropy").to_le_bytes();
    }
}

/// Logs a panic, and turns the machine off.
pub fn halt(info: &PanicInfo) -> ! {
    crash::report_panic(&mut uart::Log, info);
    power::off()
}

/// The same for an exception in EL3 itself or in a task, with the registers from before it.
extern "C" fn halt_on_exception(sp: u64, fp: u64, lr: u64) -> ! {
    let (esr, pc, far) = (read_sysreg!(esr_el3), read_sysreg!(elr_el3), read_sysreg!(far_el3));
    crash::report_exception(&mut uart::Log, "EL3", esr, far, Frame { pc, sp, fp, lr });
    power::off()
}

/// Idles this CPU until an interrupt is pending, masked or not.
pub fn wait_for_interrupt() {
    // SAFETY: waiting changes no state.
    unsafe { asm!("dsb sy", "wfi", options(nostack)) }
}

/// The registers of a device that `init_cpu` maps.
fn device<T>(range: Range<u64>) -> NonNull<T> {
    NonNull::new(ptr::with_exposed_provenance_mut(range.start as usize))
        .expect("no device is at address 0")
}
