//! Placing the kernel, the device tree and the initrd in RAM.

use std::borrow::Cow;
use std::ops::Range;

use crate::image::BASE_ALIGNMENT;
use crate::map::{RAM_BASE, Slot};
use crate::{
    CpuFeatures, Devices, Guest, MAX_CPUS, MAX_DISKS, MIB, Realm, VirtioKind, device_tree,
};

const MIN_MEMORY: u64 = 32 * MIB;
pub(crate) const MAX_MEMORY: u64 = 256 << 30;

/// Linux's `COMMAND_LINE_SIZE`, less the terminator. It would cut a longer line silently.
const MAX_COMMAND_LINE: usize = 2047;

/// Holds the largest tree many times over, and keeps the initrd aligned for any page size.
const DEVICE_TREE_ROOM: u64 = 0x1_0000;

/// What Linux allocates on its way to `init`, at the least.
const WORKING_MEMORY: u64 = 12 * MIB;

/// Enough for three busy disks. Beyond that a request may have to wait for room.
const MAX_BOUNCE_POOL: u64 = 16 * MIB;

/// Why a guest cannot be laid out.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PlanError {
    /// The number of CPUs is out of range.
    #[error("a guest can have 1 to {MAX_CPUS} CPUs, not {0}")]
    Cpus(u32),
    /// No CPU has SVE vectors of this many bits.
    #[error("an SVE vector length is a multiple of 128 bits from 128 to 2048, not {0}")]
    SveLength(u32),
    /// There are too many disks.
    #[error("a guest can have up to {MAX_DISKS} disks, not {0}")]
    Disks(usize),
    /// The memory size is out of range.
    #[error("a guest's memory size must be from 32 MiB to 256 GiB, not {}", describe(*.0))]
    MemoryOutOfRange(u64),
    /// The memory size is not a multiple of 1 MiB.
    #[error("a guest's memory size must be a whole number of MiB, not {0} bytes")]
    MemoryUnaligned(u64),
    /// The kernel and the initrd do not fit.
    #[error(
        "{} of memory is too small for this guest: its kernel and initrd need at least {}",
        describe(*.memory),
        describe(*.needed)
    )]
    MemoryTooSmall {
        /// The size asked for.
        memory: u64,
        /// The least that could work.
        needed: u64,
    },
    /// The kernel's command line has this many bytes.
    #[error("the kernel's command line has {0} bytes, and Linux takes up to {MAX_COMMAND_LINE}")]
    CommandLineTooLong(usize),
    /// The kernel's command line has a NUL in it.
    #[error("the kernel's command line holds a NUL character")]
    CommandLineHasNul,
}

fn describe(size: u64) -> String {
    match size {
        0 => "0 bytes".into(),
        _ if size.is_multiple_of(1 << 30) => format!("{} GiB", size >> 30),
        _ if size.is_multiple_of(MIB) => format!("{} MiB", size / MIB),
        _ => format!("{size} bytes"),
    }
}

/// Bytes to load. Zeros fill the rest of the last granule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment<'a> {
    /// The guest address of the first byte, on a granule boundary.
    pub address: u64,
    /// The content.
    pub bytes: Cow<'a, [u8]>,
}

/// Where the first CPU starts. [`BootPlan::registers`] has the rest, and the other CPUs are off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The first instruction.
    pub pc: u64,
    /// The device tree's address.
    pub x0: u64,
}

/// A guest's state at its first instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BootPlan<'a> {
    /// The guest addresses of RAM.
    pub ram: Range<u64>,
    /// The number of CPUs. Each one's MPIDR is its index.
    pub cpus: u32,
    /// What each CPU has.
    pub features: CpuFeatures,
    /// The kernel, the device tree, any initrd and what sealing adds: in load order, which is also
    /// address order.
    pub segments: Vec<Segment<'a>>,
    /// Where the first CPU starts.
    pub entry: Entry,
    /// The virtio devices, as the device tree describes them.
    pub virtio: Vec<(VirtioKind, Slot)>,
    /// `None` for an ordinary VM.
    pub realm: Option<Realm>,
    /// X1 to X7 of the first CPU.
    pub(crate) arguments: [u64; 7],
    /// The addresses of the segments whose content is not measured.
    pub(crate) unmeasured: Vec<u64>,
}

impl<'a> BootPlan<'a> {
    /// Lays out `guest`. Equal guests get equal plans, on any computer.
    pub fn new(guest: &Guest<'a>) -> Result<Self, PlanError> {
        Self::with_features(guest, CpuFeatures::default())
    }

    /// The same, with more in its CPUs.
    pub fn with_features(guest: &Guest<'a>, features: CpuFeatures) -> Result<Self, PlanError> {
        let initrd_bytes = guest.initrd.unwrap_or_default();
        let Placement { kernel, tree, tree_bytes, initrd } =
            Placement::new(guest, features, initrd_bytes.len() as u64)?;
        let mut segments = vec![
            Segment { address: kernel, bytes: guest.kernel.image().into() },
            Segment { address: tree, bytes: tree_bytes.into() },
            Segment { address: initrd.start, bytes: initrd_bytes.into() },
        ];
        segments.retain(|segment| !segment.bytes.is_empty());
        Ok(Self {
            ram: RAM_BASE..RAM_BASE + guest.memory,
            cpus: guest.cpus,
            features,
            segments,
            entry: Entry { pc: kernel, x0: tree },
            virtio: guest.devices.slots(),
            realm: guest.realm,
            arguments: [0; 7],
            unmeasured: Vec::new(),
        })
    }

