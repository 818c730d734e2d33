//! Owners and vendors.

use std::{collections::BTreeSet, fs, os::unix::fs::symlink, path::Path, thread};

use redoubt_identity::{Owner, Vendor};
use tempfile::TempDir;

use crate::{assert_refused, is_private, set_mode, tree};

fn owner(path: &Path) -> anyhow::Result<[u8; 32]> {
    Owner::open(Some(path)).map(|owner| owner.public_key())
}

fn vendor(path: &Path) -> anyhow::Result<[u8; 32]> {
    Vendor::open(Some(path)).map(|vendor| vendor.signer())
}

#[test]
fn racing_first_uses_get_one_private_key_that_lasts() {
    for open in [owner, vendor] {
        let home = TempDir::new().unwrap();
        let path = home.path().join("new/folders/first");
        let keys: BTreeSet<_> = thread::scope(|scope| {
            let racers = [(); 8].map(|()| scope.spawn(|| open(&path).unwrap()));
            racers.map(|racer| racer.join().unwrap()).into()
        });
        assert_eq!(keys, [open(&path).unwrap()].into());
        assert!(!keys.contains(&open(&path.with_file_name("second")).unwrap()));
        assert!(is_private(&home.path().join("new")));
    }
}

#[test]
fn a_key_that_others_can_read_is_made_private() {
    for open in [owner, vendor] {
        let home = TempDir::new().unwrap();
        let path = home.path().join("it");
        let key = open(&path).unwrap();
        tree(&path).keys().for_each(|path| set_mode(path, 0o755));
        assert!(!is_private(&path));
        assert_eq!(open(&path).unwrap(), key);
        assert!(is_private(&path));
    }
}

#[test]
fn no_cut_or_changed_key_is_used_replaced_or_quoted() {
    let home = TempDir::new().unwrap();
    let path = home.path().join("key");
    owner(&path).unwrap();
    let whole = fs::read(&path).unwrap();
    let secret = str::from_utf8(&whole[27..43]).unwrap();
    // The last byte is only the end of the line.
    for at in 0..whole.len() - 1 {
        let mut changed = whole.clone();
        changed[at] ^= 1;
        for content in [&whole[..at], &changed] {
            fs::write(&path, content).unwrap();
            let error = assert_refused(&path, "key", || owner(&path));
            assert!(!error.contains(secret), "{error}");
        }
    }
}

#[test]
fn what_is_no_key_of_ours_is_refused_untouched() {
    let home = TempDir::new().unwrap();
    let path = |name| home.path().join(name);
    vendor(&path("vendor")).unwrap();
    fs::write(path("newer"), "redoubt owner key 2\n").unwrap();
    fs::write(path("notes"), "notes").unwrap();
    set_mode(&path("notes"), 0o644);
    for (name, cause) in [
        ("newer", "format 2"),
        ("notes", "no Redoubt owner key"),
        ("vendor/key", "no Redoubt owner key"),
        ("vendor", "Is a directory"),
    ] {
        assert_refused(&path(name), cause, || owner(&path(name)));
    }
    symlink("unmounted/key", path("link")).unwrap();
    assert!(owner(&path("link")).is_err() && path("link").is_symlink());

    fs::write(path("vendor/key"), "redoubt vendor key 1\n").unwrap();
    assert_refused(&path("vendor"), "damaged", || vendor(&path("vendor")));
    fs::remove_file(path("vendor/key")).unwrap();
    assert_refused(&path("vendor"), "holds no vendor's key", || vendor(&path("vendor")));
}

#[test]
fn a_key_that_was_half_written_is_made_again() {
    let home = TempDir::new().unwrap();
    fs::write(home.path().join("key.new"), "redoubt ven").unwrap();
    assert_eq!(vendor(home.path()).unwrap(), vendor(home.path()).unwrap());
    assert!(is_private(home.path()) && !home.path().join("key.new").exists());
}
