//! What the host takes from a realm is gone at once, even for a REC that is running on another CPU
//! and has just used it.

use redoubt_abi::rmi::{Client, DataFlags, ExitReason, RecFlags, Ripas};
use redoubt_abi::rsi::{Client as _, RipasFlags};
use redoubt_abi::{Ipa, Pa};

use crate::arch::Smc;
use crate::check::{OK, during, holds_pattern, linger, patterned_page, write_pattern};
use crate::cpus::Cpus;
use crate::fault::{Access, Fault, jump, load, store};
use crate::memory::{self, BLOCK, GIB, PAGE, delegated, page_with};
use crate::realm::{FREE, READ_WRITE, Realm, UNPROTECTED};
use crate::rec::Rec;

/// In other tables than the page that [`during`] shares.
const SHARED: Ipa = Ipa(UNPROTECTED.0 + GIB);
/// Far enough into a block that forgetting only its first page would not do.
const INSIDE: u64 = 77 * PAGE;

/// Whether a REC's second `access` to `ipa` works, if the host acts between that and the first.
fn works_after(
    cpus: &Cpus<2>,
    (realm, rec): (&Realm, &mut Rec),
    (access, ipa): (Access, Ipa),
    meanwhile: impl FnOnce() + Send,
) -> bool {
    _ = rec.start(move || {
        access(ipa.0).unwrap();
        linger();
        u64::from(access(ipa.0).is_ok())
    });
    let mut works = false;
    let run = || {
        let exit = rec.enter();
        works = exit.exit_reason == ExitReason::HostCall as u64 && exit.gprs[0] == 1;
    };
    during(cpus, realm, run, meanwhile);
    works
}

/// Checks that `take` ends an access which goes on working without it.
#[track_caller]
fn assert_ends(
    cpus: &Cpus<2>,
    (realm, rec): (&Realm, &mut Rec),
    access: (Access, Ipa),
    take: impl FnOnce() + Send,
) {
    assert!(works_after(cpus, (realm, rec), access, || ()));
    assert!(!works_after(cpus, (realm, rec), access, take), "the old mapping is still in use");
}

fn write(address: u64) -> Result<u64, Fault> {
    store(address, 1).map(|()| 0)
}

pub fn an_unmapped_page_or_block_is_gone_at_once(cpus: Cpus<2>) {
    let page = memory::pages(512) + INSIDE;
    for (level, span) in [(1, GIB), (2, BLOCK), (3, PAGE)] {
        let (realm, mut rec) = Realm::running();
        realm.add_tables(SHARED, level);
        let desc = page.align_down(span).0 | READ_WRITE;
        assert_eq!(Smc.rtt_map_unprotected(realm.rd, SHARED, level, desc).status, OK);
        assert_ends(&cpus, (&realm, &mut rec), (write, SHARED + page.0 % span), || {
            assert_eq!(Smc.rtt_unmap_unprotected(realm.rd, SHARED, level).status, OK);
        });
    }
}

pub fn the_shared_pages_of_a_destroyed_table_are_gone_at_once(cpus: Cpus<2>) {
    let (realm, mut rec) = Realm::running();
    realm.share(SHARED + INSIDE, memory::pages(1), READ_WRITE);
    assert_ends(&cpus, (&realm, &mut rec), (write, SHARED + INSIDE), || {
        assert_eq!(Smc.rtt_destroy(realm.rd, SHARED, 3).status, OK);
    });
}

pub fn a_shared_page_that_becomes_another_realms_is_gone_at_once(cpus: Cpus<2>) {
    let ((realm, mut rec), mut victim, page) = (Realm::running(), Realm::new(), memory::pages(1));
    realm.share(SHARED, page, READ_WRITE);
    victim.add_tables(FREE, 3);
    assert_ends(&cpus, (&realm, &mut rec), (write, SHARED), || {
        assert_eq!(Smc.granule_delegate(page).status, OK);
        let source = patterned_page(1);
        assert_eq!(Smc.data_create(victim.rd, page, FREE, source, DataFlags::empty()).status, OK);
    });
    assert!(victim.boot().call(|| holds_pattern(FREE.0, 1)));
}

