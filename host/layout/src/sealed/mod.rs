//! The plan of a sealed image: all that a VMM needs to reach its RIM, with nothing to lay out.

mod description;
mod error;
mod role;

use std::ops::Range;

use redoubt_abi::esm::{MAX_PAGES, Tag};
use redoubt_abi::loader::{PROMOTE_MAGIC, TPM_BUFFER};
use redoubt_abi::{GRANULE_SIZE, Ipa};

use self::description::{Description, Part, tags_size};
pub use self::error::SealedPlanError;
pub use self::role::Role;
use crate::map::RAM_BASE;
use crate::plan::{MAX_MEMORY, Placement};
use crate::{BootPlan, CpuFeatures, Devices, Entry, Guest, HashAlgorithm, Realm, Rim, Segment};

const _: () = assert!(TPM_BUFFER == RAM_BASE);

/// The loader lies in memory that Linux takes for its own afterwards, so it must be small.
const MAX_LOADER_SIZE: usize = 1 << 20;
const MAX_ENCRYPTED: u64 = MAX_PAGES * GRANULE_SIZE as u64;

/// The register that tells the loader to consent.
const CONSENTS: usize = 3;

/// What sealing adds to a [`Guest`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Sealing<'a> {
    /// The program in which the realm starts. It runs at any address.
    pub loader: &'a [u8],
    /// The size of the encrypted body.
    pub body_size: u64,
    /// Whether the kernel and the initrd will be encrypted too.
    pub encrypt_kernel: bool,
    /// Whether the loader consents to the realm's being moved, before it has any secret.
    pub movable: bool,
}

/// A sealed realm's state at its first instruction, in a form that can be stored and sent.
///
/// Each part fills whole granules, which are what the monitor measures and decrypts.
#[derive(Clone, PartialEq, Eq)]
pub struct SealedPlan {
    description: Description,
    /// A granule with the description, and then the parts in load order.
    bytes: Vec<u8>,
}

impl SealedPlan {
    /// Lays out `guest`, which is a realm. The body, the tags and the operand start as zeros.
    pub fn new(
        guest: &Guest,
        features: CpuFeatures,
        sealing: &Sealing,
    ) -> Result<Self, SealedPlanError> {
        let realm = guest.realm.ok_or(SealedPlanError::NotARealm)?;
        if !(1..=MAX_LOADER_SIZE).contains(&sealing.loader.len()) {
            return Err(SealedPlanError::LoaderSize(sealing.loader.len()));
        }
        let padded = |size: u64| size.next_multiple_of(GRANULE_SIZE as u64);
        let initrd = guest.initrd.unwrap_or_default();
        let initrd_size = padded(initrd.len() as u64);
        let body_size = padded(sealing.body_size.clamp(1, MAX_MEMORY));
        // Linux takes the body for one more archive of the initrd.
        let places = Placement::new(guest, features, initrd_size + body_size)?;

        let kernel = guest.kernel.image();
        let kernel_size = padded(kernel.len() as u64);
        let encrypted =
            body_size + if sealing.encrypt_kernel { kernel_size + initrd_size } else { 0 };
        if encrypted > MAX_ENCRYPTED {
            return Err(SealedPlanError::TooMuchEncrypted(encrypted));
        }

        let part = |address, size| Part { address, size: padded(size), is_measured: true };
        let tags = part(places.initrd.end, tags_size(encrypted));
        let operand = Part { is_measured: false, ..part(tags.end(), 1) };
        let loader = part(operand.end(), sealing.loader.len() as u64);
        let mut registers = [places.tree, places.kernel, operand.address, 0, 0, 0, 0, 0];
        registers[CONSENTS] = sealing.movable.into();
        let description = Description {
            memory: guest.memory,
            cpus: guest.cpus,
            features,
            devices: guest.devices,
            hash: realm.hash,
            encrypts_kernel: sealing.encrypt_kernel,
            promotes: false,
            pc: loader.address,
            registers,
            parts: [
                part(places.kernel, kernel_size),
                part(places.tree, places.tree_bytes.len() as u64),
                part(places.initrd.start, initrd_size),
                part(places.initrd.start + initrd_size, body_size),
                tags,
                operand,
                loader,
            ],
        };

        let mut plan = Self { bytes: vec![0; description.plan_size() as usize], description };
        plan.description.write(&mut plan.bytes);
        for (role, content) in [
            (Role::Kernel, kernel),
            (Role::DeviceTree, &places.tree_bytes),
            (Role::Initrd, initrd),
            (Role::Loader, sealing.loader),
        ] {
            plan.content_mut(role)[..content.len()].copy_from_slice(content);
        }
        Ok(plan)
    }

