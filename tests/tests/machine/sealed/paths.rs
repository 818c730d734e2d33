//! What `seal` packs, what it hides and what it writes must stay apart.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;

use super::root_disk::{DISK, user_with_root};
use super::{IMAGE, SECRET, holds, seal, user};
use crate::sandbox::Sandbox;

#[track_caller]
fn refused(sandbox: &Sandbox, options: &str, cause: &[&str]) {
    sandbox.redoubt(&format!("seal --out {IMAGE} {options}"), &[]).fails_naming(cause);
    assert!(!sandbox.path(IMAGE).exists());
}

#[test]
fn neither_a_secret_nor_the_owners_key_is_packed_with_the_guests_files() {
    let sandbox = user();
    sandbox.write("app/tls/key.pem", SECRET);
    symlink("app", sandbox.path("alias")).unwrap();
    symlink("app/tls/key.pem", sandbox.path("link")).unwrap();
    for source in ["--add app", "--add alias:/srv", "--add app/tls/key.pem", "--rootfs app"] {
        for file in ["app/tls/key.pem", "./alias/tls/../tls/key.pem", "link"] {
            let options = format!("{source} --secret key={file}");
            refused(&sandbox, &options, &[file, "unencrypted", "--encrypt-kernel"]);
        }
    }
    for source in ["--add app", "--add app --encrypt-kernel", "--rootfs app", "--root alias"] {
        refused(&sandbox, &format!("{source} --key app/owner.key"), &["owner's key", "packed"]);
    }
    refused(&sandbox, "--add .", &["owner's key", "redoubt/owner.key"]);

    for source in ["--add app --encrypt-kernel", "--root app"] {
        seal(&sandbox, &format!("{source} --secret key=app/tls/key.pem"), "true");
        assert!(!holds(&fs::read(sandbox.path(IMAGE)).unwrap(), SECRET));
    }
}

#[test]
fn no_output_of_seal_replaces_or_becomes_an_input() {
    let sandbox = user_with_root();
    sandbox.write("app/server", "a program");
    symlink("app/server", sandbox.path("link")).unwrap();
    for options in [
        "--add app --out app/server",
        "--add app --out link",
        "--add app --out app/new.img",
        "--rootfs app --out app/new.img",
        "--root root --out root/etc/new.img",
        "--root root --save-passphrase root/passphrase",
        "--root root --add app --save-passphrase app/passphrase",
    ] {
        refused(&sandbox, options, &["among the files of", "outside that folder"]);
    }
    let mut inside = sandbox.command("seal --root . --out app.img", &[]);
    let output = inside.current_dir(sandbox.path("app")).output().unwrap();
    assert!(holds(&output.stderr, "outside that folder"), "{output:?}");
    assert_eq!(fs::read_dir(sandbox.path("app")).unwrap().count(), 1);
    assert_eq!(fs::read(sandbox.path("app/server")).unwrap(), b"a program");

    // Beside the inputs is fine, also under a name that starts with theirs.
    seal(&sandbox, "--root app --save-passphrase app.passphrase", "true");
    seal(&sandbox, "--add app/server --out app/new.img", "true");
}

#[test]
fn an_image_that_cannot_be_written_leaves_the_old_disk_and_passphrase() {
    let sandbox = user();
    sandbox.write("root/file", "");
    let line = format!("seal --root root --save-passphrase passphrase --out {IMAGE}");
    sandbox.redoubt(&line, &[]).success();
    let files = || [DISK, IMAGE, "passphrase"].map(|name| fs::read(sandbox.path(name)).unwrap());
    let before = files();

    // There is room for the disk, and not for the image.
    let room = before[0].len() as u64;
    let mut again = sandbox.command(&line, &[]);
    // SAFETY: the hook makes two system calls, and touches no memory but its own.
    unsafe {
        again.pre_exec(move || {
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: room, rlim_max: room });
            Ok(())
        });
    }
    let output = again.output().unwrap();
    assert!(holds(&output.stderr, "cannot write the image"), "{output:?}");
    assert!(output.status.code() == Some(125) && files() == before);

    sandbox.redoubt(&line, &[]).success();
    assert!(files().iter().zip(&before).all(|(new, old)| new != old));
}
