//! Several guests on one machine: `start`, `exec`, `ps` and `stop`.

use rustix::process::Signal;

use crate::command::IN_A_REALM;
use crate::sandbox::{Sandbox, figure};

#[test]
fn two_realms_and_an_ordinary_vm_run_at_once() {
    let sandbox = Sandbox::new();
    assert!(sandbox.guests().is_empty());
    let guests = [("one", ""), ("plain", "--normal"), ("two", "")];
    for (name, kind) in guests {
        sandbox.redoubt(&format!("start {name} {kind}"), &[]).success();
        sandbox.script(&format!("exec {name}"), &format!("echo {name} >/tmp/name"));
    }
    let mut names = sandbox.guests();
    names.sort();
    assert_eq!(names, ["one", "plain", "two"]);
    assert_eq!(sandbox.emulators().len(), 1);

    // Each command ends only after all three have begun.
    let script = "cat /tmp/name; dmesg; echo began; cat";
    let commands = guests.map(|(name, _)| sandbox.spawn("exec", &[name, "--", "sh", "-c", script]));
    commands.iter().for_each(|command| command.wait_for("began"));
    for (command, (name, kind)) in commands.into_iter().zip(guests) {
        let output = command.finish().success();
        assert!(output.starts_with(&format!("{name}\n")), "{output}");
        assert_eq!(output.contains(IN_A_REALM), kind.is_empty(), "{output}");
    }

    sandbox.redoubt("start one", &[]).fails_naming(&["one", "already"]);
    sandbox.redoubt("stop one", &[]).success();
    sandbox.redoubt("exec one -- true", &[]).fails_naming(&["one"]);
    assert_eq!(sandbox.script("exec two", "cat /tmp/name"), "two\n");
    sandbox.redoubt("stop two", &[]).success();
    sandbox.redoubt("stop plain", &[]).success();
    assert!(sandbox.guests().is_empty());
    sandbox.assert_nothing_is_left_running();
}

#[test]
fn a_plain_run_has_a_machine_of_its_own() {
    let sandbox = Sandbox::new();
    let runs = [(); 2].map(|()| sandbox.spawn("run --on-host -- sh -c", &["echo began; cat"]));
    runs.iter().for_each(|run| run.wait_for("began"));
    assert_eq!(sandbox.emulators().len(), 2);
    assert!(sandbox.guests().is_empty());
    for run in runs {
        run.finish().success();
    }
}

/// The host's memory, in KiB.
#[derive(Debug)]
struct Memory {
    free: u64,
    in_realms: u64,
    /// Says where any missing memory is.
    report: String,
}

impl Memory {
    fn of(sandbox: &Sandbox) -> Self {
        let script = "cd /proc/sys/vm; echo 3 >drop_caches
            for cache in /sys/kernel/slab/*; do echo 1 >$cache/shrink; done
            cat stat_refresh /proc/zoneinfo /proc/meminfo | grep -E ' kB$| count:|pages free'";
        let report = sandbox.script("run --machine shared --on-host", script);
        // Freed pages wait in lists of each CPU, tens of MiB of them, which MemFree leaves out.
        let counts = report.lines().filter_map(|line| {
            let line = line.trim_start();
            line.strip_prefix("pages free").or(line.strip_prefix("count:"))
        });
        let pages: u64 = counts.map(|count| count.trim().parse::<u64>().unwrap()).sum();
        Self { free: 4 * pages, in_realms: figure(&report, "RealmMemory:"), report }
    }
}

#[test]
fn the_host_has_all_its_memory_back_after_twenty_realms() {
    /// The host's heaps and stacks grow by up to half of this. A leak of 160 KiB a realm shows.
    const NOISE_KIB: u64 = 3072;
    const REALM: &str = "run --machine shared --memory 64M";
    let sandbox = Sandbox::new();
    let holder = sandbox.spawn("run --machine shared --on-host -- sh -c", &["echo began; cat"]);
    holder.wait_for("began");
    let run_pair = |line: &str| {
        [(); 2].map(|()| sandbox.spawn(line, &["--", "dmesg"])).map(|run| run.finish().success())
    };
    // The threads' stacks and heaps that the host keeps from its first two guests are no leak.
    run_pair(&format!("{REALM} --normal"));
    let before = Memory::of(&sandbox);
    assert_eq!(before.in_realms, 0);

    // The control: a realm that is still there shows in both figures.
    let living = sandbox.spawn(REALM, &["--", "sh", "-c", "echo began; cat"]);
    living.wait_for("began");
    let during = Memory::of(&sandbox);
    assert!(during.in_realms > 4 * NOISE_KIB, "{during:?}");
    assert!(during.free + during.in_realms < before.free, "{before:?}, {during:?}");
    living.finish().success();

    // This one waits for a root device that never comes, so it is killed while it boots.
    sandbox.write("no init", redoubt_launcher::cpio::Archive::new().finish());
    let booting = sandbox
        .spawn(REALM, &["--initrd", "no init", "--append", "root=/dev/vdz rootwait loglevel=7"]);
    booting.wait_for("Waiting for root device");
    booting.signal(Signal::KILL);
    booting.finish();

    for _ in 0..9 {
        assert!(run_pair(REALM).iter().all(|log| log.contains(IN_A_REALM)));
    }
    let after = Memory::of(&sandbox);
    println!("{} KiB were free before, and {} after", before.free, after.free);
    let is_back = after.in_realms == 0 && after.free + NOISE_KIB > before.free;
    assert!(is_back, "before:\n{}\nafter:\n{}", before.report, after.report);
    holder.finish().success();
    sandbox.assert_nothing_is_left_running();
}
