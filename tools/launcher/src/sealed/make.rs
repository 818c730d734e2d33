//! From a guest's options and its secrets to an image.

use std::{
    ffi::OsString,
    io::Write,
    path::{self, Path, PathBuf},
};

use anyhow::{Result, ensure};
use redoubt_abi::esm::Header;
use redoubt_disk::RootKey;
use redoubt_image::{Draft, Image, Manifest};
use redoubt_layout::{SealedPlan, Sealing};

use super::{Secret, body::Body, root_disk, root_disk_of};
use crate::{GuestOptions, Images, Owner, Root, Size, input, prepare::Ingredients};

/// What an image holds beside its guest.
#[derive(Clone, Debug, Default)]
pub struct SealOptions {
    /// Its secrets.
    pub secrets: Vec<Secret>,
    /// Its own command, which anyone may have run. Empty for none.
    pub command: Vec<OsString>,
    /// Whether its kernel and initrd are encrypted too.
    pub encrypt_kernel: bool,
    /// Whether it starts as an ordinary VM, which asks to become a realm.
    pub promote: bool,
    /// Whether it opens only on a machine whose memory is encrypted.
    pub require_encrypted_memory: bool,
    /// Where to save the passphrase of its root disk.
    pub passphrase_file: Option<PathBuf>,
}

/// Seals `guest` as the file `path`. Of the guest's disks, only the number counts.
pub fn seal(
    guest: &GuestOptions,
    options: &SealOptions,
    owner: &Owner,
    images: &Images,
    path: &Path,
) -> Result<Image> {
    ensure!(guest.realm, "only a realm can be sealed, and --normal makes an ordinary VM");
    ensure!(guest.forwards.is_empty(), "--forward is no part of an image: give it when you run it");
    let has_command = !options.command.is_empty();
    ensure!(
        guest.initrd.is_none() || !has_command,
        "with --initrd the guest has no agent, so it cannot be given a command"
    );
    let draft = Draft::begin(path)?;
    let ingredients = Ingredients::gather(guest, images)?;
    ingredients.check_driver(guest)?;

    let mut body = Body::new(ingredients.room_for_files());
    if has_command {
        body.add_command(&options.command)?;
    }
    options.secrets.iter().try_for_each(|secret| body.add_secret(secret))?;
    let root_files = match &guest.root {
        Some(Root::Disk(folder)) => draft_root_disk(folder, path, options, &mut body)?,
        _ => Vec::new(),
    };
    let body = body.pack()?;

    let sealing = Sealing {
        loader: &input::read("loader", &images.loader(), Size::from_mib(1))?,
        body_size: body.len() as u64,
        encrypt_kernel: options.encrypt_kernel,
        movable: ingredients.spec.is_movable(),
    };
    let mut plan = SealedPlan::new(&ingredients.guest(guest), guest.features, &sealing)?;
    plan.set_promote(options.promote)?;
    let manifest = Manifest {
        append: ingredients.spec.append.clone(),
        agent: ingredients.has_agent,
        command: has_command,
        root: !root_files.is_empty(),
        secrets: options.secrets.iter().map(|secret| secret.name.clone()).collect(),
    };
    let requires = if options.require_encrypted_memory { Header::ENCRYPTED_MEMORY } else { 0 };
    let image = Image::seal_requiring(requires, plan, &body, manifest, owner)?;
    draft.finish_with(&image, &root_files).map(|()| image)
}

/// Gives `body` the key of a new disk. Returns the disk's file, and that of its passphrase.
fn draft_root_disk(
    folder: &Path,
    image: &Path,
    options: &SealOptions,
    body: &mut Body,
) -> Result<Vec<Draft>> {
    let disk = root_disk_of(image);
    let mut drafts = vec![Draft::beside_image(&disk, 0o666)?];
    let key = root_disk::make(folder, drafts[0].file())?;
    body.add(RootKey::NAME, key.encode())?;
    if let Some(path) = &options.passphrase_file {
        let is_taken = [image, &disk].iter().any(|other| real_path(other) == real_path(path));
        ensure!(!is_taken, "the passphrase needs a file of its own");
        let draft = Draft::beside_image(path, 0o600)?;
        draft.file().write_all(key.passphrase())?;
        drafts.push(draft);
    }
    Ok(drafts)
}

/// One spelling for a file that may not exist yet.
fn real_path(path: &Path) -> Option<PathBuf> {
    let new =
        || Some(path::absolute(path).ok()?.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(new)
}
