//! `authorize`, `machine export` and `retire`.

use std::fs;

use redoubt_abi::esm::Failure;
use redoubt_identity::{Enrolment, Machine};
use redoubt_image::Image;

use super::{IMAGE, assert_opens, assert_refused, authorize, seal, user};
use crate::sandbox::Sandbox;

/// Writes the enrolment data of `machine`, which options may follow, to `file`.
pub fn export(sandbox: &Sandbox, machine: &str, file: &str) -> Enrolment {
    sandbox.write(file, sandbox.redoubt(&format!("machine export {machine}"), &[]).success());
    Enrolment::read(&sandbox.path(file)).unwrap()
}

/// The enrolment data of the machine `m` with one false part each, and the cause of the refusal.
pub fn forgeries(sandbox: &Sandbox) -> Vec<(Enrolment, &'static str)> {
    let real = export(sandbox, "m", "m.json");
    let sibling = export(sandbox, "sibling", "sibling.json");
    let foreign = export(sandbox, "foreign --vendor forger", "foreign.json");
    let with = |change: &dyn Fn(&mut Enrolment)| {
        let mut forged = real.clone();
        change(&mut forged);
        forged
    };
    let endorsed = |pem: &str| with(&|it| it.endorsement_certificate = pem.to_owned());
    let (unsigned, misplaced) = (
        "the endorsement certificate is not valid: the vendor has not signed it",
        "the endorsement certificate is not valid: it is another machine's or another key's",
    );
    let not_signed = "the machine has not signed this storage key";
    vec![
        (endorsed(&foreign.endorsement_certificate), unsigned),
        (endorsed(&sibling.endorsement_certificate), misplaced),
        (endorsed(&real.attestation_certificate), misplaced),
        (
            endorsed(&real.endorsement_certificate[..200]),
            "the endorsement certificate is not valid",
        ),
        (
            Enrolment { vendor: real.vendor, firmware_key: real.firmware_key, ..foreign },
            "the attestation certificate is not valid",
        ),
        (with(&|it| it.storage_key.clone_from(&sibling.storage_key)), not_signed),
        (with(&|it| it.rom[0] ^= 1), not_signed),
        (with(&|it| it.firmware_key[0] ^= 1), not_signed),
        (with(&|it| it.signature.clear()), not_signed),
    ]
}

/// The serial numbers of the machines that [`IMAGE`] is for, in order.
pub fn machines(sandbox: &Sandbox) -> Vec<String> {
    let lockboxes = Image::read(&sandbox.path(IMAGE)).unwrap().lockboxes;
    let mut machines: Vec<_> = lockboxes.into_iter().map(|lockbox| lockbox.machine).collect();
    machines.sort();
    machines
}

#[test]
fn an_exported_file_is_enough_to_authorize_a_machine_and_to_remove_it() {
    let sandbox = user();
    seal(&sandbox, "", "true");
    let serial = export(&sandbox, "m --vendor v", "m.json").serial().unwrap().to_string();
    // The owner has neither the machine, which has never booted, nor the vendor's private key.
    fs::rename(sandbox.path("m"), sandbox.path("far")).unwrap();
    sandbox.write("public/certificate.pem", fs::read(sandbox.path("v/certificate.pem")).unwrap());
    authorize(&sandbox, "--machine m.json --vendor public");
    authorize(&sandbox, "--machine m.json --vendor public");
    assert_eq!(machines(&sandbox), [serial.as_str()]);
    assert_opens(&sandbox, "--machine far --vendor v");
    assert_eq!(
        export(&sandbox, "far", "later.json"),
        Enrolment::read(&sandbox.path("m.json")).unwrap()
    );

    authorize(&sandbox, "");
    for machine in ["--machine m.json", "--machine far", &format!("--serial {serial}")] {
        authorize(&sandbox, "--machine far --vendor v");
        authorize(&sandbox, &format!("--remove {machine}"));
        assert!(machines(&sandbox).len() == 1 && machines(&sandbox) != [serial.as_str()]);
    }
    assert_refused(&sandbox, "--machine far --vendor v", &[Failure::NoLockbox.text()]);
}

#[test]
fn authorize_refuses_what_nobody_vouches_for_and_leaves_the_image_alone() {
    let sandbox = user();
    seal(&sandbox, "", "true");
    let before = fs::read(sandbox.path(IMAGE)).unwrap();
    let refused = |options: &str, cause: &str| {
        sandbox.redoubt(&format!("authorize {IMAGE} {options}"), &[]).fails_naming(&[cause]);
    };
    for (forged, cause) in forgeries(&sandbox) {
        sandbox.write("forged.json", forged.to_json());
        refused("--machine forged.json", cause);
    }
    let real = fs::read_to_string(sandbox.path("m.json")).unwrap();
    for (file, cause) in [
        (String::new(), "damaged"),
        (real[..real.len() / 2].to_owned(), "damaged"),
        (real.replace("\"rom\"", "\"ram\""), "missing field `rom`"),
        (real.replace("\"version\": 1", "\"version\": 2"), "version 2"),
        (real.replacen('{', &format!("{{\"deep\": {}", "[".repeat(5000)), 1), "damaged"),
        (real.clone() + &" ".repeat(1 << 20), "over 16384 bytes"),
        (sandbox.redoubt("firmware-keys", &[]).success(), "redoubt-firmware-keys"),
    ] {
        sandbox.write("bad.json", file);
        refused("--machine bad.json", cause);
    }
    refused("--machine missing.json", "no such file");
    refused("--machine foreign.json", "another vendor");
    refused("--machine m --key stranger.key", "owner");
    refused("--machine m --pcr6 00", "64 hex digits");
    refused(&format!(" --pcr6 {:064}", 0).repeat(9), "1 to 8 values");
    refused("--machine m --remove", "no lockbox");
    refused("--machine nowhere --remove", "no machine");
    Machine::open(&sandbox.path("m")).unwrap().unwrap().set_secure_boot(false).unwrap();
    refused("--machine m", "secure boot is off");
    assert!(fs::read(sandbox.path(IMAGE)).unwrap() == before);

    // The control, as an editor on Windows saves it.
    sandbox.write("m.json", format!("\u{feff}{}", real.replace('\n', "\r\n")));
    authorize(&sandbox, "--machine m.json");
}
