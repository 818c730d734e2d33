//! Root on the host against a guest's memory.

use crate::sandbox::{Sandbox, figure};

/// Frees pipes that are full of the secret, and has the network card take new receive buffers.
/// Those get the pipes' pages, and in a realm each has a bounce buffer that the host can read.
const RECYCLE: &str = "cd /tmp; cat $(yes secret | head -n 64) >some
    cat $(yes some | head -n 32) >many
    cd /sys/bus/virtio/drivers/virtio_net; card=$(echo virtio*); echo $card >unbind
    for _ in $(seq 8); do dd if=/tmp/many bs=64k | sleep 1 & done; wait
    echo $card >bind; ip link set eth0 up";

#[test]
fn root_on_the_host_finds_a_secret_in_an_ordinary_vm_but_not_in_a_realm() {
    search_for_secrets(&Sandbox::new());
}

pub fn search_for_secrets(sandbox: &Sandbox) {
    let show = "xxd -p -c 32 /tmp/secret";
    let plant = |name: &str, options: &str| {
        let line = format!("start {name} {options} --machine shared --host-memory 1G");
        sandbox.redoubt(&line, &[]).success();
        // Only the secret's hex leaves the guest, and the search is for its raw bytes.
        let script = format!("set -e; head -c 32 /dev/urandom >/tmp/secret; {RECYCLE}; {show}");
        sandbox.script(&format!("exec {name} --machine shared"), &script)
    };
    let search = |secret: &str| {
        let line = "run --machine shared --on-host -- redoubt-host search-memory";
        sandbox.redoubt(line, &[secret.trim()]).success()
    };

    let control = search(&plant("plain", "--normal"));
    assert!(figure(&control, "matches:") > 0, "{control}");

    let secret = plant("realm", "");
    let attack = search(&secret);
    assert_eq!(figure(&attack, "matches:"), 0, "{attack}");
    let refused = |report| figure(report, "pages refused:");
    assert!(refused(&attack) > refused(&control) + 1000, "{control}{attack}");

    // The host and the realm have both survived.
    assert_eq!(sandbox.script("exec realm --machine shared", show), secret);

    // The host gets the pages back, but not what was in them.
    sandbox.redoubt("stop realm --machine shared", &[]).success();
    let afterwards = search(&secret);
    assert_eq!(figure(&afterwards, "matches:"), 0, "{afterwards}");
    assert_eq!(refused(&afterwards), refused(&control), "{control}{afterwards}");
}

#[test]
fn the_isolation_demo_is_listed_and_shows_both_outcomes() {
    let sandbox = Sandbox::new();
    assert!(sandbox.redoubt("demo", &[]).success().contains("isolation"));
    let story = sandbox.redoubt("demo isolation", &[]).success();
    let (ordinary, realm) = story.split_once("in a realm").expect(&story);
    assert!(ordinary.contains("Secret FOUND"), "{story}");
    assert!(realm.contains("matches: 0,") && realm.contains("Secret NOT FOUND"), "{story}");
    sandbox.assert_nothing_is_left_running();
}
