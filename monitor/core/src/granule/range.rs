//! The transitions that many granules can make at once. A standard command makes them with one.

use redoubt_abi::Pa;
use redoubt_abi::call::Refusal;
use redoubt_abi::rmi::ERROR_INPUT;
use redoubt_hal::Cpu;
use redoubt_hal::engine::Key;
use redoubt_hal::granule::RangeLock;

use super::{Conditions, State};

#[inline]
fn lock<'a>(
    cpu: &'a Cpu,
    (base, count): (Pa, u64),
    state: State,
    names: &Conditions,
) -> Result<RangeLock<'a>, Refusal> {
    cpu.lock_range(base, count, state as u8).map_err(|error| names.refuse(error))
}

/// `Undelegated` to `Delegated`, for up to `count` granules of one 2 MiB block. Returns how many.
#[inline]
pub fn delegate(cpu: &Cpu, base: Pa, count: u64) -> Result<u64, Refusal> {
    let mut granules = lock(cpu, (base, count), State::Undelegated, super::conditions!(gran))?;
    let claimed = cpu.claim(&granules);
    ERROR_INPUT.when("gran_gpt", claimed == 0)?;
    granules.truncate(claimed);
    granules.unlock_as(State::Delegated as u8);
    Ok(claimed)
}

/// `Delegated` to `Undelegated`, wiped, for up to `count` granules of one 2 MiB block. Returns how
/// many.
#[inline(always)]
pub fn undelegate(cpu: &Cpu, base: Pa, count: u64) -> Result<u64, Refusal> {
    let mut granules = lock(cpu, (base, count), State::Delegated, super::conditions!(gran))?;
    let count = granules.count();
    granules.wipe();
    cpu.release(&granules);
    granules.unlock_as(State::Undelegated as u8);
    Ok(count)
}

/// Locked granules in the `Delegated` state.
pub struct DelegatedRange<'a>(RangeLock<'a>);

impl<'a> DelegatedRange<'a> {
    /// Locks from one to `count` granules.
    #[inline]
    pub fn lock(cpu: &'a Cpu, base: Pa, count: u64, names: &Conditions) -> Result<Self, Refusal> {
        lock(cpu, (base, count), State::Delegated, names).map(Self)
    }

    #[inline]
    pub fn count(&self) -> u64 {
        self.0.count()
    }

    /// The first `count` to `Data` with `key`, wiped. The others stay as they are.
    #[inline(always)]
    pub fn become_zeros(mut self, count: u64, key: Key) {
        self.0.truncate(count);
        self.0.wipe_for(key);
        self.0.unlock_as(State::Data as u8);
    }
}

/// Locked granules in the `Data` state.
pub struct DataRange<'a>(RangeLock<'a>);

impl<'a> DataRange<'a> {
    /// Locks granules that a locked table names.
    #[inline]
    pub fn follow(cpu: &'a Cpu, base: Pa, count: u64) -> Self {
        let granules = cpu.lock_range(base, count, State::Data as u8).ok();
        Self(granules.filter(|all| all.count() == count).expect("a table names granules in use"))
    }

    /// Back to `Delegated`. No table may name them any more, and no TLB map them.
    #[inline]
    pub fn release(mut self) {
        self.0.drop_key();
        self.0.unlock_as(State::Delegated as u8);
    }
}
