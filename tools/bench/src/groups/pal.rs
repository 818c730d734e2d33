//! PALs on the bare host, beside the figures of "How Low Can You Go?" (McCune and others, 2008).
//! The modules `pal_costs` and `pal_sealing` of `host/bare/src/suite` do the work.

use anyhow::Result;

use crate::lab::number_after;
use crate::{Figure, Kind, Lab, Spread};

const SWITCH: &str = "pal_costs::a_yield_and_a_resume_cost_no_more_than_a_realms_exit_and_entry";
const LAUNCH: &str = "pal_costs::launching_16_kib_costs_under_100_000_instructions";
const SEAL: &str = "pal_sealing::slow::the_monitor_and_the_tpm_seal_128_bytes";

const MOST_FOR_A_LAUNCH: f64 = 100_000.0;
const SEALING_SPEED_UP: f64 = 100.0;

pub fn measure(lab: &Lab) -> Result<Vec<Figure>> {
    let [switch, exit] = counts(lab, SWITCH, ["yield and resume", "exit and enter a realm"])?;
    let [launch, build] = counts(lab, LAUNCH, ["launch", "build a realm"])?;
    let [mut monitor, mut session, mut clear] = [const { Vec::new() }; 3];
    for _ in 0..lab.rounds {
        let output = lab.pass(SEAL, &[])?;
        monitor.push(number_after("seal in the monitor:", &output)? / 1e3);
        session.push(number_after("in a session with the TPM:", &output)? / 1e3);
        clear.push(number_after("in the clear with the TPM:", &output)? / 1e3);
    }

    let count = |name, target, ours: f64, baseline: f64| {
        Figure::new(Kind::Pal, name, target, "instructions", [&[ours], &[baseline]])
    };
    let seal = |tpm: &[f64]| {
        let target = Spread::of(tpm).median / SEALING_SPEED_UP;
        Figure::new(Kind::Pal, "Sealing 128 bytes", target, "µs", [&monitor, tpm])
    };
    Ok(vec![
        count("Yield and resume", exit, switch, exit)
            .against("A realm's exit and entry", "200 to 1,000 ms; 0.6 µs expected of its design"),
        count("Launching 16 KiB", MOST_FOR_A_LAUNCH, launch, build)
            .against("The same by standard calls", "45.05 ms on AMD, 28.37 ms on Intel"),
        seal(&session).against("By the TPM, in a session", "20 to 500 ms"),
        seal(&clear).against("By the TPM, in the clear", "20 to 500 ms"),
    ])
}

/// The instructions that a test has counted for each of two `things`.
fn counts(lab: &Lab, test: &str, things: [&str; 2]) -> Result<[f64; 2]> {
    let output = lab.pass(test, &["--icount"])?;
    let [ours, baseline] = things.map(|thing| number_after(&format!("to {thing}:"), &output));
    Ok([ours?, baseline?])
}
