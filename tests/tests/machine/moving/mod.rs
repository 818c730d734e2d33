//! Suspending, resuming and migrating realms.

pub mod migration;
mod slow;
mod suspension;

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use redoubt_launcher::{
    Dram, Images, LogStore, Machine, MachineFolder, MachineOptions, Needs, Owner, Probes,
    ResumeOptions, Size, StoredRealm,
};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit};

use crate::sandbox::{Outcome, Sandbox, images, wait_until};
use crate::sealed::holds;

/// Options for a small realm, since each page that moves is encrypted under emulation.
const SMALL: &str = "--movable --memory 64M";
/// What a realm keeps in its private memory.
const PRIVATE: &str = "only the realm knows this, 5e1f0c";
/// What a realm has written to its disk, and so has left in the pages that it shares.
const SHARED: &str = "the host has seen this, 9b27aa";

/// A machine that stays up until this is dropped, whatever its guests do.
struct Site<'a> {
    sandbox: &'a Sandbox,
    /// Its folder, from the sandbox's working directory.
    name: &'static str,
    folder: MachineFolder,
    machine: Machine,
    emulator: Pid,
}

impl<'a> Site<'a> {
    fn boot(sandbox: &'a Sandbox, name: &'static str) -> Self {
        Self::boot_from(sandbox, name, &images())
    }

    fn boot_from(sandbox: &'a Sandbox, name: &'static str, from: &Images) -> Self {
        let options = MachineOptions {
            vendor: Some(sandbox.path("redoubt/vendor")),
            cpus: Some(1),
            memory: Some(Size::from_mib(768)),
            dram: Dram { encrypted: sandbox.encrypts, file: None },
            probes: Probes {
                logs: LogStore::new(&sandbox.path("redoubt/logs")).ok(),
                ..Default::default()
            },
            ..MachineOptions::default()
        };
        let (folder, others) =
            (MachineFolder::create(&sandbox.path(name)).unwrap(), sandbox.emulators());
        let supervisor = || sandbox.command("supervise", &[]);
        let machine = Machine::join(&folder, &options, Needs::default(), from, supervisor).unwrap();
        let emulator = sandbox.emulators().into_iter().find(|id| !others.contains(id)).unwrap();
        Self { sandbox, name, folder, machine, emulator }
    }

    /// Cuts its power.
    fn kill(&self) {
        kill_process(self.emulator, Signal::KILL).unwrap();
        wait_until("the machine is off", || self.folder.claim().unwrap().is_some());
    }

    /// Boots it again, after [`Self::kill`].
    fn reboot(&mut self) {
        *self = Self::boot(self.sandbox, self.name);
    }

    /// The words of `line`, for this machine.
    fn line(&self, line: &str) -> String {
        format!("{line} --machine {}", self.name)
    }

    fn redoubt(&self, line: &str) -> Outcome {
        self.sandbox.redoubt(&self.line(line), &[])
    }

    #[track_caller]
    fn script(&self, guest: &str, script: &str) -> String {
        self.sandbox.script(&self.line(&format!("exec {guest}")), script)
    }

    /// Starts a small realm, and has it keep [`PRIVATE`] and its own name.
    #[track_caller]
    fn start(&self, guest: &str, options: &str) {
        self.redoubt(&format!("start {guest} {SMALL} {options}")).success();
        self.script(guest, &format!("echo '{PRIVATE}' {guest} >/tmp/memory"));
    }

    /// Requires that the realm which [`Self::start`] started runs here, and has its memory.
    #[track_caller]
    fn assert_runs(&self, guest: &str) {
        assert_eq!(self.script(guest, "cat /tmp/memory"), format!("{PRIVATE} {guest}\n"));
    }

    fn guests(&self) -> Vec<String> {
        self.folder.guests().unwrap().into_iter().map(|guest| guest.name).collect()
    }

    fn tickets(&self) -> Vec<u64> {
        self.machine.tickets().unwrap()
    }

