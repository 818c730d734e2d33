//! The monitor's interfaces, tested from the bare host on QEMU.
//!
//! The tests themselves are in `host/bare/src/suite`. Each gets a machine of its own.

mod encrypted;
#[path = "../shared/kept.rs"]
mod kept;
mod root_of_trust;
mod security_page;
mod tpm;

use std::env;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use redoubt_launcher::{Hardware, Images, Size, Transcript, run_payload};

/// Only a test that hangs comes near these.
const TIMEOUT: Duration = Duration::from_secs(60);
const SLOW_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Names the seed of the random tests.
const SEED_VARIABLE: &str = "REDOUBT_SEED";

fn is_slow(name: &str) -> bool {
    name.contains("::slow::")
}

/// Unless told otherwise, quick tests are the same each time and slow ones try something new.
fn seed(name: &str) -> u32 {
    match env::var(SEED_VARIABLE) {
        Ok(seed) => {
            seed.parse().unwrap_or_else(|_| panic!("{SEED_VARIABLE} takes a 32-bit number"))
        }
        Err(_) if is_slow(name) => RandomState::new().hash_one(name) as u32,
        Err(_) => 1,
    }
}

/// Boots the bare host on the usual machine, as changed by `change`, and asks it for a test.
fn boot(name: &str, change: impl FnOnce(&mut Hardware)) -> Transcript {
    let images = Images::from_env().unwrap();
    let mut hardware = Hardware::new(&images);
    if name.starts_with("dma::virtio") {
        hardware.qemu = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/abi/qemu-with-disk.sh").into();
    }
    hardware.icount = ["scale::", "pal_costs::"].iter().any(|start| name.starts_with(start));
    change(&mut hardware);
    // In real time, a busy computer can finish a signature before QEMU delivers the timer's interrupt.
    hardware.icount |= name.starts_with("tokens::") && hardware.cpus == 1;
    let command = format!("{name} {}\n", seed(name));
    let timeout = if is_slow(name) { SLOW_TIMEOUT } else { TIMEOUT };
    run_payload(&hardware, &images.bare_host(), command.as_bytes(), timeout).unwrap()
}

/// What the test printed if it passed, and else all that is known of the failure.
fn verdict(name: &str, transcript: Transcript) -> Result<String, String> {
    let Transcript { uart, monitor_log, end } = transcript;
    let output = String::from_utf8_lossy(&uart);
    match (output.strip_suffix(&format!("PASS {name}\n")), &end) {
        (Some(printed), Ok(())) if !printed.contains("FAIL") => Ok(printed.to_owned()),
        _ => {
            // A random test prints its seed first, so this holds for a hang or a monitor's panic too.
            let seed = output.lines().find_map(|line| line.strip_prefix("seed "));
            let again = seed.map_or_else(String::new, |seed| {
                format!("\nTo run it again: {SEED_VARIABLE}={seed} cargo xtask test {name}")
            });
            let end = end.map_or_else(|error| format!("{error:#}"), |()| "it powered off".into());
            let files = [("host.log", &*output), ("monitor.log", &monitor_log), ("end.txt", &end)];
            let kept = kept::keep(files.map(|(file, text)| (file.into(), text.into())));
            Err(format!(
                "{output}\nThe monitor's log:\n{monitor_log}The machine's end: {end}\n{kept}{again}"
            ))
        }
    }
}

/// Runs a test that must pass, and returns what it printed.
fn pass(name: &str, change: impl FnOnce(&mut Hardware)) -> String {
    verdict(name, boot(name, change)).unwrap_or_else(|failure| panic!("{failure}"))
}

/// Runs the test at this `path` of the catalog, on the machine that its module needs.
fn run(path: &str, cpus: u32) {
    let name = path.trim_start_matches("abi::");
    match name.starts_with("engine::") {
        true => print!("{}", encrypted::attack(name, cpus)),
        false => print!("{}", pass_on_its_machine(name, cpus, |_| {})),
    }
}

fn pass_on_its_machine(name: &str, cpus: u32, change: impl FnOnce(&mut Hardware)) -> String {
    let needs_tpm = ["tpm_bus::", "esm::", "transfer", "pal_sealing::", "sessions::"]
        .iter()
        .any(|start| name.starts_with(start));
    let change = |hardware: &mut Hardware| {
        hardware.cpus = cpus;
        change(hardware);
    };
    if needs_tpm { tpm::pass(name, change) } else { pass(name, change) }
}

macro_rules! tests {
    ($($name:ident: $cpus:literal,)*) => {$(
        #[test]
        fn $name() {
            crate::run(concat!(module_path!(), "::", stringify!($name)), $cpus);
        }
    )*};
}

macro_rules! catalog {
    ($($module:ident { $($name:ident: $cpus:literal,)* } slow $slow:tt)*) => {
        /// Their names, and their CPUs.
        const QUICK_TESTS: &[(&str, u32)] =
            &[$($((concat!(stringify!($module), "::", stringify!($name)), $cpus),)*)*];

        $(mod $module {
            tests! { $($name: $cpus,)* }
            mod slow {
                tests! $slow
            }
        })*
    };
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

#[test]
fn a_failed_abi_test_keeps_the_consoles_and_says_where() {
    let failure = verdict("nonsense", boot("nonsense", |_| {})).unwrap_err();
    assert!(failure.ends_with(&format!("are kept in {}", kept::folder().display())), "{failure}");
    for (file, start) in [("host.log", "FAIL"), ("monitor.log", "Redoubt")] {
        assert!(std::fs::read_to_string(kept::folder().join(file)).unwrap().starts_with(start));
    }
    std::fs::remove_dir_all(kept::folder()).unwrap();
}

mod slow {
    use super::*;

    #[test]
    fn a_call_costs_the_same_with_2_gib_of_ram_and_with_16() {
        let name = "scale::a_call_costs_the_same_with_1_realm_and_with_256";
        let [small, large] =
            [2, 16].map(|gib| pass(name, |hardware| hardware.memory = Size::from_mib(gib << 10)));
        assert!(small.lines().count() >= 15, "too few calls were measured:\n{small}");
        assert_eq!(small.lines().count(), large.lines().count());
        let cost = |line: &str| line.split_whitespace().last().unwrap().parse::<u64>().unwrap();
        for (small, large) in small.lines().zip(large.lines()) {
            // Other addresses take a few other instructions.
            assert!(cost(large) <= cost(small) + 16, "{small} has grown to {large}");
        }
        print!("2 GiB:\n{small}16 GiB:\n{large}");
    }
}
