//! A machine that several processes share through its folder: races, stale state and failures.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::thread;

use rustix::process::{Signal, kill_process};

use crate::sandbox::{Sandbox, status_of, wait_until};

/// The default machine, as `run` names it from a sandbox.
const JOIN: &str = "run --machine redoubt/machine";

#[test]
fn starts_that_race_share_one_machine_and_never_one_name() {
    let sandbox = Sandbox::new();
    let starts = ["a", "a", "b"].map(|name| sandbox.spawn("start --normal", &[name]));
    let [first, second, other] = starts.map(|start| start.finish());
    other.success();
    let (winner, loser) = if first.status.success() { (first, second) } else { (second, first) };
    winner.success();
    loser.fails_naming(&["already"]);
    assert_eq!(sandbox.guests(), ["a", "b"]);
    assert_eq!(sandbox.emulators().len(), 1);
}

#[test]
fn a_run_that_meets_the_machine_powering_off_boots_it_again() {
    let sandbox = Sandbox::new();
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                for _ in 0..3 {
                    assert_eq!(sandbox.script(&format!("{JOIN} --on-host"), "echo ran"), "ran\n");
                }
            });
        }
    });
    sandbox.assert_nothing_is_left_running();
}

#[test]
fn a_folder_is_private_and_may_have_a_long_path_that_is_not_text() {
    let sandbox = Sandbox::new();
    let folder = sandbox.path("").join(OsStr::from_bytes(&b"a:\xff, ".repeat(40)));
    let mut run = sandbox.command("run --on-host --machine", &[]);
    let mut run = run.arg(&folder).args(["--", "sh", "-c", "exit 9"]).spawn().unwrap();
    assert_eq!(status_of(&mut run).code(), Some(9));
    assert_eq!(fs::metadata(&folder).unwrap().permissions().mode() & 0o777, 0o700);
    assert!(!folder.join("socket").exists());
}

#[test]
fn a_machine_boots_again_after_kill_9_of_all_its_processes() {
    let sandbox = Sandbox::new();
    sandbox.redoubt("start guest --normal", &[]).success();
    sandbox.kill_everything();
    sandbox.assert_nothing_is_left_running();
    assert!(sandbox.guests().is_empty());
    sandbox.redoubt("start guest --normal", &[]).success();
    assert_eq!(sandbox.script("exec guest", "echo back"), "back\n");
}

#[test]
fn deleting_the_folder_powers_the_machine_off() {
    let sandbox = Sandbox::new();
    sandbox.redoubt("start guest --normal --machine doomed", &[]).success();
    assert_eq!(sandbox.emulators().len(), 1);
    fs::remove_dir_all(sandbox.path("doomed")).unwrap();
    sandbox.assert_nothing_is_left_running();
}

#[test]
fn options_that_contradict_a_machine_that_is_up_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("flash", "another firmware");
    sandbox.redoubt("start guest --normal --host-cpus 1", &[]).success();
    for (options, cause) in [
        ("--host-cpus 2 -- true", "CPUs is 1"),
        ("--host-memory 1G -- true", "memory is 2 GiB"),
        ("--memory 2G -- true", "does not fit"),
        ("--icount -- true", "--icount"),
        ("--firmware flash -- true", "firmware"),
        ("--payload flash", "payload"),
    ] {
        sandbox.redoubt(&format!("{JOIN} {options}"), &[]).fails_naming(&[cause]);
    }
    sandbox.script(&format!("{JOIN} --host-cpus 1 --host-memory 2048m --on-host"), "true");
    assert_eq!(sandbox.guests(), ["guest"]);
}

#[test]
fn a_started_realm_has_its_disk_and_its_port_until_it_is_stopped() {
    let sandbox = Sandbox::new();
    sandbox.write("disk", [0; 4096]);
    sandbox.write("site/page", "served");
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
    let start = format!("start web --disk disk --add site --forward {}:80", address.port());
    sandbox.redoubt(&start, &[]).success();
    sandbox.redoubt("run --disk disk -- true", &[]).fails_naming(&["disk", "in use"]);

    // While a process has the disk open, the write stays in the guest's cache.
    let script = "httpd -h /site; exec 3>/dev/vda; echo cached >&3; sleep 100000 >&3 2>&3 &";
    sandbox.script("exec web", script);
    let mut client = TcpStream::connect(address).unwrap();
    client.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
    let mut response = String::new();
    client.read_to_string(&mut response).unwrap();
    assert!(response.ends_with("served"), "{response}");

    sandbox.redoubt("stop web", &[]).success();
    assert!(fs::read(sandbox.path("disk")).unwrap().starts_with(b"cached\n"));
    assert!(sandbox.emulators().is_empty());
    TcpListener::bind(address).unwrap();
}

#[test]
fn a_joined_guest_ends_with_its_run_and_the_others_go_on() {
    let sandbox = Sandbox::new();
    sandbox.redoubt("start other --normal", &[]).success();
    let vmms = || {
        let script = "pidof redoubt-vmm | wc -w";
        sandbox.script(&format!("{JOIN} --on-host"), script).trim().parse::<u32>().unwrap()
    };

    let run = sandbox.spawn(JOIN, &["--", "sh", "-c", "echo began; exec sleep 100000"]);
    run.wait_for("began");
    assert_eq!((vmms(), sandbox.guests().len()), (2, 2));
    run.signal(Signal::KILL);
    run.finish();
    wait_until("the killed run's guest is gone", || vmms() == 1);

    let mut run = sandbox.command(JOIN, &["--", "yes"]).stdout(Stdio::piped()).spawn().unwrap();
    let first_line = BufReader::new(run.stdout.take().unwrap()).lines().next();
    assert_eq!(first_line.unwrap().unwrap(), "y");
    assert_eq!(status_of(&mut run).signal(), Some(Signal::PIPE.as_raw()));
    assert_eq!(vmms(), 1);
    assert_eq!(sandbox.guests(), ["other"]);
}

#[test]
fn every_user_of_a_machine_learns_why_it_failed() {
    let sandbox = Sandbox::new();
    sandbox.redoubt("start guest --normal --host-memory 768M", &[]).success();
    let exec = sandbox.spawn("exec guest -- sh -c", &["echo began; exec sleep 100000"]);
    exec.wait_for("began");
    let script = "echo 1 >/proc/sys/vm/panic_on_oom; exec tail /dev/zero";
    let culprit = sandbox.redoubt(&format!("{JOIN} --on-host -- sh -c"), &[script]);
    for outcome in [culprit, exec.finish()] {
        outcome.fails_naming(&["host panicked", "Out of memory"]);
    }
    sandbox.assert_nothing_is_left_running();

    let run = sandbox.spawn(JOIN, &["--on-host", "--", "sh", "-c", "echo began; sleep 100000"]);
    run.wait_for("began");
    kill_process(sandbox.emulators()[0], Signal::TERM).unwrap();
    run.finish().fails_naming(&["QEMU", "signal 15"]);
}
