//! Enough of the TPM for the host to seal with it, as the paper's PALs had to.

use alloc::vec::Vec;
use core::ptr;

use crate::arch::wait_until;
use crate::memory::{read32, write32};

/// Locality 0.
pub const BASE: u64 = 0x0c00_0000;

pub const ACCESS: u64 = 0x00;
pub const REQUEST_USE: u32 = 1 << 1;

pub const STATUS: u64 = 0x18;
pub const DATA_AVAILABLE: u32 = 1 << 4;
pub const GO: u32 = 1 << 5;
pub const COMMAND_READY: u32 = 1 << 6;

pub const FIFO: u64 = 0x24;

const CREATE_PRIMARY: u32 = 0x131;
const CREATE: u32 = 0x153;
const RETRY: u32 = 0x922;
const NULL_HIERARCHY: u32 = 0x4000_0007;

/// A storage key in the TPM.
pub struct StorageKey(u32);

impl StorageKey {
    /// Makes one on P-256, in the null hierarchy.
    pub fn new() -> Self {
        // ECC, SHA-256, a storage key's attributes, no policy, AES-128-CFB, no scheme, P-256, no KDF.
        let public = [0x23, 0x0b, 0x3, 0x0472, 0, 0x06, 128, 0x43, 0x10, 0x03, 0x10, 0, 0];
        write32(BASE + ACCESS, REQUEST_USE);
        let response = exchange(&creation(CREATE_PRIMARY, NULL_HIERARCHY, &[], &public));
        Self(word_at(&response, 10))
    }

    /// The command that seals `secret` under this key, to a policy such as one on PCRs.
    pub fn sealing(&self, secret: &[u8]) -> Vec<u8> {
        // A keyed hash, SHA-256, fixed to this TPM and parent, the policy's digest, no scheme.
        let public = [&[0x08, 0x0b, 0, 0x0412, 32][..], &[0x7777; 16], &[0x10, 0]].concat();
        creation(CREATE, self.0, secret, &public)
    }
}

/// A command that makes an object with this `secret` and `public` area, under an empty password.
fn creation(code: u32, parent: u32, secret: &[u8], public: &[u16]) -> Vec<u8> {
    const WITH_SESSIONS: &[u8] = &[0x80, 0x02];
    const PASSWORD: &[u8] = &[0, 0, 0, 9, 0x40, 0, 0, 9, 0, 0, 0, 0, 0];
    const NO_CREATION_DATA: &[u8] = &[0; 6];
    let sized = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes(), bytes].concat();
    let sensitive = sized(&[sized(&[]), sized(secret)].concat());
    let public = sized(&public.iter().flat_map(|half| half.to_be_bytes()).collect::<Vec<_>>());
    let (code, parent) = (code.to_be_bytes(), parent.to_be_bytes());
    let body = [&code, &parent, PASSWORD, &sensitive, &public, NO_CREATION_DATA].concat();
    [WITH_SESSIONS, &(body.len() as u32 + 6).to_be_bytes(), &body].concat()
}

/// Sends a command that must succeed, and returns the response.
pub fn exchange(command: &[u8]) -> Vec<u8> {
    let fifo = (BASE + FIFO) as *mut u8;
    write32(BASE + STATUS, COMMAND_READY);
    // SAFETY: this is a register of the TPM, which touches no memory.
    command.iter().for_each(|&byte| unsafe { ptr::write_volatile(fifo, byte) });
    write32(BASE + STATUS, GO);
    wait_until(|| read32(BASE + STATUS) & DATA_AVAILABLE != 0);

    // SAFETY: as above.
    let mut bytes = core::iter::repeat_with(|| unsafe { ptr::read_volatile(fifo) });
    let mut response: Vec<u8> = bytes.by_ref().take(10).collect();
    response.extend(bytes.take(word_at(&response, 2) as usize - 10));
    match word_at(&response, 6) {
        0 => response,
        RETRY => exchange(command),
        code => panic!("the TPM answered {code:#x}"),
    }
}

fn word_at(bytes: &[u8], offset: usize) -> u32 {
    u32::from_be_bytes(*bytes[offset..].first_chunk().unwrap())
}
