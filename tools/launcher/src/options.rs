//! From what the user asked for, and what the work needs, to a machine's hardware.

use std::{
    fmt::Display,
    path::{self, Path, PathBuf},
    thread,
};

use anyhow::{Result, bail, ensure};
use redoubt_identity::Vendor;

use crate::{Dram, Hardware, Identity, Images, MachineFolder, Probes, Size, trust};

/// What the host's kernel, its programs and the monitor take.
const HOST_OVERHEAD: Size = Size::from_mib(256);
const MIB: u64 = 1 << 20;

/// What the user said about the machine. What is left open is chosen to fit the work.
#[derive(Clone, Debug, Default)]
pub struct MachineOptions {
    /// Another emulator in place of ours. The machine has a root of trust only if that has one.
    pub qemu: Option<PathBuf>,
    /// Another flash image in place of ours. It boots with no root of trust and no TPM.
    pub firmware: Option<PathBuf>,
    /// Another vendor in place of the user's default one.
    pub vendor: Option<PathBuf>,
    /// The number of CPUs.
    pub cpus: Option<u32>,
    /// The size of RAM.
    pub memory: Option<Size>,
    /// The size of the KVM host's swap, to which it pages movable realms out. The default is none.
    pub swap: Option<Size>,
    /// What must protect the RAM, and what must show it.
    pub dram: Dram,
    /// Whether time must advance by one nanosecond for each instruction.
    pub icount: bool,
    /// How to watch the machine, if this boots it.
    pub probes: Probes,
}

/// What a piece of work asks of the KVM host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Needs {
    /// How many CPUs it can keep busy.
    pub cpus: u32,
    /// The memory that it may take.
    pub memory: Size,
}

impl Default for Needs {
    /// Those of a payload, or of a command on the host.
    fn default() -> Self {
        Self { cpus: 1, memory: Size::from_bytes(0) }
    }
}

impl Needs {
    /// Those of a guest with this much `memory`, which is sent `files` of this size. Its host keeps
    /// a copy of them while it starts.
    pub(crate) fn of_guest(cpus: u32, memory: u64, files: u64) -> Self {
        // Page descriptors and translation tables grow with the guest.
        let tables = memory / 16;
        Self { cpus, memory: Size::from_bytes(memory + tables + 2 * files) }
    }

    fn machine_memory(self) -> Size {
        Size::from_bytes((self.memory.bytes() + HOST_OVERHEAD.bytes()).next_multiple_of(MIB))
    }

    fn check(self, hardware: &Hardware) -> Result<()> {
        // The host's agent knows which guests can use the swap.
        let room = Size::from_bytes(hardware.memory.bytes() + hardware.swap.bytes());
        ensure!(
            self.machine_memory() <= room,
            "the guest's memory does not fit in the host's: that takes {}, and the host has {room}",
            self.machine_memory()
        );
        Ok(())
    }
}

impl MachineOptions {
    /// The hardware to boot for `needs`: a throwaway copy of the default machine.
    pub fn hardware(&self, needs: Needs, images: &Images) -> Result<Hardware> {
        self.hardware_of(None, needs, images)
    }

    /// As [`Self::hardware`], but with a `folder` it is the machine in there, and no copy.
    pub fn hardware_of(
        &self,
        folder: Option<&MachineFolder>,
        needs: Needs,
        images: &Images,
    ) -> Result<Hardware> {
        // Each emulated CPU slows the boot and every TLB flush, and those beyond this computer's
        // cores add nothing.
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let useful_cpus = cores.min(Hardware::MAX_CPUS as usize) as u32;
        let is_traced = self.probes.trace.is_some();
        let ours = if is_traced { images.traced_firmware() } else { images.firmware() };
        let hardware = Hardware {
            qemu: resolve(self.qemu.as_ref().unwrap_or(&images.qemu())),
            firmware: resolve(self.firmware.as_ref().unwrap_or(&ours)),
            identity: self.identity(folder)?,
            cpus: self.cpus.unwrap_or(needs.cpus.clamp(1, useful_cpus)),
            memory: self
                .memory
                .map_or(Hardware::DEFAULT_MEMORY.max(needs.machine_memory()), whole_mebibytes),
            swap: self.swap.map(whole_mebibytes).unwrap_or_default(),
            dram: self.dram.clone(),
            icount: self.icount,
        };
        // Another firmware would hand granules back to the host without telling the engine.
        ensure!(
            !self.dram.encrypted || self.firmware.is_none(),
            "--encrypt-memory needs Redoubt's own firmware, so it cannot go with --firmware"
        );
        ensure!(
            !is_traced || hardware.identity.is_some(),
            "--trace needs Redoubt's own firmware, and a QEMU with its root of trust"
        );
        hardware.check()?;
        needs.check(&hardware)?;
        Ok(hardware)
    }

