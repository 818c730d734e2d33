//! Traces of small programs, whose every call is known.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use super::{events, list, story};
use crate::payloads::{SYSTEM_OFF, assemble};
use crate::sandbox::Sandbox;

const CALLS: &str = "
    ldr x0, =0xc4000151; ldr x1, =0x68000000; smc #0
    ldr x0, =0xc4000151; ldr x1, =0x68000000; smc #0
    ldr x0, =0xc4000151; ldr x1, =0x68000001; smc #0
    ldr x0, =0xc7000211; ldr x1, =0x68000000; mov x2, #3; smc #0
    ldr x0, =0xc4000190; smc #0
    ldr x0, =0x84000004; mov x1, #7; mov x2, #0; smc #0";
const STORY: [&str; 7] = [
    "BOOT",
    "RMI_GRANULE_DELEGATE addr=0x68000000 -> SUCCESS",
    "RMI_GRANULE_DELEGATE addr=0x68000000 -> ERROR_INPUT [gran_state]",
    "RMI_GRANULE_DELEGATE addr=0x68000001 -> ERROR_INPUT [gran_align]",
    "ULTRA_GRANULE_UNDELEGATE_RANGE addr=0x68000000 count=3 -> SUCCESS done=1",
    "SMC_0xc4000190 -> NOT_SUPPORTED",
    "PSCI_AFFINITY_INFO target=7 level=0 -> INVALID_PARAMETERS",
];

#[test]
fn a_payloads_calls_are_listed_filtered_summed_up_and_exported() {
    let sandbox = Sandbox::new();
    assemble(&sandbox, "payload", &format!("{CALLS}\n{SYSTEM_OFF}"));
    sandbox.redoubt("run --payload payload --icount --trace trace", &[]).success();
    assert_eq!(fs::metadata(sandbox.path("trace")).unwrap().permissions().mode() & 0o77, 0);

    assert_eq!(story(&sandbox, ""), [&STORY[..], &["PSCI_SYSTEM_OFF -> unfinished"]].concat());
    assert_eq!(story(&sandbox, "--failed --call rmi_ --cpu 0"), STORY[2..4]);
    assert_eq!(story(&sandbox, "--call ultra,boot"), [STORY[0], STORY[4]]);
    assert_eq!(story(&sandbox, "--cpu 1"), [""; 0]);
    sandbox.redoubt("trace trace --call granule_delgate", &[]).fails_naming(&["no call"]);

    let delegations = events(&sandbox, "--call granule_delegate");
    let number = |index: usize, field| delegations[index][field].as_u64().unwrap();
    assert!(number(0, "duration_ns") > 100, "an instruction takes one nanosecond");
    assert!(number(0, "time_ns") + number(0, "duration_ns") < number(1, "time_ns"));

    let sums = list(&sandbox, "--summary --json --call granule_delegate", "calls");
    assert_eq!((sums.len(), &sums[0]["count"]), (1, &3.into()));
    assert_eq!(sums[0]["total_ns"], (0..3).map(|index| number(index, "duration_ns")).sum::<u64>());
    let table = sandbox.redoubt("trace trace --summary", &[]).success();
    assert!(table.contains("  1 gran_align, 1 gran_state\n"), "{table}");

    let timeline = list(&sandbox, "--perfetto", "traceEvents");
    let phases: String = timeline.iter().map(|item| item["ph"].as_str().unwrap()).collect();
    assert_eq!(phases, "MMiXXXXXXi");
    assert_eq!(timeline[3]["name"], "RMI_GRANULE_DELEGATE");
    assert_eq!((timeline[3]["ts"].as_f64().unwrap() * 1e3).round(), number(0, "time_ns") as f64);

    let whole = fs::read(sandbox.path("trace")).unwrap();
    let changed = |at: usize| [&whole[..at], &[whole[at] ^ 2], &whole[at + 1..]].concat();
    for (file, cause, lines) in [
        (Vec::new(), "not a trace", 0),
        (changed(0), "not a trace", 0),
        (changed(8), "format 3", 0),
        (changed(whole.len() - 1), "damaged", 8),
        (whole[..whole.len() - 1].to_vec(), "cut off", 8),
    ] {
        sandbox.write("bad", file);
        let outcome = sandbox.redoubt("trace bad", &[]);
        outcome.fails_naming(&["the trace bad", cause]);
        assert_eq!(outcome.exits(125).lines().count(), lines, "{outcome}");
    }
}

#[test]
fn a_trace_is_whole_after_kill_9_and_no_second_machine_takes_its_file() {
    let sandbox = Sandbox::new();
    let wait = "ldr x1, =0x0a2e2e2e656c6469; print 1; 1: wfi; b 1b";
    assemble(&sandbox, "payload", &format!("{CALLS}\n{wait}"));
    sandbox.write("trace", [0xff; 10_000]);
    let running = sandbox.spawn("run --payload payload --trace trace", &[]);
    running.wait_for("idle...");
    sandbox.redoubt("run --payload payload --trace trace", &[]).fails_naming(&["uses that file"]);
    running.signal(Signal::KILL);
    sandbox.assert_nothing_is_left_running();
    assert_eq!(story(&sandbox, ""), STORY);
}

#[test]
fn a_trace_that_cannot_be_made_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("payload", [0]);
    for (options, cause) in [
        ("--trace missing/trace", "folder is missing"),
        ("--trace .", "regular file"),
        ("--trace /dev/null", "regular file"),
        ("--trace trace --firmware payload", "cannot be used with"),
        ("--trace trace --qemu /bin/true", "root of trust"),
    ] {
        sandbox.redoubt(&format!("run --payload payload {options}"), &[]).fails_naming(&[cause]);
    }
    assert!(!sandbox.path("trace").exists());
}
