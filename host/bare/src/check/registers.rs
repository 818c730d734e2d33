//! Filling registers with noise, and reading them back. Compiled code uses none of these.

use alloc::vec::Vec;
use core::arch::asm;

use super::noise;
use crate::fault::Fault;

/// A system register, and the bits that can take any value without harm.
pub struct SystemRegister {
    pub name: &'static str,
    pub free: u64,
    pub read: fn() -> Result<u64, Fault>,
    pub write: fn(u64) -> Result<u64, Fault>,
}

macro_rules! system_registers {
    ($($name:literal $(at $encoding:literal)?: $free:expr),* $(,)?) => {
        &[$(SystemRegister {
            name: $name,
            free: $free,
            read: || attempt!(concat!("mrs x0, ", system_registers!(@ $($encoding)? $name))),
            write: |x0| attempt!(concat!("msr ", system_registers!(@ $($encoding)? $name), ", x0"), x0, 0),
        }),*]
    };
    (@ $first:literal $($second:literal)?) => { $first };
}

const ALL: u64 = u64::MAX;
const PAGE_ADDRESS: u64 = 0xffff_ffff_f000;

/// Those of EL1 and EL0 that every realm has.
pub const EL1: &[SystemRegister] = system_registers! {
    "sp_el0": ALL, "elr_el1": ALL, "spsr_el1": 0xf000_03cf, "esr_el1": 0xffff_ffff, "far_el1": ALL,
    "par_el1": PAGE_ADDRESS, "mair_el1": ALL, "tcr_el1": 0x3f3f_3f3f, "ttbr0_el1": PAGE_ADDRESS,
    "ttbr1_el1": PAGE_ADDRESS, "contextidr_el1": 0xffff_ffff, "tpidr_el0": ALL, "tpidrro_el0": ALL,
    "tpidr_el1": ALL, "csselr_el1": 0xf, "cntkctl_el1": 0x3f3, "vbar_el1": PAGE_ADDRESS,
    "sctlr_el1": 0x0405_d204, "cpacr_el1": 1 << 21, "cntv_cval_el0": ALL, "cntp_cval_el0": ALL,
    "cntv_ctl_el0": 0b10, "cntp_ctl_el0": 0b10,
};

/// Those of EL1 and EL0 that a realm may have, or find constant, or find undefined.
pub const OPTIONAL: &[SystemRegister] = system_registers! {
    "apiakeylo_el1" at "s3_0_c2_c1_0": ALL, "apibkeyhi_el1" at "s3_0_c2_c1_3": ALL,
    "apdakeylo_el1" at "s3_0_c2_c2_0": ALL, "apgakeyhi_el1" at "s3_0_c2_c3_1": ALL,
    "scxtnum_el0" at "s3_3_c13_c0_7": ALL, "scxtnum_el1" at "s3_0_c13_c0_7": ALL,
    "disr_el1" at "s3_0_c12_c1_1": 0x81ff_ffff, "mdscr_el1": 1 << 12, "osdlr_el1": 1,
    "dbgbvr0_el1": PAGE_ADDRESS, "dbgwvr1_el1": PAGE_ADDRESS, "dbgbcr1_el1": 0b110,
    "pmselr_el0": 0x1f, "pmccntr_el0": ALL, "pmevcntr0_el0": 0xffff_ffff, "pmuserenr_el0": 0xf,
    "pmccfiltr_el0": 0xc000_0000,
};

/// Those that only the host can name. Many would trap or redirect a realm if they stayed in force.
pub const EL2: &[SystemRegister] = system_registers! {
    "sp_el1": ALL, "elr_el2": ALL, "spsr_el2": 0xf000_03cf, "esr_el2": 0xffff_ffff, "far_el2": ALL,
    "hpfar_el2": 0xff_ffff_fff0, "tpidr_el2": ALL, "mair_el2": ALL, "tcr_el2": 0x3f3f,
    "ttbr0_el2": PAGE_ADDRESS, "ttbr1_el2" at "s3_4_c2_c0_1": PAGE_ADDRESS, "vtcr_el2": 0x3fff,
    "vttbr_el2": PAGE_ADDRESS, "vmpidr_el2": 0xff_ffff, "vpidr_el2": 0xffff_ffff,
    "contextidr_el2" at "s3_4_c13_c0_1": 0xffff_ffff, "cntvoff_el2": ALL, "cnthctl_el2": 0xf3,
    "cnthp_cval_el2": ALL, "hcr_el2": 0x57ff_61c1, "hstr_el2": 0x9f6f, "mdcr_el2": 0xe60,
    "hfgrtr_el2" at "s3_4_c1_c1_4": 0xffff_ffff_ffff, "hfgwtr_el2" at "s3_4_c1_c1_5": 0xffff_ffff_ffff,
    "hfgitr_el2" at "s3_4_c1_c1_6": 0xff_ffff_ffff_ffff, "vsesr_el2" at "s3_4_c5_c2_3": 0xff_ffff,
    "hcrx_el2" at "s3_4_c1_c2_2": 0xfc0, "hdfgrtr_el2" at "s3_4_c3_c1_4": 0xff,
    "scxtnum_el2" at "s3_4_c13_c0_7": ALL, "zcr_el2" at "s3_4_c1_c2_0": 0xf,
    "zcr_el1" at "s3_0_c1_c2_0": 0xf, "sctlr_el2": 0, "vbar_el2": 0, "cptr_el2": 1 << 20,
};

