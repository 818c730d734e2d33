//! A realm's calls to the RMM.

use redoubt_abi::call::{Reply, Status};
use redoubt_abi::rmi::{Client as _, DataFlags, ExitReason};
use redoubt_abi::rsi::{self, Client as _, ERROR_INPUT};
use redoubt_abi::smccc::{SMC64, SVE_HINT};
use redoubt_abi::{Ipa, el3, psci, rmi, trng};

use crate::arch::{Gprs, Smc, smc};
use crate::check::{
    OK, assert_exit, assert_missing_page, conditions, holds_pattern, pattern, patterned_page,
};
use crate::guest::Message;
use crate::memory::{PAGE, read64};
use crate::realm::{self, FREE, READ_WRITE, Realm, UNPROTECTED, WIDTH, shaped};
use crate::rec::Rec;

/// A page whose RIPAS is `EMPTY`.
const EMPTY: u64 = FREE.0 + PAGE;

/// Checks that a call gives `status` at once, with zeros for results, and changes nothing else.
#[track_caller]
fn assert_answer(rec: &mut Rec, condition: &str, function: u32, x: [u64; 3], status: Status) {
    for function in [function, function | SVE_HINT] {
        let mut expected: Gprs = pattern(1);
        let results = if function & !SVE_HINT == rsi::MEASUREMENT_READ { 8 } else { 3 };
        expected[..=results].fill(0);
        expected[0] = status.0;
        let found = rec.call(move || {
            let mut gprs: Gprs = pattern(1);
            gprs[..4].copy_from_slice(&[function.into(), x[0], x[1], x[2]]);
            with_gprs!("smc #0", gprs)
        });
        assert!(found == expected, "{condition}: {function:#x} of {x:x?} gave {found:x?}");
    }
}

/// Checks that each row gives `RSI_ERROR_INPUT` and has no effect, and that no condition lacks a
/// row. Returns the REC, for a control.
#[track_caller]
fn assert_refused(function: u32, rows: &[(&str, [u64; 3])]) -> Rec {
    let (mut realm, shared) = (Realm::new(), patterned_page(2));
    realm.add_data(FREE, patterned_page(1), DataFlags::empty());
    realm.share(UNPROTECTED, shared, READ_WRITE);
    let mut rec = realm.boot();
    let measurements = |rec: &mut Rec| {
        [0, 1, 2, 3, 4].map(|index| rec.call(move || Smc.measurement_read(index)).ok().unwrap())
    };
    let before = (measurements(&mut rec), realm.entry(FREE));
    for &(condition, arguments) in rows {
        assert_answer(&mut rec, condition, function, arguments, ERROR_INPUT);
        let intact = rec.call(|| holds_pattern(FREE.0, 1)) && holds_pattern(shared.0, 2);
        assert!(intact && before == (measurements(&mut rec), realm.entry(FREE)), "{condition}");
        let change = Smc.rtt_set_ripas(realm.rd, rec.granule, Ipa(arguments[0]), Ipa(arguments[1]));
        assert_eq!(change.status, rmi::ERROR_INPUT, "{condition} let the host change the RIPAS");
        conditions::note(function, condition);
    }
    conditions::assert_all_provoked(function);
    rec
}

/// The rows of a call whose argument is a structure in private memory, aligned to its `size`.
fn address_rows(size: u64) -> [(&'static str, [u64; 3]); 7] {
    [
        ("addr_align", FREE.0 + 1),
        ("addr_align", FREE.0 + size / 2),
        ("addr_bound", UNPROTECTED.0),
        ("addr_bound", FREE.0 | 1 << WIDTH),
        ("addr_bound", FREE.0 | 1 << 63),
        ("addr_bound", size.wrapping_neg()),
        // The specification leaves this open.
        ("the RIPAS is EMPTY", EMPTY),
    ]
    .map(|(condition, address)| (condition, [address, 0, 0]))
}

/// The rows of a call on a range, whose name for a misaligned top is `top_align`.
fn range_rows(top_align: &'static str) -> [(&'static str, [u64; 3]); 8] {
    let (base, top, limit) = (FREE.0, FREE.0 + PAGE, UNPROTECTED.0);
    [
        ("base_align", [base + 1, top, 0]),
        (top_align, [base, top + PAGE / 2, 0]),
        ("size_valid", [base, base, 0]),
        ("size_valid", [top, base, 0]),
        ("size_valid", [PAGE.wrapping_neg(), top, 0]),
        ("rgn_bound", [base, limit + PAGE, 0]),
        ("rgn_bound", [limit, limit + PAGE, 0]),
        ("rgn_bound", [base, PAGE.wrapping_neg(), 0]),
    ]
}

