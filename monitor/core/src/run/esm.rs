//! The `ESM` ultracall: one step of [`crate::esm`], on the realm's memory.
//!
//! A step changes nothing until it has the page that it needs. So if the host has to supply that
//! page first, the call can simply be made again.

use redoubt_abi::call::{Outcome, Stop};
use redoubt_abi::esm::{self, ASK_TPM, Failure, INCOMPLETE, MAX_MESSAGE_SIZE, Operand, Tag};
use redoubt_abi::ultra::ERROR_INPUT;
use redoubt_abi::{GRANULE_SIZE, Ipa};
use redoubt_hal::granule::Bytes;
use zeroize::Zeroizing;

use super::Session;
use super::exit::Exit;
use super::memory::{Place, Unreachable};
use crate::esm::{Esm, Stage};
use crate::realm::Extended;

/// Bounds how long an interrupt, or a command on the same realm, waits for a step.
const PAGES_PER_STEP: usize = 16;

/// How a step went, if nothing stopped it.
enum Progress {
    Incomplete,
    /// The message page holds a command of this size.
    AskTpm(usize),
    Open,
}

/// What stops a step.
enum Obstacle {
    /// The call has had no effect, beyond the pages that it has decrypted.
    Memory(Unreachable),
    Final(Failure),
}

impl From<Unreachable> for Obstacle {
    fn from(unreachable: Unreachable) -> Self {
        Self::Memory(unreachable)
    }
}

impl From<Failure> for Obstacle {
    fn from(failure: Failure) -> Self {
        Self::Final(failure)
    }
}

impl<'a> Session<'a, '_> {
    /// Out of line, so that no other call pays for its stack.
    #[inline(never)]
    pub(super) fn step_esm(
        &self,
        operand: Ipa,
        message: Ipa,
        response_size: u64,
    ) -> Outcome<u64, Exit> {
        let mut sealed = self.trusted_realm();
        let step = match sealed.esm.stage {
            Stage::Ended => return Err(sealed.esm.verdict().because("ended").into()),
            Stage::HearTpm => self.talk_to_tpm(&mut sealed.esm, message, response_size),
            _ if response_size != 0 => return Err(ERROR_INPUT.because("response_size").into()),
            Stage::CheckOperand => self.check_operand(&mut sealed, operand),
            Stage::AskTpm => self.talk_to_tpm(&mut sealed.esm, message, 0),
            Stage::Decrypt => self.decrypt(&mut sealed.esm),
        };
        match step {
            Ok(Progress::Incomplete) => Err(INCOMPLETE.because("incomplete").into()),
            Ok(Progress::AskTpm(size)) => Err(Stop::Refused(ASK_TPM.because("tpm"), size as u64)),
            Ok(Progress::Open) => {
                sealed.esm.end(Failure::AlreadyOpen);
                Ok(0)
            }
            Err(Obstacle::Memory(unreachable)) => Err(unreachable.into()),
            Err(Obstacle::Final(failure)) => {
                sealed.esm.end(failure);
                Err(failure.status().because(failure.text()).into())
            }
        }
    }

    fn check_operand(&self, sealed: &mut Extended, operand: Ipa) -> Result<Progress, Obstacle> {
        let mut page = self.place::<Operand>(operand)?;
        let operand = page.read();
        // The host chose this page's content, and nothing measured it. None of it may stay.
        page.write(0, &[0; GRANULE_SIZE]);
        drop(page);
        sealed.esm.accept(&operand, &sealed.realm, &self.cpu.storage_access()?)?;
        if operand.header.requires_encrypted_memory() && self.cpu.engine().is_none() {
            return Err(Failure::MemoryInClear.into());
        }
        Ok(Progress::Incomplete)
    }

    fn talk_to_tpm(&self, esm: &mut Esm, message: Ipa, size: u64) -> Result<Progress, Obstacle> {
        let mut page = self.place::<Bytes>(message)?;
        let access = self.cpu.storage_access()?;
        if esm.stage == Stage::HearTpm {
            let bytes = page.read();
            let response = bytes[..MAX_MESSAGE_SIZE].get(..size as usize);
            if let Some(seed) =
                esm.opening.respond(&access, response.ok_or(Failure::TpmTampered)?)?
            {
                esm.unlock(&seed)?;
                return Ok(Progress::Incomplete);
            }
        }
        let nonce = self.cpu.random().ok_or(Failure::NoEntropy)?;
        let command = esm.opening.command(&access, nonce);
        page.write(0, command.bytes());
        esm.stage = Stage::HearTpm;
        Ok(Progress::AskTpm(command.bytes().len()))
    }

    /// Works on a copy of each page, which the realm's other CPUs cannot change once it is checked.
    fn decrypt(&self, esm: &mut Esm) -> Result<Progress, Obstacle> {
        let mut bytes = Zeroizing::new([0; GRANULE_SIZE]);
        for _ in 0..PAGES_PER_STEP {
            let index = esm.pages_done;
            let Some(address) = esm.header.page(index) else { return Ok(Progress::Open) };
            let tag_address = esm.header.tags.get() + index * size_of::<Tag>() as u64;
            let tag: Tag = self.place_named_by_header(tag_address)?.read();
            let mut page = self.place_named_by_header::<Bytes>(address)?;
            *bytes = page.read();
            if !self.cpu.decrypt(&esm.key, &esm::nonce(index), &[], &mut *bytes, &tag) {
                return Err(Failure::Ciphertext.into());
            }
            page.write(0, &*bytes);
            esm.pages_done += 1;
        }
        Ok(Progress::Incomplete)
    }

    /// A bad address here is the operand's fault, and no other argument can mend it.
    fn place_named_by_header<T>(&self, address: u64) -> Result<Place<'a, T>, Obstacle> {
        self.place(Ipa(address)).map_err(|unreachable| match unreachable {
            Unreachable::Refused(_) => Failure::MalformedOperand.into(),
            other => other.into(),
        })
    }
}
