//! What a token says, and the types and sizes that the specification gives each claim.

use std::fmt;

use redoubt_abi::boot::BootFlags;
use redoubt_abi::measurement::{HashAlgorithm, REM_COUNT};
use redoubt_abi::movable::{self, Name};
use redoubt_abi::token::{self, CHALLENGE_SIZE, component, lifecycle, platform, realm};

use crate::cbor::{Item, Map, Result, malformed};

/// The claims of both halves of a token.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claims {
    /// The machine's.
    pub platform: PlatformClaims,
    /// The realm's.
    pub realm: RealmClaims,
}

impl Claims {
    /// Whether the realm may have consented to paging or migration, which extends its last REM.
    pub fn may_be_movable(&self) -> bool {
        let [.., last] = &self.realm.extensible_measurements;
        last.iter().any(|&byte| byte != 0)
    }
}

/// What the monitor says about a realm.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RealmClaims {
    /// What the realm gave when it asked for the token.
    pub challenge: [u8; CHALLENGE_SIZE],
    /// What the host gave when it made the realm. In Redoubt, the hash of the owner's key.
    pub personalization: [u8; 64],
    /// The algorithm of the measurements.
    pub hash: HashAlgorithm,
    /// The RIM.
    pub initial_measurement: Vec<u8>,
    /// The REMs.
    pub extensible_measurements: [Vec<u8>; REM_COUNT],
    /// The `COSE_Key` that signs the realm token.
    pub public_key: Vec<u8>,
    /// The name of the algorithm that makes the platform's challenge from that key.
    pub public_key_hash: String,
}

impl RealmClaims {
    /// What tells this realm from all others, in grants and in its audit log.
    pub fn name(&self) -> Name {
        let [first_rem, ..] = &self.extensible_measurements;
        movable::name(&self.initial_measurement, &self.personalization, first_rem)
    }
}

/// What a machine says about itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlatformClaims {
    /// The hash of the realm token's key.
    pub challenge: Vec<u8>,
    /// Names the machine's design.
    pub implementation_id: [u8; 32],
    /// Names the machine.
    pub instance_id: [u8; 33],
    /// Its options. In Redoubt, the boot flags.
    pub config: Vec<u8>,
    /// Its life-cycle state.
    pub life_cycle: LifeCycle,
    /// Its firmware's stages.
    pub components: Vec<Component>,
    /// The name of the algorithm of the stages' measurements.
    pub hash: String,
    /// A hint at where to verify the token.
    pub verification_service: Option<String>,
}

/// One stage of a machine's firmware.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Component {
    /// Its role.
    pub name: Option<String>,
    /// Its digest.
    pub measurement: Vec<u8>,
    /// Its version.
    pub version: Option<String>,
    /// The digest of its signer's key.
    pub signer: Vec<u8>,
    /// The name of its digest's algorithm, where that is not the platform's.
    pub hash: Option<String>,
}

/// A life-cycle state. The low byte is the implementation's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LifeCycle(pub u16);

impl LifeCycle {
    /// The state, as [`redoubt_abi::token::lifecycle`] has them.
    pub fn state(self) -> u16 {
        self.0 & 0xff00
    }

    /// The state's name, if the specification has it.
    pub fn name(self) -> Option<&'static str> {
        Some(match self.state() {
            0x0000 => "unknown",
            lifecycle::ASSEMBLY_AND_TEST => "assembly and test",
            0x2000 => "provisioning",
            lifecycle::SECURED => "secured",
            0x4000 => "debug outside the root of trust",
            lifecycle::RECOVERABLE_DEBUG => "recoverable debug",
            0x6000 => "decommissioned",
            _ => return None,
        })
    }
}

impl fmt::Display for LifeCycle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:#06x})", self.name().unwrap_or("undefined"), self.0)
    }
}

impl RealmClaims {
    pub(crate) fn decode(payload: &[u8]) -> Result<Self> {
        let claims = Item::decode(payload)?;
        let claims = claims.map()?;
        claims.optional(token::PROFILE, "the profile", profile(realm::PROFILE_NAME))?;
        let hash = claims.required(realm::HASH_ALGORITHM, "the hash algorithm", hash_algorithm)?;
        let measurement = |item: &Item| item.bytes_of_size(hash.digest_size()).map(<[u8]>::to_vec);
        let measurements = |item: &Item| {
            let [a, b, c, d] = item.tuple()?.each_ref().map(measurement);
            Ok([a?, b?, c?, d?])
        };
        Ok(Self {
            challenge: claims.required(token::CHALLENGE, "the challenge", Item::byte_array)?,
            personalization: claims.required(
                realm::PERSONALIZATION,
                "the personalization value",
                Item::byte_array,
            )?,
            hash,
            initial_measurement: claims.required(
                realm::INITIAL_MEASUREMENT,
                "the RIM",
                measurement,
            )?,
            extensible_measurements: claims.required(
                realm::EXTENSIBLE_MEASUREMENTS,
                "the REMs",
                measurements,
            )?,
            public_key: claims.required(realm::PUBLIC_KEY, "the key", Item::bytes)?.to_vec(),
            public_key_hash: claims.required(
                realm::PUBLIC_KEY_HASH_ALGORITHM,
                "the key's hash algorithm",
                Item::text,
            )?,
        })
    }
}

