//! The monitor's services, through the driver in `guest-kernel-patches`.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::errno::Errno;
use redoubt_abi::call::{Registers, Status};
use redoubt_abi::movable::AGAIN;
use redoubt_abi::movable::disk::WrappedKey;
use redoubt_abi::ultra::{Approval, SealingFlags, realm};
use zerocopy::FromZeros;
use zeroize::{Zeroize, Zeroizing};

const DEVICE: &str = "/dev/redoubt-guest";
const PSCI_METHOD: &str = "/sys/firmware/devicetree/base/psci/method";

/// `uapi/linux/redoubt-guest.h`.
mod uapi {
    const IOC: u8 = 0xbd;

    #[repr(C)]
    pub struct Extend {
        pub index: u32,
        pub size: u32,
        pub value: [u8; 64],
    }

    #[repr(C)]
    pub struct SealingKey {
        pub flags: u64,
        pub label: [u8; 32],
        pub approval: super::Approval,
        pub key: [u8; 32],
    }

    #[repr(C)]
    pub struct DiskKey {
        pub function: u64,
        pub flags: u64,
        pub label: [u8; 32],
        pub approval: super::Approval,
        pub key: super::WrappedKey,
    }

    nix::ioctl_read!(get_personalization, IOC, 0, [u8; 64]);
    nix::ioctl_write_ptr!(extend, IOC, 1, Extend);
    nix::ioctl_readwrite!(get_sealing_key, IOC, 3, SealingKey);
    nix::ioctl_readwrite!(ultracall, IOC, 4, super::Registers);
    nix::ioctl_readwrite!(disk_key, IOC, 16, DiskKey);
}

/// Whether this guest is an ordinary VM, and so has nothing to keep from its host.
///
/// A missing driver does not show that. The device tree does: a realm's is measured, and no realm
/// can boot with PSCI through HVC.
pub fn is_ordinary_vm() -> bool {
    fs::read(PSCI_METHOD).is_ok_and(|method| method == b"hvc\0")
}

/// Refuses an ordinary VM.
pub fn require_realm() -> Result<()> {
    ensure!(!is_ordinary_vm(), "this guest is not a realm");
    Ok(())
}

/// Opens a realm's device, whose driver the kernel's `option` builds.
pub fn open_device(path: &str, option: &str) -> Result<File> {
    require_realm()?;
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("there is no {path}: the guest's kernel needs {option}")
        }
        opened => opened.with_context(|| format!("cannot open {path}")),
    }
}

pub struct Driver(File);

impl Driver {
    pub fn open() -> Result<Self> {
        open_device(DEVICE, "CONFIG_REDOUBT_GUEST").map(Self)
    }

    /// The realm's personalization value.
    pub fn personalization(&self) -> Result<[u8; 64]> {
        let mut value = [0; 64];
        // SAFETY: the request writes one array of this size, which outlives the call.
        unsafe { uapi::get_personalization(self.0.as_raw_fd(), &mut value) }
            .context("cannot read the personalization value")?;
        Ok(value)
    }

    /// Extends a REM, counted from 0.
    pub fn extend(&self, rem: usize, value: [u8; 64]) -> Result<()> {
        // RSI's measurement 0 is the RIM.
        let request = uapi::Extend { index: rem as u32 + 1, size: value.len() as u32, value };
        // SAFETY: the request reads one `Extend`, which outlives the call.
        unsafe { uapi::extend(self.0.as_raw_fd(), &request) }.context("cannot extend a REM")?;
        Ok(())
    }

    /// Makes the ultracall that `registers` hold, and leaves its answer there.
    pub fn ultracall(&self, registers: &mut Registers) -> Result<()> {
        // SAFETY: the request reads and writes one array of this size, which outlives the call.
        match unsafe { uapi::ultracall(self.0.as_raw_fd(), registers) } {
            Err(Errno::EOPNOTSUPP) => bail!("the machine's firmware has no such ultracall"),
            result => result.map(drop).context("cannot make an ultracall"),
        }
    }

    /// Lets the host page, move and dump this realm.
    pub fn consent(&self) -> Result<()> {
        loop {
            let mut registers = Registers::default();
            registers[0] = realm::CONSENT.into();
            self.ultracall(&mut registers)?;
            match Status(registers[0]) {
                Status::SUCCESS => return Ok(()),
                AGAIN => {}
                _ => bail!("the monitor takes no consent after a token, a key or a secret"),
            }
        }
    }

    /// Whether the monitor says that there is no root of trust, or is not Redoubt's.
    pub fn lacks_root_of_trust(&self) -> bool {
        let key = self.request_key(SealingFlags::THIS_GUEST, [0; 32], Approval::new_zeroed());
        matches!(key, Err(Errno::ENOKEY | Errno::EOPNOTSUPP))
    }

    /// Makes the `SEALING_KEY` ultracall.
    pub fn sealing_key(
        &self,
        flags: SealingFlags,
        label: [u8; 32],
        approval: Approval,
    ) -> Result<Zeroizing<[u8; 32]>> {
        self.request_key(flags, label, approval).map_err(refusal_of_key)
    }

    /// Makes one of the `DISK_KEY` ultracalls. `None` if the monitor cannot unwrap `key`.
    pub fn disk_key(
        &self,
        function: u32,
        key: WrappedKey,
        flags: SealingFlags,
        label: [u8; 32],
        approval: Approval,
    ) -> Result<Option<WrappedKey>> {
        let mut request =
            uapi::DiskKey { function: function.into(), flags: flags.bits(), label, approval, key };
        loop {
            // SAFETY: the request reads and writes one `DiskKey`, which outlives the call.
            match unsafe { uapi::disk_key(self.0.as_raw_fd(), &mut request) } {
                Ok(_) => return Ok(Some(request.key)),
                Err(Errno::EBADMSG) => return Ok(None),
                Err(Errno::EAGAIN) => {}
                Err(Errno::EACCES) => {
                    bail!("the monitor encrypts disks only for a --movable guest")
                }
                Err(Errno::EOPNOTSUPP) => bail!("the machine's firmware encrypts no disks"),
                Err(errno) => return Err(refusal_of_key(errno)),
            }
        }
    }

    fn request_key(
        &self,
        flags: SealingFlags,
        label: [u8; 32],
        approval: Approval,
    ) -> nix::Result<Zeroizing<[u8; 32]>> {
        let mut request = uapi::SealingKey { flags: flags.bits(), label, approval, key: [0; 32] };
        // SAFETY: the request reads and writes one `SealingKey`, which outlives the call.
        let result = unsafe { uapi::get_sealing_key(self.0.as_raw_fd(), &mut request) };
        let key = Zeroizing::new(request.key);
        request.key.zeroize();
        result.map(|_| key)
    }
}

fn refusal_of_key(errno: Errno) -> anyhow::Error {
    match errno {
        Errno::EKEYREJECTED => anyhow!(
            "the monitor refuses the owner's sealing key: the owner has not approved this guest"
        ),
        Errno::ENOKEY => anyhow!("the machine has no root of trust, and so no sealing keys"),
        Errno::EOPNOTSUPP => anyhow!("the machine's firmware has no sealing keys"),
        errno => anyhow!("cannot get a sealing key: {errno}"),
    }
}
