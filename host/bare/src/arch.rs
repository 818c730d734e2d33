//! Instructions that the host and its realms both use.

use core::arch::asm;

use redoubt_abi::call::{Conduit, Registers, Status};

/// Reads a system register.
macro_rules! mrs {
    ($name:expr) => {{
        let value: u64;
        // SAFETY: reading a system register changes no memory.
        unsafe { core::arch::asm!("isb", concat!("mrs {}, ", $name), out(reg) value) };
        value
    }};
}

/// Writes a system register, which must not be one that compiled code relies on.
macro_rules! msr {
    ($name:expr, $value:expr) => {{
        let value: u64 = $value;
        // SAFETY: with the MMU off, compiled code relies only on SP and the general registers.
        unsafe { core::arch::asm!(concat!("msr ", $name, ", {}"), "isb", in(reg) value) };
    }};
}

/// X0 to X30.
pub type Gprs = [u64; 31];

/// Executes one instruction with every general register chosen, and returns them all.
macro_rules! with_gprs {
    ($instruction:literal, $gprs:expr) => {{
        #[unsafe(naked)]
        extern "C" fn execute(gprs: &mut $crate::arch::Gprs) {
            core::arch::naked_asm!(
                "sub sp, sp, #128",
                ".irp n, 18,19,20,21,22,23,24,25,26,27,28,29,30",
                "str x\\n, [sp, #(\\n - 16) * 8]",
                ".endr",
                "str x0, [sp]",
                "mov x30, x0",
                concat!(".irp n, ", zero_to_29!(), ",30"),
                "ldr x\\n, [x30, #\\n * 8]",
                ".endr",
                $instruction,
                "str x30, [sp, #8]",
                "ldr x30, [sp]",
                concat!(".irp n, ", zero_to_29!()),
                "str x\\n, [x30, #\\n * 8]",
                ".endr",
                "ldr x0, [sp, #8]",
                "str x0, [x30, #30 * 8]",
                ".irp n, 18,19,20,21,22,23,24,25,26,27,28,29,30",
                "ldr x\\n, [sp, #(\\n - 16) * 8]",
                ".endr",
                "add sp, sp, #128",
                "ret",
            )
        }
        let mut gprs = $gprs;
        execute(&mut gprs);
        gprs
    }};
}

macro_rules! zero_to_29 {
    () => {
        "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29"
    };
}

/// The SMC instruction: RMI and EL3's calls for the host, RSI and PSCI for a realm.
pub struct Smc;

impl Conduit for Smc {
    fn call(&self, x: &mut Registers) {
        // SAFETY: the monitor touches only memory that the call names, and `memory` hands that
        // out apart from all of Rust's.
        unsafe {
            asm!(
                "smc #0",
                inout("x0") x[0], inout("x1") x[1], inout("x2") x[2], inout("x3") x[3],
                inout("x4") x[4], inout("x5") x[5], inout("x6") x[6], inout("x7") x[7],
                inout("x8") x[8], inout("x9") x[9], inout("x10") x[10],
                clobber_abi("C"),
            );
        }
    }
}

/// Makes a call that has no stub, and returns X0 to X3.
pub fn smc<const N: usize>(function: u32, arguments: [u64; N]) -> [u64; 4] {
    let mut x = Registers::default();
    x[0] = function.into();
    x[1..=N].copy_from_slice(&arguments);
    Smc.call(&mut x);
    [x[0], x[1], x[2], x[3]]
}

/// Makes a call whose only result is X0. That of a 32-bit call is in W0, with its sign.
pub fn status<const N: usize>(function: u32, arguments: [u64; N]) -> Status {
    let x0 = smc(function, arguments)[0];
    Status(if function & redoubt_abi::smccc::SMC64 == 0 { x0 as i32 as u64 } else { x0 })
}

/// Whether this code runs in a realm.
pub fn in_realm() -> bool {
    mrs!("CurrentEL") >> 2 == 1
}

/// The number of this CPU, or of this REC.
pub fn cpu() -> usize {
    (mrs!("mpidr_el1") & 0xff) as usize
}

/// The value that the physical counter will have after `milliseconds`.
pub fn ticks_after(milliseconds: u64) -> u64 {
    mrs!("cntpct_el0") + mrs!("cntfrq_el0") * milliseconds / 1000
}

/// Spins until `done`. The test's time-out is the limit.
pub fn wait_until(mut done: impl FnMut() -> bool) {
    while !done() {
        core::hint::spin_loop();
    }
}
