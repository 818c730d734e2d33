//! `redoubt seal`.

mod paths;

use std::{ffi::OsString, path::PathBuf};

use anyhow::Result;
use clap::{
    Args, ValueHint,
    builder::{OsStringValueParser, TypedValueParser},
};
use redoubt_launcher::{Images, Root, SealOptions, Secret};

pub use self::paths::is_same_file;
use crate::{
    args::{GuestArgs, IdentityArgs, IgnoredMachine},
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
    /// Run commands in an encrypted root disk made of this folder, and write it as IMAGE.root
    #[arg(long, value_name = "DIR", conflicts_with_all = ["rootfs", "initrd"])]
    root: Option<PathBuf>,
    /// Save the root disk's passphrase, for cryptsetup
    #[arg(long, value_name = "FILE", requires = "root")]
    save_passphrase: Option<PathBuf>,
    /// Encrypt the kernel, the initramfs and the added files too
    #[arg(long)]
    encrypt_kernel: bool,
    /// Let it open only on a machine that was booted with --encrypt-memory
    #[arg(long)]
    encrypt_memory: bool,
    /// Start as an ordinary VM, which asks early in its boot to become a realm
    #[arg(long)]
    promote: bool,
    #[command(flatten)]
    _machine: IgnoredMachine,
    #[command(flatten)]
    guest: GuestArgs,
    #[command(flatten)]
    identity: IdentityArgs,
}

pub fn seal(args: &Seal) -> Result<u8> {
    let (mut guest, owner) = (args.guest.options(), args.identity.owner()?);
    guest.root = args.root.clone().map(Root::Disk).or(guest.root);
    let options = SealOptions {
        secrets: args.secret.clone(),
        command: args.command.clone(),
        encrypt_kernel: args.encrypt_kernel,
        promote: args.promote,
        require_encrypted_memory: args.encrypt_memory,
        passphrase_file: args.save_passphrase.clone(),
    };
    paths::check(&guest, &options, &args.identity.key_path()?, &args.out)?;
    let images = Images::get()?;
    progress::show("sealing the image");
    redoubt_launcher::seal(&guest, &options, &owner, &images, &args.out).map(|_| 0)
}
