//! Keeping apart what `seal` packs, what it must hide, and what it writes.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{self, Path},
};

use anyhow::{Result, ensure};
use redoubt_launcher::{GuestOptions, Root, SealOptions, root_disk_of};

/// Refuses to give away a secret or the owner's `key`, and to write over or into an input.
pub fn check(guest: &GuestOptions, options: &SealOptions, key: &Path, image: &Path) -> Result<()> {
    let (rootfs, root) = match &guest.root {
        Some(Root::Files(path)) => (Some(path), None),
        Some(Root::Disk(path)) => (None, Some(path)),
        None => (None, None),
    };
    let added = guest.additions.iter().map(|addition| &addition.source);
    let plain = added.chain(rootfs).chain(&guest.kernel).chain(&guest.initrd);
    let packed = plain.clone().chain(root);
    let secrets = options.secrets.iter().map(|secret| &secret.file);

    for source in packed.clone() {
        ensure!(
            !is_within(key, source),
            "the owner's key {} would be packed with {}: keep it elsewhere",
            key.display(),
            source.display()
        );
    }
    for source in plain.filter(|_| !options.encrypt_kernel) {
        for secret in secrets.clone() {
            ensure!(
                !is_within(secret, source),
                "the secret {} would also be packed unencrypted with {}: keep it elsewhere, or \
                give --encrypt-kernel",
                secret.display(),
                source.display()
            );
        }
    }

    let disk = root.map(|_| root_disk_of(image));
    let outputs = [
        ("out", Some(image)),
        ("root", disk.as_deref()),
        ("save-passphrase", options.passphrase_file.as_deref()),
    ];
    for input in packed.chain(secrets).chain(&guest.disks).map(AsRef::as_ref).chain([key]) {
        for (option, output) in outputs {
            let Some(output) = output else { continue };
            let (from, to) = (input.display(), output.display());
            ensure!(!is_same_file(output, input), "--{option} would replace {from}");
            ensure!(
                !is_within(output, input),
                "--{option} would write {to} among the files of {from}, which are sealed: write \
                it outside that folder"
            );
        }
    }
    Ok(())
}

/// Whether `file`, which may not exist yet, is `source` or lies below it, by whatever links.
fn is_within(file: &Path, source: &Path) -> bool {
    let folder = || path::absolute(file).ok()?.parent()?.canonicalize().ok();
    let place = file.canonicalize().ok().or_else(folder);
    place.is_some_and(|place| place.ancestors().any(|above| is_same_file(above, source)))
}

pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let identify = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identify(one).is_some_and(|file| identify(other) == Some(file))
}