impl SystemRegister {
    /// Replaces the free bits with those of `value`, and returns what the register then holds.
    pub fn fill(&self, value: u64) -> Result<u64, Fault> {
        (self.write)((self.read)()? & !self.free | value & self.free)?;
        (self.read)()
    }
}

/// V0 to V31, then FPCR and FPSR.
pub type Simd = [u64; 66];

/// Noise that the SIMD registers can hold.
pub fn simd_pattern(seed: u64) -> Simd {
    let mut state: Simd = super::pattern(seed);
    state[64] &= 0x07c0_0000;
    state[65] &= 0x0800_009f;
    state
}

/// Repeats an instruction on `\n` for each vector register, or for each predicate register.
macro_rules! for_each {
    (vector: $instruction:literal) => {
        concat!(".irp n, ", zero_to_29!(), ",30,31\n", $instruction, "\n.endr")
    };
    (predicate: $instruction:literal) => {
        concat!(".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n", $instruction, "\n.endr")
    };
}

/// Sets the SIMD registers.
pub fn set_simd(state: &Simd) {
    // SAFETY: it reads only `state`.
    unsafe {
        asm!(
            ".arch_extension simd",
            for_each!(vector: r"ld1 {{v\n\().2d}}, [{0}], #16"),
            "msr fpcr, {1}",
            "msr fpsr, {2}",
            inout(reg) state.as_ptr() => _, in(reg) state[64], in(reg) state[65],
        );
    }
}

/// Reads the SIMD registers.
pub fn simd() -> Simd {
    let mut state: Simd = [0; _];
    // SAFETY: it writes only `state`.
    unsafe {
        asm!(
            ".arch_extension simd",
            for_each!(vector: r"st1 {{v\n\().2d}}, [{0}], #16"),
            "mrs {1}, fpcr",
            "mrs {2}, fpsr",
            "stp {1}, {2}, [{0}]",
            inout(reg) state.as_mut_ptr() => _, out(reg) _, out(reg) _,
        );
    }
    state
}

/// The SVE registers, at the current vector length.
#[derive(PartialEq)]
pub struct Sve {
    vectors: Vec<u128>,
    /// P0 to P15, then FFR.
    predicates: Vec<u16>,
}

impl Sve {
    /// Noise that the registers can hold.
    pub fn pattern(seed: u64) -> Self {
        let length = attempt!(".arch_extension sve\n rdvl x0, #1").unwrap() as usize / 16;
        let wide = |index| u128::from(noise(seed, index)) << 64 | u128::from(noise(!seed, index));
        let mut predicates: Vec<u16> = (0..16 * length).map(|index| wide(index) as u16).collect();
        // FFR holds ones, then zeros.
        predicates.resize(17 * length - 1, u16::MAX);
        predicates.push(0xff >> (seed % 8));
        Self { vectors: (0..32 * length).map(wide).collect(), predicates }
    }

    /// Sets the registers.
    pub fn set(&self) {
        // SAFETY: it reads only the two vectors, which `pattern` sized.
        unsafe {
            asm!(
                ".arch_extension sve",
                for_each!(vector: r"ldr z\n, [{0}, #\n, mul vl]"),
                "ldr p0, [{1}, #16, mul vl]",
                "wrffr p0.b",
                for_each!(predicate: r"ldr p\n, [{1}, #\n, mul vl]"),
                in(reg) self.vectors.as_ptr(), in(reg) self.predicates.as_ptr(),
            );
        }
    }

    /// Reads the registers.
    pub fn get() -> Self {
        let mut state = Self::pattern(0);
        // SAFETY: it writes only the two vectors, which `pattern` sized.
        unsafe {
            asm!(
                ".arch_extension sve",
                for_each!(vector: r"str z\n, [{0}, #\n, mul vl]"),
                for_each!(predicate: r"str p\n, [{1}, #\n, mul vl]"),
                "rdffr p0.b",
                "str p0, [{1}, #16, mul vl]",
                "ldr p0, [{1}]",
                in(reg) state.vectors.as_mut_ptr(), in(reg) state.predicates.as_mut_ptr(),
            );
        }
        state
    }
}
