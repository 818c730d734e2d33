//! `SEAL`, `UNSEAL` and `COMMIT`. Stored data depends on every byte that goes into a key here.

use core::mem::offset_of;

use redoubt_abi::call::Refusal;
use redoubt_abi::movable::AGAIN;
use redoubt_abi::pal::{ERROR_NOT_SEALED_HERE, SealFlags, Sealed, SealedHeader};
use redoubt_abi::rsi::ERROR_STATE;
use redoubt_abi::ultra::{ERROR_INPUT, ERROR_NO_ROOT_OF_TRUST};
use redoubt_hal::granule::Bytes;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};
use zeroize::Zeroizing;

use super::freshness::{Ledger, NO_STATE, StateName};
use super::{Pal, sha256};
use crate::granule::Guard;

/// With the identity it is shorter than what a realm's sealing key derives from, so no key is both.
const DOMAIN: &[u8] = b"redoubt: PAL's sealing key, v1";
/// Each key encrypts once.
const NONCE: &[u8; 12] = &[0; _];

/// What a PAL's record keeps for sealing. It starts as zeros.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Sealer {
    /// The PAL's key, once it has been needed. EL3 takes far longer to derive it than a seal takes.
    key: [u8; 32],
    /// The fresh state that the next one follows.
    parent: StateName,
    /// The fresh state that awaits `COMMIT`.
    pending: StateName,
}

/// A locked PAL, for one call.
pub struct Sealing<'a> {
    pub ledger: &'a Ledger,
    pub pal: Guard<'a, Pal>,
}

impl Sealing<'_> {
    pub fn seal(&mut self, page: &mut Bytes, size: u64, flags: SealFlags) -> Result<(), Refusal> {
        let (cpu, Sealed { header, data }) = (self.pal.cpu(), view(page));
        let is_fresh = is_fresh(flags)?;
        let text = data.get_mut(..size as usize).ok_or(ERROR_INPUT.because("size_bound"))?;
        let random = cpu.random().ok_or(AGAIN.because("entropy"))?;
        let [salt, first_name]: [StateName; 2] = transmute!(random);
        let key = self.key(&salt)?;
        let parent = if is_fresh { self.follow(salt, first_name)? } else { NO_STATE };

        let (magic, format, size) = (Sealed::MAGIC, Sealed::FORMAT, size as u32);
        *header = SealedHeader { magic, format, size, salt, parent, tag: [0; _] };
        header.tag = cpu.encrypt(&key, NONCE, associated(header), text);
        Ok(())
    }

    pub fn unseal(&mut self, page: &mut Bytes, flags: SealFlags) -> Result<u64, Refusal> {
        let (cpu, Sealed { header, data }) = (self.pal.cpu(), view(page));
        let is_fresh = is_fresh(flags)?;
        let refuse = |condition, holds| ERROR_NOT_SEALED_HERE.when(condition, holds);
        refuse("format", (header.magic, header.format) != (Sealed::MAGIC, Sealed::FORMAT))?;
        refuse("size_bound", header.size as usize > data.len())?;
        refuse("flags", is_fresh == (header.parent == NO_STATE))?;
        let (key, text) = (self.key(&header.salt)?, &mut data[..header.size as usize]);
        refuse("tag", !cpu.decrypt(&key, NONCE, associated(header), text, &header.tag))?;

        if is_fresh {
            // A stale state is encrypted again, so that the refusal has no effect.
            let advanced = self.advance(header.parent, header.salt);
            advanced.inspect_err(|_| _ = cpu.encrypt(&key, NONCE, associated(header), text))?;
        }
        Ok(header.size.into())
    }

    pub fn commit(&mut self) -> Result<(), Refusal> {
        let Sealer { parent, pending, .. } = self.pal.sealer;
        ERROR_STATE.when("nothing_sealed", pending == NO_STATE)?;
        self.advance(parent, pending)
    }

    /// The key of the data with this `salt`.
    fn key(&mut self, salt: &[u8; 16]) -> Result<Zeroizing<[u8; 32]>, Refusal> {
        let (cpu, pal) = (self.pal.cpu(), &mut *self.pal);
        if pal.sealer.key == [0; 32] {
            let key = cpu.sealing_key(sha256(cpu, DOMAIN, &pal.identity));
            pal.sealer.key =
                transmute!(key.ok_or(ERROR_NO_ROOT_OF_TRUST.because("root_of_trust"))?);
        }
        Ok(Zeroizing::new(sha256(cpu, &pal.sealer.key, salt)))
    }

    /// Notes that the state `name` awaits its commit, and returns its parent. A PAL that has no slot
    /// yet gets one, with `first_name`.
    fn follow(&mut self, name: StateName, first_name: StateName) -> Result<StateName, Refusal> {
        let (cpu, pal) = (self.pal.cpu(), &mut *self.pal);
        if pal.sealer.parent == NO_STATE {
            pal.sealer.parent = self.ledger.latest(cpu, &pal.identity, first_name)?;
        }
        pal.sealer.pending = name;
        Ok(pal.sealer.parent)
    }

    /// Makes `name` the latest state, and the one that this run goes on from.
    fn advance(&mut self, parent: StateName, name: StateName) -> Result<(), Refusal> {
        self.ledger.advance(self.pal.cpu(), &self.pal.identity, parent, name)?;
        (self.pal.sealer.parent, self.pal.sealer.pending) = (name, NO_STATE);
        Ok(())
    }
}

fn view(page: &mut Bytes) -> &mut Sealed {
    Sealed::mut_from_bytes(page).expect("it is a granule")
}

fn is_fresh(flags: SealFlags) -> Result<bool, Refusal> {
    ERROR_INPUT.when("flags_valid", !SealFlags::all().contains(flags))?;
    Ok(flags.contains(SealFlags::FRESH))
}

fn associated(header: &SealedHeader) -> &[u8] {
    &header.as_bytes()[..offset_of!(SealedHeader, tag)]
}
