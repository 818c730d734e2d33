//! The cost study of "Encrypted Data Processing" (Tseng and others), on `tools/cost-model`.

use std::ffi::OsString;
use std::fs::{self, File};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::lab::number_after;
use crate::{Figure, Kind, Lab};

/// The model's name of each design, ours, and the paper's best, mean and worst share of full speed.
const DESIGNS: [(&str, &str, &[f64]); 4] = [
    ("units", "In the units", &[0.73, 0.47, 0.27]),
    ("buffered-units", "In the units, with buffers", &[]),
    ("registers", "Between registers and L1", &[]),
    ("caches", "Between L1 and L2", &[0.99, 0.94, 0.87]),
];

/// BusyBox's, on its own help as their input.
const PROGRAMS: [&[&str]; 5] = [
    &["sort"],
    &["sha256sum"],
    &["gzip"],
    &["bzip2"],
    &["awk", "{ for (i = 1; i <= NF; i++) n[$i]++ } END { for (w in n) print n[w], w }"],
];

/// Of the instructions, how many the model may fail to decode.
const MOST_UNKNOWN: f64 = 1e-4;

pub fn measure(lab: &Lab) -> Result<Vec<Figure>> {
    fs::write(lab.scratch("text"), text(lab)?)?;
    let reports: Vec<String> = PROGRAMS.iter().map(|it| model(lab, it)).collect::<Result<_>>()?;
    let mut figures = Vec::new();
    for (design, place, speeds) in DESIGNS {
        let paper = ["best", "mean", "worst"].into_iter().zip(speeds.iter().map(|it| 1.0 / it));
        let paper: Vec<_> = paper.collect();
        for (program, report) in PROGRAMS.iter().zip(&reports) {
            let cycles = |design| number_after(&format!("cycles of {design}:"), report);
            let costs: [&[f64]; 2] = [&[cycles(design)?], &[cycles("plain")?]];
            let name = format!("{place}: {}", program[0]);
            figures.push(Figure::new(Kind::Model, &name, None, "cycles", costs).beside(&paper));
        }
    }
    Ok(figures)
}

/// With the same addresses each time, and no environment, the counts are the same too.
fn busybox(lab: &Lab, options: &[OsString]) -> Command {
    let mut qemu = Command::new(lab.image("cost-model/qemu-aarch64"));
    qemu.env_clear().args(["-cpu", "neoverse-n1", "-seed", "1", "-R", "4G", "-0", "busybox"]);
    qemu.args(options).arg(lab.image("busybox"));
    qemu
}

/// Some 100 KiB of English that comes with the program.
fn text(lab: &Lab) -> Result<Vec<u8>> {
    let applets = crate::lab::output(busybox(lab, &[]).arg("--list"))?;
    let mut text = Vec::new();
    for applet in applets.lines() {
        let help = busybox(lab, &[]).args(["--help", applet]).output()?;
        text.extend([help.stdout, help.stderr].concat());
    }
    Ok(text)
}

/// What the model reports of one run.
fn model(lab: &Lab, program: &[&str]) -> Result<String> {
    // QEMU would take a comma in the plugin's path for the start of an option.
    let mut qemu = busybox(lab, &["-plugin".into(), "./plugin.so".into()]);
    qemu.args(program).current_dir(lab.image("cost-model"));
    qemu.stdin(File::open(lab.scratch("text"))?).stdout(Stdio::null());
    let output = qemu.output().context("cannot start QEMU for the model")?;
    let report = String::from_utf8_lossy(&output.stderr).into_owned();
    ensure!(output.status.success(), "{} failed ({}):\n{report}", program[0], output.status);
    let unknown = number_after("decoder:", &report)? / number_after("instructions:", &report)?;
    ensure!(unknown <= MOST_UNKNOWN, "the model does not understand {}:\n{report}", program[0]);
    Ok(report)
}
