//! The report of a panic or of an unexpected exception, from which the launcher makes a backtrace.

use core::arch::{asm, global_asm};
use core::fmt::{self, Write};
use core::panic::PanicInfo;
use core::ptr;
use core::sync::atomic::{AtomicBool, Ordering};

use super::start::Image;
use crate::layout::GRANULE;

const SPARE_STACK_SIZE: u64 = 16 << 10;
const WORDS_ON_A_LINE: usize = 5;

/// The registers from which unwinding starts.
pub(super) struct Frame {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    pub lr: u64,
}

impl Frame {
    /// The caller's.
    #[inline(always)]
    fn here() -> Self {
        let (pc, sp, fp, lr);
        // SAFETY: this only reads registers.
        unsafe {
            asm!(
                "adr x0, .", "mov x1, sp", "mov x2, x29", "mov x3, x30",
                out("x0") pc, out("x1") sp, out("x2") fp, out("x3") lr,
            );
        }
        Self { pc, sp, fp, lr }
    }
}

// Calls the function at X3 with SP, X29 and X30 as its arguments. It gets a spare stack, as the
// exception may be that the usual one has run out. There is one, so a second caller waits for ever.
global_asm!(
    ".global call_on_spare_stack, __spare_stack_size",
    ".set __spare_stack_size, {size}",
    ".section .bss.spare_stack, \"aw\", @nobits",
    ".balign 16",
    "    .space {size}",
    "spare_stack_is_taken: .space 4",

    ".section .text.call_on_spare_stack, \"ax\"",
    "call_on_spare_stack:",
    "    mov x0, sp",
    "    mov x1, x29",
    "    mov x2, x30",
    "    ldr x9, =spare_stack_is_taken",
    "1:  ldxr w10, [x9]",
    "    cbnz w10, 1b",
    "    stxr w10, w9, [x9]",
    "    cbnz w10, 1b",
    "    mov sp, x9",
    "    br x3",
    size = const SPARE_STACK_SIZE,
);

/// Logs a panic.
pub(super) fn report_panic(log: &mut dyn Write, info: &PanicInfo) {
    let (message, frame) = (info.message(), Frame::here());
    match info.location() {
        Some(place) => report(log, format_args!("{message} ({place})"), frame),
        None => report(log, format_args!("{message}"), frame),
    }
}

/// Logs an exception that `whose` code has taken in `frame`.
pub(super) fn report_exception(log: &mut dyn Write, whose: &str, esr: u64, far: u64, frame: Frame) {
    let elr = frame.pc;
    report(
        log,
        format_args!("exception in {whose}: ESR {esr:#x}, ELR {elr:#x}, FAR {far:#x}"),
        frame,
    )
}

fn report(log: &mut dyn Write, cause: fmt::Arguments, frame: Frame) {
    static REPORTING: AtomicBool = AtomicBool::new(false);
    // SAFETY: only a task has interrupts unmasked, and it will not be resumed.
    unsafe { asm!("msr daifset, #3", options(nostack)) }
    // A second report would garble the first, whose CPU is about to turn the machine off.
    while REPORTING.swap(true, Ordering::Relaxed) {
        core::hint::spin_loop();
    }
    let _ = writeln!(log, "monitor panic: {cause}").and_then(|()| write_stack(log, frame));
}

/// Writes only the words that point into the code or the stack. The others may be secrets.
fn write_stack(log: &mut dyn Write, Frame { pc, sp, fp, lr }: Frame) -> fmt::Result {
    let Image { text, stacks, .. } = Image::current();
    // After an overflow, the pointer is in the unmapped granule below its stack.
    let stack = stacks.into_iter().find(|stack| (stack.start - GRANULE..stack.end).contains(&sp));
    let stack = stack.unwrap_or_default();
    let is_address =
        |word: &u64| word.is_multiple_of(4) && (text.contains(word) || stack.contains(word));

    write!(log, "monitor stack: pc={pc:x} sp={sp:x}")?;
    for (name, value) in [("fp", fp), ("lr", lr)].into_iter().filter(|(_, word)| is_address(word)) {
        write!(log, " {name}={value:x}")?;
    }
    let words = (stack.start.max(sp & !7)..stack.end).step_by(8).map(|address| {
        // SAFETY: the stack is mapped, and no code that runs on it will run again.
        (address, unsafe { ptr::with_exposed_provenance::<u64>(address as usize).read_volatile() })
    });
    for (index, (address, word)) in words.filter(|(_, word)| is_address(word)).enumerate() {
        let start = if index % WORDS_ON_A_LINE == 0 { "\nmonitor stack:" } else { "" };
        write!(log, "{start} {address:x}={word:x}")?;
    }
    writeln!(log)
}
