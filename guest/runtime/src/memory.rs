//! The realm's memory, as the runtime and as the program see it.
//!
//! The program has the lower half of the addresses, and the runtime the upper. The runtime never
//! uses a program's pointer: it looks the page up, and goes through its own view of RAM.

mod frames;
mod regions;
mod space;
mod tables;

use redoubt_abi::loader::UNPROTECTED_BIT;
use redoubt_program::mailbox::BUFFER;

pub use self::frames::Frames;
pub use self::space::{Fault, Space};
use self::tables::{BLOCK, DEVICE, NOT_FOR_EL0, NOT_RUN_AT_EL1};

const GIB: u64 = 1 << 30;
const RAM_BASE: u64 = 2 * GIB;

/// The runtime finds a private address this much higher.
pub const RAM: u64 = 0xffff_ff80_0000_0000;
/// It finds a device's address this much higher.
pub const DEVICES: u64 = RAM;
/// Where it finds the buffer that it shares with the host.
pub const SHARED: u64 = RAM + GIB;

#[repr(C, align(4096))]
pub struct Table([u64; 512]);

/// The runtime's own half, in blocks of 1 GiB. Only the first two lead outside the realm.
pub static OWN_TABLE: Table = {
    let mut entries = [0; 512];
    entries[0] = UNPROTECTED_BIT | BLOCK | DEVICE | NOT_FOR_EL0 | NOT_RUN_AT_EL1;
    entries[1] = UNPROTECTED_BIT | BUFFER | BLOCK | NOT_FOR_EL0 | NOT_RUN_AT_EL1;
    let mut index = (RAM_BASE / GIB) as usize;
    while index < entries.len() {
        entries[index] = (index as u64 * GIB) | BLOCK | NOT_FOR_EL0;
        index += 1;
    }
    Table(entries)
};
