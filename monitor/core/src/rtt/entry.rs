//! An RTT entry, and the stage 2 descriptor that stores it.

use core::sync::atomic::{AtomicU64, Ordering};

use redoubt_abi::Pa;
use redoubt_abi::call::Refusal;
use redoubt_abi::rmi::{ERROR_INPUT, Ripas};
use zerocopy::{FromBytes, IntoBytes, KnownLayout};

use super::{ENTRIES, Level};

const VALID: u64 = 1 << 0;
/// Marks a table above level 3, and a page at level 3.
const NOT_BLOCK: u64 = 1 << 1;
const MEMORY_TYPE: u64 = 0b111 << 2;
const WRITE_BACK: u64 = 0b110 << 2;
const RESERVED_MEMORY_TYPE: u64 = 0b100 << 2;
const READ: u64 = 1 << 6;
const WRITE: u64 = 1 << 7;
const READ_WRITE: u64 = READ | WRITE;
/// With LPA2, `VTCR_EL2` gives the shareability, and these are bits 51 and 50 of the address.
const SHAREABILITY: u64 = 0b11 << 8;
const OUTER_SHAREABLE: u64 = 0b10 << 8;
const INNER_SHAREABLE: u64 = 0b11 << 8;
const ACCESSED: u64 = 1 << 10;
const ADDRESS: u64 = 0xffff_ffff_f000;
/// What LPA2 adds to [`ADDRESS`]. RAM ends far below, so only the host's mappings can have these.
const HIGH_ADDRESS: u64 = 0b11 << 48 | SHAREABILITY;
const EXECUTE_NEVER: u64 = 1 << 54;
const NON_SECURE: u64 = 1 << 55;
// The hardware leaves these two to software.
const COPIED: u64 = 1 << 56;
const GRANTED: u64 = 1 << 57;

// The hardware ignores the rest of a descriptor that is not valid, so the monitor keeps these there.
const INVALID_ASSIGNED: u64 = 1 << 2;
const INVALID_UNPROTECTED: u64 = 1 << 3;
const INVALID_RIPAS_SHIFT: u32 = 4;
const INVALID_VERSION_SHIFT: u32 = 8;

/// A descriptor with either of these bits holds an address.
const LIVE: u64 = VALID | INVALID_ASSIGNED;

/// The fields of an unprotected mapping that the host chooses: address, memory type and access.
/// Without LPA2, also the shareability that follows from them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostMapping(u64);

impl HostMapping {
    const FIELDS: u64 = ADDRESS | HIGH_ADDRESS | MEMORY_TYPE | READ_WRITE;

    /// Refuses a `descriptor` that sets any other field, or a reserved value.
    pub fn new(descriptor: u64, lpa2: bool) -> Result<Self, Refusal> {
        let reserved = descriptor & MEMORY_TYPE == RESERVED_MEMORY_TYPE;
        ERROR_INPUT.when("attr_valid", descriptor & !Self::FIELDS != 0 || reserved)?;
        if lpa2 {
            return Ok(Self(descriptor));
        }
        ERROR_INPUT.when("addr_bound", descriptor & HIGH_ADDRESS != 0)?;
        let cacheable = descriptor & WRITE_BACK == WRITE_BACK;
        Ok(Self(descriptor | if cacheable { INNER_SHAREABLE } else { OUTER_SHAREABLE }))
    }

    /// A page of the host's RAM below 2 to the 48th, to read and write, in tables without LPA2.
    pub const fn of_ram(page: Pa) -> Self {
        Self(page.0 & ADDRESS | WRITE_BACK | READ_WRITE | INNER_SHAREABLE)
    }

    /// What the host gave to [`new`](Self::new).
    pub const fn descriptor(self, lpa2: bool) -> u64 {
        if lpa2 { self.0 } else { self.0 & !SHAREABILITY }
    }

    /// The host's memory.
    pub const fn address(self, lpa2: bool) -> Pa {
        let descriptor = self.descriptor(lpa2);
        let low = descriptor & (ADDRESS | HIGH_ADDRESS) & !SHAREABILITY;
        Pa(low | (descriptor & SHAREABILITY) << 42)
    }

    /// Whether the host lets the realm write, or else read.
    pub const fn allows(self, is_write: bool) -> bool {
        self.0 & if is_write { WRITE } else { READ } != 0
    }

