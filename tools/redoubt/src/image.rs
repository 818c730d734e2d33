//! `--image`, on `run`, `start` and `measure`.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use redoubt_image::Image;
use redoubt_launcher::{Agent, Guest, ImageOptions, Owner, PreparedGuest, Rim, Unattested};
use redoubt_protocol::command::{Command, Event};

use crate::{args::GuestArgs, progress, scope::Scope, session};

/// Options whose part of the guest is in the image, in a form that cannot be compared.
const SEALED_IN: [&str; 6] = ["normal", "add", "rootfs", "kernel", "initrd", "append"];

#[derive(Debug, Args)]
#[command(next_help_heading = "Sealed image", about = None, long_about = None)]
pub struct ImageArgs {
    /// Boot this sealed image. For anyone but its owner, its own command runs with no input or
    /// output, only the status returns, and another command is refused
    #[arg(long, value_name = "FILE", conflicts_with_all = SEALED_IN)]
    pub image: Option<PathBuf>,
    /// Start it as an ordinary VM, which asks early in its boot to become a realm
    #[arg(long, requires = "image")]
    promote: bool,
}

impl ImageArgs {
    pub fn prepare(&self, path: &Path, guest: &GuestArgs) -> Result<PreparedGuest> {
        let prepared = PreparedGuest::sealed(path, &self.options(guest))?;
        prepared.image().map(|image| guest.check_against(image.plan())).transpose()?;
        Ok(prepared)
    }

    /// The image's RIM. Its disks and ports need not be named.
    pub fn rim(&self, path: &Path, guest: &GuestArgs) -> Result<Rim> {
        let (image, options) = (Image::read(path)?, self.options(guest));
        guest.check_against(image.plan())?;
        if !options.disks.is_empty() {
            options.check(&image)?;
        }
        Ok(image.plan().rim())
    }

    fn options(&self, guest: &GuestArgs) -> ImageOptions {
        let guest = guest.options();
        ImageOptions { promote: self.promote, disks: guest.disks, forwards: guest.forwards }
    }
}

/// What runs in a guest that has an agent.
#[derive(Clone, Copy)]
pub enum Task {
    /// Whatever the owner says.
    Given,
    /// The image's own command, for its owner.
    Own,
    /// The image's own command, for anyone else.
    Visit,
}

impl Task {
    /// Refuses what the agent would.
    pub fn choose(prepared: &PreparedGuest, user: &Owner, command: &[OsString]) -> Result<Self> {
        let Some(image) = prepared.image().filter(|_| prepared.has_agent()) else {
            return Ok(Self::Given);
        };
        let has_command = image.manifest().command;
        if user.public_key() == image.owner() {
            return Ok(if has_command && command.is_empty() { Self::Own } else { Self::Given });
        }
        let stranger = "this key is not the image's owner's";
        ensure!(command.is_empty(), "{stranger}, so the command is refused: only its own may run");
        ensure!(has_command, "{stranger}, and the image has no command of its own");
        Ok(Self::Visit)
    }

    /// Does it to its end, and returns its status.
    pub fn run(self, scope: &Scope, guest: &Guest, command: &[OsString]) -> Result<u8> {
        let explain = |error| guest.explain(error);
        match self {
            Self::Given => session::run_command(scope, guest.connect_agent()?, command, explain),
            Self::Own => session::run_own_command(scope, guest.connect_agent()?, explain),
            Self::Visit => {
                let visit = guest.visit()?;
                progress::clear();
                session::warn_if_unattested(visit.unattested())?;
                visit.status().map_err(|error| session::lost_agent(error, explain))
            }
        }
    }

    /// Attests the guest, and leaves its own command running.
    pub fn begin(self, guest: &Guest) -> Result<Option<Unattested>> {
        if let Self::Visit = self {
            return Ok(guest.visit()?.unattested());
        }
        let agent = guest.connect_agent()?;
        let unattested = agent.unattested();
        if let Self::Own = self {
            run_in_background(agent).context("cannot start the image's command")?;
        }
        Ok(unattested)
    }
}

fn run_in_background(agent: Agent) -> Result<()> {
    let (controls, mut events) = agent.start(&Command::default())?;
    // The command may have ended already.
    let _ = controls.close_stdin();
    thread::spawn(move || while let Ok(Event::Data(..)) = events.wait() {});
    Ok(())
}
