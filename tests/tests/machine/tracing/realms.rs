//! Traces of Linux realms, and what tracing means for their tokens and keys.

use std::fs;

use redoubt_abi::esm::Failure;
use redoubt_verifier::Token;

use super::{events, story};
use crate::sandbox::{Sandbox, images};
use crate::sealed;

const LABEL: u64 = 0x1abe_1abe_1abe_1abe;
const CHALLENGE: [u8; 64] = [0xc4; 64];

/// Runs a realm. Returns the words of a sealing key, and leaves its token in the file `token`.
fn key_and_token(sandbox: &Sandbox, line: &str) -> Vec<u64> {
    let script = format!(
        "! redoubt-guest call sealing_key 2 0 0 0 0 0
        redoubt-guest call sealing_key 1 0 {LABEL} 0 0 0
        redoubt-guest token {} | base64",
        hex::encode(CHALLENGE)
    );
    let outcome = sandbox.redoubt(line, &["--", "sh", "-ec", &script]);
    let (output, errors) = (outcome.success(), String::from_utf8_lossy(&outcome.stderr));
    assert!(errors.contains("SEALING_KEY returned ERROR_INPUT"), "{outcome}");
    assert_eq!(errors.contains("is traced"), line.contains("--trace"), "{outcome}");
    let (key, token) = output.strip_prefix("key=").unwrap().split_once('\n').unwrap();
    sandbox.write("token", token);
    key.split(',').map(|word| u64::from_str_radix(&word[2..], 16).unwrap()).collect()
}

#[test]
fn a_traced_realm_shows_its_calls_but_no_key_and_says_so_in_its_token() {
    let sandbox = Sandbox::new();
    sandbox.write("anchors", sandbox.redoubt("anchors", &[]).success());
    let verify = || {
        sandbox.redoubt("verify token --anchors anchors --challenge", &[&hex::encode(CHALLENGE)])
    };
    let claims = || {
        let token = Token::parse_any_form(&fs::read(sandbox.path("token")).unwrap()).unwrap();
        token.unverified_claims().clone()
    };

    let usual_key = key_and_token(&sandbox, "run");
    verify().success();
    let usual = claims();
    let key = key_and_token(&sandbox, "run --trace trace");
    verify().fails_naming(&["life cycle", "as it is traced"]);
    assert!(claims().platform.is_traced() && !usual.platform.is_traced());
    assert_eq!(claims().realm.initial_measurement, usual.realm.initial_measurement);
    assert_ne!(key, usual_key, "what was sealed unobserved would open");

    let file = fs::read(sandbox.path("trace")).unwrap();
    let holds = |word: u64| file.windows(8).any(|bytes| bytes == word.to_le_bytes());
    assert!(holds(LABEL) && key.len() == 4 && !key.into_iter().any(holds));

    let keys = story(&sandbox, "--call sealing_key");
    let [.., refused, given] = &keys[..] else { panic!("{keys:?}") };
    assert!(refused.ends_with("-> ERROR_INPUT [flags_valid] key=secret"), "{refused}");
    assert!(given.ends_with("-> SUCCESS key=secret"), "{given}");

    let all = events(&sandbox, "");
    assert!(all.is_sorted_by_key(|event| event["time_ns"].as_u64()));
    let named = |name: &'static str| all.iter().filter(move |event| event["name"] == name);
    let rd = &named("RMI_REALM_CREATE").next().unwrap()["arguments"]["rd"];
    let asked = named("RSI_ATTESTATION_TOKEN_INIT").next_back().unwrap();
    assert_eq!(asked["arguments"]["challenge"], hex::encode(CHALLENGE));
    assert_eq!((&asked["realm"], &asked["vcpu"]), (rd, &0.into()));
    // The answer to this one comes in a later entry.
    let change = named("RSI_IPA_STATE_SET").next().unwrap();
    assert_eq!(change["results"]["new_base"], change["arguments"]["top"]);
    for name in ["ULTRA_DATA_CREATE_RANGE", "PSCI_VERSION", "EXIT_SYNC", "EXIT_RIPAS_CHANGE"] {
        assert!(named(name).next().is_some(), "no {name}");
    }
    // The machine may have been turned off between an exit and the end of its entry.
    let exits = events(&sandbox, &format!("--call exit_ --realm {}", rd.as_str().unwrap())).len();
    let entries = named("RMI_REC_ENTER").filter(|entry| entry["status"] == "SUCCESS").count();
    assert!(entries > 100 && (entries..=entries + 1).contains(&exits), "{entries}, {exits}");
}

