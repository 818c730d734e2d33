//! The files of vendors, machines and owners. Making a machine takes swtpm, but no QEMU.

mod formats;
mod keys;
mod machines;

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use redoubt_abi::boot::{Firmware, ROM_SIZE};
use redoubt_identity::Build;
use zerocopy::IntoBytes;

/// A build whose ROM and EL3 are made of `text`.
fn build(text: &str) -> Build {
    let images = [text.as_bytes(), b"the rmm"];
    let mut flash = text.as_bytes().to_vec();
    flash.resize(ROM_SIZE, 0);
    flash.extend([Firmware::describe(images).as_bytes(), images[0], images[1]].concat());
    Build::parse(&flash).unwrap()
}

/// The mode and content of everything from `path` down.
fn tree(path: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let mode = path.metadata().unwrap().mode() & 0o7777;
    let mut found = BTreeMap::from([(path.to_owned(), (mode, fs::read(path).unwrap_or_default()))]);
    for entry in fs::read_dir(path).into_iter().flatten() {
        found.extend(tree(&entry.unwrap().path()));
    }
    found
}

fn is_private(path: &Path) -> bool {
    tree(path).iter().all(|(path, (mode, _))| *mode == if path.is_dir() { 0o700 } else { 0o600 })
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// Requires that `attempt` fails, names `cause`, and changes nothing from `path` down.
#[track_caller]
fn assert_refused<T>(
    path: &Path,
    cause: &str,
    attempt: impl FnOnce() -> anyhow::Result<T>,
) -> String {
    let before = tree(path);
    let error = format!("{:#}", attempt().err().unwrap_or_else(|| panic!("no {cause:?}")));
    assert!(error.contains(cause) && error.contains(path.to_str().unwrap()), "{error}");
    assert!(tree(path) == before, "something changed before: {error}");
    error
}
