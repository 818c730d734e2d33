//! `--rootfs`.

mod archives;

use std::fs;
use std::process::Command;
use std::slice;

use tar::EntryType;

use self::archives::Entry::{Claim, Device, File, Folder, HardLink, Link};
use self::archives::{Oci, docker_save, gzip, tar};
use crate::sandbox::{Sandbox, noise};

/// Runs a script on this computer, in the sandbox.
fn shell(sandbox: &Sandbox, script: &str) {
    let status = Command::new("sh").args(["-ec", script]).current_dir(sandbox.path("")).status();
    assert!(status.unwrap().success(), "{script}");
}

fn measure(sandbox: &Sandbox, rootfs: &str) -> String {
    sandbox.redoubt("measure --rootfs", &[rootfs]).success()
}

#[track_caller]
fn assert_refused(archive: Vec<u8>, cause: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("root.tar", archive);
    sandbox.redoubt("run --rootfs root.tar -- true", &[]).fails_naming(&["root.tar", cause]);
}

/// `bytes`, with one bit changed where `text` is.
fn spoil(mut bytes: Vec<u8>, text: &str) -> Vec<u8> {
    let at = bytes.windows(text.len()).position(|window| window == text.as_bytes());
    bytes[at.unwrap()] ^= 1;
    bytes
}

#[test]
fn an_oci_image_is_the_root_and_cannot_replace_the_agent() {
    let impostor = b"#!/bin/sh\necho impostor\n";
    let base = tar(&[
        Link("bin", "usr/bin"),
        File("usr/bin/redoubt-guest", impostor),
        File("init", impostor),
        Link("proc", "/etc"),
        Link("run", "/nowhere"),
        Device("dev/console"),
        File("etc/deleted", b""),
        File("etc/changed", b"old\n"),
        File("opt/app/old", b""),
        Link("srv", "/opt/app"),
        File("tmp/kept", b"kept\n"),
    ]);
    let update = tar(&[
        File("etc/.wh.deleted", b""),
        File("etc/changed", b"new\n"),
        HardLink("etc/linked", "etc/changed"),
        File("opt/app/hello", b"#!/bin/sh\necho $GREETING\n"),
        File("opt/app/.wh..wh..opq", b""),
    ]);
    let image = Oci::default().with("amd64", &[tar(&[File("other", b"")])], &[]).with(
        "arm64",
        &[base, update],
        &["PATH=/opt/app:/bin", "GREETING=hello, realm"],
    );
    let sandbox = Sandbox::new();
    sandbox.write("image.tar", image.finish());
    sandbox.write("extra", "added\n");

    let script = "hello; echo /etc/* /opt/app/*; cat /etc/linked /tmp/kept /srv/extra
        stat -c '%h %u' /etc/changed
        test -c /dev/null -a -d /dev/pts -a -d /sys/kernel/config/tsm -a ! -e /other
        cmp /proc/1/exe /bin/redoubt-guest; echo written >/dev/shm/new; cp /dev/shm/new /new; cat /new
        redoubt-guest token $(printf %0128d 7) >/tmp/token; test -s /tmp/token";
    assert_eq!(
        sandbox.script("run --rootfs image.tar --add extra:/srv", script),
        "hello, realm\n/etc/changed /etc/linked /opt/app/extra /opt/app/hello\n\
        new\nkept\nadded\n2 0\nwritten\n"
    );
}

#[test]
fn the_same_files_have_the_same_measurement_in_every_form() {
    let sandbox = Sandbox::new();
    sandbox.write("root/usr/bin/tool", noise(200_000));
    sandbox.write(&format!("root/{}/é, x", "long".repeat(50)), "text");
    shell(
        &sandbox,
        "ln -s usr/bin root/bin; ln root/usr/bin/tool root/twin; truncate -s 1M root/holes
        tar -C root -cf plain.tar .
        tar -C root -czf gzip.tar --format=pax --owner=7 --mtime=@5 --pax-option=comment=x .
        tar -C root -cf sparse.tar --sparse --format=gnu .
        (head -c 5000 plain.tar | zstd; printf 'P*M\\030\\1\\0\\0\\0x'; tail -c +5001 plain.tar | zstd) >frames.tar",
    );
    let plain = fs::read(sandbox.path("plain.tar")).unwrap();
    sandbox.write("docker.tar", gzip(&docker_save(&plain)));
    sandbox.write("oci.tar", Oci::default().with("arm64", slice::from_ref(&plain), &[]).finish());
    sandbox.write("env.tar", Oci::default().with("arm64", &[plain], &["A=b"]).finish());
    shell(&sandbox, "mkdir layout; tar -C layout -xf oci.tar");

    let first = measure(&sandbox, "root");
    for form in "plain.tar gzip.tar sparse.tar frames.tar docker.tar oci.tar layout".split(' ') {
        assert_eq!(measure(&sandbox, form), first, "{form}");
    }

    let mut seen =
        vec![first, measure(&sandbox, "env.tar"), sandbox.redoubt("measure", &[]).success()];
    for change in ["echo >>root/twin", "chmod 700 root/usr", "ln -sfn usr root/bin", "mkdir root/x"]
    {
        shell(&sandbox, change);
        seen.push(measure(&sandbox, "root"));
    }
    seen.sort();
    seen.dedup();
    assert_eq!(seen.len(), 7);
}

