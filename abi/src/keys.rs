//! How a machine's keys derive from its fuses, with HKDF-SHA-256.
//!
//! The firmware derives them to use them, and the vendor, when it makes the machine, to certify
//! their public halves. Identities and sealed data depend on every byte here: none may change.

use hkdf::Hkdf;
use p384::ecdsa::SigningKey;
use sha2::Sha256;
use zeroize::Zeroizing;

use crate::boot::Digest;

/// What a key is for.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// Signs platform tokens. This is the machine's identity.
    PlatformAttestation,
    /// Signs realm tokens.
    RealmAttestation,
    /// What programs are encrypted to.
    Processor,
    /// A realm's sealing key.
    Sealing,
    /// The password of one of the TPM's hierarchies.
    TpmAuthorization,
    /// A realm's sealing key on a traced machine.
    TracedSealing,
    /// Goes into the template of the TPM's storage key.
    StorageKey,
    /// The X25519 key that realms are exported from and to. The context is 1 if traced, and else 0.
    Transfer,
}

impl Purpose {
    const fn label(self) -> &'static str {
        match self {
            Self::PlatformAttestation => "platform attestation",
            Self::RealmAttestation => "realm attestation",
            Self::Processor => "processor",
            Self::Sealing => "sealing",
            Self::TracedSealing => "traced sealing",
            Self::TpmAuthorization => "tpm authorization",
            Self::StorageKey => "storage key",
            Self::Transfer => "transfer",
        }
    }
}

/// The one secret that the first stage hands to EL3. A firmware update does not change it.
pub struct FirmwareSecret(pub Zeroizing<[u8; 32]>);

impl FirmwareSecret {
    /// The secret of any firmware that this `signer` signs, on the machine with `unique_secret`.
    pub fn new(unique_secret: &[u8; 32], signer: &Digest, secure_boot: bool) -> Self {
        let mut context = [secure_boot.into(); 33];
        context[..32].copy_from_slice(signer);
        Self(expand(unique_secret, "firmware", &context))
    }

    /// Secret bytes for a `purpose`. Each `context` gives other ones.
    pub fn derive(&self, purpose: Purpose, context: &[u8]) -> Zeroizing<[u8; 32]> {
        expand(&self.0, purpose.label(), context)
    }

    /// A P-384 key for a `purpose`. Each `context` gives another one.
    pub fn key(&self, purpose: Purpose, context: &[u8]) -> SigningKey {
        let bytes: Zeroizing<[u8; 48]> = expand(&self.0, purpose.label(), context);
        SigningKey::from_slice(&*bytes).expect("all but one in 2^194 values are keys")
    }
}

fn expand<const N: usize>(secret: &[u8; 32], label: &str, context: &[u8]) -> Zeroizing<[u8; N]> {
    let mut output = Zeroizing::new([0; N]);
    Hkdf::<Sha256>::new(Some(b"redoubt keys 1"), secret)
        .expand_multi_info(&[label.as_bytes(), &[0], context], &mut *output)
        .expect("HKDF gives up to 8160 bytes");
    output
}