pub fn version_agrees_on_1_0_only_and_there_are_no_features() {
    let ((_, mut rec), results) = (Realm::running(), (0x1_0000, 0x1_0000));
    assert_eq!(rec.call(|| rsi::Client::version(&Smc, 0x1_0000)), Reply { status: OK, results });
    assert_eq!(rec.call(|| smc(rsi::VERSION | SVE_HINT, [0x1_0000])), [0, 0x1_0000, 0x1_0000, 0]);
    for requested in [0, 0xffff, 0x1_0001, 0x2_0000] {
        let reply = rec.call(move || rsi::Client::version(&Smc, requested));
        assert_eq!(reply, Reply { status: ERROR_INPUT, results });
    }
    for index in [0, 1, u64::MAX] {
        assert_answer(&mut rec, "index", rsi::FEATURES, [index, 1, 1], OK);
    }
}

pub fn a_realm_cannot_make_the_hosts_calls_or_the_rmms() {
    let ((_, mut rec), granule) = (Realm::running(), patterned_page(1));
    let foreign = [rmi::VERSION, rmi::GRANULE_DELEGATE, el3::CLAIM_GRANULES, el3::POWER_OFF];
    let unknown = [0, 0xc400_019a, rsi::VERSION & !SMC64, psci::VERSION | SMC64, 0x8400_0005];
    for function in [&foreign[..], &unknown, &[trng::RND64]].concat() {
        assert_answer(&mut rec, "unknown", function, [granule.0, 0, 0], Status::NOT_SUPPORTED);
    }
    assert!(holds_pattern(granule.0, 1));
}

pub fn measurement_read_failure_conditions() {
    let rows = [5, 1 << 32, u64::MAX].map(|index| ("index_bound", [index, 0, 0]));
    let mut rec = assert_refused(rsi::MEASUREMENT_READ, &rows);
    assert_eq!(rec.call(|| Smc.measurement_read(4)).ok(), Ok([0; 8]));
}

pub fn measurement_extend_failure_conditions() {
    let indices = [0, 5, 1 << 32 | 1, u64::MAX].map(|index| ("index_bound", [index, 8, 1]));
    let sizes = [65, 1 << 32, u64::MAX].map(|size| ("size_bound", [1, size, 1]));
    let mut rec = assert_refused(rsi::MEASUREMENT_EXTEND, &[&indices[..], &sizes].concat());
    assert_answer(&mut rec, "none", rsi::MEASUREMENT_EXTEND, [4, 64, 1], OK);
}

pub fn realm_config_failure_conditions() {
    let mut rec = assert_refused(rsi::REALM_CONFIG, &address_rows(PAGE));
    assert_answer(&mut rec, "none", rsi::REALM_CONFIG, [FREE.0, 0, 0], OK);
}

pub fn host_call_failure_conditions() {
    let mut rec = assert_refused(rsi::HOST_CALL, &address_rows(256));
    let (job, _) = rec.until_exit(|| Smc.host_call(FREE + (PAGE - 256)));
    assert_eq!(rec.finish(job).status, OK);
}

pub fn ipa_state_get_failure_conditions() {
    let mut rec = assert_refused(rsi::IPA_STATE_GET, &range_rows("end_align"));
    let last = Ipa(UNPROTECTED.0 - PAGE);
    assert_eq!(rec.call(move || Smc.ipa_state_get(last, UNPROTECTED)).ok(), Ok((UNPROTECTED, 0)));
}

