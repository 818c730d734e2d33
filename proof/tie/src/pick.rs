//! Arguments that are mostly right for the machine's state, and now and then just wrong.

use redoubt_replay::PAGE;

use crate::state::{RD, State, address, rd};

/// The granules that calls mostly name. Those below [`FIRST_FREE`] mostly stay the host's.
pub const GRANULES: u64 = 64;
pub const FIRST_FREE: u64 = 8;
pub const BLOCK: u64 = 512 * PAGE;

pub fn chance(percent: u8) -> bool {
    fastrand::u8(..100) < percent
}

pub fn one_of(values: &[u64]) -> u64 {
    values[fastrand::usize(..values.len())]
}

/// `sensible`, or now and then a value near it or at an edge.
pub fn mostly(sensible: u64) -> u64 {
    match fastrand::u8(..150) {
        0 => fastrand::u64(..),
        1 => u64::MAX << fastrand::u32(..64),
        2 => 1 << fastrand::u32(..64),
        3 => sensible ^ 1 << fastrand::u32(..16),
        4 => sensible.wrapping_add(one_of(&[1, u64::MAX, 2])),
        5 => 0,
        _ => sensible,
    }
}

/// A granule that is mostly in `wanted` state, with words that are `suitable`.
pub fn granule_where(state: &State, wanted: u8, suitable: impl Fn(&[u64]) -> bool) -> u64 {
    let start = fastrand::u64(..GRANULES);
    // A step that shares no factor with the count visits each, in an order that favours none.
    let stride = 2 * fastrand::u64(..GRANULES / 2) + 1;
    let all = (0..GRANULES).map(|n| (start + n * stride) % GRANULES).filter(|&n| n >= FIRST_FREE);
    let mut all = all.map(address);
    let best = all.clone().find(|&pa| state.words(pa, wanted).is_some_and(&suitable));
    let found =
        best.filter(|_| chance(95)).or_else(|| all.find(|&pa| state.words(pa, wanted).is_some()));
    mostly(found.filter(|_| chance(98)).unwrap_or(address(start)))
}

pub fn granule(state: &State, wanted: u8) -> u64 {
    granule_where(state, wanted, |_| true)
}

/// One of the pages that the host keeps, unless it is any other.
pub fn host_page(index: u64) -> u64 {
    mostly(address(if chance(2) { fastrand::u64(..GRANULES) } else { index }))
}

/// Few addresses, so that calls meet at them.
pub fn protected() -> u64 {
    match fastrand::u8(..20) {
        0 => one_of(&[511 * PAGE, 1 << 30]),
        1 | 2 => BLOCK + fastrand::u64(..2) * PAGE,
        3..8 => fastrand::u64(3..6) * PAGE,
        _ => fastrand::u64(..3) * PAGE,
    }
}

pub fn unprotected(state: &State, realm: u64) -> u64 {
    let half = state.words(realm, RD).map_or(1 << 26, |words| words[rd::HALF]);
    half * PAGE + one_of(&[0, 0, 0, 0, PAGE, PAGE, BLOCK, half * PAGE - PAGE])
}

/// An address that is unprotected in so many `percent` of cases.
pub fn ipa(state: &State, realm: u64, percent: u8) -> u64 {
    if chance(percent) { unprotected(state, realm) } else { protected() }
}

/// The end of a range from `base`.
pub fn top(base: u64) -> u64 {
    mostly(base.wrapping_add(one_of(&[PAGE, PAGE, 2 * PAGE, 3 * PAGE, BLOCK, 2 * BLOCK])))
}
