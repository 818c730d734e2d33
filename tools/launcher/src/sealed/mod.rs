//! Sealed images: making one, and preparing the guest in one.

mod body;
mod make;
mod root_disk;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use redoubt_abi::esm::Failure;
use redoubt_image::{Image, Lockbox};
use redoubt_layout::SealedPlan;

pub use self::{
    body::Secret,
    make::{SealOptions, seal},
    root_disk::root_disk_of,
};
use crate::{Forward, Machine, PreparedGuest, boot::Boot, disk::Disk};

/// What a user can still choose about a guest that is sealed.
#[derive(Clone, Debug, Default)]
pub struct ImageOptions {
    /// Whether it starts as an ordinary VM, even if it was not sealed to.
    pub promote: bool,
    /// The files behind its disks: as many as it was sealed with.
    pub disks: Vec<PathBuf>,
    /// Ports that lead to it.
    pub forwards: Vec<Forward>,
}

impl ImageOptions {
    /// Refuses options with which `image` cannot start.
    pub fn check(&self, image: &Image) -> Result<()> {
        let disks = image.plan().devices().disks.saturating_sub(image.manifest().root.into());
        ensure!(
            self.disks.len() == disks,
            "the image was sealed with {disks} of --disk, and is given {}: its device tree lists them",
            self.disks.len()
        );
        if self.promote {
            image.plan().clone().set_promote(true)?;
        }
        Ok(())
    }
}

/// An image that is about to start.
pub(crate) struct Sealed {
    pub image: Image,
    promote: bool,
}

impl Sealed {
    /// The plan for the VMM of `machine`.
    pub fn into_plan_for(self, machine: &Machine) -> Result<SealedPlan> {
        let serial = machine.serial()?;
        let mut plan = self.image.into_plan_for(&serial).with_context(|| {
            format!("the machine {serial} needs `redoubt authorize` from the image's owner")
        })?;
        if self.promote {
            plan.set_promote(true)?;
        }
        Ok(plan)
    }
}

impl PreparedGuest {
    /// The guest in the sealed image at `path`. Its owner is the image's, whoever starts it.
    pub fn sealed(path: &Path, options: &ImageOptions) -> Result<Self> {
        let image = Image::read(path)?;
        options.check(&image)?;
        let root = image.manifest().root.then(|| Disk::open_read_only(&root_disk_of(path)));
        let disks = root.into_iter().collect::<Result<_>>().context("the image has a root disk")?;
        let sealed = Sealed { image, promote: options.promote };
        Self {
            disks,
            ..Self::with(Some(sealed.image.plan().rim()), Boot::Sealed(Box::new(sealed)))
        }
        .attach(&options.disks, &options.forwards)
    }

    /// Its image, if it is sealed.
    pub fn image(&self) -> Option<&Image> {
        match &self.boot {
            Boot::Sealed(sealed) => Some(&sealed.image),
            Boot::Plain(_) | Boot::Program(_) => None,
        }
    }

    /// Gives a sealed guest a lockbox that its file lacks.
    pub fn add_lockbox(&mut self, lockbox: Lockbox) {
        if let Boot::Sealed(sealed) = &mut self.boot {
            sealed.image.add_lockbox(lockbox);
        }
    }
}

impl Machine {
    /// Its serial number, by which lockboxes name it. A throwaway copy has its original's.
    pub fn serial(&self) -> Result<String> {
        let identity = self.hardware().identity.as_ref().ok_or(Failure::NoRootOfTrust);
        let folder = &identity.context("a sealed image cannot open")?.machine;
        let machine = redoubt_identity::Machine::open(folder)?;
        machine.with_context(|| format!("the machine {} has gone", folder.display()))?.serial()
    }
}
