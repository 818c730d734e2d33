//! How a realm gets its attestation token. What is in one is the machine suite's business.

use redoubt_abi::Ipa;
use redoubt_abi::call::Reply;
use redoubt_abi::rmi::{DataFlags, ExitReason};
use redoubt_abi::rsi::{ATTESTATION_TOKEN_CONTINUE, Client, ERROR_INPUT, ERROR_STATE, INCOMPLETE};

use crate::arch::Smc;
use crate::check::{
    OK, assert_missing_page, conditions, holds_pattern, patterned_page, write_pattern,
};
use crate::cpus::Cpus;
use crate::gic;
use crate::memory::{self, PAGE};
use crate::realm::{FREE, Realm, UNPROTECTED};
use crate::rec::Rec;

#[derive(Clone, Copy, Debug, PartialEq, zerocopy::FromBytes)]
#[repr(C)]
struct Fetched {
    checksum: u64,
    /// How many calls gave none of the token.
    empty_calls: u64,
}

/// A REC whose realm has a patterned page at [`FREE`].
fn rec_with_page() -> Rec {
    let mut realm = Realm::new();
    realm.add_data(FREE, patterned_page(1), DataFlags::empty());
    realm.boot()
}

/// In a realm: fetches the token for `challenge`, in pieces of `piece` bytes.
fn fetch(challenge: u64, piece: u64) -> Fetched {
    let bound = Smc.attestation_token_init([challenge; 8]).ok().unwrap();
    let (mut size, mut empty_calls) = (0, 0);
    loop {
        let reply = Smc.attestation_token_continue(FREE, size, piece.min(PAGE - size));
        assert!(reply.results <= piece);
        size += reply.results;
        empty_calls += u64::from(reply.results == 0);
        if reply.status != INCOMPLETE {
            assert!(reply.status == OK && (1..=bound).contains(&size));
            let bytes =
                (0..size).map(|at| memory::read64(FREE.0 + at / 8 * 8) >> (at % 8 * 8) & 0xff);
            let checksum = bytes.fold(size, |sum, byte| (sum ^ byte).wrapping_mul(0x100_0000_01b3));
            return Fetched { checksum, empty_calls };
        }
    }
}

pub fn token_continue_failure_conditions() {
    let mut rec = rec_with_page();
    let next = |rec: &mut Rec, addr, offset, size| {
        rec.call(move || Smc.attestation_token_continue(addr, offset, size))
    };
    let fails = |rec: &mut Rec, condition, (addr, offset, size), status| {
        rec.call(|| write_pattern(FREE.0, 1));
        assert_eq!(next(rec, addr, offset, size), Reply { status, results: 0 }, "{condition}");
        assert!(rec.call(|| holds_pattern(FREE.0, 1)), "{condition}");
        conditions::note(ATTESTATION_TOKEN_CONTINUE, condition);
    };
    let begin = |rec: &mut Rec| rec.call(|| Smc.attestation_token_init([0; 8])).ok().unwrap();
    fails(&mut rec, "state", (FREE, 0, PAGE), ERROR_STATE);
    begin(&mut rec);
    let whole = next(&mut rec, FREE, 0, PAGE).ok().unwrap();
    fails(&mut rec, "state", (FREE, 0, PAGE), ERROR_STATE);

    // A refusal in the middle of a token neither ends it nor skips any of it.
    begin(&mut rec);
    assert_eq!(next(&mut rec, FREE, 0, 8), Reply { status: INCOMPLETE, results: 8 });
    for (condition, arguments) in [
        ("addr_align", (FREE + 8, 0, 8)),
        ("addr_bound", (UNPROTECTED, 0, 8)),
        ("addr_bound", (Ipa(PAGE.wrapping_neg()), 0, PAGE)),
        ("the RIPAS is EMPTY", (FREE + PAGE, 0, 8)),
        ("offset_bound", (FREE, PAGE, 0)),
        ("offset_bound", (FREE + PAGE, PAGE.wrapping_neg(), 8)),
        ("size_overflow", (FREE, 8, u64::MAX)),
        ("size_bound", (FREE, 1, PAGE)),
        ("size_bound", (FREE, 0, 1 << 32 | 8)),
    ] {
        fails(&mut rec, condition, arguments, ERROR_INPUT);
    }
    conditions::assert_all_provoked(ATTESTATION_TOKEN_CONTINUE);
    assert_eq!(next(&mut rec, FREE, 0, PAGE).ok(), Ok(whole - 8));
}

