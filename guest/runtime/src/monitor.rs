//! The runtime's calls to the monitor. The program, at EL0, can make none.

use core::arch::asm;

use redoubt_abi::call::{Conduit, Registers, Status};
use redoubt_abi::esm::Failure;
use redoubt_abi::rsi::{self, Client as _};
use redoubt_abi::session::Coordinate;
use redoubt_abi::ultra::realm::Client as _;
use redoubt_abi::{GRANULE_SIZE, Ipa, movable, psci};
use redoubt_program::Key;
use redoubt_program::mailbox::Refusal;
use zerocopy::transmute;

use crate::memory::RAM;

/// Spends the realm's session.
pub fn session_key(peer: Coordinate) -> Result<Key, Refusal> {
    loop {
        return Err(match Smc.session_key(transmute!(peer)).ok() {
            Ok(key) => return Ok(transmute!(key)),
            Err(movable::AGAIN) => continue,
            Err(movable::ERROR_TICKET_SPENT) => Refusal::Spent,
            Err(movable::ERROR_NOT_STORED) => Refusal::NotStored,
            Err(status) if Failure::from_status(status).is_some() => Refusal::Untrusted,
            Err(_) => Refusal::Monitor,
        });
    }
}

/// Has the monitor sign `challenge` with the realm's measurement, and gives `take` the token.
pub fn attest(challenge: [u8; 64], take: impl FnOnce(&[u8])) {
    #[repr(align(4096))]
    struct Granule([u8; GRANULE_SIZE]);

    let (mut token, mut size) = (Granule([0; _]), 0);
    let address = Ipa((&raw mut token).expose_provenance() as u64 - RAM);
    Smc.attestation_token_init(transmute!(challenge)).ok().expect("any challenge will do");
    loop {
        let reply = Smc.attestation_token_continue(address, size, GRANULE_SIZE as u64 - size);
        size += reply.results;
        match reply.status {
            rsi::INCOMPLETE => {}
            Status::SUCCESS => return take(&token.0[..size as usize]),
            _ => panic!(),
        }
    }
}

/// The monitor wipes the realm's memory before the host has it back.
pub fn power_off() -> ! {
    loop {
        let mut registers = Registers::default();
        registers[0] = psci::SYSTEM_OFF.into();
        Smc.call(&mut registers);
    }
}

struct Smc;

impl Conduit for Smc {
    fn call(&self, x: &mut Registers) {
        // SAFETY: the monitor writes only to the token's granule, whose address is exposed. No call
        // of the runtime's goes beyond X8.
        unsafe {
            asm!(
                "smc #0",
                inout("x0") x[0], inout("x1") x[1], inout("x2") x[2], inout("x3") x[3],
                inout("x4") x[4], inout("x5") x[5], inout("x6") x[6], inout("x7") x[7],
                inout("x8") x[8],
                clobber_abi("C"),
            );
        }
    }
}
