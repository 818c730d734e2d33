//! What several tests check, and the situations that they check it in.

mod command;
pub mod conditions;
pub mod disk;
pub mod dram;
pub mod feature;
pub mod flavour;
pub mod movable;
pub mod registers;
mod scene;
pub mod stream;
pub mod sweep;
pub mod vm;

use p384::ecdsa::signature::hazmat::PrehashVerifier;
use p384::ecdsa::{Signature, VerifyingKey};
use redoubt_abi::call::Status;
use redoubt_abi::el3::Evidence;
use redoubt_abi::rmi::{Client, ExitReason, RecExit};
use redoubt_abi::{Ipa, Pa};
use zerocopy::{FromZeros, transmute_ref};

pub use self::command::Command;
pub use self::scene::{Kind, Scene};
use crate::arch::{Smc, wait_until};
use crate::cpus::Cpus;
use crate::fault::{Fault, class, load, store};
use crate::memory::{self, PAGE, read32, read64, write32, write64};
use crate::realm::{READ_WRITE, Realm, UNPROTECTED};

/// What a call returns when it succeeds.
pub const OK: Status = Status::SUCCESS;

/// A word that depends on all the bits of `seed` and `index`: SplitMix64's output function.
pub fn noise(seed: u64, index: usize) -> u64 {
    let mut word = (seed << 32 | index as u64).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

/// Words that are easy to make again, and that nothing holds by chance.
pub fn pattern<const N: usize>(seed: u64) -> [u64; N] {
    core::array::from_fn(|index| noise(seed, index))
}

/// An unused granule that holds a [`pattern`].
pub fn patterned_page(seed: u64) -> Pa {
    let page = memory::pages(1);
    write_pattern(page.0, seed);
    page
}

/// Fills the page at `address` with a [`pattern`].
pub fn write_pattern(address: u64, seed: u64) {
    (0..512).for_each(|index| write64(address + 8 * index as u64, noise(seed, index)));
}

/// Whether the page at `address` holds a [`pattern`].
pub fn holds_pattern(address: u64, seed: u64) -> bool {
    (0..512).all(|index| read64(address + 8 * index as u64) == noise(seed, index))
}

/// Whether the page at `address` is all zeros.
pub fn is_wiped(address: u64) -> bool {
    (address..address + PAGE).step_by(8).all(|word| read64(word) == 0)
}

/// Whether `signature` is that of `digest`, by the key of realm tokens.
pub fn is_signed(evidence: &Evidence, digest: &[u8], signature: &[u8]) -> bool {
    // In the COSE key, each coordinate is a byte string at a fixed place.
    let cose = &evidence.realm_key;
    let key = VerifyingKey::from_sec1_bytes(&[&[4], &cose[8..56], &cose[59..]].concat()).unwrap();
    key.verify_prehash(digest, &Signature::from_slice(signature).unwrap()).is_ok()
}

/// Checks that the host can neither read nor write a granule.
#[track_caller]
pub fn assert_out_of_reach(granule: Pa) {
    for address in [granule.0, granule.0 + PAGE - 8] {
        for access in [load(address).map(drop), store(address, 1)] {
            let refused = access.is_err_and(|f| f.is_granule_protection() && f.far == address);
            assert!(refused, "the host's access to {address:#x} gave {access:x?}");
        }
    }
}

/// Checks that the granules are delegated and unused, by taking them back, wiped.
#[track_caller]
pub fn reclaim(granules: impl IntoIterator<Item = Pa>) {
    for granule in granules {
        assert_eq!(Smc.granule_undelegate(granule).status, OK, "{granule:?} is not free");
        assert!(is_wiped(granule.0), "{granule:?} was not wiped");
    }
}

/// Checks that an exit shows the `fields`, and nothing else but the GIC and the timers.
#[track_caller]
pub fn assert_exit(exit: &RecExit, reason: ExitReason, fields: impl FnOnce(&mut RecExit)) {
    let mut expected = RecExit::new_zeroed();
    (expected.exit_reason, expected.gic, expected.timers) = (reason as u64, exit.gic, exit.timers);
    fields(&mut expected);
    let (found, expected): (&[u64; 256], &[u64; 256]) =
        (transmute_ref!(exit), transmute_ref!(&expected));
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        let offset = index * 8;
        assert!(found == expected, "the exit has {found:#x} at {offset:#x}, not {expected:#x}");
    }
}

/// The syndrome of a stage 2 translation fault at `level`, without any details of the access.
pub const fn translation_fault(class: u64, level: u64) -> u64 {
    class << 26 | 0b100 | level
}

/// Checks the exit for an abort that the host cannot emulate.
#[track_caller]
pub fn assert_abort(exit: &RecExit, esr: u64, ipa: Ipa) {
    assert_exit(exit, ExitReason::Sync, |exit| (exit.esr, exit.hpfar) = (esr, ipa.0 >> 12 << 4));
}

/// Checks the exit for a data access to a private page that a level 3 table does not map.
#[track_caller]
pub fn assert_missing_page(exit: &RecExit, ipa: Ipa) {
    assert_abort(exit, translation_fault(class::LOWER_DATA_ABORT, 3), ipa);
}

/// Checks that a realm's access ended in a synchronous external abort of this class.
#[track_caller]
pub fn assert_external_abort(access: Result<u64, Fault>, class: u64, ipa: Ipa) {
    const EA: u64 = 1 << 9;
    let fault = access.expect_err("the access succeeded");
    let found = (fault.class(), fault.esr & EA, fault.code(), fault.far);
    assert!(found == (class, EA, 0x10, ipa.0), "{fault:x?} is not the external abort");
}

/// The shared page through which a REC says that it is in [`linger`], and hears that it may go on.
const FLAG: Ipa = Ipa(UNPROTECTED.0 + 511 * PAGE);
const INSIDE: u32 = 1;
const LEAVE: u32 = 2;

/// In a realm, waits without an exit until the host has done what it wants to do [`during`] this.
pub fn linger() {
    write32(FLAG.0, INSIDE);
    wait_until(|| read32(FLAG.0) == LEAVE);
}

/// Has another CPU `run` a REC of the `realm`, and does `meanwhile` when that calls [`linger`].
pub fn during(
    cpus: &Cpus<2>,
    realm: &Realm,
    run: impl FnOnce() + Send,
    meanwhile: impl FnOnce() + Send,
) {
    let flag = memory::page_with(&0_u32);
    realm.share(FLAG, flag, READ_WRITE);
    let here = || {
        wait_until(|| read32(flag.0) == INSIDE);
        meanwhile();
        write32(flag.0, LEAVE);
    };
    cpus.both(here, run);
    Smc.rtt_unmap_unprotected(realm.rd, FLAG, 3).ok().unwrap();
}
