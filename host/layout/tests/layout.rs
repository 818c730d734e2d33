//! Kernel files and boot plans, with small made-up kernels.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use redoubt_layout::map::{GRANULE_SIZE, RAM_BASE};
use redoubt_layout::*;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};

const MIB: u64 = 1 << 20;
const FILE_SIZE: usize = 0x4000;
const ENTRY: usize = 0x2800;
const INIT_TEXT: usize = 0x3000;
const SIZE_WITH_BSS: u64 = 5 * MIB;

fn with(mut file: Vec<u8>, offset: usize, bytes: &[u8]) -> Vec<u8> {
    file[offset..][..bytes.len()].copy_from_slice(bytes);
    file
}

fn with_word(file: Vec<u8>, offset: usize, word: usize) -> Vec<u8> {
    with(file, offset, &(word as u32).to_le_bytes())
}

/// Like a kernel without an EFI stub: a `NOP`, a branch to the entry, and a call from there.
fn image() -> Vec<u8> {
    let file = with_word(vec![0; FILE_SIZE], 0, 0xd503_201f);
    let file = with_word(file, 4, 0x1400_0000 | ((ENTRY - 4) / 4));
    let file = with_word(file, ENTRY, 0x9400_0000 | ((INIT_TEXT - ENTRY) / 4));
    with(with(file, 16, &SIZE_WITH_BSS.to_le_bytes()), 56, b"ARM\x64")
}

fn with_pe_header(file: Vec<u8>, machine: u16) -> Vec<u8> {
    let file = with(with_word(with(file, 0, b"MZ"), 60, 64), 64, b"PE\0\0");
    with(file, 68, &machine.to_le_bytes())
}

fn efi_image() -> Vec<u8> {
    let one_section = with(with_pe_header(image(), 0xaa64), 70, &[1]);
    with_word(with_word(one_section, 88 + 16, FILE_SIZE - 0x1000), 88 + 20, 0x1000)
}

fn gzip(file: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(file).unwrap();
    encoder.finish().unwrap()
}

fn zstd(file: &[u8]) -> Vec<u8> {
    compress_to_vec(file, CompressionLevel::Fastest)
}

fn zboot(method: &str, payload: &[u8]) -> Vec<u8> {
    let header = with(with_pe_header(vec![0; 256], 0xaa64), 4, b"zimg");
    let header = with_word(with_word(header, 8, 256), 12, payload.len());
    [&with(header, 24, method.as_bytes()), payload].concat()
}

fn packed_forms() -> [Vec<u8>; 3] {
    [gzip(&image()), zboot("gzip", &gzip(&image())), zboot("zstd22", &zstd(&image()))]
}

fn refusal(file: &[u8]) -> String {
    Kernel::unpack(file.to_vec()).err().expect("the file was accepted").to_string()
}

#[test]
fn every_form_unpacks_to_the_same_image() {
    for file in packed_forms().into_iter().chain([image()]) {
        assert!(Kernel::unpack(file).unwrap().image() == image());
    }
}

#[test]
fn a_cut_anywhere_in_a_packed_or_efi_kernel_is_called_truncation() {
    for file in packed_forms().into_iter().chain([efi_image()]) {
        assert!(Kernel::unpack(file.clone()).is_ok());
        for length in 2..file.len() {
            assert!(refusal(&file[..length]).contains("truncated"), "cut at {length}");
        }
    }
}

#[test]
fn a_cut_in_the_code_of_a_kernel_without_an_efi_stub_is_called_truncation() {
    for length in 4..=INIT_TEXT {
        assert!(refusal(&image()[..length]).contains("truncated"), "cut at {length}");
    }
    assert!(refusal(&gzip(&image()[..FILE_SIZE / 2])).contains("truncated"));
}

#[test]
fn other_files_are_refused_for_what_they_are() {
    let blank = || vec![0; 1024];
    let elf = |machine| with(with(blank(), 0, b"\x7fELF"), 18, &[machine]);
    let mut damaged = gzip(&image());
    *damaged.last_mut().unwrap() ^= 1;
    for (file, cause) in [
        (Vec::new(), "empty"),
        (b"#!/bin/sh\n".to_vec(), "not a kernel"),
        (with(with_pe_header(blank(), 0x8664), 0x202, b"HdrS"), "x86 bzImage"),
        (with(blank(), 0x24, b"\x18\x28\x6f\x01"), "32-bit Arm"),
        (with(blank(), 0x38, b"RSC\x05"), "RISC-V"),
        (with_pe_header(zboot("gzip", &[]), 0x5064), "RISC-V"),
        (elf(62), "wrong architecture: it is an x86 ELF"),
        (elf(183), "ELF file, not a bootable kernel"),
        (with(image(), 24, &[1]), "big-endian"),
        (with(image(), 8, &[0xff; 8]), "load offset"),
        (with(image(), 16, &[0xff; 8]), "size in memory"),
        (damaged, "corrupt"),
        (zboot("zstd", b"not zstd data"), "corrupt"),
        (zboot("xzkern", b"..."), "compressed with xzkern"),
        (gzip(&gzip(&image())), "more than once"),
    ] {
        let message = refusal(&file);
        assert!(message.contains(cause), "{message:?} does not say {cause:?}");
    }
}

#[test]
fn a_decompression_bomb_stops_at_the_limit() {
    // A frame of blocks that each repeat one byte 128 KiB times: 8 GiB in all.
    let bomb = [&b"\x28\xb5\x2f\xfd\x00\x38"[..], &b"\x02\x00\x10\x00".repeat(1 << 16)].concat();
    assert_eq!(Kernel::unpack(zboot("zstd", &bomb)).err(), Some(KernelError::TooLarge));
}

