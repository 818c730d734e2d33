//! Signs in slices. A signature takes millions of instructions, and the host's interrupts must not
//! wait for it.

use p384::ecdsa::signature::hazmat::PrehashSigner;
use p384::ecdsa::{self, SigningKey};
use redoubt_abi::token::cose::SIGNATURE_SIZE;
use redoubt_hal::root::Task;

pub type Digest = [u8; 48];
pub type Signature = [u8; SIGNATURE_SIZE];

pub fn sign(key: &SigningKey, digest: &Digest) -> Signature {
    let signature: ecdsa::Signature = key.sign_prehash(digest).expect("the digest is long enough");
    signature.to_bytes().into()
}

/// Works on one signature at a time, and keeps the last until it has been collected.
///
/// A caller that finds another's signature unfinished finishes that first. So no work is thrown
/// away, and a realm that is never run again holds nothing up.
pub struct Signer {
    task: Task<(Digest, Signature)>,
    busy: bool,
    last: Option<(Digest, Signature)>,
}

impl Signer {
    pub fn new() -> Self {
        Self { task: Task::allocate(), busy: false, last: None }
    }

    /// The signature of `digest`, or `None` if an interrupt came first.
    pub fn sign(&mut self, key: &'static SigningKey, &digest: &Digest) -> Option<Signature> {
        loop {
            if let Some((_, signature)) = self.last.filter(|(signed, _)| *signed == digest) {
                return Some(signature);
            }
            if !self.busy {
                self.task.start(move || (digest, sign(key, &digest)));
                self.busy = true;
            }
            self.last = Some(self.task.resume()?);
            self.busy = false;
        }
    }

    /// Drops the last signature. If it stayed, a quick answer would tell a realm that the same
    /// claims have been signed before, perhaps for another realm.
    pub fn forget(&mut self) {
        self.last = None;
    }
}
