//! What a host can do to a root disk, and who else can make and open one.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use redoubt_disk::HEADER_SIZE;
use redoubt_launcher::Images;
use rustix::process::geteuid;

use crate::sandbox::{image, noise};
use crate::sealed::root_disk::{DATA_SIZE, DISK, PRIVATE, overwrite, user_with_root};
use crate::sealed::{IMAGE, REVEAL, SECRET, Scene, assert_refused, authorize, seal};

const CORRUPTED: &str = "dm-verity device corrupted";

#[test]
fn a_changed_sector_never_reaches_the_guest_as_data() {
    let sandbox = user_with_root();
    seal(&sandbox, "--root root", "true");
    authorize(&sandbox, "");
    let (good, data) = (fs::read(sandbox.path(DISK)).unwrap(), noise(DATA_SIZE));
    let (middle, scene) = (good.len() / 2, Scene::new(sandbox));
    let (sandbox, run) = (&scene.sandbox, format!("{} -- sh -ec", Scene::run()));

    // The guest has read it all once, which is also the control. The header no longer matters.
    let script = "cmp /data /data; wc -c </data; read go; echo 3 >/proc/sys/vm/drop_caches
        cat /data | wc -c; read go; echo 3 >/proc/sys/vm/drop_caches; cat /data || echo failed";
    let mut running = sandbox.spawn(&run, &[script]);
    let size = format!("{DATA_SIZE}\n");
    running.wait_for(&size);
    overwrite(sandbox, 0, &vec![0; HEADER_SIZE]);
    running.type_in("go\n");
    running.wait_for_repeats(&size, 2);
    overwrite(sandbox, middle, &[!good[middle]]);
    running.type_in("go\n");
    let outcome = running.finish();
    outcome.fails_naming(&[CORRUPTED]);
    let shown = &outcome.stdout[2 * size.len()..];
    assert!(shown.len() < DATA_SIZE && data.starts_with(shown));

    // The tree's leaves come last, and take 1 byte in 128.
    let (superblock, hash_of_middle) = (HEADER_SIZE + 1024, good.len() - middle / 128);
    for offset in [superblock, hash_of_middle] {
        sandbox.write(DISK, &good);
        overwrite(sandbox, offset, &[!good[offset]]);
        let outcome = sandbox.redoubt(&run, &["cat /data; echo done"]);
        outcome.fails_naming(&[CORRUPTED]);
        assert!(data.starts_with(&outcome.stdout));
    }
}

#[test]
fn an_older_or_truncated_disk_is_refused() {
    let sandbox = user_with_root();
    seal(&sandbox, "--root root", REVEAL);
    let older = fs::read(sandbox.path(DISK)).unwrap();
    seal(&sandbox, "--root root", REVEAL);
    authorize(&sandbox, "");
    let (good, scene) = (fs::read(sandbox.path(DISK)).unwrap(), Scene::new(sandbox));
    let (sandbox, machine) =
        (&scene.sandbox, format!("--machine {}", crate::hostile_host::MACHINE));

    for (disk, cause) in [
        (&older[..], "another or an older disk"),
        (&[&good[..HEADER_SIZE], &older[HEADER_SIZE..]].concat(), CORRUPTED),
        (&good[..good.len() - 4096], "truncated"),
    ] {
        sandbox.write(DISK, disk);
        assert_refused(sandbox, &machine, &[cause]);
    }
    // Someone who is not the owner learns the cause too.
    sandbox.redoubt(&Scene::run(), &["--key", "other.key"]).fails_naming(&["truncated"]);
    sandbox.write(DISK, &good);
    scene.assert_opens();
    assert_eq!(sandbox.redoubt(&Scene::run(), &["--key", "other.key"]).success(), "");
}

#[test]
fn debians_cryptsetup_opens_the_disk() {
    let sandbox = user_with_root();
    seal(&sandbox, "--root root --save-passphrase passphrase", "true");
    // Encryption alone lets a changed sector through, which is the control for dm-verity.
    let disk = fs::read(sandbox.path(DISK)).unwrap();
    overwrite(&sandbox, disk.len() / 2, &[!disk[disk.len() / 2]]);

    let script = "export DM_DISABLE_UDEV=1; mkdir -p /mnt
        cryptsetup open --readonly --disable-locks --key-file /passphrase /dev/vda root
        mount -t ext4 -o ro /dev/mapper/root /mnt; cat '/mnt/etc/private name' /mnt/data";
    let run = format!("run --disk {DISK} --add passphrase --rootfs");
    let outcome =
        sandbox.redoubt(&run, &[image("cryptsetup").to_str().unwrap(), "sh", "-ec", script]);
    outcome.success();
    let data = outcome.stdout.strip_prefix(PRIVATE.as_bytes()).unwrap();
    let changed = data.iter().zip(noise(DATA_SIZE)).filter(|(read, written)| *read != written);
    assert_eq!(data.len(), DATA_SIZE);
    assert!((1..=16).contains(&changed.count()));
}

#[test]
fn a_user_who_is_not_root_makes_a_disk_whose_files_are_roots() {
    const NOBODY: u32 = 65534;
    let sandbox = user_with_root();
    for index in 0..3000 {
        sandbox.write(&format!("root/many/{index:0200}"), "");
    }
    // That user may be unable to reach the build.
    let setup = format!(
        "mkdir images tmp; ln root/data root/twin
        cp \"$REDOUBT_BIN\" program; cd \"$REDOUBT_IMAGES\"; cp Image guest.cpio loader.bin \"$OLDPWD/images\"
        [ $(id -u) != 0 ] || chown -R {NOBODY}:{NOBODY} \"$OLDPWD\"
        chmod 4750 \"$OLDPWD/root/usr/bin/own\""
    );
    let here = |program: &str| {
        let mut command = Command::new(program);
        command.current_dir(sandbox.path(""));
        command
    };
    assert!(here("sh").args(["-ec", &setup]).status().unwrap().success());

    let mut seal = here(sandbox.path("program").to_str().unwrap());
    seal.args(["seal", "--root", "root", "--secret", "secret=secret", "--out", IMAGE]);
    seal.arg("--encrypt-kernel").env("PATH", "/usr/bin:/bin").env(Images::VARIABLE, "images");
    seal.env("XDG_DATA_HOME", sandbox.path("")).env("TMPDIR", sandbox.path("tmp"));
    if geteuid().is_root() {
        seal.uid(NOBODY).gid(NOBODY);
    }
    assert!(seal.status().unwrap().success());
    assert_eq!(fs::read_dir(sandbox.path("tmp")).unwrap().count(), 0);
    assert!(
        here("chown")
            .args(["-R", &geteuid().as_raw().to_string(), "."])
            .status()
            .unwrap()
            .success()
    );

    authorize(&sandbox, "");
    let script = format!(
        "find /data /etc /usr /many ! -user 0 -o ! -group 0; ls /many | wc -l
        stat -c '%a %h' /bin/own; stat -c %h /twin; {REVEAL}"
    );
    assert_eq!(
        sandbox.script(&format!("run --image {IMAGE}"), &script),
        format!("3000\n4750 1\n2\n{SECRET}")
    );
}