pub fn a_token_is_the_same_in_pieces_of_any_size() {
    let mut rec = rec_with_page();
    let whole = rec.call(|| fetch(1, PAGE));
    for piece in [1, 7, 1000] {
        assert_eq!(rec.call(move || fetch(1, piece)), whole);
    }
    assert_ne!(rec.call(|| fetch(2, PAGE)), whole);
}

pub fn a_token_waits_for_the_host_to_supply_its_page() {
    let mut realm = Realm::new();
    realm.declare_ram(FREE, 1);
    let mut rec = realm.boot();
    let (job, exit) = rec.until_exit(|| fetch(1, PAGE));
    assert_missing_page(&exit, FREE);
    realm.back(FREE);
    assert_eq!(rec.finish(job), rec.call(|| fetch(1, PAGE)));
}

/// Runs `fetch` with an interrupt for the host every millisecond, for `exits` exits at most.
fn fetch_under_interrupts(rec: &mut Rec, challenge: u64, exits: usize) -> Option<Fetched> {
    let _job = rec.start(move || fetch(challenge, PAGE));
    let done = (0..exits).find_map(|_| {
        gic::set_alarm(1);
        Some(rec.enter()).filter(|exit| exit.exit_reason != ExitReason::Irq as u64)
    });
    gic::set_alarm(1 << 30);
    done.map(|exit| zerocopy::transmute!(*exit.gprs.first_chunk::<2>().unwrap()))
}

pub fn signing_yields_to_interrupts_and_gives_the_same_token() {
    let mut rec = rec_with_page();
    let interrupted = fetch_under_interrupts(&mut rec, 1, usize::MAX).unwrap();
    assert!(interrupted.empty_calls > 0, "the signature never yielded");
    assert_eq!(rec.call(|| fetch(1, PAGE)), Fetched { empty_calls: 0, ..interrupted });
}

pub fn a_token_that_another_realm_has_had_is_signed_again() {
    let first = rec_with_page().call(|| fetch(1, PAGE));
    let again = fetch_under_interrupts(&mut rec_with_page(), 1, usize::MAX).unwrap();
    assert_eq!(again.checksum, first.checksum);
    assert!(again.empty_calls > 0, "the signature was there at once");
}

pub fn the_platform_token_names_a_verifier() {
    // In CBOR: the label 2400, and a text of 14 bytes.
    const CLAIM: &[u8] = b"\x19\x09\x60\x6eredoubt verify";
    assert!(rec_with_page().call(|| {
        Smc.attestation_token_init([0; 8]).ok().unwrap();
        let size = Smc.attestation_token_continue(FREE, 8, PAGE - 8).ok().unwrap();
        let token: [u8; 2048] = memory::read(FREE.0 + 8);
        token[..size as usize].windows(CLAIM.len()).any(|bytes| bytes == CLAIM)
    }));
}

pub fn signatures_that_the_host_abandons_hold_nobody_up() {
    let mut rec = rec_with_page();
    let expected = rec.call(|| fetch(0, PAGE));
    let abandoned = (1..=16)
        .filter(|&challenge| fetch_under_interrupts(&mut rec_with_page(), challenge, 3).is_none());
    assert!(abandoned.count() > 8);
    (1..=16).for_each(|challenge| _ = rec.call(move || fetch(challenge, PAGE)));
    assert_eq!(rec.call(|| fetch(0, PAGE)), expected);
}

pub fn cpus_that_sign_at_once_get_the_same_tokens(cpus: Cpus<4>) {
    let tokens = spin::Mutex::new(alloc::vec::Vec::new());
    cpus.each(|_| {
        let mut rec = rec_with_page();
        let mine =
            [1, 2, 3, 4, 5, 6].map(|challenge| rec.call(move || fetch(challenge, PAGE)).checksum);
        tokens.lock().push(mine);
    });
    let tokens = tokens.into_inner();
    assert!(tokens.len() == 4 && tokens.iter().all(|mine| *mine == tokens[0]));
}
