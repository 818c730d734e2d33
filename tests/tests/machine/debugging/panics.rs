//! What the user sees of a monitor that cannot go on. No caller can cause that, so gdb does.

use std::fs;
use std::path::Path;

use super::{Gdb, PAYLOAD, address, assert_in_order, with_payload};
use crate::sandbox::{Sandbox, images};

/// Gives the RMM a size of RAM whose table does not fit in its address space.
const SPOIL_THE_RMM: &[&str] = &["break *0x40200000", "continue", "set $x0 = -1"];

/// The message of a run that gdb has spoiled with these commands.
fn message(sandbox: &Sandbox, options: &[&str], commands: &[&str]) -> String {
    let run = sandbox.spawn(PAYLOAD, options);
    let said = Gdb::of(&run).session(commands);
    let outcome = run.finish();
    assert_eq!(outcome.status.code(), Some(125), "{outcome}\ngdb said:\n{said}");
    String::from_utf8_lossy(&outcome.stderr).into_owned()
}

/// `FILE:LINE` and a line break, for the first line of that file of the source that holds `code`.
fn place(file: &str, code: &str) -> String {
    let source = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(file));
    let line = source.unwrap().lines().position(|line| line.contains(code));
    format!("{file}:{}\n", line.unwrap_or_else(|| panic!("no {code:?} in {file}")) + 1)
}

#[test]
fn a_panic_in_the_rmm_has_a_backtrace_that_the_logs_keep() {
    let sandbox = with_payload();
    let expected = [
        "monitor panic: ",
        "backtrace of the RMM:",
        "core::panicking::panic_fmt",
        "redoubt_hal::arm::mmu::map at ",
        "Cpu::init at ",
        &place("hal/src/arm/realm.rs", "mmu::map(table"),
        "redoubt_rmm::main at ",
        &place("monitor/rmm/src/main.rs", "Cpu::init("),
        " _start",
    ];
    assert_in_order(&message(&sandbox, &[], SPOIL_THE_RMM), &expected);
    assert_in_order(&sandbox.redoubt("logs", &[]).success(), &expected);

    // The control: left alone, the same machine powers off.
    let run = sandbox.spawn(PAYLOAD, &[]);
    Gdb::of(&run).session(&[]);
    run.finish().success();
}

#[test]
fn a_panic_in_el3_has_a_backtrace_and_shows_no_secret() {
    const MARK: &str = "0x5ec2e75ec2e7ec";
    let sandbox = with_payload();
    // The hand-over starts with its format. The marks go where it keeps the firmware's secret.
    let secret = 0x0e40_0000 + std::mem::offset_of!(redoubt_abi::boot::Handover, secret);
    let mark = format!("set {{long[4]}} {secret} = {{{}}}", [MARK; 4].join(","));
    let commands =
        ["set language c", "break *0x0e000000", "continue", "set {char} 0x0e400000 = 99", &mark];
    let expected = [
        "the ROM is newer than this firmware",
        "backtrace of EL3:",
        "redoubt_root::boot at ",
        &place("monitor/root/src/main.rs", "the ROM is newer"),
        "redoubt_root::main at ",
        &place("monitor/root/src/main.rs", "call_once(boot)"),
        " _start",
    ];
    let find = format!("find /g $sp, {}, {MARK}", address(&images(), "el3", "__stacks") + 0xffff);
    let look = ["break redoubt_hal::arm::root::halt", "continue", &find, "print $numfound > 0"];
    let run = sandbox.spawn(PAYLOAD, &[]);
    let said = Gdb::of(&run).session(&[&commands[..], &look].concat());
    assert!(said.contains("$1 = 1"), "the secret is not on the stack:\n{said}");
    run.finish().fails_naming(&expected);
    let logs = sandbox.redoubt("logs", &[]).success();
    assert_in_order(&logs, &expected);
    assert!(logs.contains("monitor stack:") && !logs.contains(&MARK[2..]), "{logs}");
}

#[test]
fn an_exception_has_the_backtrace_of_the_code_that_took_it() {
    let sandbox = with_payload();
    // As if the call of that function had gone through a bad pointer.
    let jump = ["break *'redoubt_root::host::serve_until_off'", "continue", "set $pc = 0xbad000"];
    let expected = [
        "monitor panic: exception in EL3: ESR 0x8600000",
        "0: 0x00bad000 (not the monitor's code)",
        "redoubt_root::main at ",
        &place("monitor/root/src/main.rs", "host::serve_until_off("),
    ];
    assert_in_order(&message(&sandbox, &[], &jump), &expected);
}

#[test]
fn a_stack_overflow_is_reported_and_does_not_hang() {
    let sandbox = with_payload();
    // By then the MMU is on, and the first CPU's stack starts a granule above the room for them all.
    let overflow = [
        "break *'redoubt_root::host::serve_until_off'",
        "continue",
        &format!("set $sp = {}", address(&images(), "el3", "__stacks") + 0x1000),
    ];
    let expected =
        ["exception in EL3: ESR 0x9600004", "0: ", "redoubt_root::host::serve_until_off"];
    assert_in_order(&message(&sandbox, &[], &overflow), &expected);
}

#[test]
fn the_symbols_of_another_build_are_not_used() {
    let sandbox = with_payload();
    let symbols = images().firmware().with_file_name("symbols");
    fs::create_dir(sandbox.path("symbols")).unwrap();
    sandbox.copy(&images().firmware(), "flash.bin");
    let options = ["--firmware", "flash.bin"];

    let mut rmm = fs::read(symbols.join("rmm.elf")).unwrap();
    sandbox.write("symbols/rmm.elf", &rmm);
    assert_in_order(&message(&sandbox, &options, SPOIL_THE_RMM), &["backtrace of the RMM"]);

    // The code starts at this offset in the file.
    rmm[0x10000] ^= 1;
    for damaged in [&rmm[..], &rmm[..0x20000], b""] {
        sandbox.write("symbols/rmm.elf", damaged);
        let expected = ["monitor panic: ", "there is no backtrace"];
        assert_in_order(&message(&sandbox, &options, SPOIL_THE_RMM), &expected);
    }
}

mod slow {
    use super::*;

    #[test]
    fn a_panic_under_linux_reaches_every_process_that_uses_the_machine() {
        let sandbox = Sandbox::new();
        let start = sandbox.spawn("start web --gdb", &[]);
        let gdb = Gdb::of(&start);
        gdb.session(&[]);
        start.finish().success();
        let wait = ["--", "sh", "-c", "echo up; while :; do sleep 0.1; done"];
        let users =
            ["exec web", "run --machine redoubt/machine"].map(|line| sandbox.spawn(line, &wait));
        users.iter().for_each(|user| user.wait_for("up"));

        // The RMM is about to enter a realm.
        gdb.session(&["break *run_from_el2", "continue", "set $pc = 0xbad000"]);
        let expected = ["exception in the RMM", "backtrace of the RMM", "monitor/core/src/run.rs:"];
        users.into_iter().for_each(|user| user.finish().fails_naming(&expected));
        assert_in_order(&sandbox.redoubt("logs web", &[]).success(), &expected);
        sandbox.assert_nothing_is_left_running();
    }
}
