//! The wall time of calls on our QEMU, against the unpatched one.

use std::path::Path;

use anyhow::Result;

use super::calls::{nanoseconds, rmi_bench};
use crate::rounds::interleave;
use crate::{Figure, Kind, Lab, lab};

const CALLS: [(&str, &str); 2] =
    [("rec_enter_host_call", "Entry and exit"), ("granule_delegate", "Delegation")];

/// What our firmware on our QEMU is compared with.
struct Rival<'a> {
    name: &'static str,
    target: f64,
    firmware: Option<&'a Path>,
}

pub fn measure(lab: &Lab) -> Result<Vec<Figure>> {
    let mut rivals = vec![Rival { name: "unpatched QEMU", target: 2.0, firmware: None }];
    if let firmware @ Some(_) = lab.reference.as_deref() {
        rivals.push(Rival { name: "Arm's firmware on it", target: 4.0, firmware });
    }
    let mut sides: Vec<_> = [None].into_iter().chain(rivals.iter().map(Some)).collect();
    let costs = interleave(lab.rounds, &mut sides, |rival| {
        let mut run = rmi_bench(lab)?;
        if let Some(Rival { firmware, .. }) = rival {
            run.arg("--qemu").arg(lab.image("unpatched-qemu"));
            if let Some(flash) = firmware {
                run.arg("--firmware").arg(flash);
            }
        }
        let output = lab::output(&mut run)?;
        let [entry, delegation] = CALLS.map(|(call, _)| nanoseconds(call, &output));
        Ok([entry? / 1e3, delegation? / 1e3])
    })?;

    let mut figures = Vec::new();
    for (rival, theirs) in rivals.iter().zip(&costs[1..]) {
        for (((_, call), ours), theirs) in CALLS.iter().zip(&costs[0]).zip(theirs) {
            let name = format!("{call}, against {}", rival.name);
            figures.push(Figure::new(Kind::SpeedUp, &name, rival.target, "µs", [ours, theirs]));
        }
    }
    Ok(figures)
}
