//! Redoubt's vendors, machines and owners, and the files that keep their keys.
//!
//! | Party | Is | Does |
//! |---|---|---|
//! | [`Vendor`] | A folder | Signs firmware, and certifies the machines that it makes |
//! | [`Machine`] | A folder | Keeps fuses, ROM, flash and TPM state. Its [`Anchor`] verifies its tokens, and lockboxes are made from its [`Enrolment`] |
//! | [`Owner`] | A file | Controls realms |
//!
//! Each is made on first use, and only its user can read it. A process may be killed at any moment,
//! and several may make the same one at once. What is damaged or too new is refused, and never
//! replaced. Errors are for people: print them with `{:#}`. They hold no secret.

mod anchor;
mod build;
mod certificate;
mod document;
mod enrolment;
mod firmware_keys;
mod folder;
mod hex_bytes;
mod key;
mod machine;
mod offer;
mod owner;
mod tpm;
mod vendor;
mod vendor_key;

use std::{env, path::PathBuf};

use anyhow::{Context, Result};

pub use self::{
    anchor::Anchor,
    build::Build,
    enrolment::{Certified, Enrolment},
    firmware_keys::FirmwareKeys,
    folder::Folder,
    hex_bytes::Hex,
    machine::{Machine, Powered, Snapshot},
    offer::Offer,
    owner::Owner,
    tpm::{Challenge, SWTPM, Swtpm},
    vendor::Vendor,
    vendor_key::VendorKey,
};

/// Where the user's default `name` is, in the XDG data folder. `option` names another.
pub fn default_path(name: &str, option: &str) -> Result<PathBuf> {
    let data = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let data = data.or_else(|| Some(env::home_dir()?.join(".local/share")));
    let homeless = || format!("there is no home folder: set XDG_DATA_HOME, or use {option}");
    Ok(data.with_context(homeless)?.join("redoubt").join(name))
}

/// 32 random bytes, which are wiped when they are dropped.
pub fn random_secret() -> Result<zeroize::Zeroizing<[u8; 32]>> {
    let mut secret = zeroize::Zeroizing::new([0; 32]);
    getrandom::fill(&mut *secret).context("this computer gives no random numbers")?;
    Ok(secret)
}
