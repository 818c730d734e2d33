//! What an emulator needs to boot a machine, or a throwaway copy of it.

use std::{
    fs::File,
    os::fd::{AsFd, OwnedFd},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use redoubt_abi::boot::ROM_SIZE;
use zeroize::Zeroizing;

use super::{FUSES, Machine, ROM, ROM_DIGEST, SMALL_FILE, TPM, TPM_STATE, digest_line};
use crate::{Anchor, Build, Vendor, tpm};

/// How long the QEMU and swtpm of a run that was killed may take to go.
const POWER_PATIENCE: Duration = Duration::from_secs(30);
const TPM_STATE_ROOM: usize = 1 << 20;

/// The sole right to change a machine's fuses and TPM.
pub struct Powered {
    /// The machine's anchor.
    pub anchor: Anchor,
    /// The ROM, and then the firmware.
    pub flash: Vec<u8>,
    /// The machine's folder.
    pub folder: OwnedFd,
    /// The right lasts while any process has this open, so QEMU and swtpm should inherit it.
    pub lock: File,
}

impl Powered {
    /// The folder's file for the root-of-trust device.
    pub const FUSES: &str = FUSES;
    /// Its folder for swtpm.
    pub const TPM: &str = TPM;
}

/// A machine's state at one moment, in memory. Dropping it wipes its secrets.
pub struct Snapshot {
    /// The machine's anchor.
    pub anchor: Anchor,
    /// The ROM, and then the firmware.
    pub flash: Vec<u8>,
    /// The content of a file for the root-of-trust device.
    pub fuses: Zeroizing<Vec<u8>>,
    /// The content of a file for swtpm's `backend-uri=file://`.
    pub tpm: Zeroizing<Vec<u8>>,
}

impl Machine {
    /// Gets the machine ready to boot. First it installs `build`, signed by `vendor`, unless that
    /// is what was last installed. It does not look at the flash: judging that is the ROM's job.
    pub fn power_on(&self, vendor: &Vendor, build: &Build) -> Result<Powered> {
        self.attempt(|| {
            let (lock, _changing) = (self.lock_power()?, self.folder.lock()?);
            let (anchor, rom, _) = (self.fuses()?.anchor(), self.rom()?, self.tpm_state()?);
            let update = vendor.sign(build);
            if !self.was_installed_last(&update)? {
                self.install(&update)?;
            }
            let flash = [rom, self.read_flash()?].concat();
            Ok(Powered { anchor, flash, folder: self.folder.as_fd().try_clone_to_owned()?, lock })
        })
    }

    /// As [`Self::power_on`], but for a copy. The machine itself may be up, and is left unchanged.
    pub fn snapshot(&self, vendor: &Vendor, build: &Build) -> Result<Snapshot> {
        self.attempt(|| {
            let mut firmware = vendor.sign(build);
            let lock = self.folder.lock()?;
            if self.was_installed_last(&firmware)? {
                firmware = self.read_flash()?;
            }
            drop(lock);
            let fuses = self.fuses()?;
            Ok(Snapshot {
                anchor: fuses.anchor(),
                flash: [self.rom()?, firmware].concat(),
                fuses: Zeroizing::new(fuses.as_bytes().to_vec()),
                tpm: tpm::linear_store(&self.tpm_state()?),
            })
        })
    }

    /// Waits until nothing runs the machine.
    pub(super) fn lock_power(&self) -> Result<File> {
        let lock = File::open(self.folder.entry(TPM)).context("cannot open its folder `tpm`")?;
        let (report, locked) = mpsc::channel();
        thread::spawn(move || report.send(lock.lock().map(|()| lock)));
        Ok(locked.recv_timeout(POWER_PATIENCE).ok().context("the machine is up")??)
    }

    pub(super) fn rom(&self) -> Result<Vec<u8>> {
        let rom = self.read(ROM, ROM_SIZE)?;
        ensure!(
            *self.read(ROM_DIGEST, SMALL_FILE)? == digest_line(&rom),
            "its file `{ROM}` is damaged or cut off: it does not fit `{ROM_DIGEST}`"
        );
        Ok(rom.to_vec())
    }

    /// Finding no state, swtpm would silently make another TPM.
    pub(super) fn tpm_state(&self) -> Result<Zeroizing<Vec<u8>>> {
        let state = self.read(TPM_STATE, TPM_STATE_ROOM)?;
        ensure!(tpm::is_whole(&state), "its file `{TPM_STATE}` is damaged or cut off");
        Ok(state)
    }
}