    fn identity(&self, folder: Option<&MachineFolder>) -> Result<Option<Identity>> {
        if self.firmware.is_some() {
            return Ok(None);
        }
        if let Some(qemu) = &self.qemu
            && !trust::is_supported_by(&resolve(qemu))?
        {
            return Ok(None);
        }
        let machine = folder.map(|folder| folder.path().to_owned());
        Ok(Some(Identity {
            machine: machine.map_or_else(MachineFolder::default_path, Ok)?,
            vendor: path::absolute(self.vendor.clone().map_or_else(Vendor::default_path, Ok)?)?,
            copy: folder.is_none(),
        }))
    }

    /// Refuses a machine that is up, if it contradicts these options or cannot meet `needs`.
    pub(crate) fn check_against(&self, needs: Needs, up: &Hardware) -> Result<()> {
        let name = |path: &PathBuf| resolve(path).display().to_string();
        agree("QEMU", self.qemu.as_ref().map(name), name(&up.qemu))?;
        agree("firmware", self.firmware.as_ref().map(name), name(&up.firmware))?;
        if let Some(identity) = &up.identity {
            agree("vendor", self.vendor.as_ref().map(name), name(&identity.vendor))?;
        }
        agree("number of CPUs", self.cpus, up.cpus)?;
        agree("memory", self.memory.map(whole_mebibytes), up.memory)?;
        agree("swap", self.swap.map(whole_mebibytes), up.swap)?;
        ensure!(up.icount || !self.icount, "the machine is already up, and without --icount");
        self.dram.check_against(&up.dram)?;
        needs.check(up)
    }
}

fn agree<T: PartialEq + Display>(what: &str, wanted: Option<T>, actual: T) -> Result<()> {
    match wanted {
        Some(wanted) if wanted != actual => {
            bail!("the machine is already up, and its {what} is {actual}, not {wanted}")
        }
        _ => Ok(()),
    }
}

/// Rounds down, so that a size such as `1.1G` is usable.
pub(crate) fn whole_mebibytes(size: Size) -> Size {
    if size.bytes() < MIB { size } else { Size::from_bytes(size.bytes() / MIB * MIB) }
}

/// One spelling for each file. What does not exist stays as it is, for `PATH` or for the error.
fn resolve(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn needs(mib: u32) -> Needs {
        Needs { cpus: 1, memory: Size::from_mib(mib) }
    }

    #[test]
    fn the_host_grows_to_fit_unless_its_size_was_given() {
        let memory = |memory, mib| {
            let options = MachineOptions { memory, ..MachineOptions::default() };
            options.hardware(needs(mib), &Images::new("")).map(|hardware| hardware.memory)
        };
        assert_eq!(memory(None, 256).unwrap(), Hardware::DEFAULT_MEMORY);
        assert_eq!(memory(None, 2048).unwrap(), Size::from_mib(2304));
        let error = memory(Some(Hardware::DEFAULT_MEMORY), 2048).unwrap_err().to_string();
        assert!(error.contains("does not fit"), "{error}");
    }

    #[test]
    fn only_what_the_user_said_can_contradict_a_machine_that_is_up() {
        let up = Hardware { cpus: 4, ..Hardware::new(&Images::new("")) };
        let open = MachineOptions::default;
        open().check_against(needs(256), &up).unwrap();
        MachineOptions { cpus: Some(4), ..open() }.check_against(needs(256), &up).unwrap();
        for (options, mib, cause) in [
            (MachineOptions { cpus: Some(2), ..open() }, 256, "CPUs is 4, not 2"),
            (MachineOptions { memory: Some(Size::from_mib(1024)), ..open() }, 256, "not 1 GiB"),
            (MachineOptions { swap: Some(Size::from_mib(64)), ..open() }, 256, "swap is 0 bytes"),
            (MachineOptions { firmware: Some("other".into()), ..open() }, 256, "not other"),
            (MachineOptions { qemu: Some("other".into()), ..open() }, 256, "not other"),
            (MachineOptions { icount: true, ..open() }, 256, "without --icount"),
            (open(), 4096, "does not fit"),
        ] {
            let error = options.check_against(needs(mib), &up).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
