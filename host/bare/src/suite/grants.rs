//! Pages that one realm lends to another.

use redoubt_abi::call::Status;
use redoubt_abi::movable::grant::{GrantFlags, GrantState, SLOTS};
use redoubt_abi::rmi::Ripas::{Empty, Ram};
use redoubt_abi::rmi::{Client as _, ERROR_INPUT, ERROR_REALM, error_rtt};
use redoubt_abi::rsi::{Client as _, ERROR_STATE, RipasFlags};
use redoubt_abi::ultra::host::Client as _;
use redoubt_abi::ultra::realm::Client as _;
use redoubt_abi::{Ipa, Pa};

use crate::arch::Smc;
use crate::check::movable::{change_ripas, consenting, finds, name_of, page};
use crate::check::{
    OK, assert_external_abort, assert_out_of_reach, during, linger, reclaim, write_pattern,
};
use crate::cpus::Cpus;
use crate::fault::{class, jump, load, store};
use crate::memory::{self, delegated};
use crate::realm::{Entry, FREE, Realm, UNPROTECTED};
use crate::rec::Rec;

/// Where the borrower wants the lender's first two pages.
const WINDOW: Ipa = page(100);
const LABEL: u64 = 7;
const READ: GrantFlags = GrantFlags::empty();
const WRITE: GrantFlags = GrantFlags::WRITABLE;

struct Party {
    realm: Realm,
    rec: Rec,
    name: [u64; 4],
}

impl Party {
    /// All have the same RIM and the same owner, and differ only in their first REM.
    fn new(number: u64) -> Self {
        let (realm, mut rec) = consenting(Realm::new());
        rec.call(move || Smc.measurement_extend(1, 8, [number; 8])).ok().unwrap();
        Self { name: name_of(&realm, &mut rec), realm, rec }
    }

    fn offer(&mut self, slot: u64, flags: GrantFlags, peer: [u64; 4]) -> Status {
        self.rec.call(move || Smc.grant_offer(slot, page(0), 2, flags, LABEL, peer)).status
    }

    fn accept(&mut self, slot: u64, flags: GrantFlags, peer: [u64; 4]) -> Status {
        self.rec.call(move || Smc.grant_accept(slot, WINDOW, 2, flags, LABEL, peer)).status
    }

    fn has(&mut self, state: GrantState) -> bool {
        self.rec.call(|| Smc.grant_state(0)).ok() == Ok(state as u64)
    }

    #[track_caller]
    fn assert_no_window(&mut self) {
        assert_external_abort(self.rec.call(|| load(WINDOW.0)), class::DATA_ABORT, WINDOW);
    }
}

/// A lender and a borrower, connected in their slots 0.
fn connected(flags: GrantFlags) -> [Party; 2] {
    let [mut lender, mut borrower] = [1, 2].map(Party::new);
    assert_eq!(lender.offer(0, flags, borrower.name), OK);
    assert_eq!(borrower.accept(0, flags, lender.name), OK);
    assert!(lender.has(GrantState::Offered) && borrower.has(GrantState::Accepted));
    borrower.assert_no_window();
    assert_eq!(Smc.grant_connect(lender.realm.rd, 0, borrower.realm.rd, 0).status, OK);
    assert!(lender.has(GrantState::Lending) && borrower.has(GrantState::Borrowing));
    [lender, borrower]
}

pub fn two_realms_share_writable_pages_that_the_host_cannot_reach() {
    let [mut lender, mut borrower] = connected(WRITE);
    assert!(finds(&mut borrower.rec, WINDOW, 0) && finds(&mut borrower.rec, page(101), 1));
    borrower.rec.call(|| write_pattern(WINDOW.0, 8));
    lender.rec.call(|| write_pattern(page(1).0, 9));
    assert!(finds(&mut lender.rec, page(0), 8) && finds(&mut borrower.rec, page(101), 9));

    assert_external_abort(borrower.rec.call(|| load(page(102).0)), class::DATA_ABORT, page(102));
    assert_external_abort(borrower.rec.call(|| jump(WINDOW.0)), class::INSTRUCTION_ABORT, WINDOW);
    assert_out_of_reach(Pa(borrower.realm.entry(WINDOW).desc));
}

