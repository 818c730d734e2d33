//! `--image`, on `run`, `start` and `measure`.

use std::{
    ffi::OsString,
    io,
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use redoubt_abi::ultra::personalization;
use redoubt_image::Image;
use redoubt_launcher::{Agent, Guest, ImageOptions, Owner, PreparedGuest, Rim, Unattested};
use redoubt_protocol::command::{Command, Event};

use crate::{args::GuestArgs, progress, scope::Scope, session, stdio, verify};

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
    /// Require this signer: the `owner` that `inspect` shows, or the 32-byte public key
    #[arg(long, value_name = "HEX", requires = "image")]
    #[arg(value_parser = |text: &str| verify::personalization(text).map_err(|failure| failure.reason))]
    owner: Option<[u8; 64]>,
}

impl ImageArgs {
    pub fn prepare(&self, path: &Path, guest: &GuestArgs) -> Result<PreparedGuest> {
        let prepared = PreparedGuest::sealed(path, &self.options(guest))?;
        prepared.image().map(|image| self.check(image, guest)).transpose()?;
        Ok(prepared)
    }

    /// The image's RIM. Its disks and ports need not be named.
    pub fn rim(&self, path: &Path, guest: &GuestArgs) -> Result<Rim> {
        let (image, options) = (Image::read(path)?, self.options(guest));
        self.check(&image, guest)?;
        if !options.disks.is_empty() {
            options.check(&image)?;
        }
        Ok(image.plan().rim())
    }

    fn check(&self, image: &Image, guest: &GuestArgs) -> Result<()> {
        let signer = personalization(&image.owner());
        ensure!(
            self.owner.is_none_or(|owner| owner == signer),
            "the image is not signed by the --owner, but by {}",
            hex::encode(signer)
        );
        guest.check_against(image.plan())
    }

    fn options(&self, guest: &GuestArgs) -> ImageOptions {
        let guest = guest.options();
        ImageOptions { promote: self.promote, disks: guest.disks, forwards: guest.forwards }
    }
}

/// What runs in a guest. One with no agent runs its `init` in any case.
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
    /// Refuses what the agent would, and tells a user who is not the owner what to expect.
    pub fn choose(prepared: &PreparedGuest, user: &Owner, command: &[OsString]) -> Result<Self> {
        let Some(image) = prepared.image() else {
            return Ok(Self::Given);
        };
        let has_command = image.manifest().command;
        if user.public_key() == image.owner() {
            return Ok(if has_command && command.is_empty() { Self::Own } else { Self::Given });
        }
        let stranger = "this key is not the image's owner's";
        ensure!(command.is_empty(), "{stranger}, so the command is refused: only its own may run");
        let runs_something = has_command || !prepared.has_agent();
        ensure!(runs_something, "{stranger}, and the image has no command of its own");
        stdio::note(format_args!(
            "{stranger}, so only the image's own command runs, with no input or output"
        ))?;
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

    /// Attests the guest, and leaves its own command running. It fails if that never ran.
    pub fn begin(self, guest: &Guest) -> Result<Option<Unattested>> {
        let (unattested, started) = match self {
            Self::Given => (guest.connect_agent()?.unattested(), Ok(())),
            Self::Own => {
                let agent = guest.connect_agent()?;
                (agent.unattested(), run_in_background(agent))
            }
            Self::Visit => {
                let mut visit = guest.visit()?;
                (visit.unattested(), visit.started())
            }
        };
        started.context("the image's command did not start").map(|()| unattested)
    }
}

fn run_in_background(agent: Agent) -> io::Result<()> {
    let (controls, mut events) = agent.start(&Command::default())?;
    events.started()?;
    // The command may have ended already.
    let _ = controls.close_stdin();
    thread::spawn(move || while let Ok(Event::Data(..)) = events.wait() {});
    Ok(())
}
