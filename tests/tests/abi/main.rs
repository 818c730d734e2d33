//! The monitor's interfaces, tested from the bare host on QEMU.
//!
//! The tests themselves are in `host/bare/src/suite`. Each gets a machine of its own.

mod root_of_trust;
mod tpm;

use std::time::Duration;

use redoubt_launcher::{Hardware, Images, Size, Transcript, run_payload};

/// Only a test that hangs comes near this.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Boots the bare host on the usual machine, as changed by `change`, and asks it for a test.
fn boot(name: &str, change: impl FnOnce(&mut Hardware)) -> Transcript {
    let images = Images::from_env().unwrap();
    let mut hardware = Hardware::new(&images);
    if name.starts_with("dma::virtio") {
        hardware.qemu = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/abi/qemu-with-disk.sh").into();
    }
    change(&mut hardware);
    run_payload(&hardware, &images.bare_host(), format!("{name}\n").as_bytes(), TIMEOUT).unwrap()
}

/// Runs a test that must pass, and returns what it printed.
fn pass(name: &str, change: impl FnOnce(&mut Hardware)) -> String {
    let Transcript { uart, monitor_log, end } = boot(name, change);
    let output = String::from_utf8_lossy(&uart);
    match (output.strip_suffix(&format!("PASS {name}\n")), &end) {
        (Some(printed), Ok(())) if !printed.contains("FAIL") => printed.to_owned(),
        _ => panic!("{output}\nThe machine's end: {end:?}\nThe monitor's log:\n{monitor_log}"),
    }
}

fn pass_plain(name: &str, cpus: u32) -> String {
    pass(name, |hardware| hardware.cpus = cpus)
}

macro_rules! catalog {
    ($($module:ident { $($name:ident: $cpus:literal,)* })*) => {$(
        mod $module {$(
            #[test]
            fn $name() {
                let name = concat!(stringify!($module), "::", stringify!($name));
                let run = if stringify!($module) == "tpm_bus" { super::tpm::pass } else { super::pass_plain };
                print!("{}", run(name, $cpus));
            }
        )*}
    )*};
}

include!(concat!(env!("OUT_DIR"), "/catalog.rs"));

#[test]
fn the_monitor_boots_on_one_to_eight_cpus() {
    for cpus in 1..=Hardware::MAX_CPUS {
        let name = "el3::every_cpu_starts_at_el2_reaches_the_rmm_and_stops";
        assert_eq!(pass(name, |hardware| hardware.cpus = cpus), format!("{cpus} CPUs\n"));
    }
}

#[test]
fn the_monitor_takes_the_size_of_ram_from_the_device_tree() {
    for mib in [768, 1025, 4096] {
        let name = "el3::ram_is_delegable_up_to_its_end";
        let printed = pass(name, |hardware| hardware.memory = Size::from_mib(mib));
        assert_eq!(printed, format!("{mib} MiB\n"));
    }
}

#[test]
fn the_bare_host_reports_a_failure_and_powers_off() {
    for (name, reason) in [
        ("nonsense", "there is no test `nonsense`"),
        ("el3::cpu_on_and_affinity_info_follow_a_cpus_state", "this test needs 2 CPUs"),
    ] {
        let Transcript { uart, end, .. } = boot(name, |_| {});
        let output = String::from_utf8_lossy(&uart);
        assert!(output.starts_with("FAIL") && output.contains(reason), "{output}");
        end.unwrap();
    }
}
