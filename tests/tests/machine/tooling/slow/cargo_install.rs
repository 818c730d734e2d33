//! `cargo install --git`, and another project's program that depends on the launcher.
//!
//! The user starts with a Rust toolchain and with QEMU, Linux and BusyBox in the cache. They cannot
//! use the checkout's compiled crates, which Cargo ties to their paths. So the home lasts from run
//! to run, in the folder for temporary files, and keeps its own.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::geteuid;

use super::user::User;
use crate::sandbox::images;
use crate::tooling::{checkout, exits, finding, json, success};

const TARGETS: [&str; 2] = ["aarch64-unknown-linux-gnu", "aarch64-unknown-none-softfloat"];

/// Hides the libraries' headers, as if their packages were not installed.
const NO_LIBRARIES: &str = "PKG_CONFIG_PATH= PKG_CONFIG_LIBDIR=/none";

/// Removes all of an earlier run but compiled crates, and of those Redoubt's own.
const FORGET: &str = "rm -rf repository project mine .local .cargo/bin .cargo/git .cargo/.crates* \
    .cache/redoubt/v1/results target/release/*/*redoubt* target/release/.fingerprint/redoubt*";

const SET_UP: &str = r#"mkdir -p .cache/redoubt/v1 repository project/src
    cp -r "$GIVEN/results" .cache/redoubt/v1
    cd repository
    tar -xf "$GIVEN/source.tar"
    git init --quiet; git add --all
    git -c user.name=Tester -c user.email=tester@example.com commit --quiet --message=Source"#;

/// These only make compiling quicker.
const SETTINGS: &str =
    r#"export CARGO_TARGET_DIR="$HOME/target" CARGO_PROFILE_RELEASE_OPT_LEVEL=0"#;
const INSTALL: &str = r#"cargo install --git "file://$HOME/repository" redoubt"#;

const BUILD_PROJECT: &str = r#"cd project
    cp ../repository/tools/launcher/examples/realm.rs src/main.rs
    cat > Cargo.toml <<END
    [package]
    name = "project"
    edition = "2024"
    [dependencies]
    anyhow = "1"
    redoubt-launcher = { git = "file://$HOME/repository" }
END
    cargo build --release"#;

#[test]
fn an_installed_redoubt_runs_a_realm_with_every_checkout_gone() {
    let (folder, _turn) = lasting_folder();
    let user = User::new(&folder);
    give_rust_and_results(&user);
    let pack = r#"git ls-files --cached --others --exclude-standard -z |
        tar --create --null --ignore-failed-read --files-from=- --file "$1"; chmod 644 "$1""#;
    let mut shell = Command::new("sh");
    shell.args(["-ec", pack, "sh"]).arg(user.given.join("source.tar"));
    success(shell.current_dir(checkout()));

    user.run(&[FORGET, SET_UP].join("\n"));
    let (_, message) =
        exits(101, &mut user.shell(&format!("{SETTINGS}\n{NO_LIBRARIES} {INSTALL}")));
    assert!(message.contains("install") && message.contains(" libtss2-dev"), "{message}");
    user.run(&[SETTINGS, INSTALL, BUILD_PROJECT].join("\n"));
    user.run("rm -rf repository project .cargo/git");

    let images = || finding(&json(&user.run("redoubt doctor --json")), "images")["detail"].clone();
    assert!(images().to_string().contains("first use"));

    // Nothing is built yet, so a user who lacks a library learns what to install.
    let (_, message) = exits(125, &mut user.shell(&format!("{NO_LIBRARIES} redoubt run -- true")));
    assert!(message.contains("install") && message.contains(" libglib2.0-dev"), "{message}");

    // The variables are what another project's `cargo test` might hand to its runner.
    let first = "cd /; CARGO_BUILD_TARGET=none RUSTFLAGS=--wrong redoubt run -- uname -m";
    assert_eq!(user.run(first), "aarch64\n");
    assert_eq!(images(), user.run("redoubt images").trim_end());

    let pal = "redoubt pal new mine; redoubt pal build mine; redoubt pal run mine -- you";
    assert!(user.run(pal).contains("Hello, you."));

    // From now on there is no need of Rust, nor of anything in the cache but the images.
    fs::remove_dir_all(&user.given).unwrap();
    user.run("cd .cache/redoubt/v1/results; rm -r qemu-* linux-*");
    let later = exits(0, &mut user.shell("cd /usr; redoubt run -- echo again"));
    assert_eq!(later, ("again\n".into(), String::new()));
    let (stdout, stderr) = exits(0, &mut user.shell("target/release/project echo library"));
    assert_eq!(stdout, "library\n");
    assert!(stderr.ends_with(&user.run("redoubt measure")), "{stderr}");
    user.run(FORGET);
}

/// A folder that nobody else has made, and the lock that keeps two runs of this test apart.
fn lasting_folder() -> (PathBuf, File) {
    let me = geteuid().as_raw();
    let folder = std::env::temp_dir().join(format!("redoubt-install-test-{me}"));
    let _ = fs::create_dir(&folder);
    let found = folder.symlink_metadata().unwrap();
    assert!(found.is_dir() && found.uid() == me, "{} is another user's", folder.display());
    let lock = File::open(&folder).unwrap();
    lock.lock().unwrap();
    (folder, lock)
}

/// The toolchain gets both targets, as it does from rustup.
fn give_rust_and_results(user: &User) {
    let toolchain = success(Command::new("rustc").arg("--print=sysroot"));
    for part in ["bin", "lib"] {
        user.give(&Path::new(toolchain.trim_end()).join(part), &format!("rust/{part}"));
    }
    let built = [images().qemu(), images().kernel()].map(|file| file.canonicalize().unwrap());
    let built = built.each_ref().map(|file| file.parent().unwrap());
    let results = fs::read_dir(built[0].parent().unwrap()).unwrap();
    let mut results: Vec<_> = results.map(|entry| entry.unwrap().path()).collect();
    results.sort_by_key(|result| result.metadata().map_or(0, |found| -found.mtime()));
    for result in results {
        let name = result.file_name().unwrap().to_str().unwrap();
        if built.contains(&&*result) || name.contains("busybox-") {
            user.give(&result, &format!("results/{name}"));
        }
        for target in TARGETS.iter().filter(|target| name.starts_with(&format!("{target}-"))) {
            let library = format!("lib/rustlib/{target}");
            if !user.given.join("rust").join(&library).exists() && fits_rustc(&result, target) {
                user.give(&result.join(&library), &format!("rust/{library}"));
            }
        }
    }
}

/// Whether a standard library in the cache is that of today's compiler.
fn fits_rustc(sysroot: &Path, target: &str) -> bool {
    let script = r#"echo '#![no_std]' |
        rustc --crate-type=lib --emit=mir -o - --target "$1" --sysroot "$2" -"#;
    let rustc = Command::new("sh").args(["-c", script, "sh", target]).arg(sysroot).output();
    rustc.unwrap().status.success()
}
