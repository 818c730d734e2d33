//! Building the images from the source that this program carries.
//!
//! The source is unpacked into the cache, and its own xtask does the rest. So an installed program
//! shares QEMU and Linux with the user's checkouts, and an upgrade rebuilds only what changed.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result, ensure};

use crate::{cache, files, find_program, path_from_env, tether};

/// Each file's path in the workspace, and its content.
type Source = [(&'static str, &'static [u8])];

static SOURCE: &Source = include!(concat!(env!("OUT_DIR"), "/source.rs"));

/// Cargo's variables that say how to get crates. Its others are about the caller's own project.
const USERS_SETTINGS: &[&str] =
    &["CARGO_HOME", "CARGO_BUILD_JOBS", "CARGO_HTTP_", "CARGO_NET_", "CARGO_REGISTR"];

/// Where this program's images are or will be, or `None` if it carries no source.
pub fn images_folder() -> Result<Option<PathBuf>> {
    if SOURCE.is_empty() {
        return Ok(None);
    }
    let name = concat!("results/images-", env!("SOURCE_HASH"));
    Ok(Some(cache::of_user()?.join(cache::VERSION).join(name)))
}

/// The same, after building them if they are not there.
pub fn images() -> Result<Option<PathBuf>> {
    let Some(images) = images_folder()? else { return Ok(None) };
    cache::hold_results();
    if !images.exists() {
        let cache = cache::of_user()?;
        let _building = cache::hold_for_building(&cache)?;
        build(&cache, &images).context("cannot build Redoubt's images")?;
        cache::hold_results();
    }
    Ok(Some(images))
}

fn build(cache: &Path, images: &Path) -> Result<()> {
    let work = cache.join(cache::VERSION).join("work/installed");
    let _turn = wait_for_turn(&work)?;
    if images.exists() {
        return Ok(());
    }
    ensure!(
        find_program("cargo").is_some(),
        "there is no `cargo` in PATH: get Rust from https://rustup.rs"
    );
    eprintln!("redoubt: building this version's images in {}, once", cache.display());
    let (source, draft) = (work.join("source"), images.with_file_name("images.draft"));
    unpack(SOURCE, &source)?;
    files::remove(&draft)?;

    let mut xtask = cargo(cache)?;
    xtask.args(["run", "--quiet", "--locked", "--package=xtask", "--", "build", "--into"]);
    xtask.arg(&draft).current_dir(source).env("CARGO_TARGET_DIR", work.join("target"));
    let status = tether::run(xtask.stdout(io::stderr()))?;
    ensure!(status.success(), "the build ended with {status}. `redoubt doctor` may tell more");
    files::rename(&draft, images)
}

fn wait_for_turn(work: &Path) -> Result<File> {
    files::make_folder(work)?;
    let lock = File::open(work)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => {
            eprintln!("redoubt: waiting for another redoubt that is building images");
            lock.lock()?;
        }
        locked => locked?,
    }
    Ok(lock)
}

/// Cargo as from a new shell, also when this program runs under another project's `cargo test`.
fn cargo(cache: &Path) -> Result<Command> {
    let mut cargo = Command::new("cargo");
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let is_setting = USERS_SETTINGS.iter().any(|start| name.starts_with(start));
        let chooses_compiler = ["RUSTC", "RUSTFLAGS", "RUSTUP_TOOLCHAIN"].contains(&&*name);
        if chooses_compiler || name.starts_with("CARGO") && !is_setting {
            cargo.env_remove(name);
        } else if name.starts_with("REDOUBT_") && name.ends_with("_SOURCE") {
            // The build has another working directory.
            cargo.envs(path_from_env(&name)?.map(|folder| (&name, folder)));
        }
    }
    cargo.env(cache::VARIABLE, cache);
    Ok(cargo)
}

/// Makes `root` hold exactly `source`. A file that is the same already keeps its time, so Cargo
/// does not compile it again.
fn unpack(source: &Source, root: &Path) -> Result<()> {
    prune(source, root, root)?;
    source.iter().try_for_each(|(name, content)| files::write(&root.join(name), content))
}

fn prune(source: &Source, root: &Path, folder: &Path) -> Result<()> {
    for path in files::list(folder, "")? {
        let name = path.strip_prefix(root)?;
        match source.iter().map(|file| Path::new(file.0)).find(|file| file.starts_with(name)) {
            Some(file) if file == name && path.is_file() => {}
            Some(file) if file != name && path.is_dir() => prune(source, root, &path)?,
            _ => files::remove(&path)?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upgrade_rewrites_only_what_changed_and_leaves_nothing_of_the_old() {
        let root = tempfile::tempdir().unwrap();
        let path = |name| root.path().join(name);
        let old: &Source = &[("a/same", b"1"), ("a/new", b"1"), ("a/gone", b"1"), ("b/c", b"1")];
        unpack(old, root.path()).unwrap();
        let long_ago = std::time::UNIX_EPOCH;
        File::open(path("a/same")).unwrap().set_modified(long_ago).unwrap();

        unpack(&[("a/same", b"1"), ("a/new", b"2"), ("b", b"2")], root.path()).unwrap();
        assert_eq!(files::list(&path("a"), "").unwrap(), [path("a/new"), path("a/same")]);
        assert!(files::holds(&path("a/new"), "2") && files::holds(&path("b"), "2"));
        assert_eq!(path("a/same").metadata().unwrap().modified().unwrap(), long_ago);
    }

    #[test]
    fn a_debug_build_in_the_checkout_carries_nothing_that_an_edit_would_outdate() {
        assert_eq!(images_folder().unwrap(), None);
    }
}
