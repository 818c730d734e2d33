//! The root-of-trust device and the machine around it, with no monitor in the way.

pub mod probe;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Instant;

use redoubt_launcher::Images;

use self::probe::World::{self, Normal, Realm, Root, Secure};
use self::probe::{Bench, Operation, RAM};

const DEVICE: &str = "-device redoubt-root-of-trust,fuses=fuses";

const MAGIC: u32 = 0x090f_0000;
const STATUS: u32 = MAGIC + 0x004;
const COMMAND: u32 = MAGIC + 0x008;
const COUNTER: u32 = MAGIC + 0x00c;
const SLOTS: u32 = MAGIC + 0x014;
const INDEX: u32 = MAGIC + 0x018;
const SECRET: u32 = MAGIC + 0x100;
const SIGNER: u32 = MAGIC + 0x200;
const RECORDS: u32 = MAGIC + 0x300;
const STAGED: u32 = MAGIC + 0x400;
const SLOT: u32 = MAGIC + 0x500;

const SECURE_BOOT: u32 = 1 << 0;
const COPY: u32 = 1 << 1;
const LOCKED: u32 = 1 << 2;
const FAILED: u32 = 1 << 3;

const LOCK: u32 = 1;
const COMMIT: u32 = 2;
const COMMIT_SLOT: u32 = 4;

const FLASH: u32 = 0x0010_0000;
const SECURE_RAM: u32 = 0x0e00_0000;
const OTHER_WORLDS: [World; 3] = [Secure, Normal, Realm];

const THE_SECRET: &[u8; 32] = b"the unique secret of this tester";
const THE_SIGNER: &[u8; 32] = b"the hash of its vendor's own key";

/// A fuse file with secure boot on, whose records are one byte repeated.
fn fuses(counter: u32, records: u8) -> Vec<u8> {
    let numbers = [1, 1, counter, 0].map(u32::to_le_bytes);
    [b"RDBTFUSE", numbers.as_flattened(), THE_SECRET, THE_SIGNER, &[records; 64]].concat()
}

fn bench() -> Bench {
    let bench = Bench::new();
    fs::write(bench.path("fuses"), fuses(5, 0)).unwrap();
    bench
}

fn stored(bench: &Bench) -> Vec<u8> {
    fs::read(bench.path("fuses")).unwrap()
}

#[test]
fn only_the_root_world_reaches_the_fuses() {
    let bench = bench();
    let mut probe = bench.boot(DEVICE);
    for world in OTHER_WORLDS {
        probe.store(world, RAM, 7 + world as u32).unwrap();
        assert_eq!(probe.load(world, RAM), Some(7 + world as u32));
        for register in [MAGIC, STATUS, COUNTER, SECRET, SECRET + 28, SIGNER, RECORDS, STAGED] {
            assert_eq!(probe.load(world, register), None, "{world:?} read {register:#x}");
        }
        for (register, value) in [(COMMAND, LOCK), (COMMAND, COMMIT), (COUNTER, 9), (STAGED, 9)] {
            assert_eq!(probe.store(world, register, value), None, "{world:?} wrote {register:#x}");
        }
    }
    let registers = [MAGIC, STATUS, COUNTER, STAGED].map(|register| probe.get(register));
    assert_eq!(registers, [0x3154_6f52, SECURE_BOOT, 5, 0]);
    assert_eq!(probe.get_bytes(SECRET, 32), THE_SECRET);
    assert_eq!(probe.get_bytes(SIGNER, 32), THE_SIGNER);

    drop(probe);
    assert_eq!(bench.boot("").load(Root, MAGIC), None, "the machine has no such device");
}

#[test]
fn no_dma_reaches_the_fuses_or_secure_ram() {
    let bench = bench();
    let mut probe = bench.boot(DEVICE);
    let (nine, result) = (RAM, RAM + 4);
    probe.set(nine, 9);
    probe.set(SECURE_RAM, 0x5ec);
    for (source, expected) in [(nine, 9), (SECRET, 0), (SECURE_RAM, 0)] {
        probe.set(result, u32::MAX);
        probe.copy_by_dma(source, result);
        assert_eq!(probe.get(result), expected, "from {source:#x}");
    }
    for (target, unchanged) in [(COUNTER, 5), (STAGED, 0), (SECURE_RAM, 0x5ec)] {
        probe.copy_by_dma(nine, target);
        assert_eq!(probe.get(target), unchanged, "to {target:#x}");
    }
}

