//! The file in which a traced machine records its calls.

use std::{
    fs::{File, TryLockError},
    io::{ErrorKind, Write},
    os::unix::fs::OpenOptionsExt,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use redoubt_abi::trace::{FORMAT, MAGIC};
use serde::{Deserialize, Serialize};

use crate::{qemu::Invocation, trust::ROOT_OF_TRUST};

/// Where a trace goes. The machine's boot replaces what is there. `redoubt-trace` reads it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceFile(#[serde(with = "crate::wire::path")] PathBuf);

impl TraceFile {
    /// The regular file at `path`, which need not exist yet.
    pub fn new(path: impl AsRef<Path>) -> Result<Self> {
        // It gets one spelling, which means the same in a supervisor.
        let path = path::absolute(path)?;
        let resolved = match (path.metadata(), path.parent().zip(path.file_name())) {
            (Err(error), Some((folder, name))) if error.kind() == ErrorKind::NotFound => {
                folder.canonicalize().context("its folder is missing")?.join(name)
            }
            (found, _) => {
                ensure!(found?.is_file(), "a trace can go only to a regular file");
                path.canonicalize()?
            }
        };
        Ok(Self(resolved))
    }

    /// Its path.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Starts the file, and connects it to the trace port. QEMU writes each record at once, so
    /// none is lost however the machine ends.
    pub(crate) fn attach(&self, qemu: &mut Invocation) -> Result<()> {
        let file = self.start().with_context(|| format!("cannot trace to {}", self.0.display()))?;
        let path = qemu.launch.inherit(file.into());
        qemu.option("-chardev", &format!("file,id=trace,path={path},append=on"));
        qemu.option("-global", &format!("{ROOT_OF_TRUST}.trace=trace"));
        Ok(())
    }

    /// The file stays locked for as long as QEMU has it.
    fn start(&self) -> Result<File> {
        let mut file = File::options().append(true).create(true).mode(0o600).open(&self.0)?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            bail!("a machine that is up uses that file");
        }
        file.set_len(0)?;
        file.write_all([MAGIC, FORMAT.to_le_bytes()].as_flattened())?;
        Ok(file)
    }
}