    /// A realm with nothing in it, which a stream from another is to fill.
    pub fn empty(
        cpus: u32,
        memory: u64,
        features: CpuFeatures,
        devices: Devices,
        realm: Realm,
    ) -> Result<Self, PlanError> {
        check_limits(cpus, memory, devices, features)?;
        Ok(Self {
            ram: RAM_BASE..RAM_BASE + memory,
            cpus,
            features,
            segments: Vec::new(),
            entry: Entry { pc: 0, x0: 0 },
            virtio: devices.slots(),
            realm: Some(realm),
            arguments: [0; 7],
            unmeasured: Vec::new(),
        })
    }

    /// X0 to X7 of the first CPU. Its other registers are zero.
    pub fn registers(&self) -> [u64; 8] {
        let mut registers = [self.entry.x0; 8];
        registers[1..].copy_from_slice(&self.arguments);
        registers
    }

    /// Whether a realm's measurement covers the content of `segment`, and not only its place.
    pub fn is_measured(&self, segment: &Segment) -> bool {
        !self.unmeasured.contains(&segment.address)
    }
}

/// Where Linux finds its files.
pub(crate) struct Placement {
    pub kernel: u64,
    pub tree: u64,
    pub tree_bytes: Vec<u8>,
    pub initrd: Range<u64>,
}

impl Placement {
    pub fn new(guest: &Guest, features: CpuFeatures, initrd_size: u64) -> Result<Self, PlanError> {
        check_limits(guest.cpus, guest.memory, guest.devices, features)?;
        let command_line = command_line(guest)?;

        let kernel = RAM_BASE + guest.kernel.header.text_offset;
        // Linux maps the tree in 2 MiB blocks, which must not overlap its own image.
        let tree = (kernel + guest.kernel.header.footprint).next_multiple_of(BASE_ALIGNMENT);
        let initrd = tree + DEVICE_TREE_ROOM..tree + DEVICE_TREE_ROOM + initrd_size;

        // The initrd counts twice, because Linux frees it only after unpacking it.
        let needed = initrd.end - RAM_BASE + initrd_size + bounce_pool(guest) + WORKING_MEMORY;
        if guest.memory < needed {
            let needed = needed.next_multiple_of(MIB);
            return Err(PlanError::MemoryTooSmall { memory: guest.memory, needed });
        }

        let tree_bytes = device_tree::build(guest, features, &command_line, &initrd)
            .expect("the names are fixed, and the one free string has no NUL");
        Ok(Self { kernel, tree, tree_bytes, initrd })
    }
}

pub(crate) fn check_limits(
    cpus: u32,
    memory: u64,
    devices: Devices,
    features: CpuFeatures,
) -> Result<(), PlanError> {
    if !(1..=MAX_CPUS).contains(&cpus) {
        return Err(PlanError::Cpus(cpus));
    }
    if devices.disks > MAX_DISKS {
        return Err(PlanError::Disks(devices.disks));
    }
    if !(MIN_MEMORY..=MAX_MEMORY).contains(&memory) {
        return Err(PlanError::MemoryOutOfRange(memory));
    }
    if !memory.is_multiple_of(MIB) {
        return Err(PlanError::MemoryUnaligned(memory));
    }
    features.sve.map_or(Ok(()), check_vector_length)
}

fn check_vector_length(bits: u32) -> Result<(), PlanError> {
    let is_valid =
        (1..=CpuFeatures::MAX_SVE).contains(&bits) && bits.is_multiple_of(CpuFeatures::SVE_STEP);
    if is_valid { Ok(()) } else { Err(PlanError::SveLength(bits)) }
}

/// The size of the shared pool through which a realm's I/O bounces.
///
/// Linux clears the pool and then converts it granule by granule, so its size is boot time. This
/// covers what the VMM's queues can hold at once, in the power of two that Linux would round to.
fn bounce_pool(guest: &Guest) -> u64 {
    if guest.realm.is_none() {
        return 0;
    }
    let in_flight = 4 * MIB + 4 * MIB * guest.devices.disks as u64;
    in_flight.next_power_of_two().min(MAX_BOUNCE_POOL)
}

fn command_line(guest: &Guest) -> Result<String, PlanError> {
    const SWIOTLB_SLAB_SIZE: u64 = 2048;
    let console = if guest.devices.virtio_console { "hvc0" } else { "ttyS0" };
    let mut line = format!("console={console} panic=-1");
    if guest.realm.is_some() {
        line += &format!(" swiotlb={}", bounce_pool(guest) / SWIOTLB_SLAB_SIZE);
    }
    if !guest.append.is_empty() {
        line += " ";
        line += guest.append;
    }
    if line.len() > MAX_COMMAND_LINE {
        return Err(PlanError::CommandLineTooLong(line.len()));
    }
    if line.contains('\0') {
        return Err(PlanError::CommandLineHasNul);
    }
    Ok(line)
}
