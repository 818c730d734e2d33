//! Entering secure mode: what has to be true before a sealed realm gets its secrets.
//!
//! The work is cut into stages, and `run::esm` does a bounded part of one in each call. All state
//! is in the realm's descriptor. So it is the same whichever REC calls, the descriptor's lock puts
//! calls in order, and what a realm abandons is wiped with it.

use redoubt_abi::call::Status;
use redoubt_abi::el3::StorageAccess;
use redoubt_abi::esm::{Failure, Header, Keys, Operand, Seed};
use redoubt_abi::ultra::personalization;
use redoubt_tpm::Opening;
use zerocopy::{FromZeros, Immutable, IntoBytes, KnownLayout};
use zeroize::Zeroize;

use crate::owner;
use crate::realm::Realm;

/// What the next call does. A realm only ever moves down this list.
#[derive(Clone, Copy, PartialEq, Eq, FromZeros, IntoBytes, Immutable)]
#[repr(u8)]
pub enum Stage {
    #[expect(dead_code, reason = "it is the zeros of a new descriptor")]
    CheckOperand = 0,
    /// Makes the first command for the TPM.
    AskTpm,
    /// Takes a response, and makes the next command.
    HearTpm,
    Decrypt,
    Ended,
}

#[derive(FromZeros, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Esm {
    /// How many pages have been decrypted.
    pub pages_done: u64,
    /// Once it has ended: the status of every later call.
    verdict: u64,
    /// The key of the pages.
    pub key: [u8; 32],
    pub header: Header,
    pub opening: Opening,
    pub stage: Stage,
    _padding: [u8; PADDING],
}

const PADDING: usize = 7 - size_of::<Opening>() % 8;

impl Esm {
    /// Takes an operand if its signer is the owner of `realm`, and meant this very realm.
    ///
    /// The RIM covers the ciphertext too. So nobody but the owner can have made that, not even
    /// someone who knows the seed.
    pub fn accept(
        &mut self,
        operand: &Operand,
        realm: &Realm,
        access: &StorageAccess,
    ) -> Result<(), Failure> {
        let header = &operand.header;
        header.check_form()?;
        require(operand.reserved.iter().all(|&byte| byte == 0), Failure::MalformedOperand)?;
        let is_signed = owner::signs(&header.owner, header.signed(), &header.signature);
        require(is_signed, Failure::Signature)?;
        require(personalization(&header.owner) == realm.rpv, Failure::NotOwner)?;
        require(header.rim == realm.rim.as_bytes(), Failure::Measurement)?;

        self.opening = Opening::new(&operand.lockbox, access)?;
        (self.header, self.stage) = (*header, Stage::AskTpm);
        Ok(())
    }

    /// Takes what the lockbox held, if that is the seed which the owner signed for.
    pub fn unlock(&mut self, seed: &Seed) -> Result<(), Failure> {
        self.opening.wipe();
        let keys = Keys::derive(seed, &self.header);
        require(keys.seed_check == self.header.seed_check, Failure::OtherImage)?;
        (self.key, self.stage) = (*keys.pages, Stage::Decrypt);
        Ok(())
    }

    /// Forgets every secret. All later calls fail with `failure`.
    pub fn end(&mut self, failure: Failure) {
        self.opening.wipe();
        self.key.zeroize();
        (self.verdict, self.stage) = (failure.status().0, Stage::Ended);
    }

    pub fn verdict(&self) -> Status {
        Status(self.verdict)
    }
}

fn require(holds: bool, otherwise: Failure) -> Result<(), Failure> {
    if holds { Ok(()) } else { Err(otherwise) }
}
