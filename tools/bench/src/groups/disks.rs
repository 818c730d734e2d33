//! fio on one disk of one realm: encrypted by the monitor, encrypted by dm-crypt, and plain.

use std::ffi::OsString;

use anyhow::Result;

use super::block::{FIDELIUS, FIO, TARGET, disk_options, request_times};
use super::guests::MEMORY;
use crate::rounds::interleave;
use crate::shell::Shell;
use crate::{Figure, Kind, Lab};

const JOBS: [&str; 4] = ["4 KiB reads", "4 KiB writes", "1 MiB reads", "1 MiB writes"];

const PREPARE: &str = "head -c 4096 /dev/zero >/dev/vda && redoubt-guest disk format /dev/vda &&
    head -c 64 /dev/urandom >/tmp/key";
const CRYPTSETUP: &str = "DM_DISABLE_UDEV=1 /debian/usr/lib/ld-linux-aarch64.so.1 \
    --library-path /debian/usr/lib/aarch64-linux-gnu /debian/usr/sbin/cryptsetup";
/// The monitor's cipher, sectors and place on the disk.
const LIKE_THE_MONITOR: &str = "--type plain --cipher aes-xts-plain64 --key-size 512 \
    --sector-size 4096 --iv-large-sectors --offset 8 --key-file /tmp/key";

pub fn measure(lab: &Lab) -> Result<Vec<Figure>> {
    let mut debian = lab.image("cryptsetup").into_os_string();
    debian.push(":/debian");
    let mut options = disk_options(lab, "encrypted")?;
    options.extend(["--movable", "--memory", MEMORY, "--host-cpus", "1"].map(OsString::from));
    options.extend(["--add".into(), debian]);
    let mut shell = Shell::open(lab, "encrypted", "block", &options)?;
    shell.run(PREPARE)?;

    let mut scripts = [
        format!(
            "disk=$(redoubt-guest disk open /dev/vda) && {FIO} >/tmp/out &&
            redoubt-guest disk close /dev/vda"
        ),
        format!(
            "{CRYPTSETUP} open {LIKE_THE_MONITOR} /dev/vda crypt && disk=/dev/mapper/crypt &&
            test -b $disk && {FIO} >/tmp/out && {CRYPTSETUP} close crypt"
        ),
        // The plain writes land on the header too.
        format!(
            "head -c 4096 /dev/vda >/tmp/header && {FIO} >/tmp/out && cat /tmp/header >/dev/vda"
        ),
    ];
    let mut work = |script: &mut String| {
        shell.run(script)?;
        request_times(&shell.run("cat /tmp/out")?)
    };
    // In the first round QEMU translates the code, and the host backs the memory.
    interleave(1, &mut scripts, &mut work)?;
    let costs = interleave(lab.rounds, &mut scripts, work)?;

    let mut figures = Vec::new();
    for (side, baseline, target) in [(1, "dm-crypt", TARGET), (2, "a plain disk", FIDELIUS.1)] {
        for ((job, ours), theirs) in JOBS.iter().zip(&costs[0]).zip(&costs[side]) {
            let name = format!("Monitor's {job}, against {baseline}");
            figures.push(Figure::new(Kind::Overhead, &name, target, "ms", [ours, theirs]));
        }
    }
    Ok(figures)
}
