//! QEMU's command line: the platform contract, spelled out.

use std::{
    io,
    os::{fd::AsRawFd, unix::net::UnixStream},
};

use anyhow::{Context, Result};
use redoubt_identity::Anchor;

use crate::{
    Hardware, Size, input,
    process::{Launch, Tethered},
};

/// Where the firmware enters the normal world.
pub(crate) const PAYLOAD_ADDRESS: u64 = 0x6000_0000;
/// From there to the end of the RAM that the contract gives the normal world.
pub(crate) const PAYLOAD_ROOM: Size = Size::from_mib(256);
pub(crate) const FLASH_SIZE: Size = Size::from_mib(64);

/// A QEMU that is yet to start, and its swtpm.
pub(crate) struct Invocation {
    pub launch: Launch,
    /// That of the machine, if it has a root of trust.
    pub anchor: Option<Anchor>,
    /// What the board boots from.
    pub flash: Vec<u8>,
    swtpm: Option<Launch>,
}

/// A QEMU that has started, and its swtpm.
pub(crate) struct Processes {
    pub qemu: Tethered,
    pub swtpm: Option<Tethered>,
    /// What they print themselves.
    pub messages: UnixStream,
}

impl Invocation {
    pub fn new(hardware: &Hardware) -> Result<Self> {
        hardware.check()?;
        let launch = Launch::new(&hardware.qemu);
        let mut this = Self { launch, anchor: None, flash: Vec::new(), swtpm: None };
        this.launch.command.args(["-nodefaults", "-no-user-config"]);
        this.option("-display", "none");
        this.option("-M", "virt,secure=on,virtualization=on,gic-version=3");
        this.option("-cpu", "max,x-rme=on,sme=off,pauth-impdef=on");
        this.option("-smp", &hardware.cpus.to_string());
        this.option("-m", &format!("{}M", hardware.memory.bytes() >> 20));
        if hardware.icount {
            this.option("-icount", "shift=0,sleep=off");
        }
        match &hardware.identity {
            Some(identity) => {
                let (anchor, swtpm) = identity.attach(&mut this, &hardware.firmware)?;
                (this.anchor, this.swtpm) = (Some(anchor), Some(swtpm));
            }
            None => this.flash(&input::read("firmware", &hardware.firmware, FLASH_SIZE)?)?,
        }
        hardware.dram.attach(&mut this, hardware.memory)?;
        Ok(this)
    }

    pub fn option(&mut self, name: &str, value: &str) {
        self.launch.command.args([name, value]);
    }

    /// Gives the board its flash.
    pub fn flash(&mut self, content: &[u8]) -> io::Result<()> {
        let path = self.launch.file(content)?;
        self.option("-bios", &path);
        self.flash = content.to_vec();
        Ok(())
    }

    /// Puts the file at `path` into RAM at every reset.
    pub fn load(&mut self, path: &str, address: u64) {
        self.option("-device", &format!("loader,file={path},addr={address:#x},force-raw=on"));
    }

    /// Makes a character device named `id`, and returns our end of it.
    pub fn channel(&mut self, id: &str) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        self.option("-chardev", &format!("socket,id={id},fd={}", theirs.as_raw_fd()));
        self.launch.inherit(theirs.into());
        Ok(ours)
    }

    /// Connects the board's next UART, and returns our end of it.
    pub fn uart(&mut self, id: &str) -> io::Result<UnixStream> {
        self.option("-serial", &format!("chardev:{id}"));
        self.channel(id)
    }

    pub fn spawn(self) -> Result<Processes> {
        let (messages, theirs) = UnixStream::pair()?;
        let swtpm = self.swtpm.map(|swtpm| swtpm.spawn(theirs.try_clone()?)).transpose();
        let swtpm = swtpm.with_context(redoubt_setup::packages::cannot_start_swtpm)?;
        let failure =
            format!("cannot start QEMU ({})", self.launch.command.get_program().display());
        let qemu = self.launch.spawn(theirs).inspect_err(|_| swtpm.iter().for_each(Tethered::end));
        Ok(Processes { qemu: qemu.context(failure)?, swtpm, messages })
    }
}
