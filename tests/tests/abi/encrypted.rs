//! The bare host on a machine that encrypts memory, and the attacker who holds its DRAM.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use redoubt_launcher::{DramFile, Emulator, Hardware, Identity, Images, Transcript};
use tempfile::TempDir;

use crate::root_of_trust::probe::{Bench, RAM};
use crate::{QUICK_TESTS, TIMEOUT};

const PAGE: usize = 4096;
const RAM_BASE: u64 = 0x4000_0000;

/// Does what `host/bare/src/check/dram.rs` asks for.
struct Attacker {
    dram: File,
    recorded: [u8; PAGE],
}

impl Attacker {
    fn new(dram: &Path) -> Self {
        Self { dram: File::options().read(true).write(true).open(dram).unwrap(), recorded: [0; _] }
    }

    /// Returns the page's first word.
    fn obey(&mut self, order: &str, address: u64) -> u64 {
        let (offset, mut page) = (address - RAM_BASE, [0; PAGE]);
        self.dram.read_exact_at(&mut page, offset).unwrap();
        match order {
            "peek" => {}
            "record" => self.recorded = page,
            "replay" => self.dram.write_all_at(&self.recorded, offset).unwrap(),
            "flip" => {
                self.dram.write_all_at(&[page[PAGE - 1] ^ 0x80], offset + PAGE as u64 - 1).unwrap();
            }
            _ => panic!("there is no order {order}"),
        }
        u64::from_le_bytes(*page.first_chunk().unwrap())
    }
}

/// Runs a test of the bare host's module `engine`, and returns what it printed.
pub fn attack(name: &str, cpus: u32) -> String {
    let (images, folder) = (Images::from_env().unwrap(), TempDir::new().unwrap());
    let [machine, vendor, dram] = ["machine", "vendor", "dram"].map(|it| folder.path().join(it));
    let mut hardware = Hardware { cpus, ..Hardware::new(&images) };
    hardware.identity = Some(Identity { machine, vendor, copy: false });
    hardware.dram.encrypted = !name.starts_with("engine::without_it");
    hardware.dram.file = Some(DramFile::new(&dram).unwrap());

    let emulator = Emulator::boot_payload(&hardware, &images.bare_host()).unwrap();
    let (mut attacker, mut keyboard) = (Attacker::new(&dram), emulator.uart().unwrap());
    keyboard.set_read_timeout(Some(TIMEOUT)).unwrap();
    writeln!(keyboard, "{name}").unwrap();
    let mut uart = Vec::new();
    for line in BufReader::new(emulator.uart().unwrap()).lines() {
        let line = line.unwrap_or_else(|error| panic!("{error}: {}", uart.escape_ascii()));
        match line.strip_prefix("DRAM ").and_then(|rest| rest.split_once(' ')) {
            Some((order, address)) => {
                writeln!(keyboard, "{}", attacker.obey(order, address.parse().unwrap())).unwrap();
            }
            None => writeln!(uart, "{line}").unwrap(),
        }
    }
    let end = emulator.wait();
    if name.starts_with("engine::the_machine_halts") {
        assert!(uart.is_empty(), "the host went on: {}", uart.escape_ascii());
        let message = end.unwrap_err().to_string();
        assert!(message.contains("the monitor's memory at 0x6"), "{message}");
        return message;
    }
    let transcript = Transcript { uart, monitor_log: emulator.monitor_log(), end };
    crate::verdict(name, transcript).unwrap_or_else(|failure| panic!("{failure}"))
}

/// Runs the quick tests that are `wanted` again, with the engine on.
fn run_again(wanted: impl Fn(&str) -> bool) {
    let tests = QUICK_TESTS.iter().filter(|(name, _)| wanted(name));
    assert!(tests.clone().count() > 0);
    for &(name, cpus) in tests {
        println!("{name}");
        crate::pass_on_its_machine(name, cpus, |hardware| hardware.dram.encrypted = true);
    }
}

#[test]
fn the_isolation_tests_pass_with_the_engine_on() {
    run_again(|name| name.starts_with("isolation::"));
}

#[test]
fn the_paging_and_grant_tests_pass_with_the_engine_on() {
    run_again(|name| name.starts_with("paging::") || name.starts_with("grants::"));
}

#[test]
fn the_transfer_tests_pass_with_the_engine_on() {
    run_again(|name| name.starts_with("transfer::"));
}

/// The monitor keeps no Root memory in DRAM, so another firmware does.
#[test]
fn the_root_worlds_pages_are_ciphertext_too() {
    const WORD: u32 = 0x5ec2_e75e;
    for (engine, is_clear) in [("", true), ("-device redoubt-memory-engine", false)] {
        let bench = Bench::new();
        let dram = "-object memory-backend-file,id=dram,mem-path=dram,size=512M,share=on";
        let mut probe = bench.boot(&format!("{dram} -M memory-backend=dram {engine}"));
        // More pages than the cache holds.
        (0..4200).for_each(|page| probe.set(RAM + page * PAGE as u32, WORD));
        let stored = Attacker::new(&bench.path("dram")).obey("peek", RAM.into());
        assert!(stored != 0 && (stored == u64::from(WORD)) == is_clear, "{engine}: {stored:#x}");
        assert_eq!(probe.get(RAM), WORD);
    }
}

mod slow {
    #[test]
    fn every_quick_test_passes_with_the_engine_on() {
        super::run_again(|name| !name.starts_with("engine::"));
    }
}
