//! A host that skips all of `redoubt`'s checks, and gives the monitor what it likes.

use redoubt_abi::esm::{Failure, Lockbox};
use redoubt_launcher::Owner;
use redoubt_layout::Role;
use zerocopy::{FromZeros, IntoBytes};

use crate::hostile_host::SealedUpload;
use crate::sealed::{IMAGE, REVEAL, Scene, authorize, seal, user};

/// Seals an image with these options, opens it, and returns what the host was given for that.
fn upload_of(scene: &Scene, sealing: &str, identity: &str) -> SealedUpload {
    seal(&scene.sandbox, &format!("{sealing} {identity}"), REVEAL);
    authorize(&scene.sandbox, identity);
    scene.sandbox.redoubt(&format!("{} {identity}", Scene::run()), &[]).success();
    scene.host.last_sealed_start().0
}

#[test]
fn the_monitor_refuses_a_sealed_image_with_a_changed_byte_in_any_part() {
    let scene = Scene::new(user());
    let sound = upload_of(&scene, "", "");
    // The quick test has the kernel. The last byte of each is padding, so the loader still runs.
    for role in [Role::DeviceTree, Role::Initrd, Role::Body, Role::Tags, Role::Loader] {
        scene.assert_monitor_refuses(Failure::Measurement, move |it| it.flip_last_of(role));
    }
    scene.assert_monitor_refuses(Failure::Measurement, |upload| {
        let tree = upload.decoded().range(Role::DeviceTree);
        let tree = &mut upload.plan[tree];
        let at = tree.windows(10).position(|bytes| bytes == b"oops=panic").unwrap();
        tree[at] = b'O';
    });
    scene.assert_monitor_refuses(Failure::Measurement, |upload| {
        // In the plan's description, x3 follows x2, which is the first to hold this address.
        let operand = upload.decoded().address(Role::Operand).to_le_bytes();
        let x2 = upload.plan.windows(8).position(|bytes| bytes == operand).unwrap();
        upload.plan[x2 + 8] = 1;
    });

    scene.assert_monitor_refuses(Failure::Signature, |it| it.operand().header.rim[0] ^= 1);
    scene.assert_monitor_refuses(Failure::MalformedOperand, |it| it.flip_last_of(Role::Operand));
    scene.assert_monitor_refuses(Failure::DamagedLockbox, |upload| {
        upload.operand().lockbox.duplicate.as_mut_bytes()[50] ^= 1;
    });
    scene.assert_monitor_refuses(Failure::NoLockbox, |it| {
        it.operand().lockbox = Lockbox::new_zeroed()
    });
    scene.assert_caught("the boot plan has", |upload| {
        upload.plan.truncate(upload.plan.len() - 4096)
    });

    // An older image of the same owner does open, but not in this one's name.
    seal(&scene.sandbox, "", REVEAL);
    authorize(&scene.sandbox, "");
    scene.assert_caught("measurement check", move |upload| *upload = sound.clone());
}

#[test]
fn no_mix_of_a_victims_sealed_image_and_an_attackers_opens() {
    let scene = Scene::new(user());
    let mut theirs = upload_of(&scene, "--encrypt-kernel", "--key attacker.key");
    let attacker = Owner::open(Some(&scene.sandbox.path("attacker.key"))).unwrap();
    upload_of(&scene, "--encrypt-kernel", "");
    let operand = theirs.operand().clone();

    // Signs the operand that `change` leaves, and makes the realm the attacker's.
    let as_attacker = |change: Box<dyn Fn(&mut SealedUpload) + Send + Sync>| {
        let attacker = attacker.clone();
        move |upload: &mut SealedUpload| {
            change(upload);
            let header = &mut upload.operand().header;
            header.owner = attacker.public_key();
            header.signature = attacker.sign(header.signed());
            upload.spec.personalization = attacker.personalization();
        }
    };
    // The attacker's operand, made to fit the victim's kernel.
    let over_victims = move |upload: &mut SealedUpload| {
        let rim = upload.operand().header.rim;
        *upload.operand() = operand.clone();
        upload.operand().header.rim = rim;
    };

    let forge = as_attacker(Box::new(over_victims.clone()));
    scene.assert_monitor_refuses(Failure::NotOwner, move |upload| {
        let victim = upload.spec.personalization;
        forge(upload);
        upload.spec.personalization = victim;
    });
    scene.assert_monitor_refuses(Failure::Ciphertext, as_attacker(Box::new(over_victims)));

    // The victim's operand and lockbox, signed again.
    scene.assert_monitor_refuses(Failure::OtherImage, as_attacker(Box::new(|_| {})));
    let signer = attacker.clone();
    scene.assert_monitor_refuses(Failure::Signature, move |upload| {
        let header = &mut upload.operand().header;
        header.signature = signer.sign(header.signed());
    });
    let name = attacker.personalization();
    scene.assert_monitor_refuses(Failure::NotOwner, move |it| it.spec.personalization = name);

    // All of the attacker's image opens, and the victim sends it no command.
    scene.assert_caught("failed attestation", move |upload| *upload = theirs.clone());
    scene.sandbox.redoubt("authorize --key attacker.key", &[IMAGE]).fails_naming(&["owner"]);
}
