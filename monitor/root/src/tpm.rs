//! EL3's one use of the TPM, which the first stage has started and the host gets next.

use redoubt_abi::boot::{BootFlags, Handover};
use redoubt_abi::el3::StorageAccess;
use redoubt_abi::esm::Failure;
use redoubt_abi::keys::FirmwareSecret;
use redoubt_hal::root::{self, tpm};
use redoubt_tpm::{Tpm, make_storage_key, take_hierarchies};

/// Puts the TPM's hierarchies out of the host's reach and makes the storage key, or ends the boot.
/// Returns what opens lockboxes until the next boot, or why none will open.
pub fn prepare(secret: &FirmwareSecret, boot: &Handover) -> Result<StorageAccess, Failure> {
    if !boot.flags.contains(BootFlags::ROOT_OF_TRUST) {
        return Err(Failure::NoRootOfTrust);
    }
    let mut tpm = Tpm::new(tpm::exchange);
    let secure_boot = boot.flags.contains(BootFlags::SECURE_BOOT);
    take_hierarchies(&mut tpm, secret, secure_boot)
        .unwrap_or_else(|error| panic!("cannot take the TPM's hierarchies: {error}"));
    if !secure_boot {
        return Err(Failure::SecureBootOff);
    }
    let mut password = [0; 32];
    root::fill_random(&mut password);
    let (_, access) = make_storage_key(&mut tpm, secret, password)
        .unwrap_or_else(|error| panic!("cannot make the TPM's storage key: {error}"));
    // A trace shows the registers of realms, so a traced machine must not hold their secrets.
    if boot.flags.contains(BootFlags::TRACED) { Err(Failure::Traced) } else { Ok(access) }
}
