//! The first stage: a machine's ROM, written when the machine is made and never updated.
//!
//! It verifies the firmware, measures it, derives the firmware's secret, and locks the fuses.

#![no_std]
#![no_main]

mod measure;
mod verify;

use core::fmt::Write;
use core::panic::PanicInfo;

use redoubt_abi::boot::{BootError, BootFlags, Firmware, Handover, Manifest, REFUSAL_PREFIX};
use redoubt_abi::keys::FirmwareSecret;
use redoubt_hal::layout;
use redoubt_hal::root::uart::Log;
use redoubt_hal::root::{self, FirstStage, RootOfTrust};
use sha2::{Digest, Sha256};
use zerocopy::FromZeros;

redoubt_hal::entry!(main, code = layout::FLASH.start, data = layout::ROM_DATA);

fn main(_: u64) -> ! {
    let mut stage = FirstStage::start();
    let fuses = RootOfTrust::find();
    let mut handover = Handover::new_zeroed();
    handover.format = Handover::FORMAT;
    handover.rom = stage.rom().fold(Sha256::new(), Sha256::chain_update).finalize().into();
    handover.manifest = load(&mut stage, fuses.as_ref()).unwrap_or_else(|error| {
        let _ = writeln!(Log, "{REFUSAL_PREFIX}{error}");
        root::power::off()
    });

    if let Some(fuses) = fuses {
        handover.flags = fuses.flags();
        handover.signer = fuses.signer();
        let secure_boot = handover.flags.contains(BootFlags::SECURE_BOOT);
        handover.secret = *FirmwareSecret::new(&fuses.lock(), &handover.signer, secure_boot).0;
        measure::extend_tpm(&mut handover);
    } else {
        root::fill_random(&mut handover.secret);
    }
    stage.hand_over(handover)
}

/// Puts the firmware's images in secure RAM, if they may boot.
fn load(stage: &mut FirstStage, fuses: Option<&RootOfTrust>) -> Result<Manifest, BootError> {
    let (firmware, images) = Firmware::parse(stage.firmware())?;
    let fuses = fuses.filter(|fuses| fuses.flags().contains(BootFlags::SECURE_BOOT));
    if let Some(fuses) = fuses {
        verify::manifest(&firmware, &fuses.signer(), fuses.counter())?;
    }
    // The copies are checked, as they are what runs.
    verify::images(&firmware.manifest, stage.load(images))?;

    let version = firmware.manifest.security_version.get();
    if let Some(fuses) = fuses.filter(|fuses| fuses.counter() < version) {
        assert!(fuses.raise_counter(version), "the rollback counter could not be stored");
    }
    Ok(firmware.manifest)
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    root::halt(info)
}
