//! A machine's root of trust and TPM, for one boot.

use std::{
    io::Read,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use redoubt_abi::boot::BootError;
use redoubt_identity::{Anchor, Build, Machine, Powered, SWTPM, Vendor};
use serde::{Deserialize, Serialize};

use crate::{
    input,
    patience::within,
    process::Launch,
    qemu::{FLASH_SIZE, Invocation},
};

pub(crate) const ROOT_OF_TRUST: &str = "redoubt-root-of-trust";
const TPM: &str = "tpm-tis-device";
const LISTING_PATIENCE: Duration = Duration::from_secs(60);
const LONGEST_LISTING: u64 = 1 << 20;

/// Which machine boots. Both folders are made if they are missing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// The machine's folder.
    #[serde(with = "crate::wire::path")]
    pub machine: PathBuf,
    /// The folder of the vendor who signs the firmware.
    #[serde(with = "crate::wire::path")]
    pub vendor: PathBuf,
    /// Whether a throwaway copy boots, which lives only in memory.
    pub copy: bool,
}

impl Identity {
    /// Gives QEMU the machine's flash, with the build at `firmware` installed, its fuses and its
    /// TPM. Returns its anchor, and the swtpm to start beside QEMU.
    pub(crate) fn attach(
        &self,
        qemu: &mut Invocation,
        firmware: &Path,
    ) -> Result<(Anchor, Launch)> {
        let (vendor, build) = (Vendor::open(Some(&self.vendor))?, read_build(firmware)?);
        let machine = Machine::open_or_create(&self.machine, &vendor, &build)?;
        let mut swtpm = Launch::new(SWTPM);
        let (anchor, flash, fuses, state) = if self.copy {
            let copy = machine.snapshot(&vendor, &build)?;
            let fuses = format!("{},copy=on", qemu.launch.file(&copy.fuses)?);
            let state = format!("backend-uri=file://{}", swtpm.file(&copy.tpm)?);
            (copy.anchor, copy.flash, fuses, state)
        } else {
            let powered = machine.power_on(&vendor, &build)?;
            let share = |launch: &mut Launch, entry: &str| {
                launch.inherit(powered.lock.try_clone()?.into());
                anyhow::Ok(format!("{}/{entry}", launch.inherit(powered.folder.try_clone()?)))
            };
            let fuses = share(&mut qemu.launch, Powered::FUSES)?;
            let state = format!("dir={},mode=0600", share(&mut swtpm, Powered::TPM)?);
            (powered.anchor, powered.flash, fuses, state)
        };
        qemu.flash(&flash)?;
        qemu.option("-device", &format!("{ROOT_OF_TRUST},fuses={fuses}"));

        // The two are connected from the start, so neither has to wait for the other to listen.
        let control = OwnedFd::from(qemu.channel("tpm")?);
        qemu.option("-tpmdev", "emulator,id=tpm,chardev=tpm");
        qemu.option("-device", &format!("{TPM},tpmdev=tpm"));
        swtpm.command.args(["socket", "--tpm2", "--terminate", "--tpmstate", &state]);
        swtpm.command.arg("--ctrl").arg(format!("type=unixio,clientfd={}", control.as_raw_fd()));
        swtpm.inherit(control);
        Ok((anchor, swtpm))
    }

    /// How to get the machine to boot again, after its ROM has refused for this `reason`.
    pub(crate) fn advice(&self, reason: &str) -> String {
        let (machine, vendor) = (self.machine.display(), self.vendor.display());
        let cause = if reason.contains(&BootError::Signer.to_string()) {
            format!(
                "If {vendor} is not the vendor that made the machine, name that one with --vendor.\n"
            )
        } else if reason.contains("rollback counter") {
            "The machine has booted a newer firmware: use a build that is as new, or another machine.\n"
                .to_owned()
        } else {
            String::new()
        };
        format!(
            "{cause}To repair a changed flash: redoubt machine reflash {}",
            quoted(&machine.to_string())
        )
    }
}

/// Reads a flash image as `cargo xtask build` makes it.
pub(crate) fn read_build(path: &Path) -> Result<Build> {
    Build::parse(&input::read("firmware", path, FLASH_SIZE)?)
        .with_context(|| format!("the firmware {} is damaged, or not Redoubt's", path.display()))
}

/// Asks a QEMU whether it has the devices that an [`Identity`] needs.
pub(crate) fn is_supported_by(qemu: &Path) -> Result<bool> {
    let (mut output, theirs) = UnixStream::pair()?;
    let mut launch = Launch::new(qemu);
    launch.command.args(["-device", "help"]);
    let process =
        launch.spawn(theirs).with_context(|| format!("cannot start QEMU ({})", qemu.display()))?;
    let mut listing = Vec::new();
    let listed = within(LISTING_PATIENCE, &mut output, |output| {
        output.take(LONGEST_LISTING).read_to_end(&mut listing)
    });
    process.end();
    listed.with_context(|| format!("QEMU ({}) does not list its devices", qemu.display()))?;
    let listing = String::from_utf8_lossy(&listing);
    Ok([ROOT_OF_TRUST, TPM].iter().all(|name| listing.contains(&format!("name \"{name}\""))))
}

/// One word for a shell.
pub(crate) fn quoted(text: &str) -> String {
    match text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
