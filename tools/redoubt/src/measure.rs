//! `redoubt measure`.

use anyhow::{Context, Result};
use redoubt_launcher::Images;
use serde_json::json;

use crate::{
    args::{BootArgs, Run},
    stdio,
};

pub fn measure(args: &Run, json: bool) -> Result<u8> {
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
    let measurement = hex::encode(rim.digest());
    if json {
        let hash = format!("sha-{}", rim.digest().len() * 8);
        return stdio::print_json(json!({ "measurement": measurement, "hash": hash })).map(|()| 0);
    }
    stdio::print(measurement).map(|()| 0)
}
