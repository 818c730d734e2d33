//! The CPU: its set-up, running the program on it, its counters and its entropy.

use core::arch::{asm, global_asm};
use core::mem::offset_of;
use core::time::Duration;

use crate::memory::OWN_TABLE;

/// Attribute 0 is cacheable memory, and attribute 1 a device.
const MAIR: u64 = 0x04ff;
/// Each half has 39 bits of cacheable tables with 4 KiB pages.
const HALF: u64 = 25 | 0b11_01_01 << 8;
/// Both halves, 40 bits of IPA, and as in Linux the top byte of a program's pointers is its own.
const TCR: u64 = HALF | HALF << 16 | 2 << 30 | 2 << 32 | 1 << 37;
/// The reserved ones, the MMU, the caches and the checks of SP. EL0 may use `DC ZVA`, `CTR_EL0`,
/// `WFE` and cache maintenance.
const SCTLR: u64 = 0x30d0_0800 | 0b1_1101 | 1 << 12 | 1 << 14 | 1 << 15 | 1 << 18 | 1 << 26;
/// FP and SIMD, at both levels.
const CPACR: u64 = 3 << 20;
/// EL0 may read the virtual counter.
const CNTKCTL: u64 = 1 << 1;
/// EL0, with every interrupt masked. It cannot unmask them, so the host cannot steer it with one.
const PROGRAM_PSTATE: u64 = 0b1111 << 6;
const CYCLE_COUNTER: u64 = 1 << 31;

global_asm!(
    include_str!("entry.s"),
    root = sym OWN_TABLE,
    main = sym crate::main,
    crash = sym crate::crash,
    mair = const MAIR,
    tcr = const TCR,
    sctlr = const SCTLR,
    cpacr = const CPACR,
    cntkctl = const CNTKCTL,
    sp = const offset_of!(Context, sp),
    pstate = const offset_of!(Context, pstate),
    simd = const offset_of!(Context, simd),
);

unsafe extern "C" {
    fn enter_program(context: &mut Context);
}

macro_rules! read {
    ($register:ident) => {{
        let value: u64;
        // SAFETY: reading this register has no effect.
        unsafe { asm!(concat!("mrs {}, ", stringify!($register)), out(reg) value) };
        value
    }};
}

/// The program's registers. The runtime never touches its others, such as `TPIDR_EL0` and `FPCR`.
#[repr(C)]
pub struct Context {
    pub x: [u64; 31],
    sp: u64,
    pub pc: u64,
    pstate: u64,
    simd: [u128; 32],
}

/// Why the program has stopped.
pub struct Trap {
    pub syndrome: u64,
    /// Of an abort.
    pub address: u64,
}

impl Context {
    pub fn new(pc: u64, sp: u64) -> Self {
        Self { x: [0; _], sp, pc, pstate: PROGRAM_PSTATE, simd: [0; _] }
    }

    /// Runs the program until its next exception.
    pub fn run(&mut self) -> Trap {
        // SAFETY: `pstate` is always EL0's, which reaches only the pages of its `Space`. The runtime
        // holds no reference to those between its calls.
        unsafe { enter_program(self) };
        Trap { syndrome: read!(esr_el1), address: read!(far_el1) }
    }
}

/// Starts the cycle counter, which EL0 cannot reach. The monitor stops it whenever the realm leaves
/// the CPU, so it has none of the host's time.
pub fn start_counting() {
    const ENABLE_AND_RESET_64_BITS: u64 = 1 | 1 << 2 | 1 << 6;
    // SAFETY: the PMU's settings affect no memory.
    unsafe {
        asm!(
            "msr pmuserenr_el0, xzr", "msr pmccfiltr_el0, xzr", "msr pmcr_el0, {}",
            "msr pmcntenset_el0, {}", "isb",
            in(reg) ENABLE_AND_RESET_64_BITS, in(reg) CYCLE_COUNTER,
        );
    }
}

/// Does `wait` with the cycle counter stopped.
pub fn uncounted(wait: impl FnOnce()) {
    // SAFETY: the PMU's settings affect no memory.
    unsafe { asm!("msr pmcntenclr_el0, {}", "isb", in(reg) CYCLE_COUNTER) };
    wait();
    // SAFETY: as above.
    unsafe { asm!("msr pmcntenset_el0, {}", "isb", in(reg) CYCLE_COUNTER) };
}

pub fn cycles() -> u64 {
    read!(pmccntr_el0)
}

/// The time since the machine's reset. The host can neither stop it nor set it.
pub fn uptime() -> Duration {
    let (ticks, frequency) = (read!(cntvct_el0), read!(cntfrq_el0));
    Duration::new(ticks / frequency, (ticks % frequency * 1_000_000_000 / frequency) as u32)
}

/// Fills `bytes` from the CPU's own generator, in which the host has no part.
pub fn fill_random(bytes: &mut [u8]) {
    for chunk in bytes.chunks_mut(8) {
        // RNDR gives zero while it has no entropy.
        let word = core::iter::repeat_with(|| read!(s3_3_c2_c4_0)).find(|&word| word != 0);
        chunk.copy_from_slice(&word.unwrap_or_default().to_le_bytes()[..chunk.len()]);
    }
}