#[test]
fn a_sealed_image_does_not_open_on_a_traced_machine() {
    let sandbox = sealed::user();
    sealed::seal(&sandbox, "", sealed::REVEAL);
    sealed::authorize(&sandbox, "");
    sealed::assert_refused(&sandbox, "--trace trace", &[Failure::Traced.text()]);
    assert_eq!(events(&sandbox, "--failed --call ultra_esm").len(), 1);
    sealed::assert_opens(&sandbox, "");
}

mod slow {
    use std::io::Write;
    use std::process::Command;

    use redoubt_launcher::{Emulator, Hardware, Identity, Probes, TraceFile};

    use super::*;

    #[test]
    fn the_call_in_which_the_monitor_panics_is_the_last_in_the_trace() {
        let sandbox = Sandbox::new();
        let [machine, vendor, trace] =
            ["machine", "vendor", "trace"].map(|name| sandbox.path(name));
        let hardware = Hardware {
            firmware: images().traced_firmware(),
            identity: Some(Identity { machine, vendor, copy: true }),
            ..Hardware::new(&images())
        };
        let trace = Some(TraceFile::new(trace).unwrap());
        let probes = Probes { gdb: true, trace, ..Probes::default() };
        let emulator =
            Emulator::boot_payload_with(&hardware, &images().bare_host(), &probes).unwrap();
        emulator.uart().unwrap().write_all(b"realm_psci::cpu_on_failure_conditions\n").unwrap();

        // No caller can make it panic. This spoils it as it is about to enter a realm.
        let gdb = emulator.debugger().unwrap().command();
        let spoil =
            "-ex 'set language c' -ex 'break *run_from_el2' -ex continue -ex 'set $pc = 0xbad000'";
        let script = format!("timeout 600 {gdb} -nx -batch {spoil}");
        let said = Command::new("sh").args(["-c", &script]).output().unwrap();
        let error = emulator.wait().expect_err(&format!("{said:?}")).to_string();
        assert!(
            error.contains("monitor panic") && error.contains("backtrace of the RMM"),
            "{error}"
        );

        let last = story(&sandbox, "").pop().unwrap();
        assert!(last.starts_with("RMI_REC_ENTER") && last.ends_with("-> unfinished"), "{last}");
    }

    #[test]
    fn a_started_machine_traces_all_its_guests_and_cpus_until_it_is_off() {
        let sandbox = Sandbox::new();
        sandbox.redoubt("start first --cpus 2 --host-cpus 2 --trace trace", &[]).success();
        sandbox
            .redoubt("run --machine redoubt/machine --trace other -- true", &[])
            .fails_naming(&["traces to"]);
        for line in ["exec first -- true", "run --machine redoubt/machine -- true"] {
            let outcome = sandbox.redoubt(line, &[]);
            outcome.success();
            assert!(String::from_utf8_lossy(&outcome.stderr).contains("is traced"), "{outcome}");
        }
        sandbox.redoubt("stop first", &[]).success();

        assert_eq!(events(&sandbox, "--call realm_activate").len(), 2);
        let starts = events(&sandbox, "--call cpu_on");
        let starts =
            starts.iter().map(|on| (on["realm"].is_null(), on["status"].as_str().unwrap()));
        assert_eq!(starts.collect::<Vec<_>>(), [(true, "SUCCESS"), (false, "SUCCESS")]);
        assert!(!events(&sandbox, "--call rmi_ --cpu 1").is_empty());

        // The same machine boots its usual firmware again, and then cannot start to trace.
        let before = fs::read(sandbox.path("trace")).unwrap();
        assert_eq!(sandbox.redoubt("start second", &[]).stderr, b"");
        sandbox.redoubt("start third --trace trace", &[]).fails_naming(&["without --trace"]);
        assert!(fs::read(sandbox.path("trace")).unwrap() == before);
    }

    #[test]
    fn a_realms_psci_calls_fail_under_the_specifications_names() {
        let sandbox = Sandbox::new();
        sandbox.copy(&images().bare_host(), "bare");
        let mut found = Vec::new();
        for test in ["cpu_on_failure_conditions", "affinity_info_failure_conditions"] {
            let running = sandbox.spawn("run --payload bare --trace trace", &[]);
            let output =
                running.feed(format!("realm_psci::{test}\n").as_bytes()).finish().success();
            assert!(output.contains("PASS"), "{output}");
            found.extend(events(&sandbox, "--failed --call psci_cpu_on,psci_affinity_info"));
        }
        for condition in ["entry", "mpidr", "runnable", "target_bound", "target_match"] {
            assert!(found.iter().any(|call| call["condition"] == condition), "no {condition}");
        }
    }
}
