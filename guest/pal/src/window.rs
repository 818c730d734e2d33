//! The pages that the PAL shares with the host, which can change them at any time. So there is
//! never a reference to them, and each byte is read once.

use core::ptr;

use redoubt_abi::pal::WINDOW_BASE;
use redoubt_pal_io::window::{Header, SIZE};
use zerocopy::IntoBytes;

pub fn read(offset: usize, bytes: &mut [u8]) {
    for (offset, byte) in (offset..).zip(bytes) {
        // SAFETY: the byte is outside all of Rust's memory. If it is not mapped, the PAL is killed.
        *byte = unsafe { at(offset).read_volatile() };
    }
}

pub fn write(offset: usize, bytes: &[u8]) {
    for (offset, &byte) in (offset..).zip(bytes) {
        // SAFETY: as above.
        unsafe { at(offset).write_volatile(byte) };
    }
}

pub fn header() -> Header {
    let mut header = Header::default();
    read(0, header.as_mut_bytes());
    header
}

pub fn set_header(header: Header) {
    write(0, header.as_bytes());
}

fn at(offset: usize) -> *mut u8 {
    assert!(offset < SIZE);
    ptr::with_exposed_provenance_mut(WINDOW_BASE.0 as usize + offset)
}
