//! The monitor's own translation tables: 4 KiB granules, 39 bits, never writable and executable.
//!
//! EL3 and the RMM each have a set. `aarch64-paging` is not used, because both change live
//! descriptors by hand and need the NSE bit.

use core::arch::asm;
use core::ops::Range;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::start::Image;
use crate::layout::GRANULE;

const VALID: u64 = 1 << 0;
/// Marks a table at levels 1 and 2, and a page at level 3.
const NOT_BLOCK: u64 = 1 << 1;
const ADDRESS: u64 = 0xffff_ffff_f000;

const DEVICE_INDEX: u64 = 1 << 2;
const AP1_RES1: u64 = 1 << 6;
const READ_ONLY: u64 = 1 << 7;
const INNER_SHAREABLE: u64 = 0b11 << 8;
const ACCESSED: u64 = 1 << 10;
const EXECUTE_NEVER: u64 = 1 << 54;

/// With [`NSE`], chooses the physical address space. The RMM has only this bit, and Realm without.
pub const NS: u64 = 1 << 5;
/// At EL3: Root without [`NS`], and Realm with it.
pub const NSE: u64 = 1 << 11;

pub const DATA: u64 = VALID | AP1_RES1 | INNER_SHAREABLE | ACCESSED | EXECUTE_NEVER;
pub const RODATA: u64 = DATA | READ_ONLY;
pub const DEVICE: u64 = DATA | DEVICE_INDEX;
const CODE: u64 = RODATA & !EXECUTE_NEVER;

/// Attribute 0 is write-back memory, and 1 is Device-nGnRE.
pub const MAIR: u64 = 0x04ff;
/// 39-bit virtual and 40-bit physical addresses, with cached and shareable walks.
pub const TCR: u64 = 1 << 31 | 1 << 23 | 0b010 << 16 | 0b11 << 12 | 1 << 10 | 1 << 8 | 25;
/// The MMU is off. These bits are RES1.
pub const SCTLR_OFF: u64 = 0x30c5_0830;
/// The MMU, the caches, the stack alignment check and write-implies-never-execute are on.
pub const SCTLR_ON: u64 = SCTLR_OFF | 1 << 19 | 1 << 12 | 1 << 3 | 1 << 2 | 1;

#[repr(align(4096))]
struct Table([AtomicU64; 512]);

/// The first is the root, at level 1.
static TABLES: [Table; 12] = [const { Table([const { AtomicU64::new(0) }; 512]) }; 12];
static LAST_USED: AtomicUsize = AtomicUsize::new(0);

/// The value for the translation table base register.
pub fn root() -> u64 {
    TABLES.as_ptr() as u64
}

const fn span(level: u32) -> u64 {
    GRANULE << (9 * (3 - level))
}

/// The descriptors from that of `va` to the end of its table at `level`. Makes tables as needed, so
/// only the first CPU may ask for new ones.
pub fn descriptors(va: u64, level: u32) -> &'static [AtomicU64] {
    let index = |level| (va / span(level) % 512) as usize;
    let mut table = &TABLES[0];
    for level in 1..level {
        let descriptor = &table.0[index(level)];
        if descriptor.load(Relaxed) == 0 {
            let next = LAST_USED.load(Relaxed) + 1;
            LAST_USED.store(next, Relaxed);
            descriptor.store((&raw const TABLES[next]) as u64 | NOT_BLOCK | VALID, Relaxed);
        }
        table =
            &TABLES[((descriptor.load(Relaxed) & ADDRESS) - root()) as usize / size_of::<Table>()];
    }
    &table.0[index(level)..]
}

/// The level 3 descriptor of `pa`.
#[inline]
pub const fn page(pa: u64, attributes: u64) -> u64 {
    pa | attributes | NOT_BLOCK
}

/// Maps the physical `range` at its own address plus `offset`, where nothing is mapped yet.
pub fn map(range: Range<u64>, offset: u64, attributes: u64) {
    let mut pa = range.start;
    while pa < range.end {
        let fits = |&level: &u32| pa.is_multiple_of(span(level)) && pa + span(level) <= range.end;
        let level = (1..3).find(fits).unwrap_or(3);
        let descriptor = if level == 3 { page(pa, attributes) } else { pa | attributes };
        descriptors(pa + offset, level)[0].store(descriptor, Relaxed);
        pa += span(level);
    }
    publish();
}

/// Maps the running image at its own address, in the physical address `space`.
pub fn map_image(space: u64) {
    let image = Image::current();
    map(image.text, 0, CODE | space);
    map(image.rodata, 0, RODATA | space);
    map(image.data, 0, DATA | space);
    for stack in image.stacks {
        map(stack, 0, DATA | space);
    }
}

/// Makes new descriptors visible to this CPU's table walks.
#[inline]
pub fn publish() {
    // SAFETY: barriers change no state.
    unsafe { asm!("dsb ishst", "isb", options(nostack)) }
}
