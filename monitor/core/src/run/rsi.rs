//! A realm's calls.

use core::mem::offset_of;

use redoubt_abi::call::{Refusal, Status, Stop, negotiate};
use redoubt_abi::rmi::Ripas;
use redoubt_abi::rsi::{self, ERROR_INPUT, ERROR_STATE, HostCall, RealmConfig, RipasFlags};
use redoubt_abi::{GRANULE_SIZE, Ipa};
use redoubt_hal::granule::Bytes;
use zerocopy::{FromZeros, IntoBytes, TryFromBytes};

use super::exit::Exit;
use super::memory::Unreachable;
use super::{Session, Step};
use crate::granule::Guard;
use crate::realm::Extended;
use crate::rec::RipasChange;
use crate::rtt::{Level, Walk};
use crate::token::Token;

type Outcome<T> = redoubt_abi::call::Outcome<T, Exit>;

const INDEX_BOUND: Refusal = ERROR_INPUT.because("index_bound");

impl rsi::Handler for Session<'_, '_> {
    type Deferral = Exit;

    #[inline]
    fn version(&mut self, requested: u64) -> Outcome<(u64, u64)> {
        negotiate(requested, rsi::REVISION, ERROR_INPUT)
    }

    fn features(&mut self, _index: u64) -> Outcome<u64> {
        Ok(0)
    }

    fn measurement_read(&mut self, index: u64) -> Outcome<[u64; 8]> {
        let realm = self.realm();
        let measurement = match (index as usize).checked_sub(1) {
            None => &realm.rim,
            Some(rem) => realm.rems.get(rem).ok_or(INDEX_BOUND)?,
        };
        Ok(measurement.0)
    }

    fn measurement_extend(&mut self, index: u64, size: u64, value: [u64; 8]) -> Outcome<()> {
        let mut this = Guard::<Extended>::follow(self.cpu, self.rec.owner);
        let realm = &mut this.realm;
        let rem = realm.rems.get_mut((index as usize).wrapping_sub(1)).ok_or(INDEX_BOUND)?;
        let data =
            value.as_bytes().get(..size as usize).ok_or(ERROR_INPUT.because("size_bound"))?;

        rem.extend_rem(self.cpu.hasher(realm.hash), data);
        #[cfg(feature = "movable")]
        this.settle_name();
        Ok(())
    }

    fn attestation_token_init(&mut self, challenge: [u64; 8]) -> Outcome<u64> {
        let evidence = self.cpu.evidence();
        let mut token = Guard::<Token>::follow(self.cpu, self.rec.token);
        Ok(token.begin(&self.trusted_realm().realm, challenge.as_bytes(), &evidence) as u64)
    }

    fn attestation_token_continue(&mut self, addr: Ipa, offset: u64, size: u64) -> Outcome<u64> {
        ERROR_INPUT.when("offset_bound", offset >= GRANULE_SIZE as u64)?;
        let end = offset.checked_add(size).ok_or(ERROR_INPUT.because("size_overflow"))?;
        ERROR_INPUT.when("size_bound", end > GRANULE_SIZE as u64)?;
        // Only a check: the page is not kept locked for the length of a signature.
        self.place::<Bytes>(addr)?;
        let mut token = Guard::<Token>::follow(self.cpu, self.rec.token);
        ERROR_STATE.when("state", !token.is_begun())?;

        let incomplete = |written| Stop::Refused(rsi::INCOMPLETE.because("incomplete"), written);
        if !token.sign(self.cpu) {
            return Err(incomplete(0));
        }
        let mut page = self.place::<Bytes>(addr)?;
        let bytes = token.take(size as usize);
        page.write(offset as usize, bytes);
        let written = bytes.len() as u64;
        if token.is_begun() { Err(incomplete(written)) } else { Ok(written) }
    }

    fn realm_config(&mut self, addr: Ipa) -> Outcome<()> {
        let mut config = RealmConfig::new_zeroed();
        let realm = self.realm();
        config.ipa_width = realm.stage2.0.ipa_width.into();
        config.hash_algo = realm.hash as u8;
        config.rpv = realm.rpv;
        drop(realm);

        self.place::<RealmConfig>(addr)?.write(0, config.as_bytes());
        Ok(())
    }

    fn ipa_state_get(&mut self, base: Ipa, top: Ipa) -> Outcome<(Ipa, u64)> {
        self.check_range(base, top, "end_align")?;

        let walk = Walk::new(self.cpu, self.rec.stage2, base, Level::PAGE);
        let ripas = walk.entry().ripas().expect("a walk to a protected page ends at no table");
        Ok((top.min(walk.find(|entry| entry.ripas() != Some(ripas))), ripas as u64))
    }

    fn ipa_state_set(
        &mut self,
        base: Ipa,
        top: Ipa,
        ripas: u64,
        flags: RipasFlags,
    ) -> Outcome<(Ipa, u64)> {
        self.check_range(base, top, "top_align")?;
        let ripas = Ripas::try_read_from_bytes((ripas & 0xff).as_bytes())
            .ok()
            .filter(|&ripas| ripas != Ripas::Destroyed)
            .ok_or(ERROR_INPUT.because("ripas_valid"))?;

        Err(Stop::Deferred(Exit::RipasChange(RipasChange { base, top, ripas, flags })))
    }

    #[inline]
    fn host_call(&mut self, addr: Ipa) -> Outcome<()> {
        Err(Stop::Deferred(Exit::HostCall(self.place::<HostCall>(addr)?.read())))
    }
}

impl Session<'_, '_> {
    fn check_range(&self, base: Ipa, top: Ipa, top_align: &'static str) -> Result<(), Refusal> {
        ERROR_INPUT.when("base_align", !base.is_granule_aligned())?;
        ERROR_INPUT.when(top_align, !top.is_granule_aligned())?;
        ERROR_INPUT.when("size_valid", top <= base)?;
        ERROR_INPUT.when("rgn_bound", !self.rec.stage2.is_protected_up_to(top))
    }

    /// Ends a host call with the host's `results`. Its page may have gone meanwhile.
    #[inline]
    pub(super) fn finish_host_call(&mut self, results: &[u64; 31]) -> Step {
        let status = match self.place::<HostCall>(Ipa(self.register(1))) {
            Ok(mut place) => {
                place.write(offset_of!(HostCall, gprs), results.as_bytes());
                Status::SUCCESS
            }
            Err(Unreachable::Refused(refusal)) => self.refuse(refusal),
            Err(Unreachable::Missing(fault)) => return Err(Exit::MissingForHostCall(fault)),
            Err(Unreachable::Corrupted) => return Err(Exit::Corrupted),
        };
        self.answer(status, ());
        Ok(())
    }
}
