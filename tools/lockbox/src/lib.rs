//! Wraps secrets for a machine's TPM, knowing only its public keys.
//!
//! The cryptography is a TPM's own: each call starts a new swtpm that is only in memory, and drives
//! it with `tss-esapi`. `docs/lockboxes.md` describes the result.

mod esys;

use anyhow::{Context, Result};
use redoubt_abi::{
    boot::{Digest, digest},
    esm::{Lockbox, MAX_PCR_VALUES, Policy, Seed, StorageKey, name_of},
};
use redoubt_identity::{Challenge, random_secret};
use tss_esapi::{
    structures::{Auth, Private, Sensitive, SensitiveBuffer},
    traits::Marshall,
};
use zerocopy::IntoBytes;
use zeroize::Zeroizing;

use self::esys::Esys;

/// The bytes of a [`Lockbox`] that gives `seed` to the monitor that holds `storage_key`, while
/// PCR 6 has one of these values.
pub fn make(seed: &Seed, storage_key: &StorageKey, pcr6: &[Digest]) -> Result<Vec<u8>> {
    let name = storage_key.name();
    let policy = Policy::new(&name, pcr6)
        .with_context(|| format!("a lockbox accepts 1 to {MAX_PCR_VALUES} values of PCR 6"))?;

    // An object's public area holds a digest of its secret, which this value blinds.
    let blinding = random_secret()?;
    let unique = digest(&Zeroizing::new([&blinding[..], seed].concat()));
    let public = [&policy.public_area_start()[..], &unique].concat();
    let sensitive = Sensitive::Bits {
        auth_value: Auth::default(),
        seed_value: blinding[..].try_into()?,
        sensitive: seed[..].try_into()?,
    };
    let unwrapped = Private::try_from(SensitiveBuffer::try_from(sensitive)?.marshall()?)?;

    // `TPM2_Duplicate` would need a policy that allows duplication. `TPM2_Rewrap` takes the object
    // as a duplicate that has no wrapper yet, so the policy can forbid it from the start.
    let wrap = || Esys::new()?.rewrap(&storage_key.public_area(), &name_of(&public), unwrapped);
    let (duplicate, wrapping_seed) = wrap().context("cannot wrap the seed")?;
    let lockbox = Lockbox::new(&policy, &public, &duplicate, &wrapping_seed);
    Ok(lockbox.context("the wrapped seed is too long")?.as_bytes().to_vec())
}

/// Hides `answer` from all but the TPM that has both keys. The first is a `TPMT_PUBLIC`.
pub fn challenge(
    endorsement_key: &[u8],
    storage_key: &StorageKey,
    answer: &[u8; 32],
) -> Result<Challenge> {
    let make = || Esys::new()?.make_credential(endorsement_key, &storage_key.name(), answer);
    let (credential, secret) = make().context("cannot make a credential")?;
    Ok(Challenge { credential, secret })
}
