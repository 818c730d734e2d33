//! The whole of a `run -- true` of a sealed image with a root disk, against unsealed realms.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::Instant;

use anyhow::Result;

use crate::rounds::interleave;
use crate::{Figure, Kind, Lab, lab};

const TARGET: f64 = 1.15;
/// Where the agent finds the disk's key, however it got there.
const KEY: &str = "/run/redoubt/sealed/root-disk";

const SEALED: &[&str] = &["--image", "image"];
/// It has the key in the clear in its initrd, and so unlocks and mounts the disk just the same.
const UNSEALED: &[&str] = &["--disk", "image.root", "--add", "root-disk:/run/redoubt/sealed/"];
const LEFT_LOCKED: &[&str] = &["--disk", "image.root"];

pub fn measure(lab: &Lab) -> Result<Vec<Figure>> {
    prepare(lab)?;
    let costs = interleave(lab.rounds, &mut [UNSEALED, SEALED, LEFT_LOCKED], |options| {
        let start = Instant::now();
        lab::output(lab.run().current_dir(lab.scratch("")).args(*options).args(["--", "true"]))?;
        Ok([start.elapsed().as_secs_f64()])
    })?;
    let figure = |name, baseline: usize| {
        Figure::new(Kind::Overhead, name, TARGET, "s", [&costs[1][0], &costs[baseline][0]])
    };
    Ok(vec![
        figure("A sealed start, against an unsealed one", 0),
        figure("The same, if that never opens the disk", 2),
    ])
}

/// Makes the image, and fetches its disk's key. That first run also warms this computer's caches.
fn prepare(lab: &Lab) -> Result<()> {
    fs::create_dir_all(lab.scratch("root"))?;
    fs::write(lab.scratch("root/data"), vec![1; 16 << 20])?;
    fs::write(lab.scratch("secret"), "a secret")?;
    let redoubt = |line: &str| {
        let mut command = lab.redoubt();
        command.current_dir(lab.scratch("")).args(line.split(' '));
        command
    };
    lab::output(&mut redoubt("seal --root root --secret name=secret --out image"))?;
    lab::output(&mut redoubt("authorize image"))?;
    // A guest with a writable disk would have to power off in order, which takes time.
    fs::set_permissions(lab.scratch("image.root"), Permissions::from_mode(0o444))?;
    let mut fetch = lab.run();
    fetch.current_dir(lab.scratch("")).args(SEALED).args(["--", "cat", KEY]);
    lab::output(fetch.stdout(File::create(lab.scratch("root-disk"))?)).map(drop)
}