pub fn ipa_state_set_failure_conditions() {
    let values = [2, 3, 0xff].map(|ripas| ("ripas_valid", [FREE.0, FREE.0 + PAGE, ripas]));
    let mut rec =
        assert_refused(rsi::IPA_STATE_SET, &[&range_rows("top_align")[..], &values].concat());
    let (_, exit) = rec.until_exit(|| smc(rsi::IPA_STATE_SET, [FREE.0, UNPROTECTED.0, 1]));
    assert_eq!(exit.exit_reason, ExitReason::RipasChange as u64);
}

pub fn realm_config_fills_the_whole_granule() {
    for (mut params, hash_algo) in [(realm::params(), 0), (shaped(33, 1, 1), 1)] {
        let (width, rpv) = (params.s2sz.into(), pattern::<8>(2));
        (params.hash_algo, params.rpv) = (hash_algo, zerocopy::transmute!(rpv));
        let mut realm = Realm::create(params);
        realm.add_data(FREE, patterned_page(1), DataFlags::empty());
        realm.boot().call(move || {
            assert_eq!(Smc.realm_config(FREE).status, OK);
            for offset in (0..PAGE).step_by(8) {
                let expected = match offset {
                    0 => width,
                    8 => hash_algo.into(),
                    0x200..0x240 => rpv[(offset as usize - 0x200) / 8],
                    _ => 0,
                };
                assert_eq!(read64(FREE.0 + offset), expected, "at {offset:#x}");
            }
        });
    }
}

pub fn a_host_call_carries_its_immediate_and_31_words_each_way() {
    let (_, mut rec) = Realm::running();
    let (job, exit) = rec.until_exit(|| {
        let mut message = Message::new(0xffff, pattern(1));
        message.send();
        assert_eq!(message.0.imm, 0xffff);
        message.0.gprs
    });
    assert_exit(&exit, ExitReason::HostCall, |exit| (exit.imm, exit.gprs) = (0xffff, pattern(1)));
    rec.next.gprs = pattern(2);
    assert_eq!(rec.finish(job), pattern(2));
}

pub fn a_call_on_unbacked_ram_exits_and_is_tried_again() {
    let mut realm = Realm::new();
    realm.declare_ram(FREE, 2);
    let mut rec = realm.boot();

    let (job, exit) = rec.until_exit(|| (Smc.realm_config(FREE).status, read64(FREE.0)));
    assert_missing_page(&exit, FREE);
    assert_missing_page(&rec.enter(), FREE);
    realm.back(FREE);
    assert_eq!(rec.finish(job), (OK, u64::from(WIDTH)));

    let (job, exit) = rec.until_exit(|| Smc.host_call(FREE + PAGE + 256).status);
    assert_missing_page(&exit, FREE + PAGE);
    realm.back(FREE + PAGE);
    assert_exit(&rec.enter(), ExitReason::HostCall, |_| {});
    assert_eq!(rec.finish(job), OK);
}

pub fn a_host_calls_answer_never_lands_in_a_page_that_was_taken_away() {
    let mut realm = Realm::new();
    let data = realm.add_data(FREE, patterned_page(1), DataFlags::empty());
    let mut rec = realm.boot();
    _ = rec.until_exit(|| Smc.host_call(FREE).status);
    assert_eq!(Smc.data_destroy(realm.rd, FREE).status, OK);
    // The granule is another realm's by now.
    let mut other = Realm::new();
    other.add_tables(FREE, 3);
    let source = patterned_page(2);
    assert_eq!(Smc.data_create(other.rd, data, FREE, source, DataFlags::empty()).status, OK);
    for _ in 0..2 {
        assert_missing_page(&rec.enter(), FREE);
    }
    assert!(other.boot().call(|| holds_pattern(FREE.0, 2)));
}
