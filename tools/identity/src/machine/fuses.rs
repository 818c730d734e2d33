//! A machine's fuses, and the public keys that follow from them.

use anyhow::{Result, ensure};
use curve25519_dalek::MontgomeryPoint;
use hkdf::Hkdf;
use redoubt_abi::{
    boot::{self, Digest},
    keys::{FirmwareSecret, Purpose},
    movable::transfer::TransferKey,
};
use sha2::Sha256;
use zerocopy::{FromBytes, FromZeros, IntoBytes};
use zeroize::{Zeroize, Zeroizing};

use super::{ATTESTATION_CERTIFICATE, FUSES, Machine, SMALL_FILE};
use crate::{Anchor, certificate, random_secret};

/// Dropping them wipes them. They are on the heap so that moving them leaves no copy.
pub(super) struct Fuses(Box<boot::Fuses>);

impl Fuses {
    /// Those of a new machine.
    pub fn new(signer: Digest, secure_boot: bool) -> Result<Self> {
        let mut fuses = Self::zeroed();
        fuses.0.magic = boot::Fuses::MAGIC;
        fuses.0.format = boot::Fuses::FORMAT.into();
        fuses.0.secure_boot = u32::from(secure_boot).into();
        fuses.0.unique_secret = *random_secret()?;
        fuses.0.signer = signer;
        Ok(fuses)
    }

    fn zeroed() -> Self {
        Self(Box::new(boot::Fuses::new_zeroed()))
    }

    fn parse(file: &[u8]) -> Result<Self> {
        let format = file.strip_prefix(&boot::Fuses::MAGIC).and_then(|rest| rest.first_chunk());
        let known = boot::Fuses::FORMAT;
        let format = format.map_or(known, |&format| u32::from_le_bytes(format));
        ensure!(
            format == known,
            "its fuses have format {format}, and this program knows only {known}"
        );
        let is_sound = boot::Fuses::ref_from_bytes(file).is_ok_and(|fuses| {
            fuses.magic == boot::Fuses::MAGIC && fuses.secure_boot.get() <= 1 && fuses.reserved == 0
        });
        ensure!(is_sound, "its file `{FUSES}` is damaged or cut off");
        let mut fuses = Self::zeroed();
        fuses.0.as_mut_bytes().copy_from_slice(file);
        Ok(fuses)
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    fn secure_boot(&self) -> bool {
        self.0.secure_boot == 1
    }

    /// The only signer whose firmware boots, unless secure boot is off.
    pub fn enforced_signer(&self) -> Option<Digest> {
        self.secure_boot().then_some(self.0.signer)
    }

    /// The key that the machine has with secure boot on. A vendor vouches for no other, since
    /// with secure boot off any firmware gets the keys.
    pub fn certified_key(&self, purpose: Purpose) -> Vec<u8> {
        self.public_key(purpose, true)
    }

    pub fn anchor(&self) -> Anchor {
        let secure_boot = self.secure_boot();
        Anchor {
            public_key: self.public_key(Purpose::PlatformAttestation, secure_boot),
            secure_boot,
        }
    }

    pub fn firmware_secret(&self, secure_boot: bool) -> FirmwareSecret {
        FirmwareSecret::new(&self.0.unique_secret, &self.0.signer, secure_boot)
    }

    fn public_key(&self, purpose: Purpose, secure_boot: bool) -> Vec<u8> {
        let secret = self.firmware_secret(secure_boot);
        secret.key(purpose, &[]).verifying_key().to_sec1_point(false).as_bytes().to_vec()
    }
}

impl Drop for Fuses {
    fn drop(&mut self) {
        self.0.as_mut_bytes().zeroize();
    }
}

impl Machine {
    /// What verifies the tokens of this machine, and of its copies.
    pub fn anchor(&self) -> Result<Anchor> {
        self.attempt(|| Ok(self.fuses()?.anchor()))
    }

    /// The public key to and from which realms migrate, with secure boot on and no trace. A vendor
    /// vouches for no other.
    pub fn transfer_key(&self) -> Result<TransferKey> {
        let secret = self.attempt(|| self.fuses())?.firmware_secret(true);
        Ok(MontgomeryPoint::mul_base_clamped(*secret.derive(Purpose::Transfer, &[0])).0)
    }

    /// The [`Vendor::signer`](crate::Vendor::signer) of the vendor that made it.
    pub fn signer(&self) -> Result<Digest> {
        self.attempt(|| Ok(self.fuses()?.0.signer))
    }