    /// Runs `line` with room for only `bytes` in any file. It must fail. Returns its message.
    fn with_full_disk(&self, line: &str, bytes: u64) -> String {
        let mut command = self.sandbox.command(&self.line(line), &[]);
        let limit = Rlimit { current: Some(bytes), maximum: None };
        // SAFETY: the hook makes one async-signal-safe call.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Fsize, limit)?)) };
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(125), "{output:?}");
        String::from_utf8_lossy(&output.stderr).into_owned()
    }
}

fn owner(sandbox: &Sandbox) -> Owner {
    Owner::open(Some(&sandbox.path("redoubt/owner.key"))).unwrap()
}

/// Resumes `file` on a machine that is up, without the checks of `redoubt resume`.
pub fn resume_unchecked(sandbox: &Sandbox, machine: &str, file: &str) -> anyhow::Result<()> {
    let folder = MachineFolder::create(&sandbox.path(machine))?;
    let (options, supervisor) = (MachineOptions::default(), || sandbox.command("supervise", &[]));
    let machine = Machine::join(&folder, &options, Needs::default(), &images(), supervisor)?;
    let stored = StoredRealm::open(&sandbox.path(file), &folder)?;
    stored.resume(&machine, &ResumeOptions::default(), &owner(sandbox), |_| Ok(())).map(drop)
}

fn free_port() -> u16 {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port()
}

/// A realm called `web`, with a disk, a server behind a port, and a program that reads its counter.
struct Web {
    port: u16,
    /// What its counter was last.
    counter: u64,
    /// How many sectors it has written.
    sectors: usize,
}

impl Web {
    fn start(site: &Site) -> Self {
        let port = free_port();
        site.sandbox.compile("counter");
        site.sandbox.write("disk", vec![0; 1 << 20]);
        site.start("web", &format!("--add counter --disk disk --forward {port}:80"));
        site.script("web", "httpd -h /tmp");
        let mut this = Self { port, counter: 0, sectors: 0 };
        this.assert_works_on(site);
        this
    }

    /// Its memory, its server, its port and its disk all work, and its counter has not gone back.
    #[track_caller]
    fn assert_works_on(&mut self, site: &Site) {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(300))).unwrap();
        stream.write_all(b"GET /sectors HTTP/1.0\r\n\r\n").unwrap();
        let mut page = String::new();
        stream.read_to_string(&mut page).unwrap();
        assert!(
            page.starts_with("HTTP/") && page.matches("sector\n").count() == self.sectors,
            "{page}"
        );

        let script = format!(
            "grep -q '{PRIVATE}' /tmp/memory; echo sector >>/tmp/sectors
            echo '{SHARED}' | dd of=/dev/vda seek={} conv=sync,fsync 2>/dev/null; /counter",
            self.sectors
        );
        let counter = site.script("web", &script).trim().parse().unwrap();
        assert!(counter > self.counter, "the counter went from {} to {counter}", self.counter);
        (self.counter, self.sectors) = (counter, self.sectors + 1);
        let disk = fs::read(site.sandbox.path("disk")).unwrap();
        assert_eq!(disk.chunks(512).filter(|sector| holds(sector, SHARED)).count(), self.sectors);
    }
}

/// Searching megabytes takes a test that is not optimized too long.
fn file_holds(sandbox: &Sandbox, file: &str, text: &str) -> bool {
    let mut grep = Command::new("grep");
    let status = grep.env("LC_ALL", "C").args(["-qaF", text]).arg(sandbox.path(file)).status();
    let code = status.unwrap().code();
    assert!(matches!(code, Some(0 | 1)), "cannot search {file}");
    code == Some(0)
}

#[track_caller]
fn assert_has_no_plaintext(sandbox: &Sandbox, file: &str) {
    for text in [PRIVATE, SHARED, "Linux version", "BusyBox"] {
        assert!(!file_holds(sandbox, file, text), "{file} holds {text:?}");
    }
    assert!(file_holds(sandbox, file, "redoubt move"), "the search finds nothing at all");
}
