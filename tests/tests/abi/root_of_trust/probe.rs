//! QEMU with `tests/probe/probe.S` as its firmware, which makes accesses for the test.

use std::fs;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use redoubt_launcher::Images;
use tempfile::TempDir;

/// Where the test may keep things in RAM.
pub const RAM: u32 = 0x5000_0000;
/// The first virtio device goes to the last of the machine's transports.
const VIRTIO_BLOCK: u32 = 0x0a00_3e00;

#[derive(Clone, Copy, Debug)]
pub enum World {
    Root,
    Secure,
    Normal,
    Realm,
}

#[derive(Clone, Copy)]
pub enum Operation {
    Load,
    Store,
    LoadByte,
    Reset,
}

/// A folder with the probe and a disk of one sector, in which QEMU runs.
pub struct Bench(TempDir);

impl Bench {
    pub fn new() -> Self {
        let bench = Self(TempDir::new().unwrap());
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/probe/probe.S");
        for (program, arguments) in [
            ("aarch64-linux-gnu-gcc", ["-c", source, "-oprobe.o"]),
            ("aarch64-linux-gnu-objcopy", ["-Obinary", "probe.o", "probe.bin"]),
        ] {
            let status = Command::new(program).args(arguments).current_dir(&bench.0).status();
            assert!(status.unwrap().success());
        }
        fs::write(bench.path("disk"), [0; 512]).unwrap();
        bench
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// QEMU's command line, which ends with the words of `options`.
    fn qemu(&self, options: &str) -> Command {
        let line = "-nodefaults -display none -serial stdio -bios probe.bin -m 512M \
            -M virt,secure=on,virtualization=on,gic-version=3 -cpu max,x-rme=on \
            -drive id=disk,if=none,format=raw,file=disk -device virtio-blk-device,drive=disk";
        let mut command = Command::new(Images::from_env().unwrap().qemu());
        command.args(line.split_whitespace()).args(options.split_whitespace());
        command.current_dir(&self.0);
        command
    }

    /// What QEMU says when it does not start.
    pub fn refusal(&self, options: &str) -> String {
        // A device that does not exist comes last, so QEMU ends even if it accepts `options`.
        let output = self.qemu(options).args(["-device", "none"]).output().unwrap();
        String::from_utf8_lossy(&output.stderr).into_owned()
    }

    /// Returns once the probe runs.
    pub fn boot(&self, options: &str) -> Probe {
        let mut probe = self.start(options);
        probe.word();
        probe
    }

    /// For another firmware, which `options` name.
    pub fn run_until_off(&self, options: &str) {
        self.start(options).uart.read_to_end(&mut Vec::new()).expect("the machine powers off");
    }

    fn start(&self, options: &str) -> Probe {
        let (uart, theirs) = UnixStream::pair().unwrap();
        uart.set_read_timeout(Some(crate::TIMEOUT)).unwrap();
        let theirs = OwnedFd::from(theirs);
        let mut command = self.qemu(options);
        command.stdin(theirs.try_clone().unwrap()).stdout(theirs).stderr(Stdio::null());
        Probe { qemu: command.spawn().unwrap(), uart }
    }
}

/// A running machine. Dropping it kills QEMU with `SIGKILL`.
pub struct Probe {
    qemu: Child,
    uart: UnixStream,
}

impl Probe {
    /// Asks for an access, and does not wait for it.
    pub fn ask(&mut self, world: World, operation: Operation, address: u32, value: u32) {
        let request = [(world as u32) << 8 | operation as u32, address, value];
        self.uart.write_all(request.map(u32::to_le_bytes).as_flattened()).unwrap();
    }

    /// The result of the oldest request, or `None` if it ended in an external abort.
    pub fn answer(&mut self) -> Option<u32> {
        let (syndrome, value) = (self.word(), self.word());
        match (syndrome >> 26, syndrome & 0x3f) {
            (0x17, _) => Some(value),
            (0x25, 0x10) => None,
            _ => panic!("unexpected exception {syndrome:#x}"),
        }
    }

    pub fn load(&mut self, world: World, address: u32) -> Option<u32> {
        self.ask(world, Operation::Load, address, 0);
        self.answer()
    }

    pub fn store(&mut self, world: World, address: u32, value: u32) -> Option<()> {
        self.ask(world, Operation::Store, address, value);
        self.answer().map(drop)
    }

    /// Loads from the Root world.
    pub fn get(&mut self, address: u32) -> u32 {
        self.load(World::Root, address).unwrap()
    }

    /// Stores from the Root world.
    pub fn set(&mut self, address: u32, value: u32) {
        self.store(World::Root, address, value).unwrap();
    }

    pub fn get_bytes(&mut self, address: u32, length: u32) -> Vec<u8> {
        (address..address + length).step_by(4).flat_map(|at| self.get(at).to_le_bytes()).collect()
    }

    pub fn set_words(&mut self, address: u32, words: &[u32]) {
        (address..).step_by(4).zip(words).for_each(|(at, &word)| self.set(at, word));
    }

    pub fn reset(&mut self) {
        self.ask(World::Root, Operation::Reset, 0, 0);
        self.word();
    }

    /// Has the disk copy a word by DMA, through its sector.
    pub fn copy_by_dma(&mut self, from: u32, to: u32) {
        const QUEUE: u32 = RAM + 0x1_0000;
        const AVAILABLE: u32 = QUEUE + 4 * 16;
        const USED: u32 = QUEUE + 0x1000;
        const HEADER: u32 = QUEUE + 0x2000;
        const REST: u32 = QUEUE + 0x3000;
        let (next, writable) = (1, 2);

        for (is_write, address) in [(true, from), (false, to)] {
            let data = if is_write { next } else { next | writable };
            self.set_words(HEADER, &[is_write.into()]);
            self.set_words(QUEUE, &[HEADER, 0, 16, 1 << 16 | next]);
            self.set_words(QUEUE + 16, &[address, 0, 4, 2 << 16 | data]);
            self.set_words(QUEUE + 32, &[REST, 0, 508, 3 << 16 | data]);
            self.set_words(QUEUE + 48, &[HEADER + 16, 0, 1, writable]);
            self.set(AVAILABLE, 1 << 16);
            self.set(USED, 0);
            // The legacy transport: reset, page size, queue size and place, ready, notify.
            for (register, value) in
                [(0x70, 0), (0x28, 0x1000), (0x38, 4), (0x40, QUEUE >> 12), (0x70, 7), (0x50, 0)]
            {
                self.set(VIRTIO_BLOCK + register, value);
            }
            assert!((0..100_000).any(|_| self.get(USED) >> 16 == 1), "the disk does not answer");
        }
    }

    fn word(&mut self) -> u32 {
        let mut bytes = [0; 4];
        self.uart.read_exact(&mut bytes).expect("the probe answers");
        u32::from_le_bytes(bytes)
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}
