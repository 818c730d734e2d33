//! Raw programs in place of Linux, and other firmware and emulators in place of ours.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::sandbox::{Sandbox, figure, image, images};

/// Defines `print REGISTER`, which writes a register's eight bytes to the normal world's UART.
const PRELUDE: &str = r"
    .macro print register
    mov x10, #0x09000000
    .rept 8
    strb w\register, [x10]
    lsr x\register, x\register, #8
    .endr
    .endm
";
pub const SYSTEM_OFF: &str = "ldr x0, =0x84000008; smc #0";

/// Makes the flat binary `name` in the sandbox.
pub fn assemble(sandbox: &Sandbox, name: &str, code: &str) {
    sandbox.write("code.s", format!("{PRELUDE}\n{code}\n"));
    for (tool, arguments) in [("as", &["code.s", "-o", name]), ("objcopy", &["-O", "binary", name])]
    {
        let mut command = Command::new(format!("aarch64-linux-gnu-{tool}"));
        assert!(command.args(arguments).current_dir(sandbox.path("")).status().unwrap().success());
    }
}

/// Runs a program that succeeds, and returns the registers that it printed.
fn registers(sandbox: &Sandbox, line: &str, rest: &[&str]) -> Vec<u64> {
    let outcome = sandbox.redoubt(line, rest);
    outcome.success();
    let (words, rest) = outcome.stdout.as_chunks();
    assert!(rest.is_empty(), "{outcome}");
    words.iter().copied().map(u64::from_le_bytes).collect()
}

#[test]
fn a_payload_starts_as_the_contract_says_and_its_uart_is_stdout() {
    let sandbox = Sandbox::new();
    let code = "adr x1, .; print 1
        mrs x1, CurrentEL; lsr x1, x1, #2; print 1
        mrs x1, sctlr_el2; and x1, x1, #1; print 1
        ldr w1, [x0]; rev w1, w1; print 1";
    assemble(&sandbox, "my payload, 1", &format!("{code}\n{SYSTEM_OFF}"));
    let (address, level, mmu, device_tree_magic) = (0x6000_0000, 2, 0, 0xd00d_feed);
    for cpus in ["1", "8"] {
        let found = registers(&sandbox, "run --host-cpus", &[cpus, "--payload", "my payload, 1"]);
        assert_eq!(found, [address, level, mmu, device_tree_magic]);
    }
}

#[test]
fn a_payload_reads_stdin_and_starts_again_after_a_reset() {
    let sandbox = Sandbox::new();
    // Counts its starts in RAM, which outlasts a reset, and then echoes until `R` or `Q`.
    let code = "mov x10, #0x09000000; mov x11, #0x5f000000
        ldr w1, [x11]; add w1, w1, #1; str w1, [x11]; add w1, w1, #'0'
        1: strb w1, [x10]
        2: ldr w1, [x10, #0x18]; tbnz w1, #4, 2b
        ldrb w1, [x10]; cmp w1, #'Q'; b.eq 3f; cmp w1, #'R'; b.ne 1b
        ldr x0, =0x84000009; smc #0
        3:";
    assemble(&sandbox, "payload", &format!("{code}\n{SYSTEM_OFF}"));
    // The reset may take the byte that waits in the UART.
    let output = sandbox.spawn("run --payload payload", &[]).feed(b"oneR twoQ").finish().success();
    assert_eq!(output.replace(' ', ""), "1one2two");
}

#[test]
fn a_monitor_that_panics_gives_125_and_its_message() {
    let sandbox = Sandbox::new();
    // A firmware that panics on the monitor's UART, and does not even power off.
    let code = r#"mov x10, #0x09040000; adr x11, 3f
        1: ldrb w1, [x11], #1; cbz w1, 2f; strb w1, [x10]; b 1b
        2: wfi; b 2b
        3: .asciz "monitor panic: out of luck\n""#;
    assemble(&sandbox, "firmware", code);
    for line in ["run --firmware firmware --payload firmware", "run --firmware firmware -- true"] {
        sandbox.redoubt(line, &[]).fails_naming(&["monitor panic: out of luck"]);
    }
}

#[test]
fn a_payload_that_never_ends_times_out() {
    let sandbox = Sandbox::new();
    assemble(&sandbox, "payload", "1: wfi; b 1b");
    sandbox.redoubt("run --payload payload --timeout 1", &[]).exits(124);
    sandbox.assert_nothing_is_left_running();
}

#[test]
fn under_icount_an_instruction_takes_one_nanosecond() {
    let sandbox = Sandbox::new();
    let code = "ldr x3, =1000000; mrs x1, cntpct_el0
        1: subs x3, x3, #1; b.ne 1b
        mrs x2, cntpct_el0; sub x2, x2, x1; print 2
        mrs x1, cntfrq_el0; print 1";
    assemble(&sandbox, "payload", &format!("{code}\n{SYSTEM_OFF}"));
    let found = registers(&sandbox, "run --payload payload --icount", &[]);
    assert_eq!(found, [2_000_001, 1_000_000_000]);
}

#[test]
fn other_firmware_runs_in_place_of_the_monitor() {
    let sandbox = Sandbox::new();
    // Prints its level and the payload, then raises the secure GPIO that cuts the power.
    let code = "mrs x1, CurrentEL; lsr x1, x1, #2; print 1
        mov x1, #0x60000000; ldr x1, [x1]; print 1
        mov x1, #0x090b0000; mov w2, #1; str w2, [x1, #0x400]; str w2, [x1, #4]
        1: wfi; b 1b";
    assemble(&sandbox, "my firmware, 1", code);
    sandbox.write("payload", 1234u64.to_le_bytes());
    let found = registers(&sandbox, "run --payload payload --firmware", &["my firmware, 1"]);
    assert_eq!(found, [3, 1234]);
}

#[test]
fn another_qemu_runs_in_place_of_ours() {
    let sandbox = Sandbox::new();
    assemble(&sandbox, "payload", SYSTEM_OFF);
    std::os::unix::fs::symlink(images().qemu(), sandbox.path("real")).unwrap();
    let script =
        "#!/bin/sh\ncd \"$(dirname \"$0\")\"; echo \"$@\" >arguments; exec ./real \"$@\"\n";
    // A copy by another process: a file that this one has open for writing could not be run.
    sandbox.write("script", script);
    let wrapper = sandbox.path("my qemu, 1");
    assert!(
        Command::new("cp").arg(sandbox.path("script")).arg(&wrapper).status().unwrap().success()
    );
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755)).unwrap();
    sandbox.redoubt("run --payload payload --qemu", &["./my qemu, 1"]).success();
    assert!(fs::read_to_string(sandbox.path("arguments")).unwrap().contains("x-rme=on"));
}

#[test]
fn rmi_bench_runs_as_far_as_its_token_step() {
    let sandbox = Sandbox::new();
    sandbox.copy(&image("rmi-bench.bin"), "bench");
    let output = sandbox.redoubt("run --payload bench --icount", &[]).success();
    let steps = "psci_version rmi_version granule_delegate granule_undelegate rtt_create \
        data_create_sha256 data_create_no_content_hash data_create_unknown rec_enter_host_call rsi_version";
    let first_round = |step| figure(&output, &format!("BENCH {step} first"));
    for step in steps.split_whitespace() {
        assert!(first_round(step) > first_round("empty_loop"), "{step}: {output}");
    }
}
