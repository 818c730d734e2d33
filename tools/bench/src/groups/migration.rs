//! A realm whose memory is full, and changing, migrates back and forth.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{Figure, Kind, Lab, lab};

/// In percent.
const TARGET: f64 = 10.0;
/// With the kernel and its files, this is nearly all of the default 256 MiB.
const FILL_MIB: u64 = 210;
/// Rewrites 256 KiB, up to ten times a second.
const WRITER: &str =
    "while :; do dd if=/dev/zero of=/tmp/fill bs=64k count=4 conv=notrunc; sleep 0.1; done";

pub fn measure(lab: &Lab) -> Result<Vec<Figure>> {
    let mut machines = ["east", "west"];
    let redoubt = |line: &str, machine: &str, rest: &[&str]| {
        let mut command = lab.redoubt();
        command.current_dir(lab.scratch("")).args(line.split(' ')).args(["--machine", machine]);
        lab::output(command.args(rest))
    };
    let fill = format!(
        "mount -o remount,size=100% /tmp; dd if=/dev/zero of=/tmp/fill bs=1M count={FILL_MIB}
        ({WRITER}) >/dev/null 2>&1 &"
    );
    let (mut pauses, mut totals) = (Vec::new(), Vec::new());
    let mut rounds = || {
        redoubt("start realm --movable --timeout 600", machines[0], &[])?;
        redoubt("exec realm --timeout 600", machines[0], &["sh", "-ec", &fill])?;
        for _ in 0..lab.rounds {
            let report = redoubt("migrate realm --json", machines[0], &["--to", machines[1]])?;
            machines.reverse();
            let report: Value = serde_json::from_str(&report)?;
            let field =
                |name| report[name].as_f64().with_context(|| format!("no {name}: {report}"));
            ensure!(field("bytes")? > (FILL_MIB << 20) as f64, "too little has moved: {report}");
            pauses.push(field("pause_seconds")?);
            totals.push(field("total_seconds")?);
        }
        Ok(())
    };
    let measured = rounds();
    let stopped = redoubt("stop realm", machines[0], &[]);
    measured.and(stopped)?;
    let name = "A migrating realm's pause, of the whole transfer";
    Ok(vec![Figure::new(Kind::Share, name, TARGET, "s", [&pauses, &totals])])
}
