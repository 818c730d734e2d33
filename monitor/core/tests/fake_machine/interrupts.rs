//! Which virtual interrupts the host may pass in.

use redoubt_abi::rmi::ERROR_REC;

use crate::guest::Guest;
use crate::harness::Host;

const PENDING: u64 = 1 << 62;
const ACTIVE: u64 = 1 << 63;

fn takes(guest: &Guest, hcr: u64, lrs: &[u64]) -> bool {
    let entered = guest.host.try_enter(guest.rec, |enter| {
        enter.gic.hcr = hcr;
        enter.gic.lrs[..lrs.len()].copy_from_slice(lrs);
    });
    entered.inspect_err(|&status| assert_eq!(status, ERROR_REC)).is_ok()
}

/// Each bit that is `taken` on its own.
fn bits(taken: impl Fn(u64) -> bool) -> u64 {
    (0..64).map(|bit| 1 << bit).filter(|&bit| taken(bit)).sum()
}

#[test]
fn the_host_sets_only_its_own_bits_of_the_gic() {
    let host = Host::new();
    let guest = Guest::running(&host);
    assert_eq!(bits(|bit| takes(&guest, bit, &[])), 0x40fe);
    assert_eq!(bits(|bit| takes(&guest, 0, &[bit])), !(1 << 61));
    assert_eq!(bits(|bit| takes(&guest, 0, &[PENDING | bit])), 0xd0f8_0200_00ff_e3ff);
}

#[test]
fn an_interrupt_must_exist_and_be_in_one_list_register_at_most() {
    let host = Host::new();
    let guest = Guest::running(&host);
    for (lrs, is_taken) in [
        (&[PENDING | 1019][..], true),
        (&[PENDING | 1020], false),
        (&[ACTIVE | 8191], false),
        (&[PENDING | 5, ACTIVE | 6], true),
        (&[PENDING | 5, 0, ACTIVE | 5], false),
        (&[5, PENDING | 5], true),
        (&[0, 0, 0, u64::MAX], false),
        // The CPU has four.
        (&[0, 0, 0, 0, u64::MAX], true),
    ] {
        assert_eq!(takes(&guest, 0, lrs), is_taken, "{lrs:x?}");
    }
}
