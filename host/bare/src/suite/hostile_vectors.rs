//! No bit of a vector or predicate register crosses, whatever length each side has chosen.

use core::arch::asm;

use redoubt_abi::Pa;
use redoubt_abi::rmi::{self, DataFlags};
use redoubt_abi::rsi::Client;
use redoubt_abi::smccc::SVE_HINT;

use crate::arch::{Smc, smc};
use crate::check::flavour::{Flavour, open_vectors};
use crate::check::{OK, vm};
use crate::memory::{self, PAGE, granules, read64, write64};
use crate::realm::{FREE, Realm};
use crate::rec::Rec;

/// Each party fills its registers with a byte that shares no bit with another's.
const HOST: u8 = 0x11;
const SECRET: u8 = 0xa4;
const OTHER: u8 = 0x4a;

/// Enough for Z0 to Z31, P0 to P15 and FFR at any length.
const ROOM: u64 = 3;
const LONGEST: u64 = 15;

/// The Z registers, the P registers and FFR, each with all of its bytes merged by OR.
type Traces = [u8; 3];

fn fill_simd(byte: u8) {
    // SAFETY: compiled code holds nothing in these registers.
    unsafe {
        asm!(
            ".arch_extension simd",
            concat!(".irp n, ", zero_to_29!(), ",30,31"),
            r"dup v\n\().16b, {:w}",
            ".endr",
            in(reg) u32::from(byte),
        );
    }
}

/// FFR cannot hold any pattern, so it is all ones for [`SECRET`], and all zeros otherwise.
fn fill_sve(byte: u8) {
    let bytes = [byte; 32];
    // SAFETY: as above, and a predicate has at most 32 bytes.
    unsafe {
        asm!(
            ".arch_extension sve",
            "pfalse p0.b",
            "wrffr p0.b",
            "cbz {is_secret:w}, 2f",
            "setffr",
            "2:",
            concat!(".irp n, ", zero_to_29!(), ",30,31"),
            r"dup z\n\().b, {byte:w}",
            ".endr",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            r"ldr p\n, [{bytes}]",
            ".endr",
            byte = in(reg) u32::from(byte),
            bytes = in(reg) &bytes,
            is_secret = in(reg) u32::from(byte == SECRET),
        );
    }
}

/// Looks at every register at the current length, with [`ROOM`] pages at `scratch`.
fn traces(scratch: u64) -> Traces {
    let parts = [(scratch, 2 * PAGE), (scratch + 2 * PAGE, 512), (scratch + 2 * PAGE + 512, 32)];
    let words = |(start, size): (u64, u64)| (start..start + size).step_by(8);
    parts.into_iter().flat_map(words).for_each(|word| write64(word, 0));
    // SAFETY: it writes only the scratch pages, and leaves the registers as they were.
    unsafe {
        asm!(
            ".arch_extension sve",
            concat!(".irp n, ", zero_to_29!(), ",30,31"),
            r"str z\n, [{0}, #\n, mul vl]",
            ".endr",
            ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
            r"str p\n, [{1}, #\n, mul vl]",
            ".endr",
            "rdffr p0.b",
            "str p0, [{2}]",
            "ldr p0, [{1}]",
            in(reg) parts[0].0, in(reg) parts[1].0, in(reg) parts[2].0,
        );
    }
    let merge =
        |part| words(part).flat_map(|word| read64(word).to_le_bytes()).fold(0, |a, b| a | b);
    parts.map(merge)
}

/// `ZCR_EL2`.
fn set_hosts_length(length: u64) {
    msr!("s3_4_c1_c2_0", length);
}

/// `ZCR_EL1`.
fn set_guests_length(length: u64) {
    msr!("s3_0_c1_c2_0", length);
}

/// A REC with scratch pages at [`FREE`].
fn rec_of(flavour: Flavour) -> Rec {
    let mut realm = flavour.realm();
    for (page, index) in granules(memory::pages(ROOM), ROOM).zip(0..) {
        realm.add_data(FREE + index * PAGE, page, DataFlags::empty());
    }
    let mut rec = realm.boot();
    rec.call(open_vectors);
    rec
}

/// The ways in which a realm can put a secret there. A lazy monitor takes another path for each.
fn ways(flavour: Flavour) -> &'static [fn()] {
    static WAYS: [fn(); 6] = [
        || fill_simd(SECRET),
        || Smc.measurement_extend(1, 64, [u64::from_le_bytes([SECRET; 8]); 8]).ok().unwrap(),
        || (),
        || {
            set_guests_length(LONGEST);
            fill_sve(SECRET);
        },
        || {
            fill_simd(SECRET);
            fill_sve(SECRET);
        },
        || {
            fill_sve(SECRET);
            set_guests_length(0);
        },
    ];
    if flavour == Flavour::Plain { &WAYS[..3] } else { &WAYS }
}