pub fn a_borrower_cannot_write_a_read_only_grant_even_through_the_monitor() {
    let [mut lender, mut borrower] = connected(READ);
    let written = borrower.rec.call(|| store(WINDOW.0, 1).map(|()| 0));
    assert_external_abort(written, class::DATA_ABORT, WINDOW);
    assert_eq!(borrower.rec.call(|| Smc.realm_config(WINDOW)).status, ERROR_INPUT);
    assert_eq!(
        change_ripas(&borrower.realm, &mut borrower.rec, WINDOW, Ram, RipasFlags::empty()),
        OK
    );
    assert!(borrower.rec.call(|| store(WINDOW.0, 1).is_err()));
    assert!(finds(&mut lender.rec, page(0), 0));

    lender.rec.call(|| write_pattern(page(0).0, 9));
    assert!(finds(&mut borrower.rec, WINDOW, 9));
}

pub fn the_host_can_neither_redirect_nor_widen_a_grant() {
    let [mut lender, mut borrower, mut thief] = [1, 2, 3].map(Party::new);
    let (from, to, peer) = (lender.realm.rd, borrower.realm.rd, lender.name);
    assert_eq!(lender.offer(0, READ, borrower.name), OK);
    assert_eq!(borrower.accept(0, READ, lender.name), OK);
    assert_eq!(thief.accept(0, READ, lender.name), OK);
    assert_eq!(thief.offer(1, READ, borrower.name), OK);
    assert_eq!(borrower.accept(1, WRITE, lender.name), OK);
    borrower.rec.call(move || Smc.grant_accept(2, WINDOW, 3, READ, LABEL, peer)).ok().unwrap();
    borrower.rec.call(move || Smc.grant_accept(3, WINDOW, 2, READ, LABEL + 1, peer)).ok().unwrap();
    borrower.rec.call(move || Smc.grant_accept(4, page(2), 2, READ, LABEL, peer)).ok().unwrap();

    for (what, reply, expected) in [
        ("another borrower", Smc.grant_connect(from, 0, thief.realm.rd, 0), ERROR_REALM),
        ("another lender", Smc.grant_connect(thief.realm.rd, 1, to, 0), ERROR_REALM),
        ("the other way round", Smc.grant_connect(to, 0, from, 0), ERROR_REALM),
        ("writable", Smc.grant_connect(from, 0, to, 1), ERROR_REALM),
        ("more pages", Smc.grant_connect(from, 0, to, 2), ERROR_REALM),
        ("another label", Smc.grant_connect(from, 0, to, 3), ERROR_REALM),
        ("over the borrower's RAM", Smc.grant_connect(from, 0, to, 4), error_rtt(3)),
        ("a free slot", Smc.grant_connect(from, 0, to, 5), ERROR_REALM),
        ("no slot", Smc.grant_connect(from, SLOTS as u64, to, 0), ERROR_INPUT),
        ("to itself", Smc.grant_connect(from, 0, from, 0), ERROR_INPUT),
    ] {
        assert_eq!(reply.status, expected, "{what}");
    }
    thief.assert_no_window();
    borrower.assert_no_window();
    assert_eq!(Smc.grant_connect(from, 0, to, 0).status, OK);
    assert_eq!(Smc.grant_connect(from, 0, to, 0).status, ERROR_REALM);
}

pub fn a_page_is_in_one_grant_at_most_and_cannot_be_passed_on() {
    let ([mut lender, mut borrower], mut third) = (connected(READ), Party::new(3));
    let peer = third.name;
    assert_eq!(lender.offer(1, READ, peer), OK);
    borrower.rec.call(move || Smc.grant_offer(1, WINDOW, 2, READ, LABEL, peer)).ok().unwrap();
    for (slot, from) in [(0, &lender), (1, &borrower)] {
        assert_eq!(third.accept(slot, READ, from.name), OK);
        assert_eq!(Smc.grant_connect(from.realm.rd, 1, third.realm.rd, slot).status, error_rtt(3));
    }
    assert_eq!(Smc.grant_break(lender.realm.rd, 0).status, OK);
    assert_eq!(Smc.grant_connect(lender.realm.rd, 1, third.realm.rd, 0).status, OK);
}

