//! Taking apart a realm of which nothing is known but its shape, as a hypervisor would: by skipping
//! from one live entry to the next. Other CPUs may be changing the realm, so any call may fail.

use core::ops::Range;

use redoubt_abi::call::{Conduit, Status};
use redoubt_abi::rmi::{Client, EntryState};
use redoubt_abi::ultra::host::Client as _;
use redoubt_abi::{Ipa, Pa};

use crate::realm::span;

/// A realm to destroy, and how.
pub struct Teardown<'a, C> {
    pub host: &'a C,
    pub rd: Pa,
    /// The width of its IPA space.
    pub width: u8,
    /// Supplies the delegated granule that it takes to unfold a block.
    pub spare: &'a dyn Fn() -> Pa,
}

impl<C: Conduit> Teardown<'_, C> {
    /// Destroys the memory, the tables under the roots of `level`, and then the realm, which must
    /// have no RECs. Its granules stay delegated.
    pub fn run(&self, level: i64) -> Status {
        self.clear(0..1 << self.width, level);
        self.host.realm_destroy(self.rd).status
    }

    fn clear(&self, range: Range<u64>, level: i64) {
        let (host, rd, mut ipa) = (self.host, self.rd, Ipa(range.start));
        while ipa.0 < range.end {
            let Ok((reached, state, ..)) = host.rtt_read_entry(rd, ipa, level).ok() else { return };
            if reached.cast_signed() != level {
                return;
            }
            let is_private = ipa.0 >> (self.width - 1) == 0;
            let top = if level == 3 {
                host.data_destroy_range(rd, ipa, 512).results.1
            } else {
                let is_block = is_private && state == EntryState::Assigned as u64;
                if is_block {
                    _ = host.rtt_create(rd, (self.spare)(), ipa, level + 1);
                }
                // Mappings of the host's memory go with their table.
                if is_block || state == EntryState::Table as u64 && (is_private || level < 2) {
                    self.clear(ipa.0..ipa.0 + span(level), level + 1);
                }
                host.rtt_destroy(rd, ipa, level + 1).results.1
            };
            ipa = top.max(ipa + span(level));
        }
    }
}
