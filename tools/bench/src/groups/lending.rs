//! A realm of 256 MiB on the bare host: how long it takes to fill and empty, and what it costs the
//! monitor. `host/bare/src/suite/lending.rs` does the work.

use anyhow::Result;

use crate::lab::number_after;
use crate::rounds::interleave;
use crate::{Figure, Kind, Lab};

const BY_RANGE: &str = "lending::slow::a_realm_gets_and_returns_256_mib_in_ranges";
const BY_GRANULE: &str = "lending::slow::a_realm_gets_and_returns_256_mib_granule_by_granule";

const SPEED_UP: f64 = 8.0;
const PERCENT_OF_MEMORY: f64 = 3.0;

pub fn measure_ranges(lab: &Lab) -> Result<Vec<Figure>> {
    let costs = interleave(lab.rounds, &mut [BY_RANGE, BY_GRANULE], |test| {
        let output = lab.pass(test, &[])?;
        let milliseconds = |label| number_after(label, &output).map(|time| time / 1e3);
        Ok([milliseconds("microseconds to give:")?, milliseconds("microseconds to take back:")?])
    })?;
    let names = ["Giving a realm 256 MiB in ranges", "Taking it back in ranges"];
    let figure = |(index, name): (usize, _)| {
        Figure::new(Kind::SpeedUp, name, SPEED_UP, "ms", [&costs[0][index], &costs[1][index]])
    };
    Ok(names.into_iter().enumerate().map(figure).collect())
}

pub fn measure_memory(lab: &Lab) -> Result<Vec<Figure>> {
    let output = lab.pass(BY_RANGE, &[])?;
    let kib = |what| number_after(&format!("bytes {what}:"), &output).map(|bytes| bytes / 1024.0);
    let (realm, own) = (kib("of the realm")?, kib("of its tables and descriptors")?);
    let (machine, fixed) = (kib("of the machine")?, kib("that the monitor always keeps")?);
    let figure = |name, part: f64, whole: f64| {
        Figure::new(Kind::Share, name, PERCENT_OF_MEMORY, "KiB", [&[part], &[whole]])
    };
    Ok(vec![
        figure("A realm's tables, descriptor and REC, of its memory", own, realm),
        figure("What the monitor always keeps, of the machine's memory", fixed, machine),
        figure(
            "Both, for a realm and its part of the machine",
            own + fixed * realm / machine,
            realm,
        ),
    ])
}