    /// Takes back [`Self::as_bytes`], from anybody. The parts' content is the monitor's to judge.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, SealedPlanError> {
        let description = Description::read(&bytes)?;
        let (size, needed) = (bytes.len() as u64, description.plan_size());
        if size != needed {
            return Err(SealedPlanError::Size { size, needed });
        }
        Ok(Self { description, bytes })
    }

    /// The stored form, which `docs/vmm.md` defines.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The realm's initial measurement. The operand's content does not enter it.
    pub fn rim(&self) -> Rim {
        self.boot_plan([0; 64]).rim().expect("the plan is a realm's")
    }

    /// How to build the realm, for the owner with this `personalization` value.
    pub fn boot_plan(&self, personalization: [u8; 64]) -> BootPlan<'_> {
        let Description { memory, cpus, features, devices, hash, pc, .. } = self.description;
        let [x0, arguments @ ..] = self.description.registers;
        let roles = Role::ALL.into_iter().filter(|&role| !self.content(role).is_empty());
        let segment =
            |role| Segment { address: self.address(role), bytes: self.content(role).into() };
        let unmeasured = roles.clone().filter(|&role| !self.is_measured(role));
        BootPlan {
            ram: RAM_BASE..RAM_BASE + memory,
            cpus,
            features,
            segments: roles.map(segment).collect(),
            entry: Entry { pc, x0 },
            virtio: devices.slots(),
            realm: Some(Realm { hash, personalization }),
            arguments,
            unmeasured: unmeasured.map(|role| self.address(role)).collect(),
        }
    }

    /// How to build the ordinary VM that asks to become the realm. It starts in Linux.
    pub fn ordinary_boot_plan(&self) -> BootPlan<'_> {
        BootPlan {
            entry: Entry { pc: self.address(Role::Kernel), x0: self.address(Role::DeviceTree) },
            arguments: [PROMOTE_MAGIC, 0, 0, 0, 0, 0, 0],
            realm: None,
            ..self.boot_plan([0; 64])
        }
    }

    /// Whether the realm consents to being paged, moved and dumped.
    pub fn is_movable(&self) -> bool {
        self.description.registers[CONSENTS] != 0
    }

    /// Whether the guest starts as an ordinary VM.
    pub fn promotes(&self) -> bool {
        self.description.promotes
    }

    /// Chooses that. The RIM is the same either way.
    pub fn set_promote(&mut self, promote: bool) -> Result<(), SealedPlanError> {
        if promote && self.kernel_is_encrypted() {
            return Err(SealedPlanError::PromotedCiphertext);
        }
        // The code that asks has the magic number as a literal.
        let (words, _) = self.content(Role::Kernel).as_chunks();
        if promote && !words.contains(&PROMOTE_MAGIC.to_le_bytes()) {
            return Err(SealedPlanError::KernelCannotAsk);
        }
        self.description.promotes = promote;
        self.description.write(&mut self.bytes);
        Ok(())
    }

    /// The guest address of a part.
    pub fn address(&self, role: Role) -> u64 {
        self.description.part(role).address
    }

    /// Whether the RIM covers a part's content, and not only its place.
    pub fn is_measured(&self, role: Role) -> bool {
        self.description.part(role).is_measured
    }

    /// A part's content. Only the initrd's can be empty.
    pub fn content(&self, role: Role) -> &[u8] {
        &self.bytes[self.range(role)]
    }

    /// The same, to fill in.
    pub fn content_mut(&mut self, role: Role) -> &mut [u8] {
        let range = self.range(role);
        &mut self.bytes[range]
    }

    /// Where a part's content is in [`Self::as_bytes`].
    pub fn range(&self, role: Role) -> Range<usize> {
        let before = self.description.parts[..role as usize].iter();
        let start = GRANULE_SIZE + before.map(|part| part.size as usize).sum::<usize>();
        start..start + self.description.part(role).size as usize
    }

    /// The parts that the monitor decrypts, with their addresses, and a tag for each granule of them.
    pub fn encrypted_mut(&mut self) -> (Vec<(Ipa, &mut [u8])>, &mut [Tag]) {
        let mut rest = &mut self.bytes[GRANULE_SIZE..];
        let (mut encrypted, mut granules) = (Vec::new(), 0);
        for &role in &Role::ALL[..Role::Tags as usize] {
            let part = self.description.part(role);
            let (content, after) = rest.split_at_mut(part.size as usize);
            rest = after;
            if self.description.is_encrypted(role) && !content.is_empty() {
                granules += content.len() / GRANULE_SIZE;
                encrypted.push((Ipa(part.address), content));
            }
        }
        (encrypted, &mut rest.as_chunks_mut().0[..granules])
    }

    /// Whether those include the kernel and the initrd.
    pub fn kernel_is_encrypted(&self) -> bool {
        self.description.encrypts_kernel
    }

    /// The number of CPUs.
    pub fn cpus(&self) -> u32 {
        self.description.cpus
    }

    /// What each CPU has.
    pub fn features(&self) -> CpuFeatures {
        self.description.features
    }

    /// The size of RAM, in bytes.
    pub fn memory(&self) -> u64 {
        self.description.memory
    }

    /// The virtio devices.
    pub fn devices(&self) -> Devices {
        self.description.devices
    }

    /// The algorithm of the realm's measurements.
    pub fn hash(&self) -> HashAlgorithm {
        self.description.hash
    }
}
