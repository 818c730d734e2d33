//! EL3's one use of the TPM, which the first stage has started and the host gets next.

use redoubt_abi::boot::{BootFlags, Handover};
use redoubt_abi::keys::FirmwareSecret;
use redoubt_hal::root::tpm;
use redoubt_tpm::Tpm;

/// Puts the TPM's hierarchies out of the host's reach, or ends the boot.
pub fn take_hierarchies(secret: &FirmwareSecret, boot: &Handover) {
    if boot.flags.contains(BootFlags::ROOT_OF_TRUST) {
        let secure_boot = boot.flags.contains(BootFlags::SECURE_BOOT);
        redoubt_tpm::take_hierarchies(&mut Tpm::new(tpm::exchange), secret, secure_boot)
            .unwrap_or_else(|error| panic!("cannot take the TPM's hierarchies: {error}"));
    }
}
