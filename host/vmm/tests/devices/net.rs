use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;

use redoubt_vmm::virtio::net::{HEADER_SIZE, Network};

use crate::driver::Driver;
use crate::{PATIENCE, pattern};

/// A datagram socket keeps frames apart as a tap does.
pub fn device() -> (Network, UnixDatagram) {
    let (host, tap) = UnixDatagram::pair().unwrap();
    host.set_read_timeout(Some(PATIENCE)).unwrap();
    tap.set_nonblocking(true).unwrap();
    (Network::new(OwnedFd::from(tap).into()), host)
}

#[test]
fn frames_from_the_guest_keep_their_header_and_an_oversized_one_is_dropped() {
    let (network, host) = device();
    let mut driver = Driver::start(network);
    driver.submit(1, &pattern(100_000), 0);
    driver.submit(1, &pattern(60_000), 0);
    let mut packet = vec![0; 200_000];
    let length = host.recv(&mut packet).unwrap();
    assert!(packet[..length] == pattern(60_000));
}

#[test]
fn frames_for_the_guest_wait_for_a_buffer_and_an_oversized_one_is_dropped() {
    let (network, host) = device();
    let mut driver = Driver::start(network);
    for length in [100, 2000, 1526] {
        host.send(&pattern(length)).unwrap();
    }
    for length in [100, 1526] {
        driver.submit(0, &[], 1526);
        assert_eq!(driver.reply(0)[HEADER_SIZE..], pattern(length)[HEADER_SIZE..]);
    }
}
