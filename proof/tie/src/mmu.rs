//! The hardware's stage 2 walk, from the root down through the monitor's own descriptors.

use redoubt_replay::PAGE;

use crate::state::{State, rd};

const VALID: u64 = 1;
const TABLE: u64 = 0b11;
const READ: u64 = 1 << 6;
const WRITE: u64 = 1 << 7;
const ADDRESS: u64 = 0xffff_ffff_f000;
const LPA2_ADDRESS: u64 = 0b11 << 48 | 0b11 << 8;
const EXECUTE_NEVER: u64 = 1 << 54;
const NON_SECURE: u64 = 1 << 55;

/// How many bytes an entry covers. Its `height` is 3 minus its level.
pub fn span(height: u64) -> u64 {
    PAGE << (9 * height)
}

/// The last descriptor on the way to `ipa`, and its height. `None` outside the realm's space.
pub fn walk(state: &State, realm: &[u64], ipa: u64) -> Option<(u64, u64)> {
    if ipa / PAGE >= 2 * realm[rd::HALF] {
        return None;
    }
    let mut height = realm[rd::HEIGHT];
    let mut table = (realm[rd::ROOT] + ipa / span(height) / 512) * PAGE;
    loop {
        let descriptor = state.get(table)?.content[(ipa / span(height) % 512) as usize];
        if height == 0 || descriptor & TABLE != TABLE {
            return Some((descriptor, height));
        }
        (table, height) = (descriptor & ADDRESS, height - 1);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Load,
    Store,
    Fetch,
}

/// The granule that an access reaches, and whether it is in the Non-secure address space.
pub fn translate(state: &State, realm: &[u64], ipa: u64, access: Access) -> Option<(u64, bool)> {
    let (descriptor, height) = walk(state, realm, ipa)?;
    let has = |bits| descriptor & bits != 0;
    let is_permitted = match access {
        Access::Load => has(READ),
        Access::Store => has(WRITE),
        Access::Fetch => !has(EXECUTE_NEVER),
    };
    let pa = (descriptor & ADDRESS) + ipa % span(height) / PAGE * PAGE;
    let is_ram = state.get(pa).is_some() && !(realm[rd::LPA2] == 1 && has(LPA2_ADDRESS));
    (has(VALID) && is_permitted && is_ram).then_some((pa, has(NON_SECURE)))
}
