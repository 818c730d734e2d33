//! A realm of four pages that executes one instruction at a time, with the registers that the host
//! chooses. It is quick to build, and needs neither a stack nor any register to stay as it was.
//!
//! A REC makes a host call with a [`Report`], and gets an [`Order`] in answer. It puts the order's
//! instruction on a stage of its own, with an `SVC` behind it, and returns to that. Up to 16 can run.

use redoubt_abi::call::Registers;
use redoubt_abi::rmi::{ExitReason, RecExit};
use redoubt_abi::{Ipa, Pa, rsi};
use zerocopy::{FromBytes, IntoBytes, transmute};

use crate::arch::Gprs;
use crate::memory::PAGE;

const BASE: Ipa = Ipa(0x1000_0000);
/// Where a REC starts.
pub const ENTRY: u64 = BASE.0 + 0x800;
/// A page of RAM that the puppet leaves to its orders.
pub const SCRATCH: Ipa = Ipa(BASE.0 + 3 * PAGE);

/// The immediate of the host call that carries a report.
const REPORT: u16 = 0x9e7;

pub const SMC: u32 = 0xd400_0003;
const SVC: u32 = 0xd400_0001;
pub const WFI: u32 = 0xd503_207f;
/// `ldr x0, [x1]`
pub const LOAD: u32 = 0xf940_0020;
/// `str x0, [x1]`
pub const STORE: u32 = 0xf900_0020;

/// The PSTATE of EL1, on its own stack and with every exception masked.
const EL1: u64 = 0x3c5;

core::arch::global_asm!(
    include_str!("puppet.s"),
    host_call = const rsi::HOST_CALL,
    report = const REPORT,
);

unsafe extern "C" {
    static puppet: u8;
}

/// Where each page goes, and what it holds. One level 3 table maps them all.
pub fn pages() -> [(Ipa, Pa); 4] {
    [0, 1, 2, 3].map(|index| (BASE + index * PAGE, Pa(&raw const puppet as u64 + index * PAGE)))
}

/// What to execute.
#[derive(Clone, Copy, IntoBytes)]
#[repr(C)]
pub struct Order {
    /// X0 to X28. Both stack pointers, X29 and X30 get the last three.
    pub x: [u64; 29],
    /// The instruction, and an `SVC`.
    pub code: [u32; 2],
    pub pstate: u64,
}

impl Order {
    /// An `instruction` at EL1, with these values in X0 and up.
    pub fn new(instruction: u32, values: &[u64]) -> Self {
        let mut x = [0; _];
        x[..values.len()].copy_from_slice(values);
        Self { x, code: [instruction, SVC], pstate: EL1 }
    }

    /// A call to the monitor.
    pub fn call(registers: Registers) -> Self {
        Self::new(SMC, &registers)
    }

    /// The answer to a report.
    pub fn gprs(self) -> Gprs {
        transmute!(self)
    }
}

/// How the last order ended. It overwrites part of that order.
#[derive(Clone, Copy, FromBytes)]
#[repr(C)]
pub struct Report {
    old_x0: u64,
    pub x0: u64,
    /// Zero after an interrupt, and from a REC that has just started.
    esr: u64,
    _unchanged: [u64; 26],
    /// The order's.
    pub code: [u32; 2],
    /// The order's.
    pub pstate: u64,
}

impl Report {
    /// The report in an exit, if it has one.
    pub fn of(exit: &RecExit) -> Option<Self> {
        (exit.exit_reason == ExitReason::HostCall as u64 && exit.imm == REPORT.into())
            .then(|| transmute!(exit.gprs))
    }

    /// Whether the instruction was executed, and the `SVC` behind it reached.
    pub fn completed(&self) -> bool {
        self.esr >> 26 == 0x15
    }

    /// The number of the call that the order made, if it made one. [`x0`](Self::x0) is its status.
    pub fn function(&self) -> Option<u32> {
        (self.code[0] == SMC && self.completed()).then_some(self.old_x0 as u32)
    }
}
