//! A real swtpm, which the firmware's code and `tpm2-tools` take turns to use.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Output};
use std::thread;
use std::time::Duration;

use redoubt_tpm::{Bus, MeasuredBoot, Tpm};
use tempfile::TempDir;

/// A TPM as it leaves the factory, with four banks of PCRs. It has power and has not been started.
pub struct Chip {
    folder: TempDir,
    swtpm: Child,
}

impl Chip {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self { swtpm: power_on(&folder), folder }
    }

    /// Kills swtpm, and starts it again on the same state.
    pub fn cut_power(&mut self) {
        self.kill();
        self.swtpm = power_on(&self.folder);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn tpm(&self) -> Tpm<impl Bus> {
        self.tpm_for(usize::MAX)
    }

    /// The TPM, on a bus that fails after so many `commands`.
    pub fn tpm_for(&self, mut commands: usize) -> Tpm<impl Bus> {
        Tpm::new(move |command: &[u8], response: &mut [u8]| {
            commands = commands.checked_sub(1).ok_or("has lost power")?;
            let answer = self.ask(command);
            response[..answer.len()].copy_from_slice(&answer);
            Ok(answer.len())
        })
    }

    /// The response to `command`.
    pub fn ask(&self, command: &[u8]) -> Vec<u8> {
        let mut socket = UnixStream::connect(self.path("tpm")).unwrap();
        socket.write_all(command).unwrap();
        let mut response = [0; 4096];
        let size = socket.read(&mut response).unwrap();
        response[..size].to_vec()
    }

    /// Cuts the power, and starts the TPM as the ROM does.
    pub fn restart(&mut self) {
        self.cut_power();
        MeasuredBoot::start(self.tpm(), &mut [0; 1024]).unwrap().finish().unwrap();
    }

    /// Whether `tpm2 LINE` succeeds.
    pub fn allows(&self, line: &str) -> bool {
        self.tool(line).status.success()
    }

    /// The output of `tpm2 LINE`, which must succeed.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        let Output { status, stdout, stderr } = self.tool(line);
        assert!(status.success(), "tpm2 {line}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    fn tool(&self, line: &str) -> Output {
        let mut command = Command::new("tpm2");
        command.args(line.split(' ')).env("TPM2TOOLS_TCTI", "swtpm:path=tpm");
        command.current_dir(&self.folder).output().expect("tpm2-tools is installed")
    }

    fn kill(&mut self) {
        let _ = self.swtpm.kill();
        let _ = self.swtpm.wait();
    }
}

impl Drop for Chip {
    fn drop(&mut self) {
        self.kill();
    }
}

fn power_on(folder: &TempDir) -> Child {
    // It ends with this thread, also if the tests are cut short and drop nothing.
    let line = "--pdeathsig KILL swtpm socket --tpm2 --tpmstate dir=. --flags not-need-init \
        --log file=swtpm.log --server type=unixio,path=tpm --ctrl type=unixio,path=tpm.ctrl";
    let swtpm = Command::new("setpriv").args(line.split(' ')).current_dir(folder).spawn();
    let swtpm = swtpm.expect("util-linux is installed");
    let listens = |_| {
        thread::sleep(Duration::from_millis(10));
        ["tpm", "tpm.ctrl"].iter().all(|name| UnixStream::connect(folder.path().join(name)).is_ok())
    };
    assert!((0..6000).any(listens), "swtpm does not listen");
    swtpm
}