#[test]
fn the_normal_and_realm_worlds_reach_neither_the_flash_nor_secure_ram() {
    const PROGRAM: u32 = 0x0040_0040;
    const READ_ARRAY: u32 = 0x00ff_00ff;
    let bench = bench();
    let mut probe = bench.boot(DEVICE);
    let before = probe.get(FLASH);
    probe.set(SECURE_RAM, 0x5ec);
    let program = [PROGRAM, !before, READ_ARRAY];
    for world in [Normal, Realm] {
        assert_eq!(program.map(|word| probe.store(world, FLASH, word)), [None; 3]);
        assert_eq!(probe.load(world, SECURE_RAM), None);
        assert_eq!(probe.store(world, SECURE_RAM, 0), None);
    }
    assert_eq!([probe.get(FLASH), probe.get(SECURE_RAM)], [before, 0x5ec]);

    assert_eq!(program.map(|word| probe.store(Root, FLASH, word)), [Some(()); 3]);
    assert_eq!(probe.get(FLASH), !before);
}

#[test]
fn the_secret_stays_locked_until_a_reset() {
    let bench = bench();
    let mut probe = bench.boot(DEVICE);
    probe.set(COMMAND, LOCK);
    for (register, value) in [(COMMAND, 0), (COMMAND, u32::MAX), (STATUS, 0), (SECRET, 1)] {
        probe.set(register, value);
    }
    assert_eq!(probe.get(STATUS), SECURE_BOOT | LOCKED);
    assert_eq!(probe.get_bytes(SECRET - 4, 40), [0; 40]);
    assert_eq!(probe.get_bytes(SIGNER - 4, 40), [&[0; 4], &THE_SIGNER[..], &[0; 4]].concat());
    probe.ask(Root, Operation::LoadByte, SECRET, 0);
    assert_eq!(probe.answer(), None);

    probe.reset();
    assert_eq!(probe.get(STATUS), SECURE_BOOT);
    assert_eq!(probe.get_bytes(SECRET, 32), THE_SECRET);
}

