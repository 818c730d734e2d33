//! Pointer authentication, which every realm has.

use crate::check::{noise, pattern};
use crate::fault::Fault;
use crate::realm::Realm;

const HOST: u64 = 100;
const POINTER: u64 = 0x1234_5678;
/// The exception class of a failed authentication.
const FAILED: u64 = 0x1c;

/// Has `$action!` expand for each of the ten key registers, with its place among them.
macro_rules! each_key {
    ($action:ident) => {
        [
            $action!(0, "c1_0"),
            $action!(1, "c1_1"),
            $action!(2, "c1_2"),
            $action!(3, "c1_3"),
            $action!(4, "c2_0"),
            $action!(5, "c2_1"),
            $action!(6, "c2_2"),
            $action!(7, "c2_3"),
            $action!(8, "c3_0"),
            $action!(9, "c3_1"),
        ]
    };
}

fn keys() -> [u64; 10] {
    macro_rules! read {
        ($index:literal, $name:literal) => {
            mrs!(concat!("s3_0_c2_", $name))
        };
    }
    each_key!(read)
}

fn set_keys(seed: u64) {
    macro_rules! write {
        ($index:literal, $name:literal) => {
            msr!(concat!("s3_0_c2_", $name), noise(seed, $index))
        };
    }
    each_key!(write);
}

/// In a realm, turns the first instruction key on, for addresses of 39 bits.
fn enable() {
    msr!("tcr_el1", 25);
    msr!("sctlr_el1", mrs!("sctlr_el1") | 1 << 31);
}

fn sign() -> u64 {
    attempt!(".arch_extension pauth\n pacia x0, x1", POINTER, 7).unwrap()
}

fn authenticate(signed: u64) -> Result<u64, u64> {
    attempt!(".arch_extension pauth\n autia x0, x1", signed, 7).map_err(Fault::class)
}

fn generic_code() -> u64 {
    attempt!(".arch_extension pauth\n pacga x0, x0, x1", POINTER, 7).unwrap()
}

pub fn a_signed_pointer_is_good_after_an_exit_and_only_under_its_key() {
    let (mut rec, mut other) = (Realm::running().1, Realm::running().1);
    let signed = rec.call(|| {
        set_keys(1);
        enable();
        sign()
    });
    assert_ne!(signed, POINTER);
    set_keys(HOST);
    other.call(|| (set_keys(2), enable()));
    assert_eq!(other.call(move || authenticate(signed)), Err(FAILED));
    assert_eq!(rec.call(move || authenticate(signed)), Ok(POINTER));
    assert_eq!(rec.call(move || authenticate(signed ^ 4)), Err(FAILED));
}

pub fn the_keys_survive_on_all_sides_and_do_not_mix() {
    set_keys(HOST);
    let hosts = keys();
    let mut recs = [(1, Realm::running().1), (2, Realm::running().1)];
    for (seed, rec) in &mut recs {
        let seed = *seed;
        assert_eq!(rec.call(keys), [0; _], "a new REC's keys are not zero");
        rec.call(move || set_keys(seed));
    }
    for (seed, rec) in &mut recs {
        assert_eq!(rec.call(keys), pattern(*seed));
        assert_eq!(keys(), hosts);
    }
}

pub fn a_realm_that_has_set_no_key_does_not_sign_with_the_hosts() {
    let codes = [HOST, HOST + 1].map(|seed| {
        set_keys(seed);
        (generic_code(), Realm::running().1.call(generic_code))
    });
    assert_ne!(codes[0].0, codes[1].0);
    assert_eq!(codes[0].1, codes[1].1);
}