    /// A secret for whoever has the machine's folder, which its firmware does not get. Each
    /// `context` gives another.
    pub fn derive_key(&self, context: &[u8]) -> Result<Zeroizing<[u8; 32]>> {
        let (fuses, mut key) = (self.attempt(|| self.fuses())?, Zeroizing::new([0; 32]));
        Hkdf::<Sha256>::new(Some(b"redoubt operator's keys 1"), &fuses.0.unique_secret)
            .expand(context, &mut *key)
            .expect("HKDF gives up to 8160 bytes");
        Ok(key)
    }

    /// The lowest security version that the machine still boots.
    pub fn rollback_counter(&self) -> Result<u32> {
        self.attempt(|| Ok(self.fuses()?.0.rollback_counter.get()))
    }

    /// Flips the switch of a machine that is off. That changes every key, and flipping it back
    /// restores them.
    pub fn set_secure_boot(&self, on: bool) -> Result<()> {
        self.attempt(|| {
            let _locks = (self.lock_power()?, self.folder.lock()?);
            let mut fuses = self.fuses()?;
            fuses.0.secure_boot = u32::from(on).into();
            self.folder.write(FUSES, fuses.as_bytes())
        })
    }

    /// The certificate is their checksum: one wrong bit would silently make this another machine.
    pub(super) fn fuses(&self) -> Result<Fuses> {
        let fuses = Fuses::parse(&self.read(FUSES, SMALL_FILE)?)?;
        let certified = certificate::public_key(&self.read(ATTESTATION_CERTIFICATE, SMALL_FILE)?);
        ensure!(certified.is_some(), "its file `{ATTESTATION_CERTIFICATE}` is damaged or cut off");
        ensure!(
            certified == Some(fuses.certified_key(Purpose::PlatformAttestation)),
            "its file `{FUSES}` is damaged: it does not give the key in `{ATTESTATION_CERTIFICATE}`"
        );
        Ok(fuses)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fuses whose secret is all threes, and whose signer is all fours.
    fn file(secure_boot: u8) -> Vec<u8> {
        let words = [1, secure_boot, 9, 0].map(|word| [word, 0, 0, 0]).concat();
        [&b"RDBTFUSE"[..], &words, &[3; 32], &[4; 32], &[0; 64]].concat()
    }

    fn digest(bytes: &[u8]) -> String {
        hex::encode(boot::digest(bytes))
    }

    /// The answers are from Python's `cryptography`. If one changes, so has every machine.
    #[test]
    fn known_fuses_give_known_keys() {
        let (on, off) = (Fuses::parse(&file(1)).unwrap(), Fuses::parse(&file(0)).unwrap());
        assert_eq!(on.0.rollback_counter, 9);
        let store: serde_json::Value = Anchor::store(&[on.anchor()]).parse().unwrap();
        let known = serde_json::json!([{
            "instance-id": "0102693ff3c2b0b1d2caa313d3310394c2ec79ab07da8f3fa904afa12246d0bcf6",
            "implementation-id": "1c872d92fadcbcd1b57ad1573d0ec56bde4035b7afce9519436795346b434ea8",
            "pkey": {
                "kty": "EC",
                "crv": "P-384",
                "x": "kX7bBs9Vd-UZHiNpQQxu3nMdfrcoClJayGWTuzwbTzAc2S6N8crNXBLlsb93tJ7Q",
                "y": "kEObHHWH5fvx2L_m4buGgKJobGJgSS58bMufaYtRuBDUvrZ6HxyuPfkSapiz5I_H",
            },
        }]);
        assert_eq!(store, known);
        assert_eq!(
            digest(off.anchor().public_key()),
            "d41fbf36c6026bd43298e7b7b7ba61a220920e0d4074db28ac17bdbb1f309d6c"
        );
        assert_eq!(
            digest(&on.certified_key(Purpose::Processor)),
            "9916af701f95be1340b5c6f8add6cd4e3f667673f6ab4ba9d813361b8cd18c4e"
        );

        let secret = FirmwareSecret::new(&on.0.unique_secret, &on.0.signer, true);
        let purposes = [Purpose::RealmAttestation, Purpose::Sealing, Purpose::TpmAuthorization];
        let known = [
            "9ee38f27d34dcf487f473f67cb24866a9761d07e4d0c386d2275336713ddb9b4",
            "38964c8b9f259dad489b01cc647ac555984d212ad2e696e0de98b791c1bc17b4",
            "7b908e423e651a1f6517508b088e54d4b2e602627a4363b185828a786523beef",
        ];
        assert_eq!(purposes.map(|purpose| digest(&*secret.derive(purpose, b"context"))), known);
    }
}
