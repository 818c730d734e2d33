//! What a sealed image brings: its secrets, and a command of its own that anyone may have run.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use redoubt_protocol::command::ByteBuf;
use redoubt_protocol::sealed::{COMMAND, FOLDER, SECRETS, check_secret_name};

/// Who was first to be let in. After the owner no visitor is, and after a visitor no other.
static FIRST: OnceLock<Caller> = OnceLock::new();

#[derive(PartialEq)]
enum Caller {
    Owner,
    Visitor,
}

/// Where the image's file of this name is.
pub fn path(name: &str) -> PathBuf {
    Path::new("/").join(FOLDER).join(name)
}

/// The secret that was sealed under `name`.
pub fn secret(name: &str) -> Result<Vec<u8>> {
    check_secret_name(name).map_err(|reason| anyhow!(reason))?;
    let folder = path(SECRETS);
    let exists = folder.try_exists().context("cannot reach the secrets")?;
    ensure!(exists, "this guest has no secrets: it was not started from a sealed image");
    match fs::read(folder.join(name)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("the image has no secret named {name}")
        }
        read => read.with_context(|| format!("cannot read the secret {name}")),
    }
}

/// The program and the arguments of the image's own command.
pub fn command() -> io::Result<Vec<ByteBuf>> {
    let file = fs::read(path(COMMAND))
        .map_err(|_| io::Error::other("the guest has no command of its own"))?;
    let words = file.strip_suffix(&[0]).unwrap_or(&file).split(|&byte| byte == 0);
    Ok(words.map(ByteBuf::from).collect())
}

/// The same for the owner, unless a visitor has had it run.
pub fn command_for_owner() -> io::Result<Vec<ByteBuf>> {
    match FIRST.get() {
        Some(Caller::Visitor) => Err(io::Error::other("someone else has had it run already")),
        _ => command(),
    }
}

/// Notes that the owner has come.
pub fn admit_owner() {
    let _ = FIRST.set(Caller::Owner);
}

/// Lets one visitor have the command run, in a realm that nobody has used.
pub fn admit_visitor() -> Result<(), String> {
    command().map_err(|error| error.to_string())?;
    let used = "the realm has been used, so its own command does not run again";
    FIRST.set(Caller::Visitor).map_err(|_| used.to_owned())
}
