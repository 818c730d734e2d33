//! One payload from realm to realm, through a grant and through the virtual network.
//! `tests/grant-bench` does the work.

use std::ffi::OsString;

use anyhow::Result;

use crate::lab::number_after;
use crate::rounds::interleave;
use crate::shell::Shell;
use crate::{Figure, Kind, Lab};

const SPEED_UP: f64 = 5.0;
const MEBIBYTES: u32 = 32;

/// Each guest has a network to itself. This moves the receiver's tap into the sender's, and has the
/// host's kernel route between the two.
const JOIN_NETWORKS: &str = "set -e; for vmm in $(pidof redoubt-vmm); do \
    grep -q bench.receiver /proc/$vmm/cmdline && receiver=$vmm || sender=$vmm; done; \
    nsenter -t $receiver -n sh -ec \"ip link set tap0 down; ip link set tap0 name tap1; \
        ip link set tap1 netns $sender\"; \
    nsenter -t $sender -n sh -ec 'ip address add 10.0.3.2/24 dev tap1; ip link set tap1 up; \
        echo 1 >/proc/sys/net/ipv4/ip_forward'";
const RECEIVER: &str = "10.0.3.15";

pub fn measure(lab: &Lab) -> Result<Vec<Figure>> {
    let mut sender = boot(lab, "sender")?;
    let mut receiver = boot(lab, "receiver")?;
    Shell::open_with(lab, "host", &["--on-host".into()])?.run(JOIN_NETWORKS)?;
    sender.run("ip route add 10.0.3.0/24 via 10.0.2.2")?;
    receiver.run(&format!(
        "ip address flush eth0 && ip address add {RECEIVER}/24 dev eth0 && \
         ip route add 10.0.2.0/24 via 10.0.3.2"
    ))?;

    // The sender lends, so that it still has the verdict when the receiver has gone.
    let grant = |verb: &str, peer: &mut Shell| -> Result<String> {
        let name = peer.run("redoubt-guest name")?;
        Ok(format!("redoubt-guest {verb} {} --pages 512 --writable -- /grant-bench", name.trim()))
    };
    let mut transports = [
        [
            format!("{} receive grant {MEBIBYTES} &", grant("accept", &mut sender)?),
            format!("{} send grant {MEBIBYTES}", grant("offer", &mut receiver)?),
        ],
        [
            format!("/grant-bench receive tcp {MEBIBYTES}"),
            format!("/grant-bench send tcp {MEBIBYTES} {RECEIVER}"),
        ],
    ];
    let mut transfer = |[receive, send]: &mut [String; 2]| {
        receiver.run(receive)?;
        Ok([number_after("ms a MiB:", &sender.run(send)?)?])
    };
    // In the first round QEMU translates the code, and the host backs the memory.
    interleave(1, &mut transports, &mut transfer)?;
    let costs = interleave(lab.rounds, &mut transports, transfer)?;
    let (name, costs) = ("A grant, against the virtual network", [&costs[0][0][..], &costs[1][0]]);
    Ok(vec![Figure::new(Kind::SpeedUp, name, SPEED_UP, "ms a MiB", costs)])
}

fn boot(lab: &Lab, role: &str) -> Result<Shell> {
    let options = format!("--movable --host-cpus 1 --append bench.{role} --add");
    let mut options: Vec<_> = options.split(' ').map(OsString::from).collect();
    options.push(lab.image("grant-bench").into());
    Shell::open_with(lab, role, &options)
}
