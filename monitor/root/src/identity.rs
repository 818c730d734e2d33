//! The machine's keys. They never leave secure RAM: the RMM only asks for them to be used.

mod platform_token;
mod worker;

use curve25519_dalek::MontgomeryPoint;
use p384::ecdsa::SigningKey;
use redoubt_abi::boot::{BootFlags, Handover};
use redoubt_abi::el3::Evidence;
use redoubt_abi::keys::{FirmwareSecret, Purpose};
use redoubt_abi::session;
use redoubt_hal::layout::TASKS;
use redoubt_hal::root;
use spin::Mutex;
use zerocopy::transmute;
use zeroize::Zeroizing;

pub use self::worker::Job;
use self::worker::{Product, Worker};
use crate::trace::TRACED;

pub struct Identity {
    /// `None` without a root of trust: a secret of one boot would seal data for ever.
    lasting_secret: Option<FirmwareSecret>,
    realm_key: SigningKey,
    pub evidence: Evidence,
    /// The digest of the key that signs the firmware.
    pub vendor: [u8; 32],
    workers: [Mutex<Worker>; TASKS],
}

impl Identity {
    pub fn new(secret: FirmwareSecret, boot: &Handover) -> Self {
        // A realm key of this boot alone fits no platform token of another, with other firmware.
        let mut this_boot = [0; 32];
        root::fill_random(&mut this_boot);
        let realm_key = secret.key(Purpose::RealmAttestation, &this_boot);
        let platform_key = secret.key(Purpose::PlatformAttestation, &[]);
        Self {
            evidence: platform_token::evidence(&platform_key, realm_key.verifying_key(), boot),
            lasting_secret: boot.flags.contains(BootFlags::ROOT_OF_TRUST).then_some(secret),
            realm_key,
            vendor: boot.signer,
            workers: core::array::from_fn(|_| Mutex::new(Worker::new())),
        }
    }

    /// The product of `job`, or `None` if the caller has to ask again. It is kept for one more call,
    /// unless this is the `last`.
    pub fn work(&'static self, job: Job, last: bool) -> Option<Product> {
        // The job chooses the worker, so that the caller finds it again from any CPU.
        let (Job::Sign([first, ..]) | Job::Agree([first, ..])) = job;
        let mut worker = self.workers[first as usize % TASKS].try_lock()?;
        let product = worker.work(job, move |job| self.perform(job))?;
        if last {
            worker.forget();
        }
        Some(product)
    }

    fn perform(&self, job: Job) -> Product {
        match job {
            Job::Sign(digest) => Some(transmute!(worker::sign(&self.realm_key, &digest))),
            // The key is derived anew each time, so that no boot pays for it.
            Job::Agree(peer) => {
                let key = self.lasting_secret.as_ref()?.key(Purpose::Processor, &[]);
                Some([*session::agree(&key, &peer)?; 2])
            }
        }
    }

    /// What was sealed unobserved does not open where somebody watches, nor the other way round.
    pub fn sealing_key(&self, context: &[u8]) -> Option<Zeroizing<[u8; 32]>> {
        let purpose = if TRACED { Purpose::TracedSealing } else { Purpose::Sealing };
        Some(self.lasting_secret.as_ref()?.derive(purpose, context))
    }

    /// X25519 of the transfer key and `peer`. A traced machine has a key that no vendor vouches for.
    pub fn agree(&self, peer: [u8; 32]) -> Option<Zeroizing<[u8; 32]>> {
        let key = self.lasting_secret.as_ref()?.derive(Purpose::Transfer, &[TRACED.into()]);
        Some(Zeroizing::new(MontgomeryPoint(peer).mul_clamped(*key).0))
    }
}
