//! Stopping the machine in each of its layers.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::{Gdb, PAYLOAD, assert_in_order, with_payload};
use crate::sandbox::{Outcome, Sandbox};

#[test]
fn gdb_stops_at_reset_and_then_in_every_layer() {
    let sandbox = Sandbox::new();
    let run = sandbox.spawn("run --gdb -- echo it ran on", &[]);
    let gdb = Gdb::of(&run);
    let stop_in = |place| [place, "continue", "world", "backtrace", "delete"];
    let stops = [
        stop_in("break redoubt_boot::main"),
        stop_in("break redoubt_root::boot"),
        // The host passes this first, and must not stop.
        stop_in("break-guest start_kernel"),
        stop_in("break redoubt_hal::arm::realm::crypto::{impl#1}::hash"),
        stop_in("break-host kvm_arch_vcpu_ioctl_run"),
    ];
    let said = gdb.session(&[&["print/x $pc"], stops.as_flattened()].concat());
    #[rustfmt::skip]
    assert_in_order(&said, &[
        "$1 = 0x0\n",
        "Breakpoint 1, redoubt_boot::main () at monitor/boot/src/main.rs:", "EL3, Root world",
        "Breakpoint 2, redoubt_root::boot () at monitor/root/src/main.rs:", "EL3, Root world",
        "redoubt_root::main () at monitor/root/src/main.rs:",
        "Breakpoint 3, ", " start_kernel ()", "EL1, Realm world",
        "Breakpoint 4, ", " at hal/src/arm/realm/crypto.rs:", "EL2, Realm world",
        "redoubt_rmm::main () at monitor/rmm/src/main.rs:",
        "Breakpoint 5, ", " kvm_arch_vcpu_ioctl_run ()", "EL2, normal world", " kvm_vcpu_ioctl ()",
    ]);
    assert_eq!(run.finish().success(), "it ran on\n");
    assert!(!gdb.folder().exists(), "the stub's folder is left");
}

#[test]
fn a_debugged_machine_says_so_in_its_tokens() {
    let sandbox = Sandbox::new();
    sandbox.write("anchors", sandbox.redoubt("anchors", &[]).success());
    let challenge = "5a".repeat(64);
    let ask = ["--", "redoubt-guest", "token", &challenge];
    let verify = |outcome: Outcome| {
        outcome.success();
        sandbox.write("token", &outcome.stdout);
        sandbox.redoubt("verify token --anchors anchors --challenge", &[&challenge])
    };
    verify(sandbox.redoubt("run", &ask)).success();

    let run = sandbox.spawn("run --gdb", &ask);
    Gdb::of(&run).session(&[]);
    run.wait_for_message("unattested: with --gdb");
    verify(run.finish()).fails_naming(&["life cycle", "as it has a debugger"]);
}

#[test]
fn only_the_user_can_reach_the_stub_and_it_ends_with_the_run() {
    let sandbox = with_payload();
    let run = sandbox.spawn(PAYLOAD, &[]);
    let folder = Gdb::of(&run).folder();
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o777, 0o700);

    // Every socket that QEMU has is a Unix one, and the only one with a name is in that folder.
    let qemu = format!("/proc/{}", sandbox.emulators()[0].as_raw_nonzero());
    let table = fs::read_to_string(format!("{qemu}/net/unix")).unwrap();
    let mut names = Vec::new();
    for file in fs::read_dir(format!("{qemu}/fd")).unwrap() {
        let Ok(target) = fs::read_link(file.unwrap().path()) else { continue };
        let Some(inode) = target.to_str().unwrap().strip_prefix("socket:[") else { continue };
        let mut rows = table.lines().map(|row| row.split_whitespace().skip(6).collect::<Vec<_>>());
        let row = rows.find(|row| row[0] == inode.trim_end_matches(']'));
        names.extend(row.expect("QEMU has a socket of another kind").get(1).copied());
    }
    assert_eq!(names, [folder.join("socket").to_str().unwrap()]);

    run.signal(rustix::process::Signal::INT);
    run.finish();
    assert!(!folder.exists(), "the stub's folder is left");
    // Without a debugger it never gets to its end, and the user's own limit still counts.
    sandbox.redoubt(PAYLOAD, &["--timeout", "1"]).exits(124);
    sandbox.assert_nothing_is_left_running();
}

mod slow {
    use std::thread;
    use std::time::Duration;

    use super::*;

    /// Beyond the 180 s that a host or a guest is given to answer.
    const LONG_STOP: Duration = Duration::from_secs(190);

    #[test]
    fn a_stopped_machine_is_waited_for_however_long() {
        let sandbox = Sandbox::new();
        let start = sandbox.spawn("start web --gdb", &[]);
        let shared = Gdb::of(&start);
        let said = shared.session(&["break-guest start_kernel", "continue", "world"]);
        assert_in_order(&said, &["start_kernel ()", "EL1, Realm world"]);
        start.finish().success();

        // `disconnect` leaves the machine stopped.
        shared.session(&["disconnect"]);
        let mut waiting = vec![
            sandbox.spawn("exec web -- echo done", &[]),
            sandbox.spawn("run --machine redoubt/machine -- echo done", &[]),
            sandbox.spawn("run --gdb -- echo done", &[]),
        ];
        let own = Gdb::of(&waiting[2]);
        thread::sleep(LONG_STOP);
        assert!(waiting.iter_mut().all(|redoubt| !redoubt.has_ended()));
        shared.session(&[]);
        own.session(&[]);
        for redoubt in waiting {
            assert_eq!(redoubt.finish().success(), "done\n");
        }
        sandbox.redoubt("stop web", &[]).success();
        sandbox.assert_nothing_is_left_running();
        assert!(!shared.folder().exists(), "the stub's folder is left");
    }
}
