//! The small pool of shared memory that all of a realm's devices use.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use crate::sandbox::Sandbox;

#[test]
fn unread_connections_that_hold_more_than_the_pool_leave_the_other_devices_working() {
    // The pool has 1,024 pages.
    const SCRIPT: &str = "nc -ll -p 7 -e sleep 1000 &
        until netstat -ltn | grep -q ':7 '; do sleep 0.05; done; echo listening
        until [ $(awk '/^TCP/ { print $NF }' /proc/net/sockstat) -gt 1200 ]; do sleep 0.2; done
        head -c 1000000 /dev/zero";
    let sandbox = Sandbox::new();
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
    let line = format!("run --timeout 120 --forward {}:7 -- sh -ec", address.port());
    let realm = sandbox.spawn(&line, &[SCRIPT]);
    realm.wait_for("listening");
    // The realm ends when it has had enough, so the last of these may fail.
    let fill = |_| {
        let mut stream = TcpStream::connect(address).ok()?;
        stream.write_all(&vec![1; 150_000]).ok().map(|()| stream)
    };
    let _connections: Vec<_> = (0..80).map_while(fill).collect();
    assert_eq!(realm.finish().success().len(), "listening\n".len() + 1_000_000);
}
