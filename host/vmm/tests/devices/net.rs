use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;

use redoubt_vmm::virtio::net::{HEADER_SIZE, Network};
use virtio_bindings::virtio_net::*;

use crate::driver::{Driver, RING_SIZE};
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

/// What a tap gives for a frame that is ready for the wire, in `length` bytes with the header.
fn frame(length: usize) -> Vec<u8> {
    [vec![0; HEADER_SIZE], pattern(length - HEADER_SIZE)].concat()
}

/// The same for TCP that is yet to be summed and cut up.
fn segment(length: usize) -> Vec<u8> {
    let mut segment = frame(length);
    segment[..2]
        .copy_from_slice(&[VIRTIO_NET_HDR_F_NEEDS_CSUM as u8, VIRTIO_NET_HDR_GSO_TCPV4 as u8]);
    segment
}

/// What the driver must get for `packet`.
fn in_buffers(count: u8, mut packet: Vec<u8>) -> Vec<u8> {
    packet[HEADER_SIZE - 2] = count;
    packet
}

#[test]
fn frames_for_the_guest_wait_for_a_buffer_and_an_oversized_one_is_dropped() {
    let (network, host) = device();
    let mut driver = Driver::attach(network);
    driver.restart_without(1 << VIRTIO_NET_F_MRG_RXBUF);
    for length in [100, 2000, 1526] {
        host.send(&frame(length)).unwrap();
    }
    for length in [100, 1526] {
        driver.submit(0, &[], 1526);
        assert_eq!(driver.reply(0), in_buffers(1, frame(length)));
    }
}

#[test]
fn a_large_segment_waits_for_enough_buffers_and_fills_them_all_at_once() {
    let (network, host) = device();
    let mut driver = Driver::start(network);
    host.send(&frame(100)).unwrap();
    host.send(&segment(65_000)).unwrap();
    driver.add_buffer(0, 1526);
    assert_eq!(driver.filled_buffer(0, 0), in_buffers(1, frame(100)));
    for room in [30_000, 30_000, 30_000] {
        assert_eq!(driver.completed(0), 1);
        driver.add_buffer(0, room);
    }
    let parts = [1, 2, 3].map(|number| driver.filled_buffer(0, number));
    assert!(parts.concat() == in_buffers(3, segment(65_000)));
}

#[test]
fn a_frame_that_a_full_queue_cannot_hold_is_dropped_and_takes_no_buffer() {
    let (network, host) = device();
    let mut driver = Driver::start(network);
    (0..RING_SIZE).for_each(|_| driver.add_buffer(0, 100));
    host.send(&frame(100 * usize::from(RING_SIZE) + 1)).unwrap();
    host.send(&frame(60)).unwrap();
    assert_eq!(driver.filled_buffer(0, 0), in_buffers(1, frame(60)));
}

#[test]
fn a_driver_gets_no_offload_that_it_did_not_accept() {
    for refused in [VIRTIO_NET_F_GUEST_CSUM, VIRTIO_NET_F_GUEST_TSO4] {
        let (network, host) = device();
        let mut driver = Driver::attach(network);
        driver.restart_without(1 << refused);
        host.send(&segment(200)).unwrap();
        host.send(&frame(100)).unwrap();
        driver.add_buffer(0, 1526);
        assert_eq!(driver.filled_buffer(0, 0), in_buffers(1, frame(100)));
    }
}