#[test]
fn an_entry_that_would_land_outside_the_root_is_refused() {
    for entries in [
        &[File("../x", b"")][..],
        &[File("a/../../x", b"")],
        &[File("/x", b"")],
        &[Link("a", "/bin"), File("a/redoubt-guest", b"")],
        &[Link("a", "../../.."), File("a/init", b"")],
        &[Link("a/b", ".."), Link("c", "a/b/.."), Folder("c/x")],
        &[HardLink("a", "../x")],
        &[HardLink("a", "/init")],
        &[Link("a", ".."), HardLink("b", "a/x")],
    ] {
        assert_refused(tar(entries), "outside the root");
        let layers: Vec<_> = entries.iter().map(|&entry| tar(&[entry])).collect();
        assert_refused(Oci::default().with("arm64", &layers, &[]).finish(), "outside the root");
    }
    let whiteout = [tar(&[File("../.wh.init", b"")])];
    assert_refused(Oci::default().with("arm64", &whiteout, &[]).finish(), "outside the root");

    // The control: a link may point anywhere, and an entry may pass through one that stays inside.
    let sandbox = Sandbox::new();
    let (away, inside) = (Link("away", "/../x"), Link("a/b", "../c"));
    sandbox.write("through.tar", tar(&[away, inside, File("a/b/file", b"")]));
    sandbox.write("direct.tar", tar(&[away, inside, File("c/file", b"")]));
    assert_eq!(measure(&sandbox, "through.tar"), measure(&sandbox, "direct.tar"));
}

#[test]
fn a_damaged_or_foreign_root_is_refused_with_the_cause() {
    let good = tar(&[File("file", b"content")]);
    let image = |architecture, environment: &[&str]| {
        Oci::default().with(architecture, &[good.clone(), good.clone()], environment)
    };
    let mut wrong_checksum = gzip(&good);
    *wrong_checksum.iter_mut().nth_back(5).unwrap() ^= 1;
    for (archive, cause) in [
        (Vec::new(), "it is empty"),
        (noise(5000), "no tar file"),
        (good[..515].to_vec(), "truncated"),
        (wrong_checksum, "checksum"),
        (tar(&[Device("etc/device")]), "not a file, a folder or a link"),
        (tar(&[HardLink("a", "missing")]), "no earlier file"),
        (tar(&[File("a", b""), File("a/b", b"")]), "not a folder"),
        (spoil(image("arm64", &[]).finish(), "content"), "does not match its digest"),
        (spoil(image("arm64", &["NAME=x"]).finish(), "NAME"), "does not match its digest"),
        (spoil(docker_save(&good), "content"), "does not match its digest"),
        (image("amd64", &[]).finish(), "none for linux/arm64"),
        (image("arm64", &[]).with("arm64", slice::from_ref(&good), &[]).finish(), "several images"),
        (image("arm64", &["NAME"]).finish(), "NAME=VALUE"),
    ] {
        assert_refused(archive, cause);
    }
}

#[test]
fn a_bomb_meets_a_limit() {
    let long_name = [tar(&[Claim(EntryType::GNULongName, 1 << 40)]), vec![0; 2 << 20]].concat();
    let steps = "a/".repeat(45);
    let (second, third) = (format!("b/{steps}"), format!("c/{steps}"));
    let deep = [
        [Link("b", &steps), Link("c", &second), Link("d", &third)],
        [
            Link("e", &format!("d/{steps}")),
            Link("f", &format!("e/{steps}")),
            File(&format!("f/{steps}x"), b""),
        ],
    ]
    .map(|entries| tar(&entries));
    for (archive, cause) in [
        (tar(&[Claim(EntryType::Regular, 1 << 40)]), "2 GiB at most"),
        (long_name, "1 MiB at most"),
        (tar(&[Link("a", "b"), Link("b", "a"), File("a/x", b"")]), "too many"),
        (Oci::default().with("arm64", &deep, &[]).finish(), "256 deep"),
        (Oci::default().with("arm64", &vec![tar(&[]); 257], &[]).finish(), "256 layers"),
    ] {
        assert_refused(archive, cause);
    }
    Sandbox::new().redoubt("run --rootfs /dev/zero", &[]).fails_naming(&["1 MiB at most"]);
}

#[test]
fn the_default_memory_fits_the_root_and_too_little_gets_advice() {
    let sandbox = Sandbox::new();
    shell(&sandbox, "mkdir root; truncate -s 80M root/large");
    sandbox.redoubt("run --rootfs root --memory 256M", &[]).fails_naming(&["use --memory 384M"]);
    let advised = sandbox.redoubt("measure --rootfs root --memory 384M", &[]).success();
    assert_eq!(measure(&sandbox, "root"), advised);
}

mod slow {
    use super::*;
    use crate::sandbox::image;

    #[test]
    fn debians_python_runs_with_its_libraries_under_the_predicted_measurement() {
        let (sandbox, python) = (Sandbox::new(), image("python"));
        let python = python.to_str().unwrap();
        shell(&sandbox, &format!("tar -C '{python}' --zstd -cf python.tar.zst ."));
        sandbox.redoubt("start python --rootfs python.tar.zst", &[]).success();

        let program = "import hashlib, platform, sqlite3, subprocess, sys
print(platform.machine(), hashlib.sha256(b'abc').hexdigest()[:8], file=sys.stderr)
print(*sqlite3.connect('/tmp/db').execute('select 6 * 7').fetchone(), file=sys.stderr)
subprocess.run(['redoubt-guest', 'token', '07' * 64], check=True)";
        let outcome = sandbox.redoubt("exec python -- python3 -c", &[program]);
        outcome.success();
        assert_eq!(String::from_utf8_lossy(&outcome.stderr), "aarch64 ba7816bf\n42\n");
        sandbox.redoubt("stop python", &[]).success();

        sandbox.write("token", outcome.stdout);
        sandbox.write("anchors", sandbox.redoubt("anchors", &[]).success());
        let verify = format!("verify token --anchors anchors --challenge {}", "07".repeat(64));
        sandbox.redoubt(&verify, &["--measurement", measure(&sandbox, python).trim()]).success();
    }
}
