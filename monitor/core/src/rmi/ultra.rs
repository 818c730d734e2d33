//! The host's ultracalls. Each range call does what its standard command would do for one granule
//! after another, and fails only if that would fail for the first.

use core::convert::Infallible;

use redoubt_abi::call::{Outcome, Refusal};
use redoubt_abi::rmi::{DataFlags, ERROR_INPUT};
use redoubt_abi::ultra::{self, MAX_COPIED_RANGE, MAX_RANGE};
use redoubt_abi::{GRANULE_SIZE, Ipa, Pa};

use super::{Rmm, data};
use crate::granule;

const GRANULE: u64 = GRANULE_SIZE as u64;

/// How many of `count` granules from `address` on one call takes: those in the same 2 MiB block.
fn bounded(address: u64, count: u64) -> Result<u64, Refusal> {
    ERROR_INPUT.when("count_valid", count == 0)?;
    Ok(count.min(MAX_RANGE - address / GRANULE % MAX_RANGE))
}

impl ultra::host::Handler for Rmm<'_> {
    type Deferral = Infallible;

    fn discover(&mut self, function: u64) -> Outcome<(u64, u64, u64)> {
        Ok(ultra::discovery(ultra::host::CALLS, function))
    }

    fn granule_delegate_range(&mut self, addr: Pa, count: u64) -> Outcome<u64> {
        Ok(granule::delegate(self.cpu, addr, bounded(addr.0, count)?)?)
    }

    fn granule_undelegate_range(&mut self, addr: Pa, count: u64) -> Outcome<u64> {
        Ok(granule::undelegate(self.cpu, addr, bounded(addr.0, count)?)?)
    }

    fn data_create_range(
        &mut self,
        rd: Pa,
        data: Pa,
        ipa: Ipa,
        src: Pa,
        flags: DataFlags,
        count: u64,
    ) -> Outcome<u64> {
        let count = bounded(ipa.0, count)?.min(MAX_COPIED_RANGE);
        // Hashing costs far more than the locks and the walk, so those are simply repeated.
        let create = |at: u64| data::create(self.cpu, rd, data + at, ipa + at, src + at, flags);
        create(0)?;
        Ok((1..count).find(|index| create(index * GRANULE).is_err()).unwrap_or(count))
    }

    fn data_create_unknown_range(
        &mut self,
        rd: Pa,
        data: Pa,
        ipa: Ipa,
        count: u64,
    ) -> Outcome<u64> {
        Ok(data::create_unknown(self.cpu, rd, data, ipa, bounded(ipa.0, count)?)?)
    }

    fn data_destroy_range(&mut self, rd: Pa, ipa: Ipa, count: u64) -> Outcome<(Pa, Ipa, u64)> {
        data::destroy(self.cpu, rd, ipa, bounded(ipa.0, count)?)
    }
}