#[test]
fn the_counter_only_rises_and_lasts() {
    let bench = bench();
    let mut probe = bench.boot(DEVICE);
    for (written, expected) in [(4, 5), (0, 5), (8, 8), (7, 8), (1 << 31, 1 << 31), (9, 1 << 31)] {
        probe.set(COUNTER, written);
        assert_eq!(probe.get(COUNTER), expected);
    }
    probe.set(COMMAND, LOCK);
    probe.set(COUNTER, u32::MAX);
    probe.reset();
    assert_eq!(probe.get(COUNTER), 1 << 31);
    drop(probe);

    assert_eq!(stored(&bench), fuses(1 << 31, 0));
    assert_eq!(fs::metadata(bench.path("fuses")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(bench.boot(DEVICE).get(COUNTER), 1 << 31);
}

#[test]
fn records_change_only_by_a_commit_and_last() {
    let bench = bench();
    let mut probe = bench.boot(DEVICE);
    probe.set(COMMAND, LOCK);
    probe.set_words(STAGED, &[0x0101_0101; 16]);
    probe.set(RECORDS, 7);
    assert_eq!((probe.get_bytes(RECORDS, 64), stored(&bench)), (vec![0; 64], fuses(5, 0)));

    probe.set(COMMAND, COMMIT);
    assert_eq!(probe.get(STATUS), SECURE_BOOT | LOCKED);
    assert_eq!((probe.get_bytes(RECORDS, 64), stored(&bench)), (vec![1; 64], fuses(5, 1)));

    probe.set_words(STAGED, &[0x0202_0202; 16]);
    drop(probe);
    assert_eq!(bench.boot(DEVICE).get_bytes(RECORDS, 64), [1; 64]);
}

#[test]
fn slots_last_in_a_file_of_their_own_that_a_copy_leaves_alone() {
    let bench = bench();
    let commit = |probe: &mut probe::Probe, index, byte| {
        probe.set(INDEX, index);
        probe.set_words(STAGED, &[u32::from_le_bytes([byte; 4]); 16]);
        probe.set(COMMAND, COMMIT_SLOT);
        (probe.get(STATUS) & FAILED, probe.get_bytes(SLOT, 64))
    };
    let mut probe = bench.boot(DEVICE);
    assert_eq!(probe.get(SLOTS), 64);
    assert_eq!(commit(&mut probe, 63, 1), (0, vec![1; 64]));
    fs::create_dir(bench.path("fuses.slots.new")).unwrap();
    assert_eq!(commit(&mut probe, 63, 2), (FAILED, vec![1; 64]));
    fs::remove_dir(bench.path("fuses.slots.new")).unwrap();
    drop(probe);
    assert_eq!(commit(&mut bench.boot(&format!("{DEVICE},copy=on")), 63, 3), (FAILED, vec![0; 64]));

    let mut probe = bench.boot(DEVICE);
    assert_eq!((probe.get_bytes(SLOT, 64), stored(&bench)), (vec![0; 64], fuses(5, 0)));
    probe.set(INDEX, u32::MAX);
    assert_eq!(probe.get_bytes(SLOT, 64), [1; 64]);
    drop(probe);
    fs::write(bench.path("fuses.slots"), "RDBTSLOT").unwrap();
    assert!(bench.refusal(DEVICE).contains("not a whole file of slots"));
}

#[test]
fn the_fuse_file_is_whole_at_every_moment_of_a_commit() {
    let bench = bench();
    for round in 1..=8 {
        let mut probe = bench.boot(DEVICE);
        let (old, new) = (stored(&bench), fuses(5, round));
        probe.set_words(STAGED, &[u32::from_le_bytes([round; 4]); 16]);
        (0..100).for_each(|_| probe.ask(Root, Operation::Store, COMMAND, COMMIT));
        // QEMU is killed among these commits, after a different number of looks each time.
        let (mut looks, start) = (0, Instant::now());
        while looks < 50 * u32::from(round) {
            let seen = stored(&bench);
            assert!(seen == old || seen == new, "{seen:?}");
            looks += u32::from(seen == new);
            assert!(start.elapsed() < crate::TIMEOUT, "nothing is committed");
        }
        drop(probe);
        assert_eq!(stored(&bench), new);
    }
}

#[test]
fn a_change_that_cannot_be_stored_is_reported_and_does_not_happen() {
    let bench = bench();
    let mut probe = bench.boot(DEVICE);
    fs::create_dir(bench.path("fuses.new")).unwrap();
    probe.set_words(STAGED, &[0x0101_0101; 16]);
    for (register, value) in [(COUNTER, 6), (COMMAND, COMMIT)] {
        probe.set(register, value);
        let registers = [STATUS, COUNTER, RECORDS].map(|register| probe.get(register));
        assert_eq!(registers, [SECURE_BOOT | FAILED, 5, 0]);
    }
    assert_eq!(stored(&bench), fuses(5, 0));

    // This is what a killed QEMU leaves behind.
    fs::remove_dir(bench.path("fuses.new")).unwrap();
    fs::write(bench.path("fuses.new"), "RDBT").unwrap();
    probe.set(COMMAND, COMMIT);
    assert_eq!((probe.get(STATUS), stored(&bench)), (SECURE_BOOT, fuses(5, 1)));
}

#[test]
fn a_copy_refuses_to_commit_and_never_writes_its_fuses() {
    let bench = bench();
    let mut probe = bench.boot(&format!("{DEVICE},copy=on"));
    probe.set(COUNTER, 6);
    assert_eq!([probe.get(STATUS), probe.get(COUNTER)], [SECURE_BOOT | COPY, 6]);
    probe.set(STAGED, 1);
    probe.set(COMMAND, COMMIT);
    assert_eq!([probe.get(STATUS), probe.get(RECORDS)], [SECURE_BOOT | COPY | FAILED, 0]);
    assert_eq!(stored(&bench), fuses(5, 0));
}

#[test]
fn qemu_names_what_is_wrong_with_the_fuses_or_the_machine() {
    let bench = bench();
    let refuses = |options: &str, reason: &str| {
        let message = bench.refusal(options);
        assert!(message.contains(reason), "no {reason:?} in {message:?}");
    };
    refuses("-device redoubt-root-of-trust", "must name a file");
    refuses("-device redoubt-root-of-trust,fuses=missing", "No such file");
    refuses("-device redoubt-root-of-trust,fuses=.", "not a regular file");
    refuses(&format!("{DEVICE} {DEVICE}"), "already has a root of trust");
    refuses(&format!("{DEVICE} -cpu max"), "a CPU with RME");

    let good = fuses(5, 0);
    let with = |at: usize, byte| [&good[..at], &[byte], &good[at + 1..]].concat();
    for (content, reason) in [
        (vec![], "not a fuse file"),
        (with(0, b'r'), "not a fuse file"),
        (with(8, 2), "unknown format 2"),
        (good[..151].to_vec(), "151 bytes instead of 152"),
        ([&good[..], &[0]].concat(), "153 bytes instead of 152"),
        (with(12, 2), "neither 0 nor 1"),
        (with(23, 1), "reserved field"),
    ] {
        fs::write(bench.path("fuses"), content).unwrap();
        refuses(DEVICE, reason);
    }
}

#[test]
fn the_rom_stops_a_machine_that_has_fuses_but_no_tpm() {
    let bench = bench();
    let mut secure_boot_off = fuses(0, 0);
    secure_boot_off[12] = 0;
    fs::write(bench.path("fuses"), secure_boot_off).unwrap();
    fs::copy(Images::from_env().unwrap().firmware(), bench.path("flash")).unwrap();
    bench.run_until_off(&format!("{DEVICE} -bios flash -serial file:log"));
    let log = fs::read_to_string(bench.path("log")).unwrap();
    assert!(log.starts_with("monitor panic: measured boot failed: the TPM is missing"), "{log}");
}
