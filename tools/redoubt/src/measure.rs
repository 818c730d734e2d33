//! `redoubt measure`.

use anyhow::{Context, Result};
use redoubt_launcher::Images;

use crate::{
    args::{BootArgs, Run},
    stdio,
};

pub fn measure(args: &Run) -> Result<u8> {
    let has_guest = !args.on_host && args.payload.is_none();
    let BootArgs { guest, sealed, .. } = &args.boot;
    let rim = match &sealed.image {
        Some(path) => Some(sealed.rim(path, guest)?),
        None if has_guest => guest.options().rim(&Images::get()?)?,
        None => None,
    };
    let rim = rim.context(
        "only a realm has a measurement, and there is none with --normal, --on-host or --payload",
    )?;
    stdio::print(hex::encode(rim.digest())).map(|()| 0)
}
