//! The host's swap, on the disk that `--host-swap` gives the machine.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::{NixPath, libc};
use redoubt_protocol::host::SWAP_SERIAL;

const DISK: &str = "/dev/vda";
const SERIAL_FILE: &str = "/sys/block/vda/serial";

const PAGE_SIZE: usize = 4096;

/// Formats the disk and swaps to it, if the machine has one.
pub fn turn_on() -> Result<()> {
    if !fs::read_to_string(SERIAL_FILE).is_ok_and(|serial| serial == SWAP_SERIAL) {
        return Ok(());
    }
    format().context("cannot format the swap disk")?;
    // SAFETY: the path ends with a NUL, and outlives the call.
    let result = DISK.with_nix_path(|path| unsafe { libc::swapon(path.as_ptr(), 0) })?;
    Errno::result(result).map(drop).context("cannot turn the swap on")
}

/// Writes Linux's `union swap_header`.
fn format() -> Result<()> {
    const VERSION_AT: usize = 1024;
    const VERSION: u32 = 1;
    const MAGIC: &[u8] = b"SWAPSPACE2";

    let mut disk = File::options().write(true).open(DISK)?;
    let pages = u32::try_from(disk.seek(SeekFrom::End(0))? / PAGE_SIZE as u64)?;
    let fields = [VERSION, pages.saturating_sub(1)].map(u32::to_ne_bytes).concat();
    let mut header = [0; PAGE_SIZE];
    header[VERSION_AT..][..fields.len()].copy_from_slice(&fields);
    header[PAGE_SIZE - MAGIC.len()..].copy_from_slice(MAGIC);
    disk.write_all_at(&header, 0)?;
    Ok(disk.sync_all()?)
}
