//! Uses the P-384 keys in slices. That takes millions of instructions, and the host's interrupts
//! must not wait for it.

use p384::ecdsa::signature::hazmat::PrehashSigner;
use p384::ecdsa::{self, SigningKey};
use redoubt_abi::session::Coordinate;
use redoubt_abi::token::cose::SIGNATURE_SIZE;
use redoubt_hal::root::Task;
use zeroize::Zeroize;

pub type Digest = [u8; 48];
pub type Signature = [u8; SIGNATURE_SIZE];

pub fn sign(key: &SigningKey, digest: &Digest) -> Signature {
    let signature: ecdsa::Signature = key.sign_prehash(digest).expect("the digest is long enough");
    signature.to_bytes().into()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    /// Sign this with the key of realm tokens.
    Sign(Digest),
    /// ECDH of the processor's key and this.
    Agree(Coordinate),
}

/// Both halves of a signature, or a shared secret twice. `None` if the job makes no sense.
pub type Product = Option<[[u8; 48]; 2]>;

/// Works on one job at a time, and keeps the last product until it has been collected.
///
/// A caller that finds another's job unfinished finishes that first. So no work is thrown away, and
/// a realm that is never run again holds nothing up.
pub struct Worker {
    task: Task<(Job, Product)>,
    busy: bool,
    last: Option<(Job, Product)>,
}

impl Worker {
    pub fn new() -> Self {
        Self { task: Task::allocate(), busy: false, last: None }
    }

    /// What `perform` makes of `job`, or `None` if an interrupt came first.
    pub fn work(
        &mut self,
        job: Job,
        perform: impl Fn(Job) -> Product + Copy + Send + 'static,
    ) -> Option<Product> {
        loop {
            if let Some((_, product)) = self.last.filter(|(done, _)| *done == job) {
                return Some(product);
            }
            if !self.busy {
                self.task.start(move || (job, perform(job)));
                self.busy = true;
            }
            self.last = Some(self.task.resume()?);
            self.busy = false;
        }
    }

    /// Drops the last product. If it stayed, a quick answer would tell a realm that the same claims
    /// have been signed before, perhaps for another realm.
    pub fn forget(&mut self) {
        if let Some((_, Some(halves))) = &mut self.last {
            halves.zeroize();
        }
        self.last = None;
    }
}
