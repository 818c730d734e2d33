//! `--keyserver`, on `run` and `start`.

use anyhow::{Context, Error, Result};
use clap::Args;
use redoubt_identity::Hex;
use redoubt_image::Lockbox;
use redoubt_keyserver::{Url, api::MakeLockbox};
use redoubt_launcher::{Machine, Owner, PreparedGuest};

use super::TrustArgs;

#[derive(Debug, Args)]
#[command(next_help_heading = "Sealed image", about = None, long_about = None)]
pub struct LaunchArgs {
    /// Get the machine's lockbox from this key server. The image's file is not changed
    #[arg(long, value_name = "URL", requires = "image")]
    keyserver: Option<Url>,
    #[command(flatten)]
    trust: TrustArgs,
}

impl LaunchArgs {
    /// Does nothing without a key server. With one, a lockbox in the file is never used.
    pub fn fetch_lockbox(
        &self,
        guest: &mut PreparedGuest,
        machine: &Machine,
        key: &Owner,
    ) -> Result<()> {
        let Some(url) = &self.keyserver else { return Ok(()) };
        let image = guest.image().context("--keyserver needs --image")?;
        let machine = machine.serial()?;
        let reply = self.trust.client(url, key.clone()).ask(&MakeLockbox {
            owner: Hex(image.owner()),
            image: Hex(image.id()),
            machine: machine.parse().map_err(Error::msg)?,
        })?;
        guest.add_lockbox(Lockbox { machine, bytes: reply.bytes });
        Ok(())
    }
}
