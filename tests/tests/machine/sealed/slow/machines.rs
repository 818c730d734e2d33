//! Which machines, in which state, open an image.

use redoubt_abi::boot::REFUSAL_PREFIX;
use redoubt_abi::esm::Failure;
use redoubt_image::{Image, Lockbox};

use crate::hostile_host::MACHINE;
use crate::sandbox::images;
use crate::sealed::root_disk::{PRIVATE, user_with_root};
use crate::sealed::{IMAGE, REVEAL, SECRET, Scene, assert_opens, assert_refused};
use crate::sealed::{authorize, seal, user};
use crate::secure_boot::machine;
use crate::update;

/// `TPM2_PCR_Extend` of PCR 6 with an empty password, up to its SHA-256 digest.
const EXTEND: &str = "8002 00000041 00000182 00000006 00000009 400000090000000000 00000001 000b";

#[test]
fn a_sealed_image_opens_on_each_authorized_machine_also_after_a_reboot_and_an_update() {
    let sandbox = user();
    let [a, b, c] = ["a", "b", "c"].map(|name| format!("--machine {name}"));
    seal(&sandbox, "--encrypt-kernel", REVEAL);
    for options in [&a, &b] {
        authorize(&sandbox, options);
        assert_opens(&sandbox, &format!("{options} --host-cpus 1"));
    }
    sandbox.assert_nothing_is_left_running();
    assert_opens(&sandbox, &format!("{a} --host-cpus 1"));
    assert_opens(&sandbox.with_images(update::images()), &format!("{b} --host-cpus 1"));

    let report = sandbox.redoubt("inspect", &[IMAGE]).success();
    assert_refused(&sandbox, &c, &[Failure::NoLockbox.text()]);
    let serials = ["a", "b", "c"].map(|name| machine(&sandbox, name).serial().unwrap());
    assert_eq!(serials.each_ref().map(|serial| report.contains(serial)), [true, true, false]);

    // Nobody signs the lockboxes, so anyone can put another machine's name on one.
    let relabel = |image: &mut Image| {
        let bytes = image.lockbox(&serials[0]).unwrap().bytes.clone();
        image.add_lockbox(Lockbox { machine: serials[2].clone(), bytes });
        Ok(())
    };
    Image::update(&sandbox.path(IMAGE), relabel).unwrap();
    assert_refused(&sandbox, &format!("{c} --host-cpus 1"), &[Failure::OtherMachine.text()]);
    authorize(&sandbox, &format!("{a} --remove"));
    assert_refused(&sandbox, &a, &[Failure::NoLockbox.text()]);
}

#[test]
fn a_promoted_image_opens_with_its_root_disk_also_after_a_reboot_and_an_update() {
    let sandbox = user_with_root();
    seal(&sandbox, "--root root --promote", &format!("cat '/etc/private name'; {REVEAL}"));
    authorize(&sandbox, "--machine m");
    for sandbox in [&sandbox, &sandbox, &sandbox.with_images(update::images())] {
        let output = sandbox.redoubt("run --machine m --host-cpus 1 --image", &[IMAGE]).success();
        assert_eq!(output, format!("{PRIVATE}{SECRET}"));
        sandbox.assert_nothing_is_left_running();
    }
}

#[test]
fn a_sealed_image_stays_shut_under_another_signer_without_secure_boot_or_with_pcr_6_extended() {
    let sandbox = user();
    seal(&sandbox, "", REVEAL);
    authorize(&sandbox, "");
    sandbox.copy(&images().firmware(), "flash");
    assert_refused(&sandbox, "--firmware flash", &[Failure::NoRootOfTrust.text()]);
    assert_refused(&sandbox, "--vendor other", &[REFUSAL_PREFIX, "signer"]);
    machine(&sandbox, MACHINE).set_secure_boot(false).unwrap();
    for options in ["", "--vendor other"] {
        assert_refused(&sandbox, options, &[Failure::SecureBootOff.text()]);
    }
    machine(&sandbox, MACHINE).set_secure_boot(true).unwrap();

    let scene = Scene::new(sandbox);
    scene.assert_opens();
    let extend = format!(
        "exec 3<>/dev/tpmrm0; echo {EXTEND} {} | xxd -r -p >&3; dd bs=4096 count=1 <&3 | xxd -p",
        "ab".repeat(32)
    );
    let response = scene.sandbox.script(&format!("run --on-host --machine {MACHINE}"), &extend);
    assert_eq!(&response[12..20], "00000000");
    scene.assert_monitor_refuses(Failure::Pcr, |_| {});

    // The next boot measures afresh.
    scene.sandbox.redoubt("stop keeper", &[]).success();
    assert_eq!(scene.sandbox.redoubt("run --image", &[IMAGE]).success(), SECRET);
}