impl PlatformClaims {
    /// Whether the machine's firmware records every call, for whoever runs the machine to read.
    pub fn is_traced(&self) -> bool {
        self.boot_flags().contains(BootFlags::TRACED)
    }

    /// Whether the machine was booted for a debugger, which can read and change anything.
    pub fn is_debugged(&self) -> bool {
        self.boot_flags().contains(BootFlags::DEBUGGED)
    }

    /// Whether the machine's DRAM holds realms only encrypted, and any change of it is caught.
    pub fn has_encrypted_memory(&self) -> bool {
        self.boot_flags().contains(BootFlags::ENCRYPTED_MEMORY)
    }

    /// None is set in another design's token, whose configuration means something else.
    pub(crate) fn boot_flags(&self) -> BootFlags {
        let config = self.config[..].try_into().ok();
        let ours = config.filter(|_| self.implementation_id == token::implementation_id());
        BootFlags::from_bits_retain(ours.map_or(0, u64::from_le_bytes))
    }

    pub(crate) fn decode(payload: &[u8]) -> Result<Self> {
        let claims = Item::decode(payload)?;
        let claims = claims.map()?;
        claims.required(token::PROFILE, "the profile", profile(platform::PROFILE_NAME))?;
        Ok(Self {
            challenge: claims.required(token::CHALLENGE, "the challenge", digest)?,
            implementation_id: claims.required(
                platform::IMPLEMENTATION_ID,
                "the implementation ID",
                Item::byte_array,
            )?,
            instance_id: claims.required(platform::INSTANCE_ID, "the instance ID", instance_id)?,
            config: claims.required(platform::CONFIG, "the configuration", Item::bytes)?.to_vec(),
            life_cycle: claims.required(platform::LIFECYCLE, "the life cycle", life_cycle)?,
            components: claims.required(
                platform::SOFTWARE_COMPONENTS,
                "the components",
                components,
            )?,
            hash: claims.required(platform::HASH_ALGORITHM, "the hash algorithm", Item::text)?,
            verification_service: claims.optional(
                platform::VERIFICATION_SERVICE,
                "the verification service",
                Item::text,
            )?,
        })
    }
}

impl Component {
    fn decode(claims: &Map) -> Result<Self> {
        const HASH_ALGORITHM: u32 = 6;
        Ok(Self {
            name: claims.optional(component::TYPE, "a type", Item::text)?,
            measurement: claims.required(component::MEASUREMENT, "a measurement", digest)?,
            version: claims.optional(component::VERSION, "a version", Item::text)?,
            signer: claims.required(component::SIGNER_ID, "a signer", digest)?,
            hash: claims.optional(HASH_ALGORITHM, "a hash algorithm", Item::text)?,
        })
    }
}

fn profile(name: &'static str) -> impl Fn(&Item) -> Result<()> {
    move |item| match item.text()? {
        found if found == name => Ok(()),
        found => malformed(format!("it is {found:?}, not {name:?}")),
    }
}

fn hash_algorithm(item: &Item) -> Result<HashAlgorithm> {
    let name = item.text()?;
    match [HashAlgorithm::Sha256, HashAlgorithm::Sha512].into_iter().find(|h| h.name() == name) {
        Some(hash) => Ok(hash),
        None => malformed(format!("it is {name:?}, not sha-256 or sha-512")),
    }
}

fn digest(item: &Item) -> Result<Vec<u8>> {
    let bytes = item.bytes()?;
    match bytes.len() {
        32 | 48 | 64 => Ok(bytes.to_vec()),
        size => malformed(format!("its size is {size}, not 32, 48 or 64 bytes")),
    }
}

fn instance_id(item: &Item) -> Result<[u8; 33]> {
    match item.byte_array::<33>()? {
        id @ [1, ..] => Ok(id),
        _ => malformed("its first byte is not 1"),
    }
}

fn life_cycle(item: &Item) -> Result<LifeCycle> {
    let number = item.integer()?;
    match u16::try_from(number).map(LifeCycle) {
        Ok(life_cycle) if life_cycle.name().is_some() => Ok(life_cycle),
        _ => malformed(format!("there is no state {number}")),
    }
}

fn components(item: &Item) -> Result<Vec<Component>> {
    match item.array()? {
        [] => malformed("there are none"),
        items => items.iter().map(|item| Component::decode(item.map()?)).collect(),
    }
}
