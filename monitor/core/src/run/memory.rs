//! The monitor's access to a realm's memory, for calls that pass an address.

use core::marker::PhantomData;
use core::sync::atomic::Ordering::Relaxed;

use redoubt_abi::call::{Outcome, Refusal, Stop};
use redoubt_abi::rmi::Ripas;
use redoubt_abi::rsi::ERROR_INPUT;
use redoubt_abi::{GRANULE_SIZE, Ipa, Pa};
use redoubt_hal::granule::GranuleError;
use redoubt_hal::vcpu::FaultAddress;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Session;
use super::exit::{Exit, Fault};
use super::syndrome::{Syndrome, class, fault};
use crate::granule::{Data, Guard};
use crate::rtt::{Entry, Level, Walk};

/// A fault status code that LPA2 added, apart from those of the other levels.
const TRANSLATION_AT_LEVEL_MINUS_1: u64 = 0x2b;

/// Why the monitor cannot reach an address of the realm.
pub enum Unreachable {
    /// The realm's own mistake.
    Refused(Refusal),
    /// The host has to supply memory first, as if the realm itself had made the access.
    Missing(Fault),
    /// The page has been changed in DRAM.
    Corrupted,
}

impl From<Refusal> for Unreachable {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl<T: Default> From<Unreachable> for Stop<T, Exit> {
    fn from(unreachable: Unreachable) -> Self {
        match unreachable {
            Unreachable::Refused(refusal) => refusal.into(),
            Unreachable::Missing(fault) => Self::Deferred(Exit::Missing(fault)),
            Unreachable::Corrupted => Self::Deferred(Exit::Corrupted),
        }
    }
}

/// A locked page of a realm, and a place in it that is aligned to the size of a `T`.
pub struct Place<'a, T> {
    page: Guard<'a, Data>,
    first_word: usize,
    holds: PhantomData<T>,
}

impl<'a> Session<'a, '_> {
    /// Locks the `addr` argument of a call.
    #[inline]
    pub(super) fn place<T>(&self, addr: Ipa) -> Result<Place<'a, T>, Unreachable> {
        const { assert!(size_of::<T>().is_power_of_two() && size_of::<T>() <= GRANULE_SIZE) };
        let refuse = |condition| Err(Unreachable::Refused(ERROR_INPUT.because(condition)));
        if !addr.is_aligned(size_of::<T>() as u64) {
            return refuse("addr_align");
        }
        if !self.rec.stage2.is_protected(addr) {
            return refuse("addr_bound");
        }
        let granule = addr.align_down(GRANULE_SIZE as u64);
        let walk = Walk::new(self.cpu, self.rec.stage2, granule, Level::PAGE);
        match walk.entry().part(granule.0 % walk.level().span()) {
            entry @ Entry::Assigned(data, Ripas::Ram) => {
                // An export must hear of the monitor's writes as it does of the realm's.
                if walk.note().is_copied {
                    walk.replace(entry);
                }
                let first_word = (addr.0 - granule.0) as usize / 8;
                let page = Guard::follow_intact(self.cpu, data).ok_or(Unreachable::Corrupted)?;
                Ok(Place { page, first_word, holds: PhantomData })
            }
            Entry::Granted { .. } => refuse("addr_granted"),
            entry if entry.ripas() == Some(Ripas::Empty) => refuse("addr_empty"),
            _ => Err(Unreachable::Missing(abort(granule, untranslated(walk.level())))),
        }
    }

    /// Copies the start of the shared page at `addr`.
    pub(super) fn read_shared<T>(&self, addr: Ipa, into: &mut T) -> Outcome<(), Exit>
    where
        T: FromBytes + IntoBytes,
    {
        self.use_shared(addr, false, |pa| self.cpu.read_host(pa, into))
    }

    /// Copies to the end of the shared page at `addr`.
    pub(super) fn write_shared<T>(&self, addr: Ipa, from: &T) -> Outcome<(), Exit>
    where
        T: IntoBytes + Immutable,
    {
        self.use_shared(addr, true, |pa| self.cpu.write_host_tail(pa, from))
    }

    /// Does only what the host's mapping lets the realm itself do. The table stays locked, so a page
    /// that the host has unmapped is the host's alone.
    fn use_shared(
        &self,
        addr: Ipa,
        is_write: bool,
        copy: impl FnOnce(Pa) -> Result<(), GranuleError>,
    ) -> Outcome<(), Exit> {
        let stage2 = self.rec.stage2;
        ERROR_INPUT.when("shared_align", !addr.is_granule_aligned())?;
        ERROR_INPUT.when("shared_bound", stage2.is_protected(addr) || !stage2.contains(addr))?;
        let exit = |status| Err(Stop::Deferred(Exit::Unprotected(abort(addr, status))));
        let walk = Walk::new(self.cpu, stage2, addr, Level::PAGE);
        let Entry::AssignedNs(mapping) = walk.entry().part(addr.0 % walk.level().span()) else {
            return exit(untranslated(walk.level()));
        };
        if !mapping.allows(is_write) {
            let status = fault::PERMISSION + u64::from(walk.level().number().cast_unsigned());
            return exit(status);
        }
        let copied = copy(mapping.address(stage2.has_lpa2()));
        Ok(ERROR_INPUT.when("shared_pas", copied.is_err())?)
    }
}

/// The status of a translation fault at `level`.
fn untranslated(level: Level) -> u64 {
    u64::try_from(level.number())
        .map_or(TRANSLATION_AT_LEVEL_MINUS_1, |level| fault::TRANSLATION + level)
}

fn abort(granule: Ipa, status: u64) -> Fault {
    Fault {
        syndrome: Syndrome::new(class::DATA_ABORT, status),
        address: FaultAddress { far: 0, hpfar: granule.0 >> 8 },
    }
}

impl<T: FromBytes + IntoBytes + Immutable> Place<'_, T> {
    /// A copy, which the realm's other CPUs cannot change any more.
    #[inline]
    pub fn read(&self) -> T {
        let mut value = T::new_zeroed();
        self.read_into(&mut value);
        value
    }

    /// The same, for a `T` that is too large to have twice on the stack.
    #[inline]
    pub fn read_into(&self, value: &mut T) {
        let (chunks, _) = value.as_mut_bytes().as_chunks_mut();
        let words = &self.page.0[self.first_word..][..chunks.len()];
        for (chunk, word) in chunks.iter_mut().zip(words) {
            *chunk = word.load(Relaxed).to_ne_bytes();
        }
    }

    /// Overwrites the part from `offset` on with `bytes`.
    #[inline]
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let place = &mut self.page.0[self.first_word..].as_mut_bytes()[..size_of::<T>()];
        place[offset..][..bytes.len()].copy_from_slice(bytes);
    }
}
