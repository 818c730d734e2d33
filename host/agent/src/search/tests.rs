//! A file stands in for RAM. Its pages beyond the end raise `SIGBUS`, as a realm's pages do.

use std::os::unix::fs::FileExt;

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::*;

fn secret(length: usize) -> (Vec<u8>, Needle) {
    let bytes: Vec<u8> = (0..length).map(|index| (index * 37 + 11) as u8).collect();
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    (bytes, Needle::from_hex(&hex).unwrap())
}

fn memory(size: usize, copies: &[usize], bytes: &[u8]) -> File {
    let file = File::from(memfd_create("ram", MFdFlags::MFD_CLOEXEC).unwrap());
    file.set_len(size as u64).unwrap();
    for &offset in copies {
        file.write_all_at(bytes, offset as u64).unwrap();
    }
    file
}

fn search_first(file: &File, size: usize, needle: &Needle) -> Report {
    search(file, std::slice::from_ref(&(0..size)), needle).unwrap()
}

#[test]
fn a_copy_is_counted_once_at_every_alignment_and_at_both_ends() {
    const SIZE: usize = 64 * PAGE_SIZE;
    for length in [16, 22, 23, 32, 33, 256] {
        let (bytes, needle) = secret(length);
        let copies: Vec<_> = (0..256).map(|index| index * 769).chain([SIZE - length]).collect();
        let report = search_first(&memory(SIZE, &copies, &bytes), SIZE, &needle);
        assert_eq!(report.matches, copies.len(), "a secret of {length} bytes");
    }
}

#[test]
fn a_copy_across_two_steps_is_found() {
    let (bytes, needle) = secret(256);
    let size = 2 * STEP + PAGE_SIZE;
    let file = memory(size, &[STEP - 1, 2 * STEP - 255], &bytes);
    assert_eq!(search_first(&file, size, &needle).matches, 2);
}

#[test]
fn a_near_miss_is_no_match() {
    let (mut bytes, needle) = secret(32);
    bytes[31] ^= 1;
    assert_eq!(search_first(&memory(PAGE_SIZE, &[48], &bytes), PAGE_SIZE, &needle).matches, 0);
}

#[test]
fn refused_pages_are_counted_and_survived() {
    let (bytes, needle) = secret(32);
    let report = search_first(&memory(3 * PAGE_SIZE, &[100], &bytes), 10 * PAGE_SIZE, &needle);
    assert_eq!(report, Report { matches: 1, pages_read: 3, pages_refused: 7 });
}

#[test]
fn a_malformed_secret_is_refused() {
    for hex in [String::new(), "ab".repeat(15), "ab".repeat(257), "a".repeat(33), "é".repeat(32)] {
        assert!(Needle::from_hex(&hex).is_err(), "{hex}");
    }
    assert!(Needle::from_hex(&format!(" 0x{}\n", "aB ".repeat(16))).is_ok());
}

#[test]
fn only_system_ram_is_searched() {
    let iomem = "09000000-09000fff : pl011@9000000\n40000000-5effffff : reserved\n\
        5f000000-bfffffff : System RAM\n  60010000-607fffff : Kernel code\n";
    assert_eq!(system_ram(iomem), std::slice::from_ref(&(0x5f00_0000..0xc000_0000)));
}
