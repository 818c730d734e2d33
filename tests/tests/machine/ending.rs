//! However a run ends, nothing is left running.

use std::os::unix::process::ExitStatusExt;

use rustix::process::{Signal, kill_process};

use crate::sandbox::{Running, Sandbox, wait_until};

/// A realm whose command would run for ever.
fn endless(sandbox: &Sandbox, line: &str) -> Running {
    let running = sandbox.spawn(line, &["--", "sh", "-c", "echo began; exec sleep 100000"]);
    running.wait_for("began");
    // The control: the search for left-over processes does find those that run.
    assert_eq!(sandbox.emulators().len(), 1);
    running
}

#[test]
fn nothing_is_left_running_after_ctrl_c() {
    let sandbox = Sandbox::new();
    let running = endless(&sandbox, "run");
    running.signal_group(Signal::INT);
    let outcome = running.finish();
    // A shell shows both as 130.
    assert!(outcome.status.code() == Some(130) || outcome.status.signal() == Some(2), "{outcome}");
    sandbox.assert_nothing_is_left_running();
}

#[test]
fn nothing_is_left_running_after_kill_9() {
    for line in ["run", "run --machine named"] {
        let sandbox = Sandbox::new();
        let running = endless(&sandbox, line);
        running.signal(Signal::KILL);
        running.finish();
        sandbox.assert_nothing_is_left_running();
    }
}

#[test]
fn nothing_is_left_running_after_a_signal_while_the_machine_boots() {
    for line in ["run -- sleep 100000", "run --machine named -- sleep 100000", "start guest"] {
        for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::KILL] {
            let sandbox = Sandbox::new();
            let running = sandbox.spawn(line, &[]);
            wait_until("QEMU runs", || !sandbox.emulators().is_empty());
            running.signal(signal);
            let outcome = running.finish();
            assert!(!outcome.status.success(), "{outcome}");
            sandbox.assert_nothing_is_left_running();
        }
    }
}

#[test]
fn a_time_out_gives_124_and_leaves_nothing_running() {
    // One strikes during the boot, and the other most likely during the command.
    for seconds in ["1", "20"] {
        let sandbox = Sandbox::new();
        sandbox.redoubt("run --timeout", &[seconds, "--", "sleep", "100000"]).exits(124);
        sandbox.assert_nothing_is_left_running();
    }
}

#[test]
fn an_emulator_that_dies_gives_125() {
    let sandbox = Sandbox::new();
    let running = endless(&sandbox, "run --on-host");
    kill_process(sandbox.emulators()[0], Signal::KILL).unwrap();
    running.finish().fails_naming(&["QEMU"]);
    sandbox.assert_nothing_is_left_running();
}
