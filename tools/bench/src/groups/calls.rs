//! The instructions of a call's round trip, from `tests/rmi-bench`.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::lab::{self, number_after};
use crate::{Figure, Kind, Lab};

/// Each call, its target, and its count on TF-A 2.13 with TF-RMM 0.7.
const CALLS: [(&str, f64, f64); 10] = [
    ("rmi_version", 350.0, 1_205.0),
    ("granule_delegate", 1_100.0, 2_794.0),
    ("granule_undelegate", 1_000.0, 2_240.0),
    ("rtt_create", 1_200.0, 3_402.0),
    ("data_create_sha256", 9_300.0, 28_005.0),
    ("data_create_unknown", 900.0, 2_663.0),
    ("data_destroy", 1_100.0, 3_274.0),
    ("rec_enter_host_call", 2_600.0, 13_055.0),
    ("rsi_version", 140.0, 283.0),
    ("attestation_token", 7_000_000.0, 21_200_000.0),
];

/// Two ultracalls, which Arm's firmware lacks.
const PAGING: &str = "page_out_and_in";
const PAGING_TARGET: f64 = 40_000.0;

pub fn measure(lab: &Lab) -> Result<Vec<Figure>> {
    // A nanosecond is then an instruction.
    let output = lab::output(rmi_bench(lab)?.arg("--icount"))?;
    let figure = |&(call, target, reference)| {
        let costs = [&[nanoseconds(call, &output)?][..], &[reference]];
        Ok(Figure::new(Kind::Instructions, call, target, "instructions", costs))
    };
    let paging = [&[nanoseconds(PAGING, &output)?][..], &[]];
    let paging = Figure::new(Kind::Instructions, PAGING, PAGING_TARGET, "instructions", paging);
    CALLS.iter().map(figure).chain([Ok(paging)]).collect()
}

/// The command that runs the payload.
pub fn rmi_bench(lab: &Lab) -> Result<Command> {
    lab.run_payload("rmi-bench.bin", "")
}

/// The median time of a call, in the payload's output.
pub fn nanoseconds(call: &str, output: &str) -> Result<f64> {
    // Arm's firmware logs on the same UART, also as it powers off.
    ensure!(output.lines().any(|line| line == "DONE"), "rmi-bench did not finish:\n{output}");
    let start = format!("BENCH {call} ");
    let line = output.lines().find(|line| line.starts_with(&start));
    number_after("median", line.with_context(|| format!("rmi-bench has no call {call}"))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_has_the_median_of_its_own_line_in_a_run_that_finished() {
        let lines = "BENCH create_unknown first 9 min 7 median 8\n\
                     BENCH create first 6 min 4 median 5\n";
        assert_eq!(nanoseconds("create", &format!("{lines}DONE\nPower off\n")).unwrap(), 5.0);
        assert!(nanoseconds("destroy", &format!("{lines}DONE\n")).is_err());
        assert!(nanoseconds("create", &format!("{lines}FAIL line 3\n")).is_err());
    }
}
