//! QEMU's stub for gdb, and the script that gives gdb every layer's symbols.

use std::{
    env,
    fs::{self, DirBuilder},
    hash::{BuildHasher, RandomState},
    os::{
        fd::AsRawFd,
        unix::{
            fs::{DirBuilderExt, symlink},
            net::UnixListener,
        },
    },
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::{qemu::Invocation, trust::ROOT_OF_TRUST};

const SOCKET: &str = "socket";
const SCRIPT: &str = "layers.gdb";
/// With what follows it, a socket's path must fit in 107 bytes.
const LONGEST_PARENT: usize = 64;

/// The way to a machine's debugging stub. Only the user who booted the machine can take it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Debugger {
    folder: String,
}

impl Debugger {
    /// The Unix socket that speaks gdb's remote protocol.
    pub fn socket(&self) -> PathBuf {
        Path::new(&self.folder).join(SOCKET)
    }

    /// The shell command that attaches gdb, with the symbols of every layer.
    pub fn command(&self) -> String {
        let folder = &self.folder;
        format!("gdb-multiarch -q -x {folder}/{SCRIPT} -ex 'target remote {folder}/{SOCKET}'")
    }
}

/// The private folder of a [`Debugger`]. It is removed with this value.
pub(crate) struct Stub(pub Debugger);

impl Stub {
    /// Has `qemu` stop at reset and listen for a debugger, which will load these ELF files.
    pub fn attach(qemu: &mut Invocation, symbols: &[PathBuf]) -> Result<Self> {
        let parent = plain_temporary_folder();
        let folder = format!("{parent}/redoubt-gdb-{:016x}", RandomState::new().hash_one(0));
        let failure = || format!("cannot make a socket for gdb in {parent}");
        DirBuilder::new().mode(0o700).create(&folder).with_context(failure)?;
        let this = Self(Debugger { folder });
        this.write_script(symbols).with_context(failure)?;

        let listener = UnixListener::bind(this.0.socket()).with_context(failure)?;
        let socket = format!("socket,id=gdb,fd={},server=on,wait=off", listener.as_raw_fd());
        qemu.launch.inherit(listener.into());
        qemu.option("-chardev", &socket);
        qemu.option("-gdb", "chardev:gdb");
        qemu.launch.command.arg("-S");
        if qemu.anchor.is_some() {
            qemu.option("-global", &format!("{ROOT_OF_TRUST}.debugged=on"));
        }
        Ok(this)
    }

    fn write_script(&self, symbols: &[PathBuf]) -> Result<()> {
        let folder = Path::new(&self.0.folder);
        let mut script = include_str!("layers.gdb").to_owned();
        for (index, file) in symbols.iter().enumerate() {
            // Through a link, so that no user's path meets gdb's syntax.
            let link = folder.join(format!("layer-{index}.elf"));
            symlink(path::absolute(file)?, &link)?;
            let command = if index == 0 { "file" } else { "add-symbol-file" };
            script += &format!("with confirm off -- {command} {}\n", link.display());
        }
        Ok(fs::write(folder.join(SCRIPT), script)?)
    }

    /// Removes the folder, once the machine is off.
    pub fn remove(&self) {
        let _ = fs::remove_dir_all(&self.0.folder);
    }
}

impl Drop for Stub {
    fn drop(&mut self) {
        self.remove();
    }
}

/// The user's temporary folder, unless a shell, gdb or a socket's address would mind its path.
fn plain_temporary_folder() -> String {
    let is_plain = |path: &String| {
        path.starts_with('/')
            && path.len() <= LONGEST_PARENT
            && path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
    };
    env::var("TMPDIR").ok().filter(is_plain).unwrap_or_else(|| "/tmp".to_owned())
}
