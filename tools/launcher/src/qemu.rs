//! QEMU's command line: the platform contract, spelled out.

use std::{
    fs::File,
    io::{self, Write},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::{Hardware, Size, input, process::Tethered};

/// Where the firmware enters the normal world.
pub(crate) const PAYLOAD_ADDRESS: u64 = 0x6000_0000;
/// From there to the end of the RAM that the contract gives the normal world.
pub(crate) const PAYLOAD_ROOM: Size = Size::from_mib(256);
const FLASH_SIZE: Size = Size::from_mib(64);

/// A QEMU that is yet to start.
///
/// Every file and socket reaches it as an inherited descriptor. So no user's path meets QEMU's
/// option syntax, and nothing is created that would have to be removed.
pub(crate) struct Invocation {
    command: Command,
    files: Vec<OwnedFd>,
}

impl Invocation {
    pub fn new(hardware: &Hardware) -> Result<Self> {
        hardware.check()?;
        let firmware = input::read("firmware", &hardware.firmware, FLASH_SIZE)?;
        let mut this = Self { command: Command::new(&hardware.qemu), files: Vec::new() };
        this.command.args(["-nodefaults", "-no-user-config"]);
        this.option("-display", "none");
        this.option("-M", "virt,secure=on,virtualization=on,gic-version=3");
        this.option("-cpu", "max,x-rme=on,sme=off,pauth-impdef=on");
        this.option("-smp", &hardware.cpus.to_string());
        this.option("-m", &format!("{}M", hardware.memory.bytes() >> 20));
        if hardware.icount {
            this.option("-icount", "shift=0,sleep=off");
        }
        let flash = this.file(&firmware)?;
        this.option("-bios", &flash);
        Ok(this)
    }

    pub fn option(&mut self, name: &str, value: &str) {
        self.command.args([name, value]);
    }

    /// Returns the path under which QEMU finds `content`.
    pub fn file(&mut self, content: &[u8]) -> io::Result<String> {
        let mut file = File::from(memfd_create("redoubt", MemfdFlags::CLOEXEC)?);
        file.write_all(content)?;
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        self.files.push(file.into());
        Ok(path)
    }

    /// Puts the file at `path` into RAM at every reset.
    pub fn load(&mut self, path: &str, address: u64) {
        self.option("-device", &format!("loader,file={path},addr={address:#x},force-raw=on"));
    }

    /// Makes a character device named `id`, and returns our end of it.
    pub fn channel(&mut self, id: &str) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        self.option("-chardev", &format!("socket,id={id},fd={}", theirs.as_raw_fd()));
        self.files.push(theirs.into());
        Ok(ours)
    }

    /// Connects the board's next UART, and returns our end of it.
    pub fn uart(&mut self, id: &str) -> io::Result<UnixStream> {
        self.option("-serial", &format!("chardev:{id}"));
        self.channel(id)
    }

    /// Starts QEMU. Also returns what it prints itself.
    pub fn spawn(mut self) -> Result<(Tethered, UnixStream)> {
        let (messages, theirs) = UnixStream::pair()?;
        let theirs = OwnedFd::from(theirs);
        self.command.stdin(Stdio::null()).stdout(theirs.try_clone()?).stderr(theirs);
        let failure = format!("cannot start QEMU ({})", self.command.get_program().display());
        Ok((Tethered::spawn(self.command, self.files).context(failure)?, messages))
    }
}
