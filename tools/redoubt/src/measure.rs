//! `redoubt measure`.

use anyhow::{Context, Result};
use redoubt_launcher::Images;

use crate::{args::Run, stdio};

pub fn measure(args: &Run) -> Result<u8> {
    let has_guest = !args.on_host && args.payload.is_none();
    let rim = if has_guest { args.boot.guest.options().rim(&Images::get()?)? } else { None };
    let rim = rim.context(
        "only a realm has a measurement, and there is none with --normal, --on-host or --payload",
    )?;
    stdio::print(hex::encode(rim.digest())).map(|()| 0)
}
