//! The host's memory, after many realms.

use rustix::process::Signal;

use crate::command::IN_A_REALM;
use crate::sandbox::{Sandbox, figure, wait_until};

/// The host's memory, in KiB.
#[derive(Debug)]
struct Memory {
    free: u64,
    in_realms: u64,
}

impl Memory {
    fn of(sandbox: &Sandbox) -> Self {
        // Freed pages wait in lists of each CPU, which MemFree leaves out. Compacting drains them.
        let script = "cd /proc/sys/vm; echo 3 >drop_caches; echo 1 >compact_memory; cat stat_refresh /proc/meminfo";
        let report = sandbox.script("run --machine shared --on-host", script);
        Self { free: figure(&report, "MemFree:"), in_realms: figure(&report, "RealmMemory:") }
    }
}

#[test]
fn the_host_has_all_its_memory_back_after_twenty_realms() {
    /// The host's slabs and stacks vary by this much. One realm takes ten times as much.
    const NOISE_KIB: u64 = 2048;
    const REALM: &str = "run --machine shared --memory 64M";
    let sandbox = Sandbox::new();
    // Keeps the CPUs' own lists of free pages short, as pages come and go there unseen.
    let hold = "echo 100000 >/proc/sys/vm/percpu_pagelist_high_fraction && echo began && cat";
    let holder = sandbox.spawn("run --machine shared --on-host -- sh -c", &[hold]);
    holder.wait_for("began");
    // What the host allocates once, for its first guest, is no leak.
    sandbox.script(&format!("{REALM} --normal"), "true");
    let before = Memory::of(&sandbox);
    assert_eq!(before.in_realms, 0);

    // The control: a realm that is still there shows in both figures.
    let living = sandbox.spawn(REALM, &["--", "sh", "-c", "echo began; cat"]);
    living.wait_for("began");
    let during = Memory::of(&sandbox);
    assert!(during.in_realms > 8 * NOISE_KIB, "{during:?}");
    assert!(during.free + 8 * NOISE_KIB < before.free, "{before:?}, {during:?}");
    living.finish().success();

    // This one waits for a root device that never comes, so it is killed while it boots.
    sandbox.write("no init", redoubt_launcher::cpio::Archive::new().finish());
    let booting = sandbox
        .spawn(REALM, &["--initrd", "no init", "--append", "root=/dev/vdz rootwait loglevel=7"]);
    booting.wait_for("Waiting for root device");
    booting.signal(Signal::KILL);
    booting.finish();

    for _ in 0..9 {
        let pair = [(); 2].map(|()| sandbox.spawn(REALM, &["--", "dmesg"]));
        for realm in pair {
            assert!(realm.finish().success().contains(IN_A_REALM));
        }
    }
    wait_until("the killed realm is gone", || Memory::of(&sandbox).in_realms == 0);
    // The kernel frees some of a guest's memory in the background.
    let is_back = || Memory::of(&sandbox).free + NOISE_KIB > before.free;
    wait_until(&format!("the host has {before:?} again"), is_back);
    holder.finish().success();
    sandbox.assert_nothing_is_left_running();
}
