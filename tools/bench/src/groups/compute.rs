//! Work that needs only the CPU and memory.

use anyhow::Result;

use super::guests::{CCA, Guests, Row};
use crate::lab::number_after;
use crate::shell::Shell;
use crate::{Figure, Lab};

const TARGET: f64 = 1.03;

const PEF: (&str, f64) = ("PEF", 1.0);
/// Its bound for SPEC, without memory encryption.
const FIDELIUS: (&str, f64) = ("Fidelius", 1.01);

const XZ: &str = "head -c 256k /lib/libc.so.6 >/tmp/input && echo start $EPOCHREALTIME \
                  && /usr/bin/xz -1 -T1 </tmp/input >/dev/null && echo end $EPOCHREALTIME";
const MBW: &str = "/usr/bin/mbw -q -n 6 -t0 32";
const HACKBENCH: &str = "/usr/bin/hackbench --groups 2 --fds 10 --loops 15";

pub fn measure(lab: &Lab) -> Result<Vec<Figure>> {
    let mut guests = Guests::boot(lab, "compute", TARGET, |_| Ok(Vec::new()))?;

    let row = Row { name: "xz, compressing 256 KiB", unit: "s", published: &[PEF, FIDELIUS] };
    guests.compare([row], |guest| compress(&mut guest.shell))?;

    let row = Row { name: "mbw, copying 32 MiB", unit: "ms", published: &[PEF] };
    guests.compare([row], |guest| Ok([copy_time(&guest.shell.run(MBW)?)?]))?;

    let row = Row { name: "hackbench, 40 processes", unit: "s", published: &[CCA] };
    guests.compare([row], |guest| Ok([number_after("Time:", &guest.shell.run(HACKBENCH)?)?]))?;
    Ok(guests.figures)
}

/// The seconds that xz takes.
pub fn compress(shell: &mut Shell) -> Result<[f64; 1]> {
    let output = shell.run(XZ)?;
    Ok([number_after("end", &output)? - number_after("start", &output)?])
}

/// mbw's mean, in milliseconds.
fn copy_time(output: &str) -> Result<f64> {
    Ok(1e3 * number_after("AVG\tMethod: MEMCPY\tElapsed:", output)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_takes_the_mean_time_and_not_the_first() {
        let output = "0\tMethod: MEMCPY\tElapsed: 0.50000\tMiB: 32.00000\tCopy: 64.000 MiB/s\n\
                      AVG\tMethod: MEMCPY\tElapsed: 0.25000\tMiB: 32.00000\tCopy: 128.000 MiB/s\n";
        assert_eq!(copy_time(output).unwrap(), 250.0);
    }
}
