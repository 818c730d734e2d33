//! The keys of a realm's disks.
//!
//! The monitor keeps no table of them. The realm holds each one wrapped, and shows it in each call.
//! All that stays here is the key of its handles, which moves with it.

use redoubt_abi::call::Refusal;
use redoubt_abi::movable::ERROR_NOT_AUTHENTIC;
use redoubt_abi::movable::disk::{Key, WrappedKey};
use redoubt_hal::Cpu;
use zerocopy::{FromZeros, transmute};
use zeroize::Zeroizing;

use super::random;
use crate::realm::Extended;

/// A key that wraps disks' keys.
pub struct Wrapper(pub Zeroizing<[u8; 32]>);

impl Wrapper {
    /// The one that makes the handles of `realm`.
    pub fn of_handles(cpu: &Cpu, realm: &mut Extended) -> Result<Self, Refusal> {
        realm.require_consent()?;
        if realm.movable.handle_key == [0; 32] {
            realm.movable.handle_key = random(cpu)?;
        }
        Ok(Self(Zeroizing::new(realm.movable.handle_key)))
    }

    pub fn wrap(&self, cpu: &Cpu, key: &Key) -> Result<WrappedKey, Refusal> {
        let mut wrapped = WrappedKey::new_zeroed();
        wrapped.nonce.copy_from_slice(&random(cpu)?[..12]);
        wrapped.ciphertext = *key;
        wrapped.tag =
            cpu.encrypt(&self.0, &wrapped.nonce, &wrapped.reserved, &mut wrapped.ciphertext);
        Ok(wrapped)
    }

    pub fn open(&self, cpu: &Cpu, wrapped: &WrappedKey) -> Result<Zeroizing<Key>, Refusal> {
        let WrappedKey { ciphertext, tag, nonce, reserved } = wrapped;
        let mut key = Zeroizing::new(*ciphertext);
        ERROR_NOT_AUTHENTIC.when("key", !cpu.decrypt(&self.0, nonce, reserved, &mut *key, tag))?;
        Ok(key)
    }
}

pub fn new_key(cpu: &Cpu) -> Result<Zeroizing<Key>, Refusal> {
    Ok(Zeroizing::new(transmute!([random(cpu)?, random(cpu)?])))
}
