//! Direct I/O on a virtio disk, one request at a time, by fio.

use std::ffi::OsString;
use std::fs;

use anyhow::{Context, Result};
use serde::Deserialize;

use super::guests::{Guests, Row};
use crate::{Figure, Lab};

pub const TARGET: f64 = 1.15;
const DISK_SIZE: usize = 64 << 20;

const PEF: (&str, f64) = ("PEF", 1.77);
pub const FIDELIUS: (&str, f64) = ("Fidelius", 1.23);

/// One job for each row. They share a run because fio is slow to start. The shell's `disk`
/// names another device.
pub const FIO: &str = "/usr/bin/fio --output-format=json --thread --clocksource=clock_gettime \
    --filename=${disk:-/dev/vda} --direct=1 --ioengine=psync --time_based --runtime=400ms --stonewall \
    --name=1 --rw=randread --bs=4k --name=2 --rw=randwrite --bs=4k \
    --name=3 --rw=read --bs=1m --name=4 --rw=write --bs=1m";

const ROWS: [Row; 4] = [
    Row { name: "fio, 4 KiB random reads", unit: "ms", published: &[PEF] },
    Row { name: "fio, 4 KiB random writes", unit: "ms", published: &[PEF] },
    Row { name: "fio, 1 MiB sequential reads", unit: "ms", published: &[FIDELIUS] },
    Row { name: "fio, 1 MiB sequential writes", unit: "ms", published: &[] },
];

pub fn measure(lab: &Lab) -> Result<Vec<Figure>> {
    let mut guests = Guests::boot(lab, "block", TARGET, |guest| disk_options(lab, guest))?;
    guests.compare(ROWS, |guest| request_times(&guest.shell.run(FIO)?))?;
    Ok(guests.figures)
}

/// Makes a disk for the guest of this `name`, and returns the options of `run` for it.
pub fn disk_options(lab: &Lab, name: &str) -> Result<Vec<OsString>> {
    let disk = lab.scratch(name).with_extension("img");
    fs::write(&disk, vec![0xa5; DISK_SIZE]).context("cannot make a disk")?;
    Ok(vec!["--disk".into(), disk.into()])
}

#[derive(Deserialize)]
struct Job {
    read: Direction,
    write: Direction,
}

#[derive(Deserialize)]
struct Direction {
    iops: f64,
}

/// The milliseconds that a request of each job took.
pub fn request_times(output: &str) -> Result<[f64; 4]> {
    #[derive(Deserialize)]
    struct Output {
        jobs: [Job; 4],
    }
    // Its notes come before the JSON.
    let json = &output[output.find('{').unwrap_or(0)..];
    let Output { jobs } =
        serde_json::from_str(json).with_context(|| format!("fio printed:\n{output}"))?;
    Ok(jobs.map(|job| 1e3 / (job.read.iops + job.write.iops)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_job_gives_the_time_of_a_request_in_its_own_direction() {
        let jobs = [(1000, 0), (0, 500), (10, 0), (0, 8)].map(|(read, write)| {
            format!(r#"{{"read":{{"iops":{read}}},"write":{{"iops":{write}}}}}"#)
        });
        let output = |jobs: &[String]| format!("note: a remark\n{{\"jobs\":[{}]}}", jobs.join(","));
        assert_eq!(request_times(&output(&jobs)).unwrap(), [1.0, 2.0, 100.0, 125.0]);
        assert!(request_times(&output(&jobs[..3])).is_err());
        assert!(request_times("fio: no such device").is_err());
    }
}
