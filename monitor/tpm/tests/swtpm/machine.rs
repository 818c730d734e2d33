//! A TPM as the firmware leaves it to the host, and an owner who makes lockboxes for it.
//!
//! The wrapping follows part 1 of the TPM 2.0 Library, and shares no code with the firmware's.

use aes_gcm::aes::Aes128;
use aes_gcm::aes::cipher::BlockCipherEncrypt;
use hmac::{Hmac, KeyInit, Mac};
use redoubt_abi::boot::{Digest, digest};
use redoubt_abi::el3::StorageAccess;
use redoubt_abi::esm::{Lockbox, Policy, Seed, StorageKey, name_of};
use redoubt_abi::keys::FirmwareSecret;
use redoubt_tpm::{make_storage_key, take_hierarchies};
use sha2::Sha256;

use super::chip::Chip;
use super::message::{command, sized};

const ECDH_KEY_GEN: u32 = 0x163;
const FLUSH_CONTEXT: u32 = 0x165;
const PCR_READ: u32 = 0x17e;

pub struct Machine {
    pub chip: Chip,
    pub key: StorageKey,
    pub access: StorageAccess,
}

pub fn secret() -> FirmwareSecret {
    FirmwareSecret::new(&[1; 32], &[2; 32], true)
}

impl Machine {
    pub fn new() -> Self {
        Self::boot(Chip::new())
    }

    /// Cuts the power, and does all that the firmware does.
    pub fn boot(mut chip: Chip) -> Self {
        chip.restart();
        take_hierarchies(&mut chip.tpm(), &secret(), true).unwrap();
        let password = std::array::from_fn(|_| fastrand::u8(..));
        let (key, access) = make_storage_key(&mut chip.tpm(), &secret(), password).unwrap();
        Self { chip, key, access }
    }

    pub fn pcr_6(&self) -> Digest {
        *self.chip.ask(&command(PCR_READ, &[], &[], &Policy::PCR_SELECTION)).last_chunk().unwrap()
    }

    /// Flushes all sessions and objects, as a host does when a realm has done with the TPM.
    pub fn flush(&self) {
        for first in [0x0200_0000, 0x8000_0000] {
            (first..first + 3).for_each(|handle| self.flush_one(handle));
        }
    }

    pub fn flush_one(&self, handle: u32) {
        self.chip.ask(&command(FLUSH_CONTEXT, &[handle], &[], &[]));
    }

    pub fn lockbox(&self, seed: &Seed, pcr_values: &[Digest]) -> Lockbox {
        let (key_name, mask) = (self.key.name(), [7; 32]);
        let policy = Policy::new(&key_name, pcr_values).unwrap();
        let public = [&policy.public_area_start()[..], &digest(&[mask, *seed].concat())].concat();
        let name = name_of(&public);

        // Anyone can have the TPM do this half of an exchange, which needs only the public key.
        let points = self.chip.ask(&command(ECDH_KEY_GEN, &[StorageKey::HANDLE], &[], &[]));
        let (shared, point) = (&points[14..46], &points[82..]);
        let parts = [&[0, 0, 0, 1], shared, b"DUPLICATE\0", &point[2..34], &self.key.x];
        let wrapping = digest(&parts.concat());
        let derive = |label: &[u8], context: &[u8], bits: u32| {
            hmac(&wrapping, &[&[0, 0, 0, 1], label, context, &bits.to_be_bytes()].concat())
        };

        let mut sensitive = sized(&[&[0, 8, 0, 0], &*sized(&mask), &sized(seed)].concat());
        encrypt_cfb(&derive(b"STORAGE\0", &name, 128)[..16], &mut sensitive);
        let integrity = hmac(&derive(b"INTEGRITY\0", &[], 256), &[&sensitive[..], &name].concat());
        Lockbox::new(&policy, &public, &[sized(&integrity), sensitive].concat(), point).unwrap()
    }
}

fn hmac(key: &[u8], message: &[u8]) -> Digest {
    Hmac::<Sha256>::new_from_slice(key)
        .unwrap()
        .chain_update(message)
        .finalize()
        .into_bytes()
        .into()
}

fn encrypt_cfb(key: &[u8], text: &mut [u8]) {
    let (cipher, mut feedback) = (Aes128::new_from_slice(key).unwrap(), [0; 16].into());
    for block in text.chunks_mut(16) {
        cipher.encrypt_block(&mut feedback);
        for (byte, stream) in block.iter_mut().zip(&mut feedback) {
            *byte ^= *stream;
            *stream = *byte;
        }
    }
}
