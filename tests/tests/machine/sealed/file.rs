//! An image as a file: what `seal` takes, what `inspect` shows, and what is refused before a boot.

use std::fs;

use redoubt_image::{Image, Lockbox};
use redoubt_layout::Role;
use serde_json::{Value, json};

use super::{IMAGE, REVEAL, SECRET, assert_refused, authorize, holds, seal, user};
use crate::sandbox::{Sandbox, images};

fn inspect(sandbox: &Sandbox) -> Value {
    serde_json::from_str(&sandbox.redoubt("inspect --json", &[IMAGE]).success()).unwrap()
}

#[test]
fn a_sealed_image_shows_what_it_holds_and_no_secret() {
    let sandbox = user();
    sandbox.write("added", "an added file, which is not a secret");
    let options =
        "--cpus 2 --memory 128M --hash sha512 --append x=y --add added --secret b=/dev/null";
    seal(&sandbox, options, "echo a private command");

    let report = inspect(&sandbox);
    let facts = ["format", "cpus", "memory_bytes", "hash", "command", "secrets", "machines"];
    let expected = json!([1, 2, 128 << 20, "sha512", true, ["secret", "b"], []]);
    assert_eq!(json!(facts.map(|fact| &report[fact])), expected);
    let measurement = sandbox.redoubt("measure --cpus 2 --image", &[IMAGE]).success();
    assert_eq!(report["measurement"], measurement.trim());
    let text = sandbox.redoubt("inspect", &[IMAGE]).success();
    for word in [&measurement, "x=y", "128 MiB", "device tree", "measured, encrypted"] {
        assert!(text.contains(word), "no {word:?} in:\n{text}");
    }

    // What is only added is the control.
    let hidden = [SECRET, "a private command"];
    let public = ["an added file, which", "Linux version"];
    let plain = fs::read(sandbox.path(IMAGE)).unwrap();
    assert_eq!(
        (hidden.map(|it| holds(&plain, it)), public.map(|it| holds(&plain, it))),
        ([false; 2], [true; 2])
    );
    assert!(!hidden.iter().any(|it| text.contains(it) || report.to_string().contains(it)));

    seal(&sandbox, &format!("{options} --encrypt-kernel"), "echo a private command");
    let encrypted = fs::read(sandbox.path(IMAGE)).unwrap();
    assert!(!hidden.iter().chain(&public).any(|it| holds(&encrypted, it)));
    assert_eq!(inspect(&sandbox)["parts"][0]["encrypted"], true);
    assert_ne!(inspect(&sandbox)["id"], report["id"]);
}

#[test]
fn a_sealed_image_with_a_changed_byte_or_cut_short_is_refused() {
    let sandbox = user();
    seal(&sandbox, "", REVEAL);
    let sound = fs::read(sandbox.path(IMAGE)).unwrap();
    let find = |part: &[u8]| sound.windows(part.len()).position(|bytes| bytes == part).unwrap();
    let (plan, end) = (find(b"redoubt plan"), sound.len());
    let image = Image::read(&sandbox.path(IMAGE)).unwrap();
    let in_plan = Role::ALL.map(|role| (plan + image.plan().range(role).start + 9, "`plan`"));
    let after_plan = plan + image.plan().as_bytes().len();

    let elsewhere = [
        (0, "not a sealed image"),
        (8, "version"),
        (find(b"\"secrets\""), "`manifest`"),
        (plan + 24, "`plan`"),
        (after_plan + 60, "`seed`"),
        (after_plan + 170, "`signature`"),
        (end - 1, "`lockboxes`"),
    ];
    for (at, cause) in elsewhere.into_iter().chain(in_plan) {
        sandbox.write(IMAGE, [&sound[..at], &[sound[at] ^ 2], &sound[at + 1..]].concat());
        assert_refused(&sandbox, "", &[IMAGE, cause]);
    }
    for length in [1, 10, 100, end / 2, after_plan, end - 1] {
        sandbox.write(IMAGE, &sound[..length]);
        assert_refused(&sandbox, "", &[IMAGE, "truncated"]);
    }
    for verb in ["inspect", "authorize", "measure --image", "start a --image"] {
        sandbox.redoubt(verb, &[IMAGE]).fails_naming(&["truncated"]);
        sandbox.redoubt(verb, &["missing"]).fails_naming(&["missing", "No such file"]);
    }
    sandbox.redoubt("inspect /dev/zero", &[]).fails_naming(&["not a sealed image"]);
}

