//! The machine's memory chips: the engine in front of them, and the file behind them.

use std::{
    fs::{File, OpenOptions, TryLockError},
    io,
    os::unix::{fs::OpenOptionsExt, process::ExitStatusExt},
    path::{self, Path, PathBuf},
    process::ExitStatus,
};

use anyhow::{Context, Result, bail, ensure};
use rustix::{fs::OFlags, process::Signal};
use serde::{Deserialize, Serialize};

use crate::{Size, qemu::Invocation};

const ENGINE: &str = "redoubt-memory-engine";
/// QEMU's status when the engine has halted the machine, and what it prints before the address.
const HALTED: (i32, &str) = (125, "memory integrity failure in the firmware's page at ");

/// What protects a machine's DRAM, and what shows it. By default nothing does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dram {
    /// Whether the memory-encryption engine is on. That takes Redoubt's firmware and QEMU.
    pub encrypted: bool,
    /// The file that holds it.
    pub file: Option<DramFile>,
}

/// The place of a machine's DRAM. Byte 0 is at address 0x4000_0000.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DramFile(#[serde(with = "crate::wire::path")] PathBuf);

impl DramFile {
    /// Nothing is written there until a machine powers on.
    pub fn new(path: impl AsRef<Path>) -> io::Result<Self> {
        path::absolute(path).map(Self)
    }

    /// Its absolute path.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Makes the file `size` zeros. It stays locked for as long as the result is open.
    fn power_on(&self, size: Size) -> Result<File> {
        // Opening a FIFO or a device must not wait.
        let no_wait = OFlags::NONBLOCK.bits().cast_signed();
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).mode(0o600).custom_flags(no_wait);
        let file = options.open(&self.0)?;
        ensure!(file.metadata()?.is_file(), "it is not a regular file");
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("a machine that is up has it as its DRAM, or as a disk")
            }
            locked => locked?,
        }
        file.set_len(0)?;
        file.set_len(size.bytes())?;
        Ok(file)
    }
}

impl Dram {
    /// Gives the machine `size` of it.
    pub(crate) fn attach(&self, qemu: &mut Invocation, size: Size) -> Result<()> {
        if self.encrypted {
            qemu.option("-device", ENGINE);
        }
        let Some(file) = &self.file else { return Ok(()) };
        let unusable = || format!("cannot use {} as the machine's DRAM", file.0.display());
        let path = qemu.launch.inherit(file.power_on(size).with_context(unusable)?.into());
        let backend = format!("id=dram,mem-path={path},size={},share=on", size.bytes());
        qemu.option("-object", &format!("memory-backend-file,{backend}"));
        qemu.option("-M", "memory-backend=dram");
        Ok(())
    }

    /// Refuses the DRAM of a machine that is `up`, if it lacks what this asks for.
    pub(crate) fn check_against(&self, up: &Self) -> Result<()> {
        const UP: &str = "the machine is already up, and";
        ensure!(up.encrypted || !self.encrypted, "{UP} without --encrypt-memory");
        match (&self.file, &up.file) {
            (Some(_), None) => bail!("{UP} without --dram-file"),
            (Some(wanted), Some(file))
                if wanted.0.canonicalize().ok() != file.0.canonicalize().ok() =>
            {
                bail!("{UP} its DRAM is in {}", file.0.display())
            }
            _ => Ok(()),
        }
    }

    /// Fails if it is why QEMU has ended with `status`, after printing `log`.
    pub(crate) fn check_ending(&self, status: ExitStatus, log: &str) -> Result<()> {
        let address = log.lines().find_map(|line| Some(line.split_once(HALTED.1)?.1));
        if let Some(address) = address.filter(|_| status.code() == Some(HALTED.0)) {
            bail!(
                "the machine has halted: the monitor's memory at {address} failed its integrity \
                check, so the DRAM has been tampered with"
            );
        }
        if let Some(file) =
            self.file.as_ref().filter(|_| status.signal() == Some(Signal::BUS.as_raw()))
        {
            bail!(
                "the machine lost its DRAM: {} was cut short, or its disk is full",
                file.0.display()
            );
        }
        let lacks_engine = log.contains(&format!("'{ENGINE}' is not a valid device"));
        ensure!(
            !lacks_engine,
            "--encrypt-memory needs a QEMU with Redoubt's engine, and this has none"
        );
        Ok(())
    }
}
