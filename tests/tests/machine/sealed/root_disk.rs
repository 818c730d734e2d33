//! `seal --root`.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::process::Command;

use redoubt_disk::{BLOCK_SIZE, HEADER_SIZE};
use sha2::{Digest, Sha256};

use super::{IMAGE, SECRET, assert_refused, authorize, holds, seal, user};
use crate::sandbox::{Sandbox, figure, noise};

pub const DISK: &str = "app.img.root";
/// What the file `/etc/private name` holds.
pub const PRIVATE: &str = "plaintext of the root disk 51c0de";
/// The size of `/data`. It is most of the disk, so the disk's middle is in it.
pub const DATA_SIZE: usize = 4 << 20;

/// A user with the folder `root`.
pub fn user_with_root() -> Sandbox {
    let sandbox = user();
    sandbox.write("root/etc/private name", PRIVATE);
    sandbox.write("root/data", noise(DATA_SIZE));
    sandbox.write("root/usr/bin/own", "");
    symlink("usr/bin", sandbox.path("root/bin")).unwrap();
    sandbox
}

/// Changes the disk where it lies, so that a running guest is served the change too.
pub fn overwrite(sandbox: &Sandbox, offset: usize, bytes: &[u8]) {
    let disk = File::options().write(true).open(sandbox.path(DISK)).unwrap();
    disk.write_all_at(bytes, offset as u64).unwrap();
}

/// Runs one of this computer's programs. Returns its output if it succeeds.
fn run_here(sandbox: &Sandbox, line: &str) -> Option<String> {
    let script = format!("PATH=$PATH:/usr/sbin:/sbin; {line}");
    let output = Command::new("sh").args(["-c", &script]).current_dir(sandbox.path("")).output();
    let output = output.unwrap();
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}

#[test]
fn commands_run_in_the_root_disk_and_never_change_it() {
    let sandbox = user_with_root();
    sandbox.write("extra", "added\n");
    sandbox.write("other.img", [b"second disk\n".as_slice(), &[0; 500]].concat());
    let script = "cat '/etc/private name'; echo; redoubt-guest secret secret; echo
        sha256sum </data; ls /usr/bin; cat /bin/extra; head -n 1 /dev/vdb
        echo changed >'/etc/private name'; mv /etc /moved; rm /data; cat /moved/*";
    seal(&sandbox, "--root root --add extra:/bin --disk other.img", script);
    authorize(&sandbox, "");
    let before = fs::read(sandbox.path(DISK)).unwrap();

    let output = sandbox.redoubt(&format!("run --image {IMAGE} --disk other.img"), &[]).success();
    let digest = hex::encode(Sha256::digest(noise(DATA_SIZE)));
    let rest = "extra\nown\nredoubt-guest\nsh\nadded\nsecond disk\nchanged\n";
    assert_eq!(output, format!("{PRIVATE}\n{SECRET}\n{digest}  -\n{rest}"));
    assert!(fs::read(sandbox.path(DISK)).unwrap() == before);
}

#[test]
fn a_header_that_names_a_null_cipher_is_refused() {
    let sandbox = user_with_root();
    seal(&sandbox, "--root root", "true");
    authorize(&sandbox, "");
    let (ours, null) = (b"aes-xts-plain64", b"cipher_null-ecb");
    let mut header = fs::read(sandbox.path(DISK)).unwrap()[..32 << 10].to_vec();
    for copy in header.chunks_mut(16 << 10) {
        let in_segment = copy.windows(ours.len()).rposition(|text| text == ours).unwrap();
        copy[in_segment..][..null.len()].copy_from_slice(null);
        copy[448..512].fill(0);
        let checksum = Sha256::digest(&copy);
        copy[448..480].copy_from_slice(&checksum);
    }
    overwrite(&sandbox, 0, &header);
    // The control: to `cryptsetup`, this is a good header.
    let dump = run_here(&sandbox, &format!("cryptsetup luksDump --disable-locks {DISK}")).unwrap();
    assert!(dump.contains("cipher: cipher_null-ecb"), "{dump}");

    assert_refused(&sandbox, "", &["root disk", "header is not the one that the image pins"]);
}

#[test]
fn cryptsetup_reads_the_format_and_no_file_holds_a_secret() {
    let sandbox = user_with_root();
    seal(&sandbox, "--root root --save-passphrase passphrase", "true");
    assert_eq!(sandbox.path("passphrase").metadata().unwrap().mode() & 0o777, 0o600);
    let cryptsetup = |verb: &str, key: &str| {
        run_here(&sandbox, &format!("cryptsetup -q --disable-locks {verb} --key-file {key} {DISK}"))
    };
    assert!(cryptsetup("open --test-passphrase", "passphrase").is_some());
    assert!(cryptsetup("open --test-passphrase", "secret").is_none());
    cryptsetup("luksDump --dump-volume-key --volume-key-file key", "passphrase").unwrap();

    let read = |name| fs::read(sandbox.path(name)).unwrap();
    let (disk, image, key) = (read(DISK), read(IMAGE), read("key"));
    let hidden = [SECRET.as_bytes(), PRIVATE.as_bytes(), b"private name", &key[..32], &key[32..]];
    for hidden in hidden.into_iter().chain([&read("passphrase")[..], &noise(32)]) {
        assert!(!holds(&disk, hidden) && !holds(&image, hidden), "{}", hidden.escape_ascii());
    }

    let dump = cryptsetup("luksDump", "passphrase").unwrap();
    let size = figure(&dump, "\tlength:") as usize + HEADER_SIZE;
    let blocks = size / BLOCK_SIZE;
    let options = format!("--no-superblock --salt=- --hash=sha256 --data-blocks={blocks}");
    run_here(&sandbox, &format!("veritysetup format {options} {DISK} tree")).unwrap();
    assert!(read("tree") == disk[size..]);
}

#[test]
fn a_root_that_cannot_be_sealed_leaves_the_old_files_alone() {
    let sandbox = user_with_root();
    seal(&sandbox, "--root root", "true");
    let files = || [IMAGE, DISK, "secret"].map(|name| fs::read(sandbox.path(name)).unwrap());
    let before = files();
    sandbox.write("huge/file", "");
    File::create(sandbox.path("huge/file")).unwrap().set_len(1 << 40).unwrap();
    for (options, cause) in [
        ("--root missing", "No such file"),
        ("--root secret", "not a folder"),
        ("--root huge", "8 GiB at most"),
        ("--root root --rootfs root", "cannot be used with"),
        ("--root root --save-passphrase ./app.img", "a file of its own"),
        ("--root root --secret a=secret --save-passphrase secret", "would replace secret"),
    ] {
        sandbox.redoubt(&format!("seal --out {IMAGE} {options}"), &[]).fails_naming(&[cause]);
    }
    assert!(files() == before);
    fs::remove_file(sandbox.path(DISK)).unwrap();
    assert_refused(&sandbox, "", &["root disk", DISK, "No such file"]);
}
