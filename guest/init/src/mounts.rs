//! The file systems that every command can count on, and putting away the others.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount, umount};
use redoubt_protocol::guest::OWN_FOLDER;

pub const NONE: Option<&str> = None;
pub const TMP: &str = "/tmp";

/// The type and the place of each file system that is always mounted, in order.
const REQUIRED: [(&str, &str); 5] = [
    ("proc", "/proc"),
    ("sysfs", "/sys"),
    ("devtmpfs", "/dev"),
    ("devpts", "/dev/pts"),
    ("tmpfs", "/dev/shm"),
];

/// The same for those whose place exists only if the kernel has them built in.
const OPTIONAL: [(&str, &str); 2] =
    [("configfs", "/sys/kernel/config"), ("securityfs", "/sys/kernel/security")];

const LINKS: [(&str, &str); 4] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];

pub fn mount_standard() -> Result<()> {
    for (kind, target) in REQUIRED {
        mount_new(kind, target)?;
    }
    for (kind, target) in OPTIONAL {
        if Path::new(target).exists() {
            mount_new(kind, target)?;
        }
    }
    mount_tmp()?;
    for (link, target) in LINKS {
        symlink(target, link).with_context(|| format!("cannot make {link}"))?;
    }
    Ok(())
}

fn mount_new(kind: &str, target: &str) -> Result<()> {
    fs::create_dir_all(target).with_context(|| format!("cannot make {target}"))?;
    mount(Some(kind), target, Some(kind), MsFlags::empty(), NONE)
        .with_context(|| format!("cannot mount {kind} on {target}"))
}

/// A new file system would hide the files that the user added under `/tmp`.
pub fn mount_tmp() -> Result<()> {
    if !fs::read_dir(TMP).is_ok_and(|mut entries| entries.next().is_some()) {
        return mount_new("tmpfs", TMP);
    }
    fs::set_permissions(TMP, Permissions::from_mode(0o1777))?;
    mount(Some(TMP), TMP, NONE, MsFlags::MS_BIND, NONE).context("cannot mount /tmp")
}

/// Unmounts what commands have mounted, newest first. What is still busy becomes read-only, which
/// leaves a disk just as clean.
pub fn unmount_added() {
    let table = fs::read("/proc/mounts").unwrap_or_default();
    for target in added_mounts(&table) {
        let read_only = MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY;
        if let Err(error) = umount(&target).or_else(|_| mount(NONE, &target, NONE, read_only, NONE))
        {
            eprintln!("cannot unmount {}: {error}", target.display());
        }
    }
}

fn added_mounts(table: &[u8]) -> Vec<PathBuf> {
    let mut standard = vec!["/", TMP, OWN_FOLDER];
    standard.extend(REQUIRED.iter().chain(&OPTIONAL).map(|(_, target)| target));
    let mut added = Vec::new();
    let lines = table.split(|&byte| byte == b'\n');
    for target in lines.filter_map(|line| line.split(|&byte| byte == b' ').nth(1)) {
        // A second mount in a standard place is the user's.
        match standard.iter().position(|place| place.as_bytes() == target) {
            Some(index) => drop(standard.swap_remove(index)),
            None => added.push(unescape(target)),
        }
    }
    added.reverse();
    added
}

/// Undoes the octal escapes, such as `\040`, of `/proc/mounts`.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    loop {
        let (byte, rest) = match field {
            [b'\\', a, b, c, rest @ ..] => (((a & 3) << 6) | ((b & 7) << 3) | (c & 7), rest),
            [byte, rest @ ..] => (*byte, rest),
            [] => return OsString::from_vec(path).into(),
        };
        path.push(byte);
        field = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_users_mounts_are_unmounted_newest_first() {
        let table = b"rootfs / rootfs rw 0 0\nproc /proc proc rw 0 0\ntmpfs /tmp tmpfs rw 0 0\n\
            /dev/vda /mnt/my\\040disk ext4 rw 0 0\n/dev/vdb /tmp ext4 rw 0 0\n";
        assert_eq!(added_mounts(table), ["/tmp", "/mnt/my disk"].map(PathBuf::from));
    }
}
