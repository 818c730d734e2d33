//! Measured boot. PCR 0 says which firmware runs. PCR 6 says only who vouched for it and how, as in
//! figure 4 of the PEF paper, so that what is sealed to it outlives an update.

use redoubt_abi::boot::{BootFlags, Handover, IMAGE_NAMES};
use redoubt_hal::root::tpm;
use redoubt_tpm::{Error, EventType, MeasuredBoot, Tpm};

const CODE: u32 = 0;
const PLATFORM_STATE: u32 = 6;

/// Starts the TPM, extends what `handover` says of this boot, and puts the event log there.
///
/// A failure ends the boot: the host could extend anything into PCRs that were left at zero.
pub fn extend_tpm(handover: &mut Handover) {
    let size = extend(handover).unwrap_or_else(|error| panic!("measured boot failed: {error}"));
    handover.event_log_size = size as u64;
}

fn extend(handover: &mut Handover) -> Result<usize, Error> {
    let Handover { flags, signer, rom, manifest, event_log, .. } = handover;
    let mut boot = MeasuredBoot::start(Tpm::new(tpm::exchange), event_log)?;

    boot.extend(CODE, EventType::PostCode, rom, "ROM")?;
    boot.extend_data(CODE, EventType::CrtmVersion, &manifest.security_version.to_bytes())?;
    for (image, name) in manifest.images.iter().zip(IMAGE_NAMES) {
        boot.extend(CODE, EventType::PostCode, &image.digest, name)?;
    }

    let is_secure = flags.contains(BootFlags::SECURE_BOOT);
    let switch = if is_secure { "secure boot on" } else { "secure boot off" };
    boot.extend(PLATFORM_STATE, EventType::CompactHash, rom, "verifier")?;
    boot.extend(PLATFORM_STATE, EventType::CompactHash, signer, "signer")?;
    boot.extend_data(PLATFORM_STATE, EventType::Action, switch.as_bytes())?;
    // Only a CPU with RME has a Root world, and only that world finds the fuses.
    boot.extend_data(PLATFORM_STATE, EventType::Action, b"realms on")?;
    boot.finish()
}
