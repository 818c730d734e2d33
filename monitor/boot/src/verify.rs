//! The checks of secure boot.

use ed25519_dalek::{Signature, VerifyingKey};
use redoubt_abi::boot::{BootError, Digest, Firmware, IMAGE_NAMES, Manifest, digest};
use zerocopy::IntoBytes;

/// Checks that the `signer` in the fuses has signed the manifest, and that it is recent enough.
pub fn manifest(firmware: &Firmware, signer: &Digest, counter: u32) -> Result<(), BootError> {
    if digest(&firmware.signer) != *signer {
        return Err(BootError::Signer);
    }
    let signature = Signature::from_bytes(&firmware.signature);
    VerifyingKey::from_bytes(&firmware.signer)
        .and_then(|key| key.verify_strict(firmware.manifest.as_bytes(), &signature))
        .map_err(|_| BootError::Signature)?;

    let version = firmware.manifest.security_version.get();
    if version < counter { Err(BootError::Rollback { version, counter }) } else { Ok(()) }
}

/// Checks that the images are the ones that `manifest` describes.
pub fn images(manifest: &Manifest, images: [&[u8]; 2]) -> Result<(), BootError> {
    for ((image, described), name) in images.iter().zip(&manifest.images).zip(IMAGE_NAMES) {
        if digest(image) != described.digest {
            return Err(BootError::Changed(name));
        }
    }
    Ok(())
}
