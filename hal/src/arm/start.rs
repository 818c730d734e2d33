//! An image's first instructions, and its stacks.

use core::arch::global_asm;
use core::ops::Range;

use crate::layout::{GRANULE, MAX_CPUS, TASKS};

/// A stack, and below it a granule that stays unmapped so that an overflow faults.
const STACK_STRIDE: u64 = 64 << 10;
/// One for each CPU, and then one for each task.
const STACKS: usize = MAX_CPUS + TASKS;

/// Makes `$main`, a `fn(u64) -> !` that takes X0, the start of an image on every CPU. The image
/// runs at `$code` and keeps its data at `$data`.
#[macro_export]
macro_rules! entry {
    ($main:path, code = $code:expr, data = $data:expr) => {
        extern "C" fn start(argument: u64) -> ! {
            $main(argument)
        }

        core::arch::global_asm!(
            ".global __code_base, __data_base, __part_size, __main",
            ".set __code_base, {code}",
            ".set __data_base, {data}",
            ".set __part_size, {part}",
            "__main: b {start}",
            code = const $code,
            data = const $data,
            part = const $crate::layout::IMAGE_PART,
            start = sym start,
        );
    };
}

global_asm!(
    ".section .stacks, \"aw\", @nobits",
    ".global __stacks, __stack_size",
    ".set __stack_size, {stride} - {guard}",
    "__stacks: .space {stacks} * {stride}",

    ".section .text.start, \"ax\"",
    ".global _start",
    "_start:",
    "    mrs x9, mpidr_el1",
    "    and x9, x9, #0xffffff",
    "    cmp x9, #{cpus}",
    "    b.hs 5f",
    "    ldr x10, =__stacks + {stride}",
    "    mov x11, #{stride}",
    "    madd x10, x9, x11, x10",
    "    mov sp, x10",
    "    cbnz x9, 4f",
    // The first CPU copies .data into place and clears .bss.
    "    ldr x9, =__rodata_end",
    "    ldr x10, =__data_start",
    "    ldr x11, =__data_end",
    "    ldr x12, =__bss_end",
    "1:  cmp x10, x11",
    "    b.hs 2f",
    "    ldp x13, x14, [x9], #16",
    "    stp x13, x14, [x10], #16",
    "    b 1b",
    "2:  cmp x10, x12",
    "    b.hs 4f",
    "    stp xzr, xzr, [x10], #16",
    "    b 2b",
    "4:  mov x29, #0",
    "    bl __main",
    "5:  wfi",
    "    b 5b",
    cpus = const MAX_CPUS,
    stacks = const STACKS,
    stride = const STACK_STRIDE,
    guard = const GRANULE,
);

unsafe extern "C" {
    static __text_start: u8;
    static __text_end: u8;
    static __rodata_end: u8;
    static __stored_end: u8;
    static __data_start: u8;
    static __bss_end: u8;
    static __stacks: u8;
}

/// The running image's parts, as `image.ld` laid them out.
pub(super) struct Image {
    pub text: Range<u64>,
    pub rodata: Range<u64>,
    /// The end of what is stored: the text, the constants, and the initial data.
    pub stored_end: u64,
    pub data: Range<u64>,
    pub stacks: [Range<u64>; STACKS],
}

impl Image {
    pub fn current() -> Self {
        let stack = |cpu| (&raw const __stacks) as u64 + cpu as u64 * STACK_STRIDE;
        Self {
            text: (&raw const __text_start) as u64..(&raw const __text_end) as u64,
            rodata: (&raw const __text_end) as u64..(&raw const __rodata_end) as u64,
            stored_end: (&raw const __stored_end) as u64,
            data: (&raw const __data_start) as u64..(&raw const __bss_end) as u64,
            stacks: core::array::from_fn(|cpu| stack(cpu) + GRANULE..stack(cpu + 1)),
        }
    }
}

/// This CPU's number, from 0. With at most 16 CPUs, QEMU makes that its whole affinity.
pub fn cpu_index() -> usize {
    (read_sysreg!(mpidr_el1) & 0xff) as usize
}