pub fn an_offer_has_to_fit_one_table_and_a_free_slot() {
    let mut party = Party::new(1);
    let unknown = GrantFlags::from_bits_retain(2);
    for (condition, slot, base, count, flags, expected) in [
        ("slot_bound", SLOTS as u64, FREE, 1, READ, ERROR_INPUT),
        ("ipa_align", 0, FREE + 8, 1, READ, ERROR_INPUT),
        ("ipa_bound", 0, UNPROTECTED, 1, READ, ERROR_INPUT),
        ("count_bound", 0, FREE, 0, READ, ERROR_INPUT),
        ("count_bound", 0, page(1), 512, READ, ERROR_INPUT),
        ("count_bound", 0, FREE, 1 << 16 | 1, READ, ERROR_INPUT),
        ("flags_valid", 0, FREE, 1, unknown, ERROR_INPUT),
        ("none", 0, FREE, 512, READ, OK),
        ("slot_state", 0, FREE, 1, READ, ERROR_STATE),
    ] {
        let reply = party.rec.call(move || Smc.grant_offer(slot, base, count, flags, 0, [0; 4]));
        assert_eq!(reply.status, expected, "{condition}");
    }
}

pub fn no_standard_call_changes_a_granted_entry() {
    let [lender, borrower] = connected(WRITE);
    let data = Pa(lender.realm.entry(page(0)).desc);
    for (Party { realm, mut rec, .. }, ipa) in [(lender, page(0)), (borrower, WINDOW)] {
        let rd = realm.rd;
        assert_eq!(Smc.data_destroy(rd, ipa).status, error_rtt(3));
        assert_eq!(Smc.data_destroy_range(rd, ipa, 2).status, error_rtt(3));
        assert_eq!(Smc.data_create_unknown(rd, delegated(1), ipa).status, error_rtt(3));
        assert_eq!(Smc.rtt_fold(rd, FREE, 3).status, error_rtt(3));
        assert_eq!(Smc.rtt_destroy(rd, FREE, 3).status, error_rtt(3));
        assert_eq!(Smc.granule_undelegate(data).status, ERROR_INPUT);
        assert_eq!(Smc.page_out(rd, ipa, memory::pages(1)).status, error_rtt(3));
        assert_eq!(
            change_ripas(&realm, &mut rec, ipa, Empty, RipasFlags::CHANGE_DESTROYED),
            error_rtt(3)
        );
        assert_eq!(rec.call(move || Smc.ipa_state_get(ipa, page(512))).results.1, Ram as u64);
        assert_eq!(realm.entry(ipa), Entry::assigned(3, data, Ram));
        assert!(finds(&mut rec, ipa, 0));
    }
}

pub fn either_realm_or_the_host_ends_a_grant_and_then_both_can_be_destroyed() {
    for way in 0..4 {
        let mut parties = connected(WRITE);
        assert!(finds(&mut parties[1].rec, WINDOW, 0));
        let ender = &mut parties[way % 2];
        if way < 2 {
            assert_eq!(ender.rec.call(|| Smc.grant_end(0)).status, OK);
            assert!(ender.has(GrantState::Free));
        } else {
            assert_eq!(Smc.grant_break(ender.realm.rd, 0).status, OK);
        }
        assert!(parties[1 - way % 2].has(GrantState::Ended));

        let [mut lender, mut borrower] = parties;
        borrower.assert_no_window();
        assert_eq!(Smc.grant_connect(lender.realm.rd, 0, borrower.realm.rd, 0).status, ERROR_REALM);
        assert!(finds(&mut lender.rec, page(0), 0));
        reclaim(lender.rec.destroy().into_iter().chain(lender.realm.destroy()));
        assert_eq!(borrower.rec.call(|| Smc.grant_end(0)).status, OK);
        reclaim(borrower.rec.destroy().into_iter().chain(borrower.realm.destroy()));
    }
}

pub fn revoking_reaches_a_borrower_that_is_running(cpus: Cpus<2>) {
    let [mut lender, mut borrower] = connected(READ);
    let mut could_read = [false; 2];
    let read_twice = || {
        could_read = borrower.rec.call(|| {
            let before = load(WINDOW.0).is_ok();
            linger();
            [before, load(WINDOW.0).is_ok()]
        });
    };
    during(&cpus, &borrower.realm, read_twice, || {
        lender.rec.call(|| Smc.grant_end(0)).ok().unwrap()
    });
    assert_eq!(could_read, [true, false]);
}