    /// Whether its address is a multiple of a block's `size`.
    pub const fn is_aligned(self, size: u64) -> bool {
        Pa(self.0 & ADDRESS).is_aligned(size)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// A protected range with no memory.
    Unassigned(Ripas),
    /// A protected range with `Data` granules from this address on.
    Assigned(Pa, Ripas),
    /// A page that this realm lends to another, or borrows. Only the grant's end changes it.
    Granted { data: Pa, is_writable: bool },
    /// An unprotected range with no memory.
    UnassignedNs,
    /// An unprotected range with the host's memory.
    AssignedNs(HostMapping),
    /// A table of the next level.
    Table(Pa),
}

/// What ultracalls keep beside a level 3 entry. Standard commands do not see it, and it is gone as
/// soon as one of them writes the entry.
#[derive(Clone, Copy)]
pub struct Note {
    /// The version of the page that is paged out, or 0.
    pub version: u64,
    /// The page is as it was exported, or imported. The realm cannot write to it.
    pub is_copied: bool,
}

impl Note {
    pub const MAX_VERSION: u64 = (1 << 47) - 1;
    pub const COPIED: Self = Self { version: 0, is_copied: true };

    pub(super) const fn add_to(self, descriptor: u64) -> u64 {
        let versioned = descriptor | self.version << INVALID_VERSION_SHIFT;
        if self.is_copied { versioned & !WRITE | COPIED } else { versioned }
    }
}

impl Entry {
    #[inline]
    pub fn encode(self, level: Level, lpa2: bool) -> u64 {
        let leaf = VALID | ACCESSED | if level == Level::PAGE { NOT_BLOCK } else { 0 };
        let private = leaf | WRITE_BACK | if lpa2 { 0 } else { INNER_SHAREABLE };
        match self {
            Self::Table(table) => table.0 | NOT_BLOCK | VALID,
            Self::Assigned(data, Ripas::Ram) => data.0 | private | READ_WRITE,
            Self::Granted { data, is_writable } => {
                let access = if is_writable { READ_WRITE } else { READ };
                data.0 | private | access | GRANTED | EXECUTE_NEVER
            }
            Self::AssignedNs(HostMapping(fields)) => fields | leaf | EXECUTE_NEVER | NON_SECURE,
            Self::Assigned(data, ripas) => {
                data.0 | INVALID_ASSIGNED | (ripas as u64) << INVALID_RIPAS_SHIFT
            }
            Self::Unassigned(ripas) => (ripas as u64) << INVALID_RIPAS_SHIFT,
            Self::UnassignedNs => INVALID_UNPROTECTED,
        }
    }

    #[inline]
    fn decode(descriptor: u64, level: Level) -> Self {
        let has = |bit| descriptor & bit != 0;
        let pa = Pa(descriptor & ADDRESS);
        if has(VALID) {
            return match (has(NOT_BLOCK) && level != Level::PAGE, has(NON_SECURE)) {
                (true, _) => Self::Table(pa),
                (false, true) => Self::AssignedNs(HostMapping(descriptor & HostMapping::FIELDS)),
                (false, false) if has(GRANTED) => {
                    Self::Granted { data: pa, is_writable: has(WRITE) }
                }
                (false, false) => Self::Assigned(pa, Ripas::Ram),
            };
        }
        let ripas = match descriptor >> INVALID_RIPAS_SHIFT & 0b11 {
            0 => Ripas::Empty,
            1 => Ripas::Ram,
            _ => Ripas::Destroyed,
        };
        match (has(INVALID_UNPROTECTED), has(INVALID_ASSIGNED)) {
            (true, _) => Self::UnassignedNs,
            (false, true) => Self::Assigned(pa, ripas),
            (false, false) => Self::Unassigned(ripas),
        }
    }

    /// Whether the hardware uses it, and so may have it in a TLB.
    pub const fn is_valid(self) -> bool {
        matches!(
            self,
            Self::Table(_)
                | Self::AssignedNs(_)
                | Self::Assigned(_, Ripas::Ram)
                | Self::Granted { .. }
        )
    }

    /// Whether it holds an address.
    pub const fn is_live(self) -> bool {
        !matches!(self, Self::Unassigned(_) | Self::UnassignedNs)
    }

