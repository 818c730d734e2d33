//! What the agents of the host and the guest promise, beyond running a command.

use std::fs;
use std::time::UNIX_EPOCH;

use crate::sandbox::{Sandbox, wait_until};

#[test]
fn a_guest_reaches_its_host_but_not_another_guest() {
    let sandbox = Sandbox::new();
    for name in ["one", "two"] {
        sandbox.redoubt(&format!("start {name} --normal"), &[]).success();
    }
    // This frees the address that both guests have, so that only the other could answer to it.
    sandbox.script("exec one", "ip address flush eth0; ip address add 10.0.2.16/24 dev eth0");
    for name in ["one", "two"] {
        sandbox.script(&format!("exec {name}"), "ping -c 1 -W 60 10.0.2.2");
    }
    sandbox.redoubt("exec one -- ping -c 1 -W 3 10.0.2.15", &[]).exits(1);
    sandbox.script("exec one", "ip route add 10.0.2.15 via 10.0.2.2");
    sandbox.redoubt("exec one -- ping -c 1 -W 3 10.0.2.15", &[]).exits(1);
}

#[test]
fn a_guest_that_does_not_fit_beside_another_fits_once_that_has_left_nothing_behind() {
    const ON_HOST: &str = "run --machine shared --on-host";
    const LARGE: &str = "run --machine shared --normal --memory 1G";
    let sandbox = Sandbox::new();
    let holder = sandbox.spawn(ON_HOST, &["--", "sh", "-c", "echo began; cat"]);
    holder.wait_for("began");
    let script = "ls /proc/1/fd | wc -l; ls /proc/1/task | wc -l; find /run ! -type d";
    let agents_belongings = || sandbox.script(ON_HOST, script);
    let before = agents_belongings();

    sandbox.write("disk", [0; 4096]);
    let first = sandbox.spawn(LARGE, &["--disk", "disk", "--", "sh", "-c", "echo began; cat"]);
    first.wait_for("began");
    assert_ne!(agents_belongings(), before);
    sandbox.redoubt(LARGE, &["--", "true"]).fails_naming(&["not enough memory", "1024 MiB"]);
    first.finish().success();

    sandbox.script(LARGE, "true");
    wait_until("the host's agent holds what it did before", || agents_belongings() == before);
    holder.finish().success();
}

#[test]
fn a_realms_agent_sets_the_date_reaps_orphans_and_outlives_everything() {
    let sandbox = Sandbox::new();
    let now = || UNIX_EPOCH.elapsed().unwrap().as_secs();
    let began = now();
    sandbox.write("note", "alive");
    sandbox.redoubt("start one --add note:/tmp/note", &[]).success();
    let date = sandbox.script("exec one", "date +%s").trim().parse().unwrap();
    assert!((began..=now()).contains(&date), "{date}");

    let orphan = sandbox.script("exec one", "sleep 6000 & echo $!");
    let is_there = || sandbox.script("exec one", "ls /proc").lines().any(|id| id == orphan.trim());
    assert!(is_there());
    sandbox.script("exec one", "kill -9 -1; kill -9 1");
    wait_until("the orphan has been reaped", || !is_there());

    // This grows until the kernel kills it for lack of memory.
    sandbox.redoubt("exec one -- tail /dev/zero", &[]).exits(137);
    assert_eq!(sandbox.script("exec one", "cat /tmp/note"), "alive");
}

#[test]
fn a_disk_that_is_left_mounted_and_busy_is_unmounted() {
    /// Where ext2's superblock has `s_state`, whose lowest bit says that it was unmounted.
    const STATE: usize = 1024 + 58;
    let sandbox = Sandbox::new();
    let is_clean = || fs::read(sandbox.path("disk")).unwrap()[STATE] & 1 == 1;
    sandbox.write("disk", vec![0; 4 << 20]);
    let script = "mke2fs /dev/vda; mount /dev/vda /mnt; sync; cd /mnt; echo kept >file; \
        sleep 6000 & echo mounted; cat";
    let run = sandbox.spawn("run --disk disk -- sh -ec", &[script]);
    run.wait_for("mounted");
    assert!(!is_clean());
    run.finish().success();
    assert!(is_clean());
    assert_eq!(sandbox.script("run --disk disk", "mount /dev/vda /mnt; cat /mnt/file"), "kept\n");
}
