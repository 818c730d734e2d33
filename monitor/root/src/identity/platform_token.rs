//! The platform token: the machine's word on what it has booted, and on the key of its realm tokens.

use core::fmt::Write;

use arrayvec::ArrayString;
use p384::ecdsa::{SigningKey, VerifyingKey};
use redoubt_abi::boot::{self, BootFlags, Handover, IMAGE_NAMES};
use redoubt_abi::el3::Evidence;
use redoubt_abi::token::cose::{self, Writer, Written};
use redoubt_abi::token::{self, component, lifecycle, platform};
use zerocopy::FromZeros;

use super::worker;

pub fn evidence(platform_key: &SigningKey, realm_key: &VerifyingKey, boot: &Handover) -> Evidence {
    let mut evidence = Evidence::new_zeroed();
    let realm_key = cose::encode(&mut evidence.realm_key, |writer| cose_key(writer, realm_key));
    let challenge = boot::digest(realm_key);

    let mut buffer = [0; size_of::<Evidence>()];
    let machine = platform_key.verifying_key();
    let claims = cose::encode(&mut buffer, |writer| claims(writer, &challenge, machine, boot));
    let signature = worker::sign(platform_key, &cose::digest(claims));
    let token = &mut evidence.platform_token;
    let size = cose::encode(token, |writer| cose::sign1(writer, claims, &signature)).len();
    evidence.platform_token_size = size as u32;
    evidence
}

/// A `COSE_Key` whose type (1) is EC2 (2) and whose curve (-1) is P-384 (2), with x (-2) and y (-3).
fn cose_key(writer: &mut Writer, key: &VerifyingKey) -> Written {
    let point = key.to_sec1_point(false);
    let (x, y) = point.as_bytes()[1..].split_at(48);
    writer.map(4)?.i8(1)?.i8(2)?.i8(-1)?.i8(2)?;
    writer.i8(-2)?.bytes(x)?.i8(-3)?.bytes(y).map(drop)
}

fn claims(w: &mut Writer, challenge: &[u8], machine: &VerifyingKey, boot: &Handover) -> Written {
    let is_watched =
        boot.flags.contains(BootFlags::TRACED) || boot.flags.contains(BootFlags::DEBUGGED);
    let lifecycle = if boot.flags.contains(BootFlags::SECURE_BOOT) && !is_watched {
        lifecycle::SECURED
    } else if boot.flags.contains(BootFlags::ROOT_OF_TRUST) {
        lifecycle::RECOVERABLE_DEBUG
    } else {
        lifecycle::ASSEMBLY_AND_TEST
    };
    let instance = token::instance_id(machine.to_sec1_point(false).as_bytes());
    w.map(9)?;
    w.u32(token::CHALLENGE)?.bytes(challenge)?;
    w.u32(platform::INSTANCE_ID)?.bytes(&instance)?;
    w.u32(token::PROFILE)?.str(platform::PROFILE_NAME)?;
    w.u32(platform::LIFECYCLE)?.u16(lifecycle)?;
    w.u32(platform::IMPLEMENTATION_ID)?.bytes(&token::implementation_id())?;
    w.u32(platform::SOFTWARE_COMPONENTS)?;
    components(w, boot)?;
    // Optional, but Arm's compliance suite refuses a token without it.
    w.u32(platform::VERIFICATION_SERVICE)?.str("redoubt verify")?;
    w.u32(platform::CONFIG)?.bytes(&boot.flags.bits().to_le_bytes())?;
    w.u32(platform::HASH_ALGORITHM)?.str("sha-256").map(drop)
}

fn components(w: &mut Writer, boot: &Handover) -> Written {
    // Without secure boot, nobody has vouched for the firmware.
    let checked = boot.flags.contains(BootFlags::SECURE_BOOT);
    let signer = if checked { boot.signer } else { boot::Digest::default() };
    let firmware_version = boot.manifest.security_version.get().into();
    let images = IMAGE_NAMES.into_iter().zip(&boot.manifest.images);
    let images = images.map(|(name, image)| (name, &image.digest, firmware_version));

    w.array(1 + images.len() as u64)?;
    for (name, digest, version) in [("ROM", &boot.rom, boot.format)].into_iter().chain(images) {
        let mut text = ArrayString::<20>::new();
        write!(text, "{version}").expect("a u64 has at most 20 digits");
        w.map(4)?;
        w.u32(component::TYPE)?.str(name)?;
        w.u32(component::MEASUREMENT)?.bytes(digest)?;
        w.u32(component::VERSION)?.str(&text)?;
        w.u32(component::SIGNER_ID)?.bytes(&signer)?;
    }
    Ok(())
}
