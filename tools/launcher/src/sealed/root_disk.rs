//! Making a sealed image's root disk from a folder, with no root rights.
//!
//! e2fsprogs builds the file system in a file that is only in memory, so no plaintext reaches a
//! disk, however this process ends.

use std::{
    collections::HashSet,
    fs::File,
    io::{BufReader, BufWriter, Read, Write},
    os::unix::{fs::MetadataExt, net::UnixStream},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use redoubt_disk::{BLOCK_SIZE, RootKey};
use redoubt_setup::find_program;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::{Size, process::Launch, walk::walk};

const LARGEST: Size = Size::from_mib(8192);
const BLOCK: u64 = BLOCK_SIZE as u64;
const INODE_SIZE: u64 = 256;
/// ext4's own, and `lost+found`.
const RESERVED_INODES: u64 = 11;
/// No journal and no checksums: the disk is read-only, and dm-verity checks it.
const FEATURES: &str = "none,extent,flex_bg,filetype,sparse_super,large_file,dir_nlink,extra_isize";

/// The file of the root disk of the sealed image at `image`, or at the end of that link.
pub fn root_disk_of(image: &Path) -> PathBuf {
    let target = image.is_symlink().then(|| image.canonicalize().ok()).flatten();
    target.as_deref().unwrap_or(image).with_added_extension("root")
}

/// Writes a disk that holds the files of `folder`, all owned by root, and returns its key.
pub(super) fn make(folder: &Path, disk: impl Write) -> Result<RootKey> {
    let make = || {
        let (blocks, inodes) = room_for(folder)?;
        let plain = File::from(memfd_create("redoubt", MemfdFlags::CLOEXEC)?);
        plain.set_len(blocks * BLOCK)?;
        format(&plain, folder, blocks, inodes)?;
        give_to_root(&plain, inodes)?;
        redoubt_disk::write(BufReader::new(plain), blocks, BufWriter::new(disk))
    };
    make().with_context(|| format!("cannot make a root disk of {}", folder.display()))
}

/// How many blocks and inodes a file system needs for `folder`.
fn room_for(folder: &Path) -> Result<(u64, u64)> {
    let (mut bytes, mut inodes, mut seen) = (0, RESERVED_INODES, HashSet::new());
    walk(folder, |found| {
        let content = match found.metadata {
            file if file.is_dir() => BLOCK,
            file if file.is_file()
                && file.nlink() > 1
                && !seen.insert((file.dev(), file.ino())) =>
            {
                0
            }
            file => file.len(),
        };
        let name = found.path.file_name().unwrap_or_default().len() as u64;
        // Its entry in a folder has 8 bytes more than the name, and blocks of those have gaps.
        bytes += content.next_multiple_of(BLOCK) + INODE_SIZE + 2 * (name + 8);
        inodes += 1;
        ensure!(bytes <= LARGEST.bytes(), "the files may take {LARGEST} at most");
        Ok(true)
    })?;
    // The rest is for bitmaps, extent trees and copies of the superblock.
    Ok((bytes / BLOCK + bytes / BLOCK / 50 + 256, inodes))
}

fn format(plain: &File, folder: &Path, blocks: u64, inodes: u64) -> Result<()> {
    let mut mke2fs = Launch::new(program("mke2fs")?);
    let device = mke2fs.inherit(plain.try_clone()?.into());
    // It rounds the inodes of each group of 32,768 blocks down.
    let inodes = inodes + 32 * (blocks / 32_768 + 1);
    let options = format!(
        "-q -F -t ext4 -O {FEATURES} -E no_copy_xattrs -m 0 -b {BLOCK} -I {INODE_SIZE} -N {inodes}"
    );
    mke2fs.command.args(options.split(' ')).arg("-d").arg(folder.canonicalize()?);
    mke2fs.command.args([device, blocks.to_string()]);
    run(mke2fs).map(drop)
}

/// `mke2fs` copies each file's owner. It uses the inodes in order, so no name is needed here.
fn give_to_root(plain: &File, inodes: u64) -> Result<()> {
    let commands = (1..=inodes).map(|n| format!("sif <{n}> uid 0\nsif <{n}> gid 0\n"));
    let mut debugfs = Launch::new(program("debugfs")?);
    let script = debugfs.file(commands.collect::<String>().as_bytes())?;
    let device = debugfs.inherit(plain.try_clone()?.into());
    debugfs.command.args(["-w", "-f", &script, &device]);
    // It echoes each command, and its status is 0 even if one fails.
    let messages = run(debugfs)?;
    let complaint = messages.lines().find(|line| !line.starts_with("debugfs"));
    ensure!(complaint.is_none(), "debugfs failed: {}", complaint.unwrap_or_default());
    Ok(())
}

/// Returns all that the program printed.
fn run(launch: Launch) -> Result<String> {
    let (mut ours, theirs) = UnixStream::pair()?;
    let child = launch.spawn(theirs)?;
    let mut messages = Vec::new();
    ours.read_to_end(&mut messages)?;
    let messages = String::from_utf8_lossy(&messages).into_owned();
    ensure!(child.wait().success(), "e2fsprogs failed: {}", messages.trim());
    Ok(messages)
}

fn program(name: &str) -> Result<PathBuf> {
    find_program(name).with_context(|| format!("{name} is missing: install e2fsprogs"))
}
