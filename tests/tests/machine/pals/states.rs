//! Sealed state: which PAL gets it back, where, and which version of it.

use std::fs;

use super::{Host, assert_fails, change_a_byte, user};

const SECRET: &str = "the combination is 12345";
const NOT_ITS_OWN: &str = "another PAL or another machine sealed it";
const STALE: &str = "not the latest";

#[test]
fn a_state_opens_only_for_the_same_pal_on_the_same_machine_and_a_fresh_one_only_once() {
    let sandbox = user();
    let host = Host::boot(&sandbox);
    sandbox.write("secret", SECRET);
    host.run("probe.pal --state sealed --input secret -- seal").success();
    let sealed = fs::read(sandbox.path("sealed")).unwrap();
    assert!(!String::from_utf8_lossy(&sealed).contains(SECRET));

    let spare = |file: &[u8]| file.windows(11).position(|bytes| bytes == b"spare bytes").unwrap();
    change_a_byte(&sandbox, "probe.pal", "twin.pal", spare);
    assert_fails(host.run("twin.pal --state sealed -- unseal"), NOT_ITS_OWN);
    host.run("twin.pal --state twins --input secret -- seal").success();
    assert_eq!(host.run("twin.pal --state twins -- unseal").success(), SECRET);
    change_a_byte(&sandbox, "sealed", "damaged", |bytes| bytes.len() - 1);
    assert_fails(host.run("probe.pal --state damaged -- unseal"), "damaged");

    let first = host.run("counter --state count").success();
    let at = |count: u32| first.replace("at 1", &format!("at {count}"));
    sandbox.copy(&sandbox.path("count"), "old");
    assert_eq!(host.run("counter --state count").success(), at(2));
    assert_fails(host.run("counter --state old"), STALE);

    host.power_off();
    let host = Host::boot(&sandbox);
    assert_eq!(host.run("probe.pal --state sealed -- unseal").success(), SECRET);
    assert_fails(host.run("counter --state old"), STALE);
    assert_eq!(host.run("counter --state count").success(), at(3));

    assert_eq!(host.spawn("slots", "").finish().success().lines().count(), 1);
    assert_eq!(host.spawn("slots", "--forget counter").finish().success(), "");
    assert_fails(host.run("counter --state count"), STALE);

    let elsewhere = "pal run probe.pal --machine another --host-cpus 1 --state sealed -- unseal";
    assert_fails(sandbox.redoubt(elsewhere, &[]), NOT_ITS_OWN);
}
