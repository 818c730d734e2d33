//! The root in which commands run: the initramfs, the user's `--rootfs`, or a sealed root disk.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::libc;
use nix::mount::{MsFlags, mount};
use redoubt_disk::{BLOCK_SIZE, HEADER_SIZE, RootKey};
use redoubt_protocol::guest::NEW_ROOT;
use zeroize::Zeroizing;

use crate::mapper::{Access, Device};
use crate::sealed;

const DISK: &str = "/dev/vda";
/// The disk's file system, which is the overlay's lower layer.
const LOWER: &str = "/mnt/lower";
/// The overlay's own scratch folder.
const WORK: &str = "/mnt/work";

/// Makes the guest's own root the root, if it has one. After a failure no command may run.
pub fn enter() -> Result<()> {
    let key = sealed::path(RootKey::NAME);
    if key.exists() {
        let device = unlock(&key).context("the root disk is refused")?;
        mount_overlay(&device).context("cannot mount the root disk")?;
    } else if Path::new(NEW_ROOT).exists() {
        mount(Some(NEW_ROOT), NEW_ROOT, None::<&str>, MsFlags::MS_BIND, None::<&str>)?;
    } else {
        return Ok(());
    }
    redoubt_init::switch_root().context("cannot enter the root file system")
}

/// Returns the device that has the disk's file system, verified and decrypted.
fn unlock(key: &Path) -> Result<String> {
    let key = RootKey::decode(&Zeroizing::new(fs::read(key)?))?;
    // Through the page cache this takes longer, and reads on far beyond the header.
    let disk = File::options().read(true).custom_flags(libc::O_DIRECT).open(DISK);
    let mut disk = disk.with_context(|| format!("cannot open {DISK}"))?;
    // The host could answer a second read with another header, so there is only this one.
    let mut buffer = vec![0; BLOCK_SIZE + HEADER_SIZE];
    let aligned = buffer.as_ptr().align_offset(BLOCK_SIZE);
    let header = &mut buffer[aligned..][..HEADER_SIZE];
    disk.read_exact(header).context("it is truncated: cannot read its LUKS2 header")?;
    let size = disk.seek(SeekFrom::End(0))?;

    let verified = Device::create("root-verified")?;
    let crypt_table = key.crypt_table(header, verified.path())?;
    ensure!(size >= key.disk_size(), "it is truncated, to {size} of {} bytes", key.disk_size());
    verified.load(&key.verity_table(DISK), Access::ReadOnly)?;
    let plain = Device::create("root")?;
    plain.load(&crypt_table, Access::ReadOnly)?;
    Ok(plain.path().to_owned())
}

/// The upper layer is in the initramfs, a tmpfs. It starts with what `--add` brought.
fn mount_overlay(device: &str) -> Result<()> {
    [LOWER, WORK, NEW_ROOT].into_iter().try_for_each(fs::create_dir_all)?;
    mount(Some(device), LOWER, Some("ext4"), MsFlags::MS_RDONLY, None::<&str>)?;
    let layers = format!("lowerdir={LOWER},upperdir={NEW_ROOT},workdir={WORK},redirect_dir=on");
    Ok(mount(Some("overlay"), NEW_ROOT, Some("overlay"), MsFlags::empty(), Some(&*layers))?)
}
