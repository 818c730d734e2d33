//! What only an image's owner can do: seal it, and get its seed back.

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit, Nonce};
use anyhow::{Context, Result, anyhow, ensure};
use redoubt_abi::esm::{self, Header, Operand, Seed, Tag};
use redoubt_identity::Owner;
use redoubt_layout::{Role, SealedPlan};
use zerocopy::IntoBytes;
use zeroize::Zeroizing;

use crate::{Image, MANIFEST_LIMIT, Manifest, parts, statement};

pub(crate) const WRAPPED_SEED_SIZE: u64 = (size_of::<Seed>() + size_of::<Tag>()) as u64;

impl Image {
    /// Encrypts `body` into `plan` under a new seed, and signs the result. It has no lockbox yet.
    pub fn seal(plan: SealedPlan, body: &[u8], manifest: Manifest, owner: &Owner) -> Result<Self> {
        Self::seal_requiring(0, plan, body, manifest, owner)
    }

    /// The same, for machines that have what these bits of [`Header::requires`] stand for.
    pub fn seal_requiring(
        requires: u32,
        mut plan: SealedPlan,
        body: &[u8],
        manifest: Manifest,
        owner: &Owner,
    ) -> Result<Self> {
        let manifest_text = serde_json::to_vec(&manifest)?;
        ensure!(manifest_text.len() as u64 <= MANIFEST_LIMIT, "there are too many secrets");
        let (seed, mut header) = (random()?, Header::new(owner.public_key(), *random()?));
        header.requires = requires.into();

        let room = plan.content_mut(Role::Body).get_mut(..body.len());
        room.context("the plan has no room for the body")?.copy_from_slice(body);
        let (mut regions, tags) = plan.encrypted_mut();
        esm::seal(&seed, &mut header, &mut regions, tags);
        header.tags = plan.address(Role::Tags).into();
        header.rim.copy_from_slice(plan.rim().value.as_bytes());
        header.signature = owner.sign(header.signed());
        plan.content_mut(Role::Operand).copy_from_slice(Operand::new(header, None).as_bytes());

        let mut image = Self {
            manifest,
            manifest_text,
            plan,
            wrapped_seed: wrap(&seed, &seed_cipher(owner, &header)),
            signature: Vec::new(),
            lockboxes: Vec::new(),
        };
        let digests = image.signed_parts().map(|(name, content)| parts::digest(name, content));
        image.signature = owner.sign(&statement(&digests)).to_vec();
        Ok(image)
    }

    /// The seed, from which lockboxes are made.
    pub fn seed(&self, owner: &Owner) -> Result<Zeroizing<Seed>> {
        ensure!(
            owner.public_key() == self.owner(),
            "this key is not the image's owner's: name the key that sealed it with --key"
        );
        let unwrap = || {
            let (seed, tag) = self.wrapped_seed.split_first_chunk()?;
            let (mut seed, tag) = (Zeroizing::new(*seed), Tag::try_from(tag).ok()?.into());
            seed_cipher(owner, &self.header())
                .decrypt_inout_detached(&Nonce::default(), &[], seed.as_mut_slice().into(), &tag)
                .ok()?;
            Some(seed)
        };
        unwrap().context("the image's seed is damaged")
    }
}

/// Each image's salt gives a cipher of its own, so the nonce can be zero.
fn seed_cipher(owner: &Owner, header: &Header) -> Aes256Gcm {
    let key = owner.derive_key(&[&b"image seed\0"[..], &header.salt].concat());
    Aes256Gcm::new((&*key).into())
}

fn wrap(seed: &Seed, cipher: &Aes256Gcm) -> Vec<u8> {
    let mut wrapped = *seed;
    let tag = cipher.encrypt_inout_detached(&Nonce::default(), &[], wrapped.as_mut_slice().into());
    [&wrapped[..], &tag.expect("a seed is short")[..]].concat()
}

fn random() -> Result<Zeroizing<[u8; 32]>> {
    let mut bytes = Zeroizing::new([0; 32]);
    getrandom::fill(&mut *bytes).map_err(|error| anyhow!("there is no entropy: {error}"))?;
    Ok(bytes)
}
