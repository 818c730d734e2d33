//! Servers in the guests, with their clients on the KVM host, at the other end of the tap.

use anyhow::{Context, Result};
use serde_json::Value;

use super::guests::{CCA, Guest, Guests, Row};
use crate::shell::Shell;
use crate::{Figure, Lab};

const TARGET: f64 = 1.15;
const PEF: (&str, f64) = ("PEF", 1.45);

/// Every guest's address, on a network of its own.
const GUEST: &str = "10.0.2.15";
/// At the usual rate, an idle server's housekeeping takes a tenth of the CPU from the other guest.
const REDIS: &str = "redis-server --protected-mode no --save '' --hz 1 --daemonize yes";
const REDIS_PORT: u16 = 6379;
const FIRST_IPERF_PORT: u16 = 5201;

pub fn measure(lab: &Lab) -> Result<Vec<Figure>> {
    let mut guests = Guests::boot(lab, "network", TARGET, |_| Ok(Vec::new()))?;
    let mut host = Host::open(lab)?;

    for guest in &mut guests.both {
        serve(guest, REDIS, REDIS_PORT)?;
    }
    for (name, options) in [
        ("Redis SET, 50 clients", "-t set -c 50 -n 600"),
        ("Redis GET, 1 client", "-t get -c 1 -n 250"),
    ] {
        guests.compare([Row { name, unit: "ms", published: &[CCA, PEF] }], |guest| {
            let client = format!("redis-benchmark -h {GUEST} --csv {options}");
            Ok([request_time(&host.run_client(guest, &client)?)?])
        })?;
    }
    for guest in &mut guests.both {
        guest.shell.run("killall redis-server")?;
    }

    // A server is deaf for a moment after each client, so each client gets a new one.
    let mut ports = FIRST_IPERF_PORT..;
    for (name, options) in [("iperf3, to the guest", ""), ("iperf3, from the guest", "--reverse")] {
        guests.compare([Row { name, unit: "ms a MiB", published: &[] }], |guest| {
            let port = ports.next().context("no port is left")?;
            serve(guest, "iperf3 --server --one-off --daemon", port)?;
            let client = format!("iperf3 --client {GUEST} --port {port} --time 1 --json {options}");
            Ok([mebibyte_time(&host.run_client(guest, &client)?)?])
        })?;
    }
    Ok(guests.figures)
}

/// Starts a server that puts itself in the background, and waits until it listens.
fn serve(guest: &mut Guest, server: &str, port: u16) -> Result<()> {
    let wait = format!("until netstat -ltn | grep -q ':{port} '; do sleep 0.05; done");
    guest.shell.run(&format!("/usr/bin/{server} --port {port} && {wait}")).map(drop)
}

struct Host {
    shell: Shell,
}

impl Host {
    fn open(lab: &Lab) -> Result<Self> {
        Ok(Self { shell: Shell::open(lab, "host", "network", &["--on-host".into()])? })
    }

    /// Runs a program in the network of the guest, which is that of its VMM.
    fn run_client(&mut self, guest: &Guest, client: &str) -> Result<String> {
        let test = if guest.is_realm { "&&" } else { "||" };
        self.shell.run(&format!(
            "for vmm in $(pidof redoubt-vmm); do xargs -0 </proc/$vmm/cmdline | grep -qe --realm \
             {test} exec nsenter -t $vmm -n /usr/bin/{client}; done; echo no such VMM; false"
        ))
    }
}

/// The milliseconds for each request, from the rate in redis-benchmark's one row.
fn request_time(csv: &str) -> Result<f64> {
    let row = csv.lines().skip_while(|line| !line.starts_with(r#""test","rps""#)).nth(1);
    let rate = row.and_then(|row| row.split(',').nth(1)?.trim_matches('"').parse::<f64>().ok());
    Ok(1e3 / rate.with_context(|| format!("redis-benchmark printed:\n{csv}"))?)
}

/// The milliseconds for each MiB that arrived.
fn mebibyte_time(json: &str) -> Result<f64> {
    let report = serde_json::from_str::<Value>(json).unwrap_or_default();
    let rate = report["end"]["sum_received"]["bits_per_second"].as_f64();
    Ok(1e3 * f64::from(8 << 20) / rate.with_context(|| format!("iperf3 printed:\n{json}"))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_of_requests_becomes_the_time_of_one() {
        let csv =
            "WARNING: a remark\n\"test\",\"rps\",\"avg_latency_ms\"\n\"SET\",\"2000.00\",\"9\"\n";
        assert_eq!(request_time(csv).unwrap(), 0.5);
        assert!(request_time("Could not connect to Redis").is_err());
    }

    #[test]
    fn bulk_counts_what_arrived_and_not_what_was_sent() {
        let json = r#"{"end": {"sum_sent": {"bits_per_second": 1e9},
                               "sum_received": {"bits_per_second": 83886080}}}"#;
        assert_eq!(mebibyte_time(json).unwrap(), 100.0);
        assert!(mebibyte_time(r#"{"end": {}, "error": "refused"}"#).is_err());
        assert!(mebibyte_time("Killed").is_err());
    }
}
