//! Tickets, which let one stream start a realm once, however often it is copied.
//!
//! The root of trust keeps a counter for each slot. While that is odd, the slot's ticket is out.

use redoubt_abi::call::Refusal;
use redoubt_abi::movable::transfer::TICKET_SLOTS;
use redoubt_abi::movable::{ERROR_NO_TICKET, ERROR_TICKET_SPENT};
use redoubt_abi::rmi::ERROR_INPUT;
use redoubt_hal::Cpu;

/// A ticket is its counter's value, above its slot.
const SLOT_BITS: u32 = 16;
const SPENT: Refusal = ERROR_TICKET_SPENT.because("ticket_spent");

const fn slot_of(ticket: u64) -> u64 {
    ticket % (1 << SLOT_BITS)
}

/// `TICKET_READ`: the ticket of this slot that is out, or else 0.
pub fn read(cpu: &Cpu, slot: u64) -> Result<u64, Refusal> {
    ERROR_INPUT.when("slot_bound", slot >= TICKET_SLOTS)?;
    let count = cpu.read_record(slot)?;
    Ok(if count % 2 == 1 { u64::from(count) << SLOT_BITS | slot } else { 0 })
}

/// `TICKET_ISSUE`. A slot that has run out of values is never used again.
pub fn issue(cpu: &Cpu) -> Result<u64, Refusal> {
    for slot in 0..TICKET_SLOTS {
        let count = cpu.read_record(slot)?;
        if count % 2 == 0 && count < u32::MAX - 1 && cpu.raise_record(slot, count)? {
            return Ok(u64::from(count + 1) << SLOT_BITS | slot);
        }
    }
    Err(ERROR_NO_TICKET.because("all_out"))
}

pub fn require_out(cpu: &Cpu, ticket: u64) -> Result<(), Refusal> {
    let slot = slot_of(ticket);
    if ticket != 0 && slot < TICKET_SLOTS && read(cpu, slot)? == ticket {
        Ok(())
    } else {
        Err(SPENT)
    }
}

/// Succeeds once for each ticket, and only when the root of trust has stored that.
pub fn spend(cpu: &Cpu, ticket: u64) -> Result<(), Refusal> {
    require_out(cpu, ticket)?;
    cpu.raise_record(slot_of(ticket), (ticket >> SLOT_BITS) as u32)?.then_some(()).ok_or(SPENT)
}
