//! The machine's keys, which EL3 keeps and uses for the RMM.

use redoubt_abi::el3::{Client, Evidence, StorageAccess};
use redoubt_abi::esm::Failure;
use redoubt_abi::token::cose::SIGNATURE_SIZE;
use zerocopy::{FromZeros, IntoBytes, transmute};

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
