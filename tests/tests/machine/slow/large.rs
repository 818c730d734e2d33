//! Realms with many CPUs, or that use most of their memory.

use crate::sandbox::{Sandbox, figure};

#[test]
fn a_realm_with_eight_cpus_keeps_all_of_them_busy() {
    let sandbox = Sandbox::new();
    sandbox.compile("exercise");
    let output = sandbox.script("run --host-cpus 8 --cpus 8 --add exercise", "/exercise load");
    assert_eq!(output, "load 8\n");
}

#[test]
fn a_realm_fills_most_of_its_memory_and_reads_it_back() {
    let script = "head -c 1m /dev/urandom >/piece
        pieces() { for i in $(seq 90); do cat /piece; done; }
        pieces >/tmp/one; pieces >/dev/shm/two
        pieces | cmp - /tmp/one; cmp /tmp/one /dev/shm/two; wc -c </tmp/one";
    assert_eq!(Sandbox::new().script("run", script), format!("{}\n", 90 << 20));
}

#[test]
fn a_realm_of_four_gibibytes_touches_all_its_memory_and_the_host_gets_it_back() {
    let sandbox = Sandbox::new();
    sandbox.compile("exercise");
    let holder = sandbox
        .spawn("run --machine shared --host-memory 5G --on-host -- sh -c", &["echo began; cat"]);
    holder.wait_for("began");
    let mebibytes_in_realms = || {
        let report = sandbox.script("run --machine shared --on-host", "cat /proc/meminfo");
        figure(&report, "RealmMemory:") >> 10
    };
    sandbox.redoubt("start large --machine shared --memory 4G --add exercise", &[]).success();
    assert!(mebibytes_in_realms() < 256);

    // The rest is the guest's kernel, its page descriptors and the reserve that it keeps.
    let filled = figure(&sandbox.script("exec large --machine shared", "/exercise fill"), "fill");
    assert!(filled > 3840, "{filled} MiB");
    let taken = mebibytes_in_realms();
    assert!((filled + 64..4096 + 16).contains(&taken), "{taken} MiB for {filled}");

    sandbox.redoubt("stop large --machine shared", &[]).success();
    assert_eq!(mebibytes_in_realms(), 0);
    holder.finish().success();
}

#[test]
fn a_realm_that_the_host_has_no_memory_for_fails_and_all_else_goes_on() {
    let sandbox = Sandbox::new();
    sandbox.compile("exercise");
    sandbox.redoubt("start other --machine shared --host-memory 1G --memory 64M", &[]).success();
    sandbox.script("exec other --machine shared", "echo kept >/tmp/file");
    let greedy = "run --machine shared --add exercise -- sh -ec";
    let script = ["echo began; read go; /exercise fill"];
    let mut starved = sandbox.spawn(greedy, &script);
    starved.wait_for("began");

    // The host has promised that realm its memory, but root on the host can take it anyway.
    let hoarder =
        sandbox.spawn("run --machine shared --on-host --add exercise -- /exercise hoard", &[]);
    hoarder.wait_for("hoarding");
    starved.type_in("go\n");
    starved.finish().fails_naming(&["the host has no memory left"]);

    assert_eq!(sandbox.script("exec other --machine shared", "cat /tmp/file"), "kept\n");
    hoarder.finish().success();
    let log = sandbox.script("run --machine shared --on-host", "dmesg");
    assert!(!log.contains("oom-kill") && !log.contains("RMI_"), "{log}");
    // The control: with the memory back, the same realm succeeds.
    sandbox.spawn(greedy, &script).feed(b"go\n").finish().success();
    sandbox.redoubt("stop other --machine shared", &[]).success();
}
