//! A folder of images that stands alone, for an installed program or an archive.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::checkout::Checkout;
use crate::files;
use crate::parts::{self, Part};

/// Builds all the images that a user can need, in a folder that is missing or empty.
pub fn images(checkout: &Checkout, folder: &Path) -> Result<()> {
    let folder = std::path::absolute(folder)?;
    ensure!(files::list(&folder, "")?.is_empty(), "{} is not empty", folder.display());
    let checkout = Checkout { export: Some(folder.clone()), ..checkout.clone() };
    let mut parts = [Part::MACHINE, Part::OPTIONAL].concat();
    parts.retain(|part| *part != Part::Redoubt);
    parts::build(&checkout, &parts)?;
    copy_in(&folder)
}

/// Replaces each link to the cache or to Cargo's folder with the file itself.
fn copy_in(folder: &Path) -> Result<()> {
    for path in files::list(folder, "")? {
        match fs::read_link(&path) {
            Ok(target) if target.is_absolute() => files::copy(&target, &path)?,
            Err(_) if path.is_dir() => copy_in(&path)?,
            _ => {}
        }
    }
    Ok(())
}
