//! The machine's keys, which EL3 keeps and uses for the RMM.

use redoubt_abi::call::{Refusal, Reply};
use redoubt_abi::el3::{Client, Evidence, StorageAccess};
use redoubt_abi::esm::Failure;
use redoubt_abi::token::cose::SIGNATURE_SIZE;
use zerocopy::{FromZeros, IntoBytes, transmute};
use zeroize::Zeroizing;

use super::{Cpu, El3};

impl Cpu {
    /// The platform token, and the key of realm tokens.
    pub fn evidence(&self) -> Evidence {
        let chunks: [[u64; 8]; size_of::<Evidence>() / 64] =
            core::array::from_fn(|index| El3.read_evidence(index as u64).results);
        transmute!(chunks)
    }

    /// Works on the realm key's signature of `digest`. `None` if the caller has to ask again.
    pub fn sign(&self, digest: &[u8; 48]) -> Option<[u8; SIGNATURE_SIZE]> {
        let half = |index| El3.sign(transmute!(*digest), index).ok().ok();
        Some(transmute!([half(0)?, half(1)?]))
    }

    /// The machine's sealing key for `context`. `None` without a root of trust.
    pub fn sealing_key(&self, context: [u8; 32]) -> Option<[u64; 4]> {
        El3.sealing_key(transmute!(context)).ok().ok()
    }

    /// X25519 of the machine's transfer key and `peer`.
    pub fn agree(&self, peer: &[u8; 32]) -> Result<Zeroizing<[u8; 32]>, Refusal> {
        Ok(Zeroizing::new(transmute!(pass_on(El3.agree(transmute!(*peer)))?)))
    }

    /// Works on ECDH of the processor's key and `peer`. After `AGAIN`, the caller has to ask again.
    pub fn processor_secret(&self, peer: &[u8; 48]) -> Result<Zeroizing<[u8; 48]>, Refusal> {
        Ok(Zeroizing::new(transmute!(pass_on(El3.processor_secret(transmute!(*peer)))?)))
    }

    /// The digest of the key of the machine's vendor.
    pub fn vendor(&self) -> Result<[u8; 32], Refusal> {
        Ok(transmute!(pass_on(El3.read_vendor())?))
    }

    /// One of the counters that the root of trust keeps over power cuts.
    pub fn read_record(&self, index: u64) -> Result<u32, Refusal> {
        Ok(pass_on(El3.read_record(index))? as u32)
    }

    /// Adds one to such a counter if it is `count`, and says whether it was.
    pub fn raise_record(&self, index: u64, count: u32) -> Result<bool, Refusal> {
        Ok(pass_on(El3.raise_record(index, count.into()))? != 0)
    }

    /// One of the slots that the root of trust keeps over power cuts.
    pub fn read_slot(&self, index: u64) -> Result<[u64; 6], Refusal> {
        pass_on(El3.read_slot(index))
    }

    /// Replaces such a slot in one step.
    pub fn write_slot(&self, index: u64, content: [u64; 6]) -> Result<(), Refusal> {
        pass_on(El3.write_slot(index, content))
    }

    /// What opens lockboxes, or why none opens on this machine.
    pub fn storage_access(&self) -> Result<StorageAccess, Failure> {
        let mut access = StorageAccess::new_zeroed();
        for (index, chunk) in (0..).zip(access.as_mut_bytes().as_chunks_mut::<64>().0) {
            let words = El3.read_storage_access(index).ok();
            let failure = |status| Failure::from_status(status).expect("EL3 names the cause");
            *chunk = transmute!(words.map_err(failure)?);
        }
        Ok(access)
    }
}

/// EL3 refuses these calls with the status that the host is to get.
fn pass_on<T>(reply: Reply<T>) -> Result<T, Refusal> {
    reply.ok().map_err(|status| status.because("root_of_trust"))
}
