//! Moving from the initramfs to another root file system.

use std::env::set_current_dir;
use std::fs::{self, File};
use std::os::unix::fs::chroot;

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::unistd::fchdir;
use redoubt_protocol::guest::{KERNEL_FOLDERS, NEW_ROOT, OWN_FOLDER, OWN_PROGRAMS};

use crate::mounts::{self, NONE, TMP};

/// Makes the file system on [`NEW_ROOT`] the root, with the same mounts as the present one.
///
/// Of the initramfs only [`OWN_FOLDER`] stays in sight, and its programs move there.
pub fn switch_root() -> Result<()> {
    fs::rename("/bin", OWN_PROGRAMS)?;
    let initramfs = File::open("/")?;
    set_current_dir(NEW_ROOT)?;
    mount(Some("."), "/", NONE, MsFlags::MS_MOVE, NONE)?;
    chroot(".")?;

    // For a while, a relative path is in the old root, and an absolute one in the new.
    fchdir(&initramfs)?;
    for folder in KERNEL_FOLDERS {
        bring(folder, MsFlags::MS_MOVE)?;
    }
    make_real_folder("/run")?;
    bring(OWN_FOLDER, MsFlags::MS_BIND)?;
    set_current_dir("/")?;

    make_real_folder(TMP)?;
    mounts::mount_tmp()
}

fn bring(folder: &str, how: MsFlags) -> Result<()> {
    make_real_folder(folder)?;
    mount(Some(folder.trim_start_matches('/')), folder, NONE, how, NONE)
        .with_context(|| format!("cannot mount {folder}"))
}

/// A link in the user's files would send a mount elsewhere.
fn make_real_folder(path: &str) -> Result<()> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.is_dir() => Ok(()),
        Ok(_) => fs::remove_file(path).and_then(|()| fs::create_dir(path)),
        Err(_) => fs::create_dir(path),
    }
    .with_context(|| format!("cannot make {path}"))
}
