//! The file behind the host's swap disk.

use std::{
    env,
    fs::File,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use redoubt_protocol::host::SWAP_SERIAL;
use rustix::{
    fs::{FallocateFlags, fallocate},
    io::Errno,
};

use crate::{Size, qemu::Invocation};

/// Gives the machine a disk of `size`, which lasts as long as QEMU does.
pub(crate) fn attach(qemu: &mut Invocation, size: Size) -> Result<()> {
    // /tmp is often in memory, which would defeat the purpose.
    let folder = env::var_os("TMPDIR").filter(|folder| !folder.is_empty());
    let folder = folder.map_or_else(|| "/var/tmp".into(), PathBuf::from);
    let file = nameless_file(&folder, size).with_context(|| {
        format!("cannot make {size} of swap in {} (TMPDIR names another folder)", folder.display())
    })?;
    let path = qemu.launch.inherit(file.into());
    // Nothing in it outlives the machine, so flushes would be wasted.
    qemu.option("-drive", &format!("if=none,id=swap,format=raw,cache=unsafe,file={path}"));
    qemu.option("-device", &format!("virtio-blk-device,drive=swap,serial={SWAP_SERIAL}"));
    Ok(())
}

fn nameless_file(folder: &Path, size: Size) -> Result<File> {
    let file = tempfile::Builder::new().prefix("redoubt-swap").tempfile_in(folder)?.into_file();
    // A disk that fills up later would leave the host unable to keep its promises.
    match fallocate(&file, FallocateFlags::empty(), 0, size.bytes()) {
        Err(Errno::OPNOTSUPP) => file.set_len(size.bytes())?,
        allocated => allocated?,
    }
    Ok(file)
}
