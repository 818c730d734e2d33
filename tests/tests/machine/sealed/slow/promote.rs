//! All that a hostile host can try during a promotion.

use redoubt_abi::esm::{Failure, Header};
use redoubt_layout::Role;

use crate::sandbox::figure;
use crate::sealed::promote::{MACHINE, Meddled};
use crate::sealed::{IMAGE, SECRET, assert_refused, seal, user};

#[test]
fn a_change_to_any_part_or_register_before_the_move_is_caught() {
    let scene = Meddled::new();
    for role in Role::ALL.into_iter().filter(|&role| role != Role::Operand) {
        let middle = scene.plan.content(role).len() / 2;
        scene.assert_change_is_caught(role, middle, Failure::Measurement);
    }
    let signed_rim = std::mem::offset_of!(Header, rim);
    scene.assert_change_is_caught(Role::Operand, signed_rim, Failure::Signature);
    scene.assert_caught("carry", Failure::Measurement.text());
}

#[test]
fn the_rest_of_the_ordinary_vms_memory_and_its_registers_are_gone() {
    let scene = Meddled::new();
    scene.play("litter 82800000");
    let litter_in = |guest: &str| {
        let script = "dd if=/dev/mem bs=1M skip=$((0x828)) count=1 of=/tmp/ram
            echo lines: $(grep -ac litter! /tmp/ram)";
        figure(&scene.sandbox.script(&format!("run {MACHINE} {guest}"), script), "lines:")
    };
    let left_on_host = || figure(&scene.on_host("cat /seen"), "megabytes in use:");
    // That it opens at all shows that the realm's registers are the ones that its owner signed.
    assert_eq!((litter_in(&format!("--image {IMAGE}")), left_on_host()), (0, 0));
    assert!(litter_in("--normal --memory 128M") > 0 && left_on_host() > 0);
}

#[test]
fn a_host_that_fakes_success_gets_no_secret() {
    let scene = Meddled::new();
    scene.assert_caught("return", "did not become secure: it ended as an ordinary VM");
    scene.assert_caught("mute", "did not become secure: its kernel went on without asking");

    // The host skips the request and the loader, and runs all the rest as an ordinary VM.
    let (sandbox, plan) = (&scene.sandbox, &scene.plan);
    sandbox.write("parts/kernel", plan.content(Role::Kernel));
    sandbox.write("parts/initrd", [Role::Initrd, Role::Body].map(|r| plan.content(r)).concat());
    sandbox.write(
        "parts/vmm",
        "#!/bin/sh\nshift 2\nexec /bin/real-vmm --cpus 1 --virtio-console --append quiet \
        --kernel /parts/kernel --initrd /parts/initrd $1 $2 $3 $4 $5 $6 $7 $8\n",
    );
    let replace = "cat /parts/vmm >/bin/redoubt-vmm";
    sandbox.script(&format!("run {MACHINE} --on-host --add parts:/parts"), replace);
    assert_refused(sandbox, MACHINE, &["failed attestation", "not a realm"]);

    let search = format!("redoubt-host search-memory {}", hex::encode(SECRET));
    assert_eq!(figure(&scene.on_host(&search), "matches:"), 0);
    let control = format!("echo {SECRET} >/tmp/control; {search}");
    assert!(figure(&scene.on_host(&control), "matches:") > 0);
}

#[test]
fn a_promoted_guest_with_no_lockbox_is_ended_and_an_encrypted_kernel_is_not_promoted() {
    let sandbox = user();
    seal(&sandbox, "--promote", "true");
    assert_refused(&sandbox, "", &[Failure::NoLockbox.text()]);
    let both = sandbox.redoubt("seal --promote --encrypt-kernel --out both.img", &[]);
    both.fails_naming(&["cannot run an encrypted kernel"]);
}
