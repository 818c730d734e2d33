//! The firmware's manifest, as the ROM reads and checks it.

#[path = "../../../../monitor/boot/src/verify.rs"]
mod verify;

use ed25519_dalek::{Signer, SigningKey};
use redoubt_abi::boot::{Firmware, SECURITY_VERSION, digest};
use zerocopy::IntoBytes;

const IMAGES: [&[u8]; 2] = [b"EL3's image", b"the RMM's"];

fn vendor() -> SigningKey {
    SigningKey::from_bytes(&[1; 32])
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut firmware = Firmware::describe(IMAGES);
    firmware.signer = vendor().verifying_key().to_bytes();
    firmware.signature = vendor().sign(firmware.manifest.as_bytes()).to_bytes();
    vec![[firmware.as_bytes(), IMAGES[0], IMAGES[1]].concat()]
}

pub fn run(flash: &[u8]) -> bool {
    let booted = Firmware::parse(flash).and_then(|(firmware, images)| {
        verify::images(&firmware.manifest, images)?;
        verify::manifest(
            &firmware,
            &digest(vendor().verifying_key().as_bytes()),
            SECURITY_VERSION,
        )?;
        assert_eq!(images, IMAGES, "the vendor has signed nothing else");
        Ok(())
    });
    booted.map_err(|error| error.to_string()).is_ok()
}