/// What the host finds at the longest length, whichever it had.
fn hosts_traces(scratch: Pa) -> Traces {
    set_hosts_length(LONGEST);
    traces(scratch.0)
}

pub fn an_ordinary_vm_leaves_its_vectors_behind() {
    let scratch = memory::pages(ROOM);
    set_hosts_length(LONGEST);
    fill_sve(HOST);
    open_vectors();
    set_guests_length(LONGEST);
    assert_eq!(vm::run(|| traces(scratch.0)), Ok([HOST, HOST, 0]));
    vm::run(|| fill_sve(SECRET)).unwrap();
    assert_eq!(hosts_traces(scratch), [SECRET, SECRET, u8::MAX]);
}

pub fn the_host_finds_nothing_of_a_realm_at_any_vector_length() {
    let scratch = memory::pages(ROOM);
    for flavour in Flavour::ALL {
        let mut rec = rec_of(flavour);
        for (length, hint) in [0, 1, 3, LONGEST].into_iter().flat_map(|n| [(n, 0), (n, SVE_HINT)]) {
            for (index, way) in ways(flavour).iter().enumerate() {
                set_hosts_length(length);
                fill_sve(HOST);
                _ = rec.start(*way);
                memory::write(rec.run.0, &rec.next);
                assert_eq!(smc(rmi::REC_ENTER | hint, [rec.granule.0, rec.run.0])[0], OK.0);
                // With the hint, the host has said that it does not need its predicates.
                let found = hosts_traces(scratch);
                let clean = found == [HOST, HOST, 0] || hint != 0 && found == [HOST, 0, 0];
                assert!(clean, "{found:x?}: {flavour:?}, way {index}, length {length}, {hint:#x}");
            }
        }
    }
}

pub fn a_realm_finds_nothing_of_the_host_or_another_realm_at_any_vector_length() {
    let look = || {
        set_guests_length(LONGEST);
        traces(FREE.0)
    };
    let mut other = rec_of(Flavour::Full);
    other.call(|| set_guests_length(LONGEST));
    for flavour in [Flavour::Modest, Flavour::Full] {
        for length in [0, 3, LONGEST] {
            let mut rec = rec_of(flavour);
            let mut interfere = || {
                set_hosts_length(length);
                fill_sve(HOST);
                other.call(|| fill_sve(OTHER));
            };
            interfere();
            assert_eq!(rec.call(look), [0; 3], "a new {flavour:?} REC, length {length}");
            // A realm that has only used SIMD, or short vectors, finds nothing beyond them.
            rec.call(|| fill_simd(SECRET));
            interfere();
            rec.call(|| fill_simd(SECRET));
            assert_eq!(rec.call(look), [SECRET, 0, 0], "{flavour:?}, length {length}");
            for own_length in [0, LONGEST] {
                rec.call(move || {
                    set_guests_length(own_length);
                    fill_sve(SECRET);
                });
                interfere();
                assert_eq!(rec.call(look), [SECRET, SECRET, u8::MAX], "{flavour:?}, {length}");
            }
        }
    }
}

pub fn measuring_a_page_leaves_the_hosts_vectors_and_their_traps_alone() {
    const TRAP_VECTORS: u64 = 1 << 8 | 1 << 10;
    let (scratch, page, open) = (memory::pages(ROOM), memory::pages(1), mrs!("cptr_el2"));
    (0..PAGE).step_by(8).for_each(|at| write64(page.0 + at, u64::from_le_bytes([SECRET; 8])));
    let realm = Realm::new();
    let cases = [0, 3, LONGEST].into_iter().flat_map(|n| [(n, open), (n, open | TRAP_VECTORS)]);
    for ((length, traps), index) in cases.zip(0..) {
        set_hosts_length(length);
        fill_sve(HOST);
        msr!("cptr_el2", traps);
        realm.add_data(FREE + index * PAGE, page, DataFlags::MEASURE_CONTENT);
        assert_eq!(mrs!("cptr_el2"), traps);
        msr!("cptr_el2", open);
        assert_eq!(hosts_traces(scratch), [HOST, HOST, 0], "length {length}, traps {traps:#x}");
    }
}

pub fn extending_a_measurement_leaves_a_realms_vectors_alone() {
    for flavour in [Flavour::Modest, Flavour::Full] {
        set_hosts_length(0);
        let found = rec_of(flavour).call(|| {
            set_guests_length(LONGEST);
            fill_sve(SECRET);
            Smc.measurement_extend(1, 64, [u64::from_le_bytes([OTHER; 8]); 8]).ok().unwrap();
            traces(FREE.0)
        });
        assert_eq!(found, [SECRET, SECRET, u8::MAX], "{flavour:?}");
    }
}