pub fn destroyed_code_stops_running_at_once(cpus: Cpus<2>) {
    const RET: u32 = 0xd65f_03c0;
    let mut realm = Realm::new();
    realm.add_data(FREE, page_with(&RET), DataFlags::empty());
    let mut rec = realm.boot();
    assert_ends(&cpus, (&realm, &mut rec), (jump, FREE), || {
        assert_eq!(Smc.data_destroy(realm.rd, FREE).status, OK);
    });
}

/// A realm with a block's worth of RAM at [`FREE`], still in pages, and two RECs.
fn realm_with_512_pages() -> (Realm, [Rec; 2], Pa) {
    let (mut realm, data) = (Realm::new(), delegated(512));
    realm.declare_ram(FREE, 512);
    for offset in (0..BLOCK).step_by(PAGE as usize) {
        assert_eq!(Smc.data_create_unknown(realm.rd, data + offset, FREE + offset).status, OK);
    }
    let mut second = realm.add_rec(RecFlags::RUNNABLE);
    let first = realm.boot();
    second.boot();
    (realm, [first, second], data)
}

pub fn a_page_or_block_that_another_rec_gives_up_is_gone_at_once(cpus: Cpus<2>) {
    for (base, size) in [(FREE + INSIDE, PAGE), (FREE, BLOCK)] {
        let (realm, [mut rec, mut giver], _) = realm_with_512_pages();
        if size == BLOCK {
            assert_eq!(Smc.rtt_fold(realm.rd, FREE, 3).status, OK);
        }
        let (top, empty) = (base + size, Ripas::Empty as u64);
        _ = giver.until_exit(move || Smc.ipa_state_set(base, top, empty, RipasFlags::empty()));
        assert_ends(&cpus, (&realm, &mut rec), (write, FREE + INSIDE), || {
            assert_eq!(Smc.rtt_set_ripas(realm.rd, giver.granule, base, top).ok(), Ok(top));
        });
    }
}

pub fn a_page_destroyed_out_of_a_block_is_gone_at_once(cpus: Cpus<2>) {
    let (realm, [mut rec, _], _) = realm_with_512_pages();
    assert_eq!(Smc.rtt_fold(realm.rd, FREE, 3).status, OK);
    assert_ends(&cpus, (&realm, &mut rec), (write, FREE + INSIDE), || {
        assert_eq!(Smc.rtt_create(realm.rd, delegated(1), FREE, 3).status, OK);
        assert_eq!(Smc.data_destroy(realm.rd, FREE + INSIDE).status, OK);
    });
}

pub fn a_folded_table_is_not_walked_once_the_host_has_rewritten_it(cpus: Cpus<2>) {
    let (realm, [mut rec, _], data) = realm_with_512_pages();
    let table = Pa(realm.entry_at(FREE, 2).desc);
    rec.call(|| write_pattern(FREE.0 + INSIDE, 1));
    // The first access fills the caches of the walk. The second is to a page that it has not used.
    let read = || {
        load(FREE.0).unwrap();
        linger();
        holds_pattern(FREE.0 + INSIDE, 1)
    };
    let redirect = || {
        assert_eq!(Smc.rtt_fold(realm.rd, FREE, 3).ok(), Ok(table));
        let valid_page = 1 << 10 | READ_WRITE | 0b11;
        let (forged, other) = (page_with(&[data.0 | valid_page; 512]), Realm::new());
        other.add_tables(FREE, 3);
        assert_eq!(Smc.data_create(other.rd, table, FREE, forged, DataFlags::empty()).status, OK);
    };
    during(&cpus, &realm, || assert!(rec.call(read)), redirect);
    assert!(!rec.call(|| holds_pattern(FREE.0, 1)));
}
