//! What the host may do with a realm that consents: page it, move it, dump it, and connect it to
//! another. `docs/movable.md` has the protocols, and why they are safe.

pub mod audit;
#[cfg(feature = "disks")]
pub mod disk;
pub mod export;
pub mod grant;
pub mod import;
pub mod paging;
mod stream;
pub mod ticket;

use redoubt_abi::Pa;
use redoubt_abi::call::Refusal;
use redoubt_abi::movable::audit::Log;
use redoubt_abi::movable::grant::SLOTS;
use redoubt_abi::movable::{self, AGAIN, CONSENT, CONSENT_REM, ERROR_NO_CONSENT, Name};
use redoubt_abi::rsi::ERROR_STATE;
use redoubt_hal::Cpu;
use zerocopy::{FromZeros, Immutable, IntoBytes, KnownLayout};

use self::grant::Slot;
use self::paging::Pager;
use self::stream::Stream;
use crate::granule::{Conditions, Guard, conditions};
use crate::realm::Extended;

const SRC: &Conditions = conditions!(src, pas);
const DST: &Conditions = conditions!(dst, pas);

#[derive(Clone, Copy, PartialEq, Eq, FromZeros, IntoBytes, Immutable)]
#[repr(u64)]
pub enum Consent {
    Undecided = 0,
    /// The realm has had a token, a key or a secret as one that stays where it is.
    Withheld,
    Given,
}

/// Lives in the realm's descriptor, and starts as zeros.
#[derive(FromZeros, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Movable {
    pub consent: Consent,
    pub pager: Pager,
    stream: Stream,
    pub grants: [Slot; SLOTS],
    log: Log,
    /// Wraps the keys of its disks. Zeros until it has one.
    handle_key: [u8; 32],
    /// The start of its first REM after one extension. Zeros until then.
    naming_rem: [u8; 32],
}

/// `CONSENT_READ`.
pub fn has_consented(cpu: &Cpu, rd: Pa) -> Result<bool, Refusal> {
    Ok(Guard::<Extended>::lock(cpu, rd, conditions!(rd))?.require_consent().is_ok())
}

impl Extended {
    /// Locks the `rd` argument of a call that needs the realm's consent.
    fn lock_consenting(cpu: &Cpu, rd: Pa) -> Result<Guard<'_, Self>, Refusal> {
        let this = Guard::<Self>::lock(cpu, rd, conditions!(rd))?;
        this.require_consent()?;
        Ok(this)
    }

    fn require_consent(&self) -> Result<(), Refusal> {
        ERROR_NO_CONSENT.when("consent", self.movable.consent != Consent::Given)
    }

    /// `CONSENT`.
    pub fn consent(&mut self, cpu: &Cpu) -> Result<(), Refusal> {
        ERROR_STATE.when("too_late", self.movable.consent == Consent::Withheld)?;
        if self.movable.consent == Consent::Undecided {
            self.movable.pager = Pager::new(random(cpu)?);
            self.movable.consent = Consent::Given;
            self.realm.rems[CONSENT_REM - 1].extend_rem(cpu.hasher(self.realm.hash), CONSENT);
        }
        Ok(())
    }

    /// Comes before any token, key or secret. Whoever trusts the realm with one has to know
    /// whether it can move, so that is settled from now on.
    pub fn settle_consent(&mut self) {
        if self.movable.consent == Consent::Undecided {
            self.movable.consent = Consent::Withheld;
        }
    }

    /// Follows each extension of a REM. The first of the first REM names the realm for good.
    pub fn settle_name(&mut self) {
        if self.movable.naming_rem == [0; 32] {
            self.movable.naming_rem.copy_from_slice(&self.realm.rems[0].as_bytes()[..32]);
        }
    }

    pub fn name(&self) -> Name {
        let rim = &self.realm.rim.as_bytes()[..self.realm.hash.digest_size()];
        movable::name(rim, &self.realm.rpv, &self.movable.naming_rem)
    }

    /// What the realm would read from its counters now.
    fn counter(&self, cpu: &Cpu) -> u64 {
        cpu.counter().wrapping_sub(self.realm.counter_offset)
    }
}

fn random(cpu: &Cpu) -> Result<[u8; 32], Refusal> {
    cpu.random().ok_or(AGAIN.because("entropy"))
}
