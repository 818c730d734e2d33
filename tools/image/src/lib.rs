//! The file of a sealed image: making it, reading it, and changing its lockboxes.
//!
//! | Part | Holds |
//! |---|---|
//! | `manifest` | What the image has inside, for people and for the launcher |
//! | `plan` | The realm at its first instruction, with its operand: a [`SealedPlan`] |
//! | `seed` | The seed, encrypted for the owner |
//! | `signature` | The owner's, of those three |
//! | `lockboxes` | The seed, wrapped for each machine |
//!
//! `docs/sealed-images.md` has the format. Errors are for people: print them with `{:#}`.

#![forbid(unsafe_code)]

mod file;
mod lockbox;
mod parts;
mod seal;

use std::io::{Read, Write};

use anyhow::{Context, Result, anyhow, ensure};
use ed25519_dalek::{Signature, VerifyingKey};
use redoubt_abi::{
    esm::{Header, Operand},
    ultra::OwnerKey,
};
use redoubt_layout::{Role, SealedPlan};
use redoubt_protocol::message::printable;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use zerocopy::FromBytes;

use self::parts::PartDigest;
pub use self::{file::Draft, lockbox::Lockbox, parts::VERSION};

const MANIFEST: &str = "manifest";
const PLAN: &str = "plan";
const SEED: &str = "seed";
const SIGNATURE: &str = "signature";
const LOCKBOXES: &str = "lockboxes";

const MANIFEST_LIMIT: u64 = 16 << 20;
const PLAN_LIMIT: u64 = 4 << 30;

/// What an image has inside. Anyone can read this, and the monitor does not rely on it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    /// What follows the platform's own arguments on the kernel's command line.
    pub append: String,
    /// Whether its initrd has Redoubt's agent.
    pub agent: bool,
    /// Whether it has a command of its own.
    pub command: bool,
    /// Whether its first disk is its root disk.
    pub root: bool,
    /// The names of its secrets.
    pub secrets: Vec<String>,
}

/// A sealed image. Only its lockboxes can change.
pub struct Image {
    manifest: Manifest,
    /// The manifest as it was signed.
    manifest_text: Vec<u8>,
    plan: SealedPlan,
    wrapped_seed: Vec<u8>,
    signature: Vec<u8>,
    /// One for each machine on which it opens.
    pub lockboxes: Vec<Lockbox>,
}

impl Image {
    /// What it has inside.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Its realm, with no lockbox in the operand.
    pub fn plan(&self) -> &SealedPlan {
        &self.plan
    }

    /// The signed header of its operand.
    pub fn header(&self) -> Header {
        header_of(&self.plan)
    }

    /// The key that signed it. Its realms have this owner, whoever starts them.
    pub fn owner(&self) -> OwnerKey {
        self.header().owner
    }

    /// A random name, which sealing gave it.
    pub fn id(&self) -> [u8; 16] {
        *self.header().salt.first_chunk().expect("a salt is longer")
    }

    /// Reads an image from the bytes of its file, and checks its digests and its signature.
    pub fn decode(file: impl Read) -> Result<Self> {
        let mut file = parts::Reader::new(file)?;
        let manifest_text = file.part(MANIFEST, MANIFEST_LIMIT)?;
        let plan = file.part(PLAN, PLAN_LIMIT)?;
        let wrapped_seed = file.part(SEED, seal::WRAPPED_SEED_SIZE)?;
        let statement = statement(&file.digests);
        let signature = file.part(SIGNATURE, Signature::BYTE_SIZE as u64)?;
        let lockboxes = file.part(LOCKBOXES, lockbox::LIMIT)?;
        file.finish()?;

        let plan = SealedPlan::from_bytes(plan)?;
        ensure!(
            is_signed(&header_of(&plan).owner, &statement, &signature),
            "its signature is wrong: it has been changed since it was sealed"
        );
        let manifest = from_json(&manifest_text).context("its manifest is malformed")?;
        let lockboxes = lockbox::decode(&lockboxes)?;
        Ok(Self { manifest, manifest_text, plan, wrapped_seed, signature, lockboxes })
    }

    /// Writes the bytes of its file.
    pub fn encode(&self, file: &mut impl Write) -> Result<()> {
        let lockboxes = lockbox::encode(&self.lockboxes)?;
        let rest = [(SIGNATURE, &self.signature[..]), (LOCKBOXES, &lockboxes[..])];
        Ok(parts::write(file, self.signed_parts().into_iter().chain(rest))?)
    }

    fn signed_parts(&self) -> [(&'static str, &[u8]); 3] {
        [(MANIFEST, &self.manifest_text), (PLAN, self.plan.as_bytes()), (SEED, &self.wrapped_seed)]
    }
}

fn header_of(plan: &SealedPlan) -> Header {
    Operand::ref_from_bytes(plan.content(Role::Operand)).expect("it is one granule").header
}

/// What the owner signs.
fn statement(digests: &[PartDigest]) -> Vec<u8> {
    [b"redoubt: owner seals an image v1", digests.as_flattened()].concat()
}

fn is_signed(owner: &OwnerKey, statement: &[u8], signature: &[u8]) -> bool {
    let check =
        || VerifyingKey::from_bytes(owner)?.verify_strict(statement, &signature.try_into()?);
    check().is_ok()
}

/// An error may quote the text, which is anybody's.
fn from_json<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    serde_json::from_slice(text).map_err(|error| anyhow!(printable(&error.to_string())))
}
