//! A realm on a machine with the memory-encryption engine, against one on a machine without.

use std::ffi::OsString;
use std::time::Instant;

use anyhow::Result;

use super::compute::compress;
use super::guests::{MEMORY, MORE_ROUNDS};
use crate::rounds::interleave;
use crate::shell::Shell;
use crate::{Figure, Kind, Lab, lab};

/// The options of the two sides.
const SIDES: [&[&str]; 2] = [&["--encrypt-memory"], &[]];

pub fn measure(lab: &Lab) -> Result<Vec<Figure>> {
    let boot = |options: &mut &[&str]| {
        let start = Instant::now();
        lab::output(lab.run().args(*options).args(["--", "true"]))?;
        Ok([start.elapsed().as_secs_f64()])
    };
    // The first run also makes the vendor, the machine and the owner.
    let mut sides = SIDES;
    boot(&mut sides[1])?;
    let boots = interleave(lab.rounds, &mut sides, boot)?;

    let open = |name, options: &[&str]| {
        let options = ["--memory", MEMORY].iter().chain(options).map(OsString::from);
        Shell::open_alone(lab, name, "compute", &options.collect::<Vec<_>>())
    };
    let mut shells = [open("encrypted", SIDES[0])?, open("clear", SIDES[1])?];
    interleave(1, &mut shells, compress)?;
    let work = interleave(MORE_ROUNDS * lab.rounds, &mut shells, compress)?;

    let figure = |name, target, costs: &[[Vec<f64>; 1]]| {
        Figure::new(Kind::Overhead, name, target, "s", [&costs[0][0], &costs[1][0]])
    };
    Ok(vec![
        figure("Encrypted memory: run true", 1.5, &boots),
        figure("Encrypted memory: xz, within the cache", 1.05, &work),
    ])
}
