//! A machine's tickets.

use std::sync::atomic::Ordering::SeqCst;

use redoubt_abi::movable::transfer::TICKET_SLOTS;
use redoubt_abi::movable::{ERROR_NO_TICKET, ERROR_TICKET_SPENT};
use redoubt_abi::rmi::ERROR_INPUT;
use redoubt_abi::ultra::host::Client;

use crate::harness::Host;

fn ticket(count: u32, slot: u64) -> u64 {
    u64::from(count) << 16 | slot
}

#[test]
fn each_slot_has_one_ticket_out_at_most_and_never_the_same_again() {
    let host = Host::new();
    assert_eq!(host.ticket_cancel(0).status, ERROR_TICKET_SPENT);
    for slot in 0..TICKET_SLOTS {
        assert_eq!(host.ticket_read(slot).ok(), Ok(0));
        assert_eq!(host.ticket_issue().ok(), Ok(ticket(1, slot)));
        assert_eq!(host.ticket_read(slot).ok(), Ok(ticket(1, slot)));
    }
    assert_eq!(host.ticket_issue().status, ERROR_NO_TICKET);
    assert_eq!(host.ticket_read(TICKET_SLOTS).status, ERROR_INPUT);

    host.ticket_cancel(ticket(1, 5)).ok().unwrap();
    assert_eq!(host.ticket_read(5).ok(), Ok(0));
    assert_eq!(host.ticket_issue().ok(), Ok(ticket(3, 5)));
    for never_out in [ticket(1, 5), ticket(2, 5), ticket(5, 5), ticket(1, 16), ticket(1, 17)] {
        assert_eq!(host.ticket_cancel(never_out).status, ERROR_TICKET_SPENT);
    }
    assert_eq!(host.ticket_read(5).ok(), Ok(ticket(3, 5)));
}

#[test]
fn a_slot_is_retired_before_its_counter_wraps_round() {
    let host = Host::new();
    host.machine.records[0].store(u32::MAX - 3, SeqCst);
    assert_eq!(host.ticket_issue().ok(), Ok(ticket(u32::MAX - 2, 0)));
    host.ticket_cancel(ticket(u32::MAX - 2, 0)).ok().unwrap();
    assert_eq!(host.ticket_issue().ok(), Ok(ticket(1, 1)));
}
