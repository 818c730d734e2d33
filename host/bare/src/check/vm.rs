//! An ordinary VM of the host. It is one more place to attack from, and the control for much of
//! what a realm is spared: nothing protects it.

use core::arch::global_asm;

use crate::fault::Fault;
use crate::memory::{GIB, page_with};

/// `HCR_EL2`: stage 2 is on, and makes memory cacheable although stage 1 is off.
const STAGE_2: u64 = 1 << 12 | 1;

type Work<'a> = &'a mut dyn FnMut();

unsafe extern "C" {
    static vectors_el1: u8;

    /// Calls [`start`] at EL1, on the rest of this stack, and returns at the first exception to EL2.
    #[expect(improper_ctypes, reason = "the pointer is only passed on")]
    fn vm_enter(work: &mut Work);
}

extern "C" fn start(work: &mut Work) {
    work();
}

global_asm!(
    ".global vm_enter",
    "vm_enter:",
    "    sub sp, sp, #112",
    ".irp n, 18,19,20,21,22,23,24,25,26,27,28,29,30",
    "    str x\\n, [sp, #(\\n - 17) * 8]",
    ".endr",
    "    mrs x1, vbar_el2",
    "    str x1, [sp]",
    "    adr x1, 2f",
    "    msr vbar_el2, x1",
    "    mov x1, sp",
    "    msr sp_el1, x1",
    "    adr x1, 1f",
    "    msr elr_el2, x1",
    "    mov x1, #0x3c5",
    "    msr spsr_el2, x1",
    "    eret",
    "1:  bl {start}",
    "    hvc #0",
    ".balign 2048",
    "2:  .rept 16",
    "    .balign 128",
    "    b 3f",
    ".endr",
    "3:  ldr x1, [sp]",
    "    msr vbar_el2, x1",
    "    isb",
    ".irp n, 18,19,20,21,22,23,24,25,26,27,28,29,30",
    "    ldr x\\n, [sp, #(\\n - 17) * 8]",
    ".endr",
    "    add sp, sp, #112",
    "    ret",
    start = sym start,
);

/// Runs `work` at EL1, under whatever the host's registers say. An exception to EL2 ends it, and so
/// does a panic, as an SMC.
pub fn run<R>(mut work: impl FnMut() -> R) -> Result<R, Fault> {
    const TRAP_SMC: u64 = 1 << 19;
    msr!("hcr_el2", mrs!("hcr_el2") | TRAP_SMC);
    msr!("vbar_el1", &raw const vectors_el1 as u64);
    let mut result = None;
    // SAFETY: it keeps the registers that a call must keep. An exception only abandons `work`.
    unsafe { vm_enter(&mut (&mut (|| result = Some(work())) as Work)) };
    result.ok_or(Fault { esr: mrs!("esr_el2"), far: mrs!("far_el2") })
}

/// Gives the VM the first 4 GiB, at their own addresses.
pub fn translate_identically(vmid: u16) {
    /// A block of write-back memory, accessed already, that can be read and written.
    const BLOCK: u64 = 1 << 10 | 0b11 << 6 | 0b1111 << 2 | 1;
    let table = page_with(&[0, 1, 2, 3].map(|index| (index * GIB) | BLOCK));
    translate_with(table.0, vmid);
}

/// Makes the granule at `root` the VM's stage 2 table of level 1.
pub fn translate_with(root: u64, vmid: u16) {
    /// 16-bit VMIDs, 48-bit physical addresses, and 32-bit IPAs from level 1.
    const VTCR: u64 = 1 << 31 | 1 << 19 | 0b101 << 16 | 1 << 6 | 32;
    msr!("vtcr_el2", VTCR);
    msr!("vttbr_el2", u64::from(vmid) << 48 | root);
    msr!("hcr_el2", mrs!("hcr_el2") | STAGE_2);
}
