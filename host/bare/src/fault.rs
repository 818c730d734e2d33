//! Exceptions: a test may expect one, and any other fails it. The same in the host and in realms.

/// In X17, tells the vectors to resume at X16, with ESR in X17, FAR in X15, ELR in X14 and the
/// vector's number in X13.
pub const EXPECTED: u64 = 0xfa1;

/// Exception classes, as in `ESR_ELx.EC`.
pub mod class {
    pub const UNKNOWN: u64 = 0x00;
    pub const WFX: u64 = 0x01;
    pub const SYSTEM_REGISTER: u64 = 0x18;
    pub const LOWER_INSTRUCTION_ABORT: u64 = 0x20;
    pub const INSTRUCTION_ABORT: u64 = 0x21;
    pub const LOWER_DATA_ABORT: u64 = 0x24;
    pub const DATA_ABORT: u64 = 0x25;
}

/// A synchronous exception that was caught.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub esr: u64,
    pub far: u64,
}

impl Fault {
    /// One of [`class`].
    pub fn class(self) -> u64 {
        self.esr >> 26 & 0x3f
    }

    /// An abort's fault status code.
    pub fn code(self) -> u64 {
        self.esr & 0x3f
    }

    /// Whether this is a granule protection fault on a data access.
    pub fn is_granule_protection(self) -> bool {
        self.class() == class::DATA_ABORT && self.code() == 0x28
    }
}

/// Executes one instruction on X0 and X1. Returns X0, or the [`Fault`] that it caused.
/// Other instructions may lead up to it, and all may change X2 and X30.
macro_rules! attempt {
    ($instruction:expr) => { attempt!($instruction, 0, 0) };
    ($instruction:expr, $x0:expr, $x1:expr) => {{
        let (mut x0, x1): (u64, u64) = ($x0, $x1);
        let (resume, esr, far, elr, vector): (u64, u64, u64, u64, u64);
        // SAFETY: the vectors change only these registers. Tests touch no memory of Rust's.
        unsafe {
            core::arch::asm!(
                "adr x16, 2f",
                $instruction,
                "mov x17, #0",
                "2:",
                inout("x0") x0, in("x1") x1, out("x2") _, out("x30") _,
                out("x13") vector, out("x14") elr, out("x15") far, out("x16") resume,
                inout("x17") $crate::fault::EXPECTED => esr,
            );
        }
        $crate::fault::outcome(x0, $crate::fault::Fault { esr, far }, (vector, elr), resume - 8)
    }};
}

/// The result of an `attempt!` at `instruction`. An exception must point at what caused it, and
/// come through the right vector.
pub fn outcome(
    x0: u64,
    fault: Fault,
    (vector, elr): (u64, u64),
    instruction: u64,
) -> Result<u64, Fault> {
    if fault.esr == 0 {
        return Ok(x0);
    }
    let cause = if fault.class() == class::INSTRUCTION_ABORT { fault.far } else { instruction };
    assert!(elr == cause, "{fault:x?} was taken at {elr:#x}, not at {cause:#x}");
    let from_el0 = matches!(fault.class(), class::LOWER_DATA_ABORT | class::SYSTEM_REGISTER);
    assert!(vector == if from_el0 { 8 } else { 4 }, "{fault:x?} came through vector {vector}");
    Err(fault)
}

/// An instruction on an address, such as [`load`].
pub type Access = fn(u64) -> Result<u64, Fault>;

/// Reads a word.
pub fn load(address: u64) -> Result<u64, Fault> {
    attempt!("ldr x0, [x1]", 0, address)
}

/// Writes a word.
pub fn store(address: u64, value: u64) -> Result<(), Fault> {
    attempt!("str x0, [x1]", value, address).map(drop)
}

/// Calls the code at `address`, and returns its X0.
pub fn jump(address: u64) -> Result<u64, Fault> {
    attempt!("blr x1", 0, address)
}

/// Where the vectors go outside an `attempt!`.
pub extern "C" fn unexpected(esr: u64, far: u64, elr: u64) -> ! {
    panic!("an exception at {elr:#x}: ESR {esr:#x}, FAR {far:#x}")
}
