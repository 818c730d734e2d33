//! A realm's ultracalls.

use redoubt_abi::Ipa;
use redoubt_abi::call::Outcome;
use redoubt_abi::measurement::Measurement;
#[cfg(feature = "movable")]
use redoubt_abi::movable::grant::{GrantFlags, GrantState};
use redoubt_abi::ultra::{self, Approval, ERROR_INPUT, ERROR_NO_ROOT_OF_TRUST};
use redoubt_abi::ultra::{ERROR_NOT_APPROVED, SealingFlags, realm};
use sha2::{Digest, Sha256};
use zerocopy::{IntoBytes, transmute};

use super::Session;
#[cfg(feature = "disks")]
use super::disk::Direction;
use super::exit::Exit;
use super::memory::Unreachable;
use crate::granule::Guard;
#[cfg(feature = "movable")]
use crate::movable::grant::{self, Terms};
use crate::owner::signs;
use crate::realm::{Extended, Realm};

impl realm::Handler for Session<'_, '_> {
    type Deferral = Exit;

    fn discover(&mut self, function: u64) -> Outcome<(u64, u64, u64), Exit> {
        Ok(ultra::discovery(realm::CALLS, function))
    }

    #[cfg(feature = "sealing")]
    fn sealing_key(
        &mut self,
        flags: SealingFlags,
        approval: Ipa,
        label: [u64; 4],
    ) -> Outcome<[u64; 4], Exit> {
        Ok(self.derive_key(b"", Sealing { flags, approval, label })?)
    }

    #[cfg(feature = "esm")]
    fn esm(&mut self, operand: Ipa, message: Ipa, response_size: u64) -> Outcome<u64, Exit> {
        self.step_esm(operand, message, response_size)
    }

    #[cfg(feature = "movable")]
    fn consent(&mut self) -> Outcome<(), Exit> {
        Ok(Guard::<Extended>::follow(self.cpu, self.rec.owner).consent(self.cpu)?)
    }

    #[cfg(feature = "movable")]
    fn grant_offer(
        &mut self,
        slot: u64,
        base: Ipa,
        count: u64,
        flags: GrantFlags,
        label: u64,
        peer: [u64; 4],
    ) -> Outcome<(), Exit> {
        let terms = Terms { base, count, flags, label, peer: transmute!(peer) };
        Ok(grant::declare(self.cpu, (self.rec.owner, slot), GrantState::Offered, terms)?)
    }

    #[cfg(feature = "movable")]
    fn grant_accept(
        &mut self,
        slot: u64,
        base: Ipa,
        count: u64,
        flags: GrantFlags,
        label: u64,
        peer: [u64; 4],
    ) -> Outcome<(), Exit> {
        let terms = Terms { base, count, flags, label, peer: transmute!(peer) };
        Ok(grant::declare(self.cpu, (self.rec.owner, slot), GrantState::Accepted, terms)?)
    }

    #[cfg(feature = "movable")]
    fn grant_state(&mut self, slot: u64) -> Outcome<u64, Exit> {
        Ok(grant::state(self.cpu, (self.rec.owner, slot))? as u64)
    }

    #[cfg(feature = "movable")]
    fn grant_end(&mut self, slot: u64) -> Outcome<(), Exit> {
        Ok(grant::end(self.cpu, (self.rec.owner, slot))?)
    }

    #[cfg(feature = "disks")]
    fn disk_key_create(&mut self, key: Ipa) -> Outcome<(), Exit> {
        self.create_disk_key(key)
    }

    #[cfg(feature = "disks")]
    fn disk_key_store(
        &mut self,
        key: Ipa,
        flags: SealingFlags,
        approval: Ipa,
        label: [u64; 4],
    ) -> Outcome<(), Exit> {
        self.store_disk_key(Sealing { flags, approval, label }, key)
    }

    #[cfg(feature = "disks")]
    fn disk_key_load(
        &mut self,
        key: Ipa,
        flags: SealingFlags,
        approval: Ipa,
        label: [u64; 4],
    ) -> Outcome<(), Exit> {
        self.load_disk_key(Sealing { flags, approval, label }, key)
    }

    #[cfg(feature = "disks")]
    fn disk_encrypt(
        &mut self,
        key: Ipa,
        batch: Ipa,
        sector: u64,
        count: u64,
    ) -> Outcome<u64, Exit> {
        self.convert_sectors(Direction::Encrypt, (key, batch), sector, count)
    }

    #[cfg(feature = "disks")]
    fn disk_decrypt(
        &mut self,
        key: Ipa,
        batch: Ipa,
        sector: u64,
        count: u64,
    ) -> Outcome<u64, Exit> {
        self.convert_sectors(Direction::Decrypt, (key, batch), sector, count)
    }

    #[cfg(feature = "programs")]
    fn session_key(&mut self, peer: [u64; 6]) -> Outcome<[u64; 4], Exit> {
        Ok(self.open_session(&transmute!(peer))?)
    }
}

/// What a realm says about a key that is to outlast it.
#[derive(Clone, Copy)]
pub struct Sealing {
    flags: SealingFlags,
    approval: Ipa,
    label: [u64; 4],
}

impl Session<'_, '_> {
    /// A key for some `purpose`, which is empty for those that the realm gets to see.
    ///
    /// The host can start any code under an owner's name. So that name alone earns no key: either
    /// the key depends on the code too, or the owner has signed the code.
    pub(super) fn derive_key(
        &self,
        purpose: &[u8],
        Sealing { flags, approval, label }: Sealing,
    ) -> Result<[u64; 4], Unreachable> {
        ERROR_INPUT.when("flags_valid", !SealingFlags::all().contains(flags))?;
        let Realm { rpv: owner, rim, .. } = self.trusted_realm().realm;
        let guest = if flags.contains(SealingFlags::THIS_GUEST) {
            rim
        } else {
            let approval: Approval = self.place(approval)?.read();
            ERROR_INPUT.when("approval_valid", approval.reserved != [0; 32])?;
            ERROR_NOT_APPROVED.when("owner", ultra::personalization(&approval.owner) != owner)?;
            let is_signed = signs(&approval.owner, &Approval::message(&rim), &approval.signature);
            ERROR_NOT_APPROVED.when("signature", !is_signed)?;
            Measurement::default()
        };

        // Sealed data depends on every byte of this.
        let parts = [purpose, flags.as_bytes(), &owner, guest.as_bytes(), label.as_bytes()];
        let context = parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize();
        let key = self.cpu.sealing_key(context.into());
        Ok(key.ok_or(ERROR_NO_ROOT_OF_TRUST.because("root_of_trust"))?)
    }
}
