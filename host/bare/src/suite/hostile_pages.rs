//! The host changes a page, or takes it away, on one CPU while the monitor reads it on another.
//!
//! Each test goes on until it has seen the change take effect both ways.

use core::mem::offset_of;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64};

use redoubt_abi::Pa;
use redoubt_abi::rmi::{self, Client, DataFlags, RealmParams, RecEnter, RecFlags, RecParams};
use redoubt_abi::rsi::Client as _;

use crate::arch::{Smc, wait_until};
use crate::check::{OK, during, holds_pattern, linger, pattern, patterned_page, reclaim};
use crate::cpus::Cpus;
use crate::memory::{self, PAGE, Page, delegated, page_with, read64, write64};
use crate::realm::{self, FREE, Realm};
use crate::rec::Rec;

/// Repeats `attempt` until it has said both yes and no, `times` each. Another CPU keeps calling
/// `meddle`, with false and true in turn.
fn contest(
    cpus: &Cpus<2>,
    times: u64,
    meddle: impl Fn(bool) + Sync,
    mut attempt: impl FnMut() -> bool + Send,
) {
    let over = AtomicBool::new(false);
    let here = || {
        let mut seen = [0; 2];
        while seen.iter().any(|&count| count < times) {
            seen[usize::from(attempt())] += 1;
        }
        over.store(true, SeqCst);
    };
    cpus.both(here, || {
        while !over.load(SeqCst) {
            meddle(false);
            meddle(true);
        }
    });
}

/// Makes the word at `offset` in `page` one of two values.
fn flip(page: Pa, offset: usize, values: [u64; 2]) -> impl Fn(bool) + Sync {
    move |which| write64(page.0 + offset as u64, values[usize::from(which)])
}

/// A realm that holds a pattern at [`FREE`], and the granule that it is in.
fn victim() -> (Rec, Pa) {
    let mut realm = Realm::new();
    let data = realm.add_data(FREE, patterned_page(1), DataFlags::empty());
    (realm.boot(), data)
}

fn rim() -> [u64; 8] {
    Smc.measurement_read(0).ok().unwrap()
}

pub fn a_root_table_that_is_swapped_after_the_check_is_not_used(cpus: Cpus<2>) {
    let ((mut victim, data), params, rd) = (victim(), realm::params(), delegated(1));
    let page = page_with(&params);
    let meddle = flip(page, offset_of!(RealmParams, rtt_base), [params.rtt_base.0, data.0]);
    contest(&cpus, 30, meddle, || {
        let created = Smc.realm_create(rd, page).status == OK;
        assert!(!created || Smc.realm_destroy(rd).status == OK);
        created
    });
    reclaim([rd, params.rtt_base]);
    assert!(victim.call(|| holds_pattern(FREE.0, 1)));
}

pub fn an_auxiliary_granule_that_is_swapped_after_the_check_is_not_used(cpus: Cpus<2>) {
    let ((mut victim, data), params) = (victim(), realm::params());
    let (realm, rec) = (Realm::create(params.clone()), delegated(1));
    let rec_params = realm.rec_params(RecFlags::empty());
    let (page, realm_page) = (page_with(&rec_params), page_with(&params));
    let meddle = flip(page, offset_of!(RecParams, aux), [rec_params.aux[0].0, data.0]);
    contest(&cpus, 30, meddle, || {
        let created = Smc.rec_create(realm.rd, rec, page).status == OK;
        if created {
            // Only a new realm takes a REC of the same number again.
            assert_eq!([Smc.rec_destroy(rec).status, Smc.realm_destroy(realm.rd).status], [OK; 2]);
            assert_eq!(Smc.realm_create(realm.rd, realm_page).status, OK);
        }
        created
    });
    reclaim([rec, rec_params.aux[0]]);
    assert!(victim.call(|| holds_pattern(FREE.0, 1)));
}

pub fn a_list_register_that_is_swapped_after_the_check_is_not_loaded(cpus: Cpus<2>) {
    const PENDING: u64 = 1 << 62 | 1 << 60 | 40;
    const HARDWARE: u64 = 1 << 61;
    let (_, mut rec) = Realm::running();
    _ = rec.until_exit(|| {
        loop {
            _ = attempt!("msr icc_sgi1r_el1, xzr");
        }
    });
    let first = offset_of!(RecEnter, gic.lrs);
    contest(&cpus, 200, flip(rec.run, first, [PENDING, PENDING | HARDWARE]), || {
        let entered = Smc.rec_enter(rec.granule, rec.run).status == OK;
        let shown = read64(rec.run.0 + offset_of!(rmi::RecRun, exit.gic.lrs) as u64);
        assert!(!entered || shown & HARDWARE == 0, "{shown:#x}");
        entered
    });
}

