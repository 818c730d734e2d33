//! `redoubt seal`.

use std::{
    ffi::OsString,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use clap::{
    Args, ValueHint,
    builder::{OsStringValueParser, TypedValueParser},
};
use redoubt_launcher::{Images, SealOptions, Secret};

use crate::{
    args::{GuestArgs, IdentityArgs},
    progress,
};

#[derive(Debug, Args)]
pub struct Seal {
    /// The image's own command, which anyone who has the image may have run
    #[arg(trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    /// Seal this file's content, for `redoubt-guest secret NAME`. Repeatable
    #[arg(long, value_name = "NAME=FILE", num_args = 1..)]
    #[arg(value_parser = OsStringValueParser::new().try_map(|text| Secret::parse(&text)))]
    secret: Vec<Secret>,
    /// The file to write
    #[arg(long, value_name = "IMAGE")]
    out: PathBuf,
    /// Encrypt the kernel, the initramfs and the added files too
    #[arg(long)]
    encrypt_kernel: bool,
    /// Start as an ordinary VM, which asks early in its boot to become a realm
    #[arg(long)]
    promote: bool,
    #[command(flatten)]
    guest: GuestArgs,
    #[command(flatten)]
    identity: IdentityArgs,
}

pub fn seal(args: &Seal) -> Result<u8> {
    let (guest, owner) = (args.guest.options(), args.identity.owner()?);
    let key = args.identity.key_path()?;
    let inputs = args.secret.iter().map(|secret| &secret.file);
    let inputs = inputs.chain(guest.additions.iter().map(|addition| &addition.source));
    for input in inputs.chain(&guest.kernel).chain(&guest.initrd).chain(&guest.disks).chain([&key])
    {
        ensure!(!is_same_file(input, &args.out), "--out would replace {}", input.display());
    }

    let options = SealOptions {
        secrets: args.secret.clone(),
        command: args.command.clone(),
        encrypt_kernel: args.encrypt_kernel,
        promote: args.promote,
    };
    let images = Images::get()?;
    progress::show("sealing the image");
    redoubt_launcher::seal(&guest, &options, &owner, &images, &args.out).map(|_| 0)
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identify = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identify(one).is_some_and(|file| identify(other) == Some(file))
}