#[test]
fn no_changed_header_byte_causes_a_panic_or_a_plan_outside_ram() {
    for file in packed_forms().into_iter().chain([efi_image()]) {
        for offset in 0..file.len().min(400) {
            for value in [0, 0x7f, 0xff] {
                let Ok(kernel) = Kernel::unpack(with(file.clone(), offset, &[value])) else {
                    continue;
                };
                if let Ok(plan) = BootPlan::new(&guest(&kernel)) {
                    assert_segments_fit(&plan);
                }
            }
        }
    }
}

fn guest(kernel: &Kernel) -> Guest<'_> {
    Guest {
        kernel,
        initrd: Some(b"an initrd"),
        append: "quiet",
        cpus: 2,
        memory: 256 * MIB,
        devices: Devices { virtio_console: true, vsock: true, network: true, disks: 1 },
        realm: Some(Realm { hash: HashAlgorithm::Sha256, personalization: [0; 64] }),
    }
}

fn assert_segments_fit(plan: &BootPlan) {
    let mut free = plan.ram.start;
    for segment in &plan.segments {
        assert!(segment.address >= free && segment.address.is_multiple_of(GRANULE_SIZE));
        free = segment.address + segment.bytes.len() as u64;
    }
    assert!(free <= plan.ram.end);
}

fn tree_has(plan: &BootPlan, text: &str) -> bool {
    String::from_utf8_lossy(&plan.segments[1].bytes).contains(text)
}

#[test]
fn the_largest_guest_leaves_the_kernels_bss_free_and_overlaps_nothing() {
    let kernel = Kernel::unpack(image()).unwrap();
    let (append, mut largest) = ("x".repeat(2000), guest(&kernel));
    (largest.cpus, largest.devices.disks, largest.append) = (MAX_CPUS, MAX_DISKS, &append);
    let plan = BootPlan::new(&largest).unwrap();
    assert_segments_fit(&plan);
    assert_eq!(plan.entry, Entry { pc: RAM_BASE, x0: plan.segments[1].address });
    assert!(plan.entry.x0 >= RAM_BASE + SIZE_WITH_BSS);
    assert_eq!(*plan.segments[2].bytes, *b"an initrd");
}

#[test]
fn the_owner_changes_nothing_that_is_measured() {
    let kernel = Kernel::unpack(image()).unwrap();
    let realm = Some(Realm { hash: HashAlgorithm::Sha256, personalization: [1; 64] });
    let ours = BootPlan::new(&guest(&kernel)).unwrap();
    let theirs = BootPlan::new(&Guest { realm, ..guest(&kernel) }).unwrap();
    assert!(ours.segments == theirs.segments && ours.entry == theirs.entry);
}

#[test]
fn only_a_realm_gets_a_bounce_pool_a_grant_window_and_the_smc_conduit() {
    let kernel = Kernel::unpack(image()).unwrap();
    let realm = BootPlan::new(&guest(&kernel)).unwrap();
    assert!(
        tree_has(&realm, "console=hvc0 panic=-1 swiotlb=4096 quiet\0") && tree_has(&realm, "smc\0")
    );
    let normal =
        BootPlan::new(&Guest { realm: None, devices: Devices::default(), ..guest(&kernel) })
            .unwrap();
    assert!(tree_has(&normal, "console=ttyS0 panic=-1 quiet\0") && tree_has(&normal, "hvc\0"));
    assert!(tree_has(&realm, "redoubt,grants\0") && !tree_has(&normal, "redoubt,grants"));
}

#[test]
fn impossible_guests_are_refused_with_the_cause() {
    let kernel = Kernel::unpack(image()).unwrap();
    let (good, long, large) = (guest(&kernel), "x".repeat(2048), vec![0; 16 * MIB as usize]);
    for (bad, cause) in [
        (Guest { cpus: 0, ..good }, "1 to 8 CPUs, not 0"),
        (Guest { cpus: 9, ..good }, "1 to 8 CPUs, not 9"),
        (Guest { memory: 0, ..good }, "not 0 bytes"),
        (Guest { memory: MIB, ..good }, "not 1 MiB"),
        (Guest { memory: u64::MAX, ..good }, "from 32 MiB to 256 GiB"),
        (Guest { memory: 256 * MIB + 1, ..good }, "whole number of MiB"),
        (Guest { memory: 32 * MIB, initrd: Some(&large), ..good }, "32 MiB of memory is too small"),
        (
            Guest { devices: Devices { disks: usize::MAX, ..good.devices }, ..good },
            "up to 16 disks",
        ),
        (Guest { append: &long, ..good }, "up to 2047"),
        (Guest { append: "a\0b", ..good }, "NUL"),
    ] {
        let message = BootPlan::new(&bad).unwrap_err().to_string();
        assert!(message.contains(cause), "{message:?} does not say {cause:?}");
    }
}

#[test]
fn the_size_that_a_refusal_asks_for_is_enough() {
    let kernel = Kernel::unpack(image()).unwrap();
    let initrd = vec![0; 24 * MIB as usize];
    let small = Guest { memory: 32 * MIB, initrd: Some(&initrd), ..guest(&kernel) };
    let Err(PlanError::MemoryTooSmall { needed, .. }) = BootPlan::new(&small) else {
        panic!("it fits")
    };
    assert_segments_fit(&BootPlan::new(&Guest { memory: needed, ..small }).unwrap());
}