pub fn a_realm_gets_what_is_measured_although_the_host_keeps_writing(cpus: Cpus<2>) {
    let (params_page, rec_page, source) = (memory::pages(1), memory::pages(1), memory::pages(1));
    let (copy, counter) = (memory::pages(1), AtomicU64::new(0));
    let scribble = |narrow| {
        let value = counter.fetch_add(1, SeqCst);
        flip(params_page, offset_of!(RealmParams, s2sz), [48, 47])(narrow);
        write64(rec_page.0 + offset_of!(RecParams, gprs) as u64, value);
        (0..PAGE).step_by(512).for_each(|offset| write64(source.0 + offset, value));
    };
    let let_the_other_cpu_write = || {
        let start = counter.load(SeqCst);
        wait_until(|| counter.load(SeqCst) > start + 1);
    };
    // Builds a realm whose parameters pass through the two given pages.
    let build = |params: RealmParams, x0, content, [params_page, rec_page]: [Pa; 2]| {
        let realm = Realm::create(params.clone());
        assert_eq!(Smc.realm_destroy(realm.rd).status, OK);
        memory::write(params_page.0, &params);
        let_the_other_cpu_write();
        assert_eq!(Smc.realm_create(realm.rd, params_page).status, OK);
        realm.add_data(FREE, content, DataFlags::MEASURE_CONTENT);
        realm.add_data(FREE + PAGE, copy, DataFlags::empty());
        let mut rec_params = realm.rec_params(RecFlags::RUNNABLE);
        rec_params.gprs[0] = x0;
        memory::write(rec_page.0, &rec_params);
        let_the_other_cpu_write();
        let aux = rec_params.aux[..rec_params.num_aux as usize].to_vec();
        let mut rec = Rec::new(delegated(1), aux);
        assert_eq!(Smc.rec_create(realm.rd, rec.granule, rec_page).status, OK);
        realm.load_and_activate();
        (rec.boot()[0], rec)
    };
    contest(&cpus, 2, scribble, || {
        let (x0, mut rec) = build(realm::params(), 0, source, [params_page, rec_page]);
        let (width, words) = rec.call(|| {
            Smc.realm_config(FREE + PAGE).ok().unwrap();
            (read64(FREE.0 + PAGE), [0, 1, 2, 3, 4, 5, 6, 7].map(|n| read64(FREE.0 + n * 512)))
        });
        // The same realm, built from what this one found and with nobody meddling.
        let (mut params, content) = (realm::params(), memory::pages(1));
        params.s2sz = width as u8;
        (0..).zip(words).for_each(|(n, word)| write64(content.0 + n * 512, word));
        let (_, mut twin) = build(params, x0, content, [memory::pages(1), memory::pages(1)]);
        assert_eq!(rec.call(rim), twin.call(rim));
        width == 47
    });
}

/// Delegates `page`, or takes it back and fills it again.
fn snatch(page: Pa, content: Page) -> impl Fn(bool) + Sync {
    move |back| {
        if back {
            assert_eq!(Smc.granule_undelegate(page).status, OK);
            memory::write(page.0, &content);
        } else {
            assert_eq!(Smc.granule_delegate(page).status, OK);
        }
    }
}

pub fn a_source_that_is_delegated_during_the_copy_fails_the_call_and_no_more(cpus: Cpus<2>) {
    let (realm, data, source) = (Realm::new(), delegated(1), memory::pages(1));
    realm.add_tables(FREE, 3);
    contest(&cpus, 50, snatch(source, pattern(1)), || {
        let status = Smc.data_create(realm.rd, data, FREE, source, DataFlags::empty()).status;
        assert!(status == OK || status == rmi::ERROR_INPUT);
        assert_eq!(Smc.data_destroy(realm.rd, FREE).status == OK, status == OK);
        status == OK
    });
    reclaim([data]);
}

pub fn parameters_that_are_delegated_during_the_copy_fail_the_call_and_no_more(cpus: Cpus<2>) {
    let (params, rd) = (realm::params(), delegated(1));
    let page = page_with(&params);
    contest(&cpus, 50, snatch(page, memory::read(page.0)), || {
        let status = Smc.realm_create(rd, page).status;
        assert!(status == OK || status == rmi::ERROR_INPUT);
        assert_eq!(Smc.realm_destroy(rd).status == OK, status == OK);
        status == OK
    });
    reclaim([rd, params.rtt_base]);
}

pub fn an_exit_is_not_written_to_a_run_page_that_has_become_a_realms(cpus: Cpus<2>) {
    let ((realm, mut rec), mut victim) = (Realm::running(), Realm::new());
    victim.add_tables(FREE, 3);
    let (page, _) = (rec.run, rec.start(linger));
    let run = || assert_eq!(rec.try_enter().err(), Some(rmi::ERROR_INPUT));
    during(&cpus, &realm, run, || {
        assert_eq!(Smc.granule_delegate(page).status, OK);
        let source = patterned_page(1);
        assert_eq!(Smc.data_create(victim.rd, page, FREE, source, DataFlags::empty()).status, OK);
    });
    // Nor is an entry read from it, although the monitor has just had it mapped.
    assert_eq!(Smc.rec_enter(rec.granule, page).status, rmi::ERROR_INPUT);
    assert!(victim.boot().call(|| holds_pattern(FREE.0, 1)));
}
