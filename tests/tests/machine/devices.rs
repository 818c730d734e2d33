//! Disks and forwarded ports.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use crate::sandbox::{Sandbox, noise};

#[test]
fn a_realm_writes_a_disk_that_a_second_run_reads_back() {
    let sandbox = Sandbox::new();
    let (disk, data) = ("my disk, 1.img", noise(1 << 20));
    sandbox.write(disk, vec![0; 4 << 20]);
    let script = "dd of=/dev/vda bs=64k seek=16 iflag=fullblock";
    sandbox.spawn("run --disk", &[disk, "--", "sh", "-c", script]).feed(&data).finish().success();
    let expected = [vec![0; 1 << 20], data, vec![0; 2 << 20]].concat();
    assert!(fs::read(sandbox.path(disk)).unwrap() == expected, "the file differs");

    sandbox.write("second", [7; 512]);
    let second = sandbox
        .redoubt("run --disk", &[disk, "--disk", "second", "--", "cat", "/dev/vda", "/dev/vdb"]);
    second.success();
    assert!(second.stdout == [expected, vec![7; 512]].concat(), "the disks read differently");
}

#[test]
fn a_realm_serves_http_on_ports_forwarded_from_loopback_only() {
    let sandbox = Sandbox::new();
    let page = noise(600_000);
    sandbox.write("site/page", &page);
    let free = [(); 3].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    let [mapped, same, echo] = free.map(|listener| listener.local_addr().unwrap().port());
    let script = format!(
        "httpd -h /site -p 80; httpd -h /site -p {same}; nc -l -p 7 -e cat &
         until netstat -ltn | grep -q ':7 '; do sleep 0.05; done; echo serving; cat"
    );
    let forwards = format!("--forward {mapped}:80 --forward {same} --forward {echo}:7");
    let line = format!("run --add site {forwards} -- sh -ec");
    let server = sandbox.spawn(&line, &[&script]);
    server.wait_for("serving");

    for port in [mapped, same, mapped] {
        let mut stream = connect(port);
        stream.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
        let mut response = Vec::new();
        stream.read_to_end(&mut response).unwrap();
        assert!(response.starts_with(b"HTTP/1.1 200 OK"), "{} bytes from {port}", response.len());
        assert!(response.ends_with(&page), "the page differs");
    }
    // What goes in arrives in segments that span many buffers, and no checksum guards them.
    let (stream, mut echoed) = (connect(echo), vec![0; page.len()]);
    thread::scope(|scope| {
        scope.spawn(|| (&stream).write_all(&page).unwrap());
        (&stream).read_exact(&mut echoed).unwrap();
    });
    assert!(echoed == page, "the echo differs");
    // A listener on all addresses would hold this one too.
    TcpListener::bind((Ipv4Addr::new(127, 0, 0, 2), mapped)).unwrap();
    assert!(TcpListener::bind((Ipv4Addr::LOCALHOST, mapped)).is_err());
    server.finish().success();
}

fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(300))).unwrap();
    stream
}
