//! From a guest's options and its secrets to an image.

use std::{ffi::OsString, path::Path};

use anyhow::{Result, ensure};
use redoubt_image::{Draft, Image, Manifest};
use redoubt_layout::{SealedPlan, Sealing};

use super::{Secret, body::Body};
use crate::{GuestOptions, Images, Owner, Size, input, prepare::Ingredients};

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
    let body = body.pack()?;

    let sealing = Sealing {
        loader: &input::read("loader", &images.loader(), Size::from_mib(1))?,
        body_size: body.len() as u64,
        encrypt_kernel: options.encrypt_kernel,
    };
    let mut plan = SealedPlan::new(&ingredients.guest(guest), guest.features, &sealing)?;
    plan.set_promote(options.promote)?;
    let manifest = Manifest {
        append: ingredients.spec.append.clone(),
        agent: ingredients.has_agent,
        command: has_command,
        root: false,
        secrets: options.secrets.iter().map(|secret| secret.name.clone()).collect(),
    };
    let image = Image::seal(plan, &body, manifest, owner)?;
    draft.finish(&image).map(|()| image)
}
