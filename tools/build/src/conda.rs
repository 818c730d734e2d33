//! Single packages from conda-forge, for what Debian does not have.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::cache::{Cache, Key};
use crate::files;

/// The folder of a package's files, from the cache or newly fetched by `micromamba`.
pub fn get(cache: &Cache, name: &str, version: &str) -> Result<PathBuf> {
    let key = Key::default().with(version);
    let result = cache.result(name, &key, &format!("fetching {name}"), |step, out| {
        let work = cache.work(name);
        step.run(
            Command::new("micromamba")
                .args(["create", "--yes", "--no-deps", "--always-copy"])
                .args(["--override-channels", "--channel", "conda-forge", "--root-prefix"])
                .arg(&work)
                .arg("--prefix")
                .arg(out.join("prefix"))
                .arg(format!("{name}={version}")),
        )?;
        files::remove(&work)
    })?;
    Ok(result.join("prefix"))
}