#[test]
fn an_option_that_contradicts_a_sealed_image_is_refused_by_name() {
    let sandbox = user();
    sandbox.write("disk", [0; 512]);
    seal(&sandbox, "", REVEAL);
    for option in [
        "--cpus 2",
        "--memory 1G",
        "--hash sha512",
        "--sve 256",
        "--pmu",
        "--disk disk",
        "--normal",
        "--add secret",
        "--kernel secret",
        "--initrd secret",
        "--append quiet",
    ] {
        let name = option.split(' ').next().unwrap();
        for verb in ["run", "start a", "measure"] {
            let line = format!("{verb} --image {IMAGE} {option}");
            sandbox.redoubt(&line, &[]).fails_naming(&[name]);
        }
    }
    assert_refused(&sandbox, "--on-host", &["--on-host", "--image"]);
    let agreeing = format!("measure --image {IMAGE} --cpus 1 --memory 256M --hash sha256");
    assert_eq!(sandbox.redoubt(&agreeing, &[]).success().trim(), inspect(&sandbox)["measurement"]);
}

#[test]
fn what_cannot_be_sealed_is_refused_and_the_old_image_stays() {
    let sandbox = user();
    seal(&sandbox, "", REVEAL);
    let before = fs::read(sandbox.path(IMAGE)).unwrap();
    sandbox.copy(&images().guest_initrd(), "initrd");
    sandbox.write("large", vec![0; 20 << 20]);
    for (options, cause) in [
        ("--secret secret", "NAME=FILE"),
        ("--secret ../command=secret", "a secret's name"),
        ("--secret a=secret a=secret", "given twice"),
        ("--secret a=missing", "No such file"),
        ("--secret a=redoubt", "Is a directory"),
        ("--secret a=/dev/zero", "larger than 64 MiB"),
        ("--secret a=large --memory 64M", "--memory"),
        ("--normal", "--normal"),
        ("--forward 8080", "--forward"),
        ("--promote --encrypt-kernel", "do not go together"),
        ("--initrd initrd -- true", "no agent"),
        ("--secret a=secret --out secret", "would replace"),
        ("--out redoubt/owner.key", "would replace"),
        ("--out redoubt", "not a regular file"),
        ("--out no/such/folder", "No such file"),
    ] {
        sandbox.redoubt(&format!("seal --out {IMAGE} {options}"), &[]).fails_naming(&[cause]);
    }
    assert!(fs::read(sandbox.path(IMAGE)).unwrap() == before);
    let names = fs::read_dir(sandbox.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.filter(|name| name.as_encoded_bytes().starts_with(b".")).count(), 0);
}

#[test]
fn an_image_from_another_signer_than_the_pinned_owner_is_refused() {
    let sandbox = user();
    seal(&sandbox, "", REVEAL);
    let key = sandbox.redoubt("keyserver key", &[]).success();
    let pins = [inspect(&sandbox)["owner"].as_str().unwrap().to_owned(), key];
    let pinned = |verb, pin| sandbox.redoubt(&format!("{verb} --image {IMAGE} --owner {pin}"), &[]);
    for pin in &pins {
        pinned("measure", pin.as_str()).success();
    }
    pinned("run", "abcd").fails_naming(&["--owner", "32 bytes"]);

    seal(&sandbox, "--key other.key", "true");
    for pin in &pins {
        for verb in ["run", "start a", "measure"] {
            pinned(verb, pin).fails_naming(&["not signed by the --owner"]);
        }
    }
}

#[test]
fn inspect_lists_a_damaged_lockbox_beside_the_sound_ones() {
    let sandbox = user();
    seal(&sandbox, "", REVEAL);
    authorize(&sandbox, "");
    let damage = |image: &mut Image| {
        let size = image.lockboxes[0].bytes.len();
        image.add_lockbox(Lockbox { machine: "0a".into(), bytes: vec![0xff; size] });
        image.add_lockbox(Lockbox { machine: "0b".into(), bytes: vec![0] });
        Ok(())
    };
    Image::update(&sandbox.path(IMAGE), damage).unwrap();
    let machines = &inspect(&sandbox)["machines"];
    assert_eq!(json!([0, 1, 2].map(|at| &machines[at]["damaged"])), json!([false, true, true]));
    let text = sandbox.redoubt("inspect", &[IMAGE]).success();
    assert!(["PCR 6", "0a (damaged)", "0b (damaged)"].iter().all(|it| text.contains(it)), "{text}");
}

#[test]
fn a_script_can_give_every_verb_of_sealing_the_same_identity_options() {
    let sandbox = user();
    let identity = "--machine m --vendor v --key k";
    let redoubt = |line: &str| sandbox.redoubt(&format!("{line} {identity}"), &[]);
    seal(&sandbox, identity, REVEAL);
    redoubt("inspect app.img").success();
    assert!(!sandbox.path("m").exists());
    authorize(&sandbox, identity);
    let exported = sandbox.redoubt("machine export m", &[]).success();
    for line in ["machine export", "machine export m"] {
        assert_eq!(redoubt(line).success(), exported);
    }
    redoubt("machine export other").fails_naming(&["different machines"]);

    let retired = redoubt("retire");
    let serial = inspect(&sandbox)["machines"][0]["serial"].as_str().unwrap().to_owned();
    assert_eq!(retired.success(), "");
    assert!(holds(&retired.stderr, format!("retired the machine {serial} in m")), "{retired}");
}
