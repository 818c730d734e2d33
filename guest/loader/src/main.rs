//! Where a sealed realm starts. It has the monitor open the image, and then enters Linux.
//!
//! It holds no secret and checks nothing: all that it carries between the monitor and the host's
//! TPM is hostile to the monitor anyway. It runs on one CPU, with the MMU off.

#![no_std]
#![no_main]

mod vmm;

use core::arch::{asm, global_asm};

use redoubt_abi::call::{Conduit, Registers, Status};
use redoubt_abi::ultra::realm::Client;
use redoubt_abi::{Ipa, esm, movable, psci};

// The plan gives the first four arguments of `main`.
global_asm!(
    r#"
    .section .text.start, "ax"
    .global start
    start:
        adr x4, stack_top
        mov sp, x4
        adr x4, message
        b {main}

    .section .scratch, "aw", @progbits
    message:
        .zero 4096
        .zero 4096
    stack_top:
    "#,
    main = sym main,
);

extern "C" fn main(
    device_tree: u64,
    kernel: u64,
    operand: u64,
    consents: u64,
    message: *mut vmm::Message,
) -> ! {
    // Once the realm has its secrets, the monitor takes no consent.
    while consents != 0 && Smc.consent().status == movable::AGAIN {}
    let outcome = open(Ipa(operand), message);
    vmm::report(outcome);
    if outcome != Status::SUCCESS {
        power_off();
    }
    // SAFETY: the monitor has found the realm as its owner signed it, so this is the owner's kernel.
    // It may have just been decrypted, so no instruction of it may be cached.
    unsafe {
        asm!(
            "ic iallu", "dsb sy", "isb", "br x4",
            in("x0") device_tree, in("x1") 0_u64, in("x2") 0_u64, in("x3") 0_u64, in("x4") kernel,
            options(noreturn),
        )
    }
}

/// Takes ESM through its steps, and returns its last status.
fn open(operand: Ipa, message: *mut vmm::Message) -> Status {
    let mut response_size = 0;
    loop {
        let reply = Smc.esm(operand, Ipa(message as u64), response_size);
        response_size = match reply.status {
            esm::INCOMPLETE => 0,
            // SAFETY: the granule is the loader's own, and the monitor uses it only during a call.
            esm::ASK_TPM => vmm::ask_tpm(unsafe { &mut *message }, reply.results),
            outcome => return outcome,
        };
    }
}

fn power_off() -> ! {
    loop {
        let mut registers = Registers::default();
        registers[0] = psci::SYSTEM_OFF.into();
        Smc.call(&mut registers);
    }
}

struct Smc;

impl Conduit for Smc {
    fn call(&self, x: &mut Registers) {
        // SAFETY: the monitor writes only to the message and to what it decrypts, to which there is
        // no reference. No call of the loader's goes beyond X3.
        unsafe {
            asm!(
                "smc #0",
                inout("x0") x[0], inout("x1") x[1], inout("x2") x[2], inout("x3") x[3],
                clobber_abi("C"),
            );
        }
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    power_off()
}
