//! Realms with many CPUs, or that use most of their memory.

use crate::sandbox::Sandbox;

#[test]
fn a_realm_with_eight_cpus_runs_work_on_each() {
    let script = "for cpu in $(seq 0 7); do taskset -c $cpu cut -d' ' -f39 /proc/self/stat; done";
    let output = Sandbox::new().script("run --host-cpus 8 --cpus 8", script);
    assert_eq!(output, "0\n1\n2\n3\n4\n5\n6\n7\n");
}

#[test]
fn a_realm_fills_most_of_its_memory_and_reads_it_back() {
    let script = "head -c 1m /dev/urandom >/piece
        pieces() { for i in $(seq 90); do cat /piece; done; }
        pieces >/tmp/one; pieces >/dev/shm/two
        pieces | cmp - /tmp/one; cmp /tmp/one /dev/shm/two; wc -c </tmp/one";
    assert_eq!(Sandbox::new().script("run", script), format!("{}\n", 90 << 20));
}