    /// Its RIPAS, if it is a protected range.
    pub const fn ripas(self) -> Option<Ripas> {
        match self {
            Self::Unassigned(ripas) | Self::Assigned(_, ripas) => Some(ripas),
            Self::Granted { .. } => Some(Ripas::Ram),
            _ => None,
        }
    }

    /// The same protected range with another RIPAS.
    pub const fn with_ripas(self, ripas: Ripas) -> Self {
        match self {
            Self::Unassigned(_) => Self::Unassigned(ripas),
            Self::Assigned(data, _) => Self::Assigned(data, ripas),
            other => other,
        }
    }

    /// The same page, in a grant.
    pub const fn granted(self, is_writable: bool) -> Self {
        match self {
            Self::Assigned(data, _) => Self::Granted { data, is_writable },
            other => other,
        }
    }

    /// The same page, as its realm's alone.
    pub const fn ungranted(self) -> Self {
        match self {
            Self::Granted { data, .. } => Self::Assigned(data, Ripas::Ram),
            other => other,
        }
    }

    /// The part of it that starts `offset` bytes in.
    #[inline]
    pub fn part(self, offset: u64) -> Self {
        match self {
            Self::Assigned(data, ripas) => Self::Assigned(data + offset, ripas),
            Self::AssignedNs(HostMapping(fields)) => Self::AssignedNs(HostMapping(fields + offset)),
            other => other,
        }
    }
}

/// A table. The hardware walks it while the monitor changes it.
#[derive(FromBytes, IntoBytes, KnownLayout)]
#[repr(transparent)]
pub struct Table([AtomicU64; ENTRIES]);

impl Table {
    #[inline]
    pub(super) fn get(&self, index: usize, level: Level) -> Entry {
        Entry::decode(self.0[index].load(Ordering::Relaxed), level)
    }

    #[inline]
    pub(super) fn note(&self, index: usize) -> Note {
        let descriptor = self.0[index].load(Ordering::Relaxed);
        let version = descriptor >> INVALID_VERSION_SHIFT & Note::MAX_VERSION;
        let version = if descriptor & LIVE == 0 { version } else { 0 };
        Note { version, is_copied: descriptor & COPIED != 0 }
    }

    pub(super) fn forget_copy(&self, index: usize) {
        self.set(index, self.0[index].load(Ordering::Relaxed) & !COPIED);
    }

    /// Whatever the entry points to is complete before a walk can see it.
    #[inline]
    pub(super) fn set(&self, index: usize, descriptor: u64) {
        self.0[index].store(descriptor, Ordering::Release);
    }

    /// The first entry from `start` on that [is live](Entry::is_live). Tearing a realm down scans
    /// every table like this, so it does not decode.
    #[inline]
    pub(super) fn next_live(&self, start: usize) -> Option<usize> {
        (start..ENTRIES).find(|&index| self.0[index].load(Ordering::Relaxed) & LIVE != 0)
    }

    /// Whether any granule of the realm hangs from it.
    pub fn is_live(&self) -> bool {
        let is_realms = |descriptor| descriptor & LIVE != 0 && descriptor & NON_SECURE == 0;
        self.0.iter().any(|descriptor| is_realms(descriptor.load(Ordering::Relaxed)))
    }

    /// The one entry that says all that this table does, if there is one.
    pub fn folded(&self, level: Level) -> Option<Entry> {
        let first = self.get(0, level);
        let (has_blocks, size) = (level > Level::FIRST_BLOCK, level.table_span());
        let can_fold = match first {
            Entry::Unassigned(_) | Entry::UnassignedNs => true,
            Entry::Assigned(data, _) => has_blocks && data.is_aligned(size),
            Entry::AssignedNs(mapping) => has_blocks && mapping.is_aligned(size),
            Entry::Table(_) | Entry::Granted { .. } => false,
        };
        // As when a table is made, only the address changes from one part's descriptor to the next.
        let (start, step) =
            (self.0[0].load(Ordering::Relaxed), if first.is_live() { level.span() } else { 0 });
        let is_part = |(descriptor, index): (&AtomicU64, u64)| {
            descriptor.load(Ordering::Relaxed) == start | index.wrapping_mul(step)
                // Notes do not count.
                || Entry::decode(descriptor.load(Ordering::Relaxed), level) == first.part(index * level.span())
        };
        (can_fold && self.0.iter().zip(0..).all(is_part)).then_some(first)
    }
}
