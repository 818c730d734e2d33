//! The first granule of a sealed plan, and the checks on one that was stored.

use redoubt_abi::GRANULE_SIZE;
use redoubt_abi::esm::Tag;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

use super::{Role, SealedPlanError};
use crate::map::{IPA_BITS, RAM_BASE};
use crate::plan::check_limits;
use crate::{CpuFeatures, Devices, HashAlgorithm, Realm};

const MAGIC: [u8; 12] = *b"redoubt plan";
const VERSION: u32 = 1;
const GRANULE: u64 = GRANULE_SIZE as u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Part {
    pub address: u64,
    pub size: u64,
    pub is_measured: bool,
}

impl Part {
    pub fn end(self) -> u64 {
        self.address.saturating_add(self.size)
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Description {
    pub memory: u64,
    pub cpus: u32,
    pub features: CpuFeatures,
    pub devices: Devices,
    pub hash: HashAlgorithm,
    pub encrypts_kernel: bool,
    pub promotes: bool,
    pub pc: u64,
    pub registers: [u64; 8],
    /// In the order of [`Role::ALL`].
    pub parts: [Part; Role::ALL.len()],
}

/// It spells out even what is a constant today, so that a plan outlives a change of that.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Stored {
    magic: [u8; 12],
    version: U32,
    ram_base: U64,
    ram_size: U64,
    ipa_bits: u8,
    hash: u8,
    breakpoints: u8,
    watchpoints: u8,
    sve_bits: U16,
    pmu_counters: u8,
    cpus: u8,
    virtio_console: u8,
    vsock: u8,
    network: u8,
    disks: u8,
    encrypts_kernel: U16,
    promotes: U16,
    pc: U64,
    registers: [U64; 8],
    /// Of each: the address, the size, and 1 if its content is measured.
    parts: [[U64; 3]; Role::ALL.len()],
}

impl Description {
    pub fn part(&self, role: Role) -> Part {
        self.parts[role as usize]
    }

    pub fn is_encrypted(&self, role: Role) -> bool {
        role == Role::Body || self.encrypts_kernel && matches!(role, Role::Kernel | Role::Initrd)
    }

    /// The size of the whole plan.
    pub fn plan_size(&self) -> u64 {
        GRANULE + self.parts.iter().map(|part| part.size).sum::<u64>()
    }

    /// Fills in the start of `plan`.
    pub fn write(&self, plan: &mut [u8]) {
        let stored = Stored {
            magic: MAGIC,
            version: VERSION.into(),
            ram_base: RAM_BASE.into(),
            ram_size: self.memory.into(),
            ipa_bits: IPA_BITS,
            hash: self.hash as u8,
            breakpoints: Realm::BREAKPOINTS,
            watchpoints: Realm::WATCHPOINTS,
            sve_bits: (self.features.sve.unwrap_or(0) as u16).into(),
            pmu_counters: if self.features.pmu { CpuFeatures::PMU_COUNTERS } else { 0 },
            cpus: self.cpus as u8,
            virtio_console: self.devices.virtio_console.into(),
            vsock: self.devices.vsock.into(),
            network: self.devices.network.into(),
            disks: self.devices.disks as u8,
            encrypts_kernel: u16::from(self.encrypts_kernel).into(),
            promotes: u16::from(self.promotes).into(),
            pc: self.pc.into(),
            registers: self.registers.map(U64::new),
            parts: self
                .parts
                .map(|part| [part.address, part.size, part.is_measured.into()].map(U64::new)),
        };
        plan[..size_of::<Stored>()].copy_from_slice(stored.as_bytes());
    }

    /// Reads and checks the start of `plan`.
    pub fn read(plan: &[u8]) -> Result<Self, SealedPlanError> {
        if !plan.starts_with(&MAGIC) {
            return Err(SealedPlanError::NotAPlan);
        }
        let truncated = SealedPlanError::Size { size: plan.len() as u64, needed: GRANULE };
        let granule: &[u8; GRANULE_SIZE] = plan.first_chunk().ok_or(truncated)?;
        let (stored, _) = Stored::read_from_prefix(granule).expect("it fits in a granule");
        if stored.version != VERSION {
            return Err(SealedPlanError::Version(stored.version.get()));
        }
        let description = Self::decode(&stored).ok_or(SealedPlanError::Unknown)?;

        // Whatever was not decoded must be as we would write it.
        let mut expected = [0; GRANULE_SIZE];
        description.write(&mut expected);
        if *granule != expected {
            return Err(SealedPlanError::Unknown);
        }
        description.check()?;
        Ok(description)
    }

    fn decode(stored: &Stored) -> Option<Self> {
        Some(Self {
            memory: stored.ram_size.get(),
            cpus: stored.cpus.into(),
            features: CpuFeatures {
                sve: (stored.sve_bits != 0).then(|| stored.sve_bits.into()),
                pmu: stored.pmu_counters != 0,
            },
            devices: Devices {
                virtio_console: stored.virtio_console != 0,
                vsock: stored.vsock != 0,
                network: stored.network != 0,
                disks: stored.disks.into(),
            },
            hash: HashAlgorithm::try_read_from_bytes(&[stored.hash]).ok()?,
            encrypts_kernel: stored.encrypts_kernel != 0,
            promotes: stored.promotes != 0,
            pc: stored.pc.get(),
            registers: stored.registers.map(U64::get),
            parts: stored.parts.map(|[address, size, is_measured]| Part {
                address: address.get(),
                size: size.get(),
                is_measured: is_measured != 0,
            }),
        })
    }

    fn check(&self) -> Result<(), SealedPlanError> {
        check_limits(self.cpus, self.memory, self.devices, self.features)?;
        let mut free = RAM_BASE;
        for role in Role::ALL {
            self.check_part(role, free).map_err(|fault| SealedPlanError::Part(role, fault))?;
            free = self.part(role).end();
        }
        let loader = self.part(Role::Loader);
        if !(loader.address..loader.end()).contains(&self.pc) {
            return Err(SealedPlanError::Entry);
        }
        if self.promotes && self.encrypts_kernel {
            return Err(SealedPlanError::PromotedCiphertext);
        }
        Ok(())
    }

    /// The part before it ends at `free`.
    fn check_part(&self, role: Role, free: u64) -> Result<(), &'static str> {
        let require = |condition: bool, fault| if condition { Ok(()) } else { Err(fault) };
        let part = self.part(role);
        require((part.address | part.size).is_multiple_of(GRANULE), "is not in whole granules")?;
        require(part.address >= free, "starts too low")?;
        require(part.end() <= RAM_BASE + self.memory, "ends beyond its memory")?;
        let has_right_size = match role {
            Role::Initrd => true,
            Role::Tags => part.size == tags_size(self.encrypted_size()),
            Role::Operand => part.size == GRANULE,
            _ => part.size != 0,
        };
        require(has_right_size, "has the wrong size")?;
        require(role != Role::Body || part.address == free, "does not follow the initrd")?;
        require(part.is_measured == (role != Role::Operand), "is measured in the wrong way")
    }

    /// The parts before the tags must have been checked.
    fn encrypted_size(&self) -> u64 {
        let encrypted = Role::ALL.into_iter().filter(|&role| self.is_encrypted(role));
        encrypted.map(|role| self.part(role).size).sum()
    }
}

/// The room for the tags of this many encrypted bytes.
pub fn tags_size(encrypted: u64) -> u64 {
    (encrypted / GRANULE * size_of::<Tag>() as u64).next_multiple_of(GRANULE)
}
