//! The transitions of a PAL's granules, which come from the host and go back to it in one step each.
//!
//! They stay locked from `Undelegated` until they are in use. So, unlike a `Delegated` granule, one
//! can hold nothing but what the host put there, and may keep that.

use redoubt_abi::Pa;
use redoubt_hal::Cpu;
use redoubt_hal::engine::Key;
use redoubt_hal::granule::RangeLock;

use super::{Content, Delegated, Guard, State};

/// Locked granules that the host has just lost. Every one must be put to use.
#[must_use]
pub struct Protected<'a>(RangeLock<'a>);

impl<'a> Protected<'a> {
    /// Takes `count` granules of one 2 MiB block from the host, or else none.
    pub fn claim(cpu: &'a Cpu, base: Pa, count: u64) -> Option<Self> {
        let locked = cpu.lock_range(base, count, State::Undelegated as u8).ok();
        let mut granules = locked.filter(|granules| granules.count() == count)?;
        match cpu.claim(&granules) {
            claimed if claimed == count => return Some(Self(granules)),
            0 => {}
            claimed => {
                granules.truncate(claimed);
                cpu.release(&granules);
            }
        }
        None
    }

    /// The first that is left, to be overwritten.
    pub fn take(&mut self) -> Delegated<'a> {
        Delegated(self.0.take_first().map())
    }

    /// All that are left to `Data` with `key`. They keep their first `size` bytes, but start with
    /// `head`, and the rest is wiped. Returns the SHA-256 of those bytes.
    pub fn become_data(mut self, head: &[u8], size: usize, key: Key) -> [u8; 32] {
        let digest = self.0.measure(head, size);
        self.0.select_key(key);
        self.0.unlock_as(State::Data as u8);
        digest
    }
}

impl<T: Content> Guard<'_, T> {
    /// To `Data` that no table names, where no command can reach it until [`unprotect`].
    pub fn retire(self) {
        self.0.lock().set_state(State::Data as u8);
    }
}

/// `Data` to `Undelegated`, wiped, for all the granules that were [`Protected`] together.
pub fn unprotect(cpu: &Cpu, base: Pa, count: u64) {
    let locked = cpu.lock_range(base, count, State::Data as u8).ok();
    let mut granules = locked.filter(|all| all.count() == count).expect("all are a PAL's");
    granules.wipe();
    cpu.release(&granules);
    granules.unlock_as(State::Undelegated as u8);
}
