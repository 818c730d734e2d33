//! The multiplexer and the relay, over socket pairs.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::thread;

use redoubt_protocol::mux::{Link, Listener, MAX_STREAMS, Stream, WINDOW};
use redoubt_protocol::stream::{Duplex, relay};

const GREETING: &[u8] = b"redoubt\x01";
const OPEN: u8 = 0;
const DATA: u8 = 1;
const CREDIT: u8 = 2;
const CLOSE: u8 = 4;

fn connect(socket: UnixStream) -> std::io::Result<Link> {
    Link::connect(socket.try_clone()?, socket)
}

fn listen(socket: UnixStream) -> Listener {
    Listener::new(socket.try_clone().unwrap(), socket).unwrap()
}

fn link() -> (Link, Listener) {
    let (near, far) = UnixStream::pair().unwrap();
    let listener = thread::spawn(|| listen(far));
    (connect(near).unwrap(), listener.join().unwrap())
}

fn stream((link, listener): &(Link, Listener)) -> (Stream, Stream) {
    (link.open().unwrap(), listener.accept().unwrap())
}

/// A link whose other end is the test, which has greeted it.
fn link_to_raw_peer() -> (Link, UnixStream) {
    let (near, peer) = UnixStream::pair().unwrap();
    peer.send(GREETING).unwrap();
    (connect(near).unwrap(), peer)
}

fn frame(kind: u8, stream: u32, value: u32) -> Vec<u8> {
    [&[kind][..], &stream.to_le_bytes(), &value.to_le_bytes()].concat()
}

fn pattern(seed: usize, length: usize) -> Vec<u8> {
    (0..length).map(|index| ((index + seed) % 251) as u8).collect()
}

fn read_all(mut stream: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn streams_that_run_at_once_each_arrive_intact() {
    let link = link();
    thread::scope(|scope| {
        for seed in 0..8 {
            let (near, far) = stream(&link);
            let sender = near.clone();
            scope.spawn(move || {
                sender.send(&pattern(seed, 3 * WINDOW + seed)).unwrap();
                sender.finish();
            });
            scope.spawn(move || {
                std::io::copy(&mut &far, &mut &far).unwrap();
                far.finish();
            });
            scope.spawn(move || assert!(read_all(near) == pattern(seed, 3 * WINDOW + seed)));
        }
    });
}

#[test]
fn a_stalled_stream_does_not_stall_another() {
    let link = link();
    let (stalled, unread) = stream(&link);
    stalled.send(&vec![0; WINDOW]).unwrap();
    let blocked = thread::spawn(move || stalled.send(b"one byte too many"));

    let (near, far) = stream(&link);
    near.send(b"hello").unwrap();
    near.finish();
    assert_eq!(read_all(far), b"hello");

    drop(unread);
    assert_eq!(blocked.join().unwrap().unwrap_err().kind(), ErrorKind::BrokenPipe);
}

#[test]
fn a_finished_stream_still_receives() {
    let link = link();
    let (near, far) = stream(&link);
    near.finish();
    assert!(near.send(b"late").is_err());
    assert_eq!(read_all(&far), b"");
    far.send(b"answer").unwrap();
    far.finish();
    assert_eq!(read_all(near), b"answer");
}

#[test]
fn a_dropped_stream_delivers_its_data_and_then_a_reset() {
    let link = link();
    let (near, mut far) = stream(&link);
    near.send(b"last words").unwrap();
    drop(near);
    let mut bytes = Vec::new();
    assert_eq!(far.read_to_end(&mut bytes).unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert_eq!(bytes, b"last words");
}

#[test]
fn the_end_of_the_link_ends_its_streams() {
    let (link, peer) = link_to_raw_peer();
    let stream = link.open().unwrap();
    drop(peer);
    assert!(stream.receive(&mut [0]).is_err());
    assert!(link.open().is_err());
}

#[test]
fn the_limit_counts_only_streams_that_are_open() {
    let (link, _listener) = link();
    let mut streams: Vec<_> = (0..MAX_STREAMS).map(|_| link.open().unwrap()).collect();
    assert!(link.open().err().unwrap().to_string().contains("1024 streams"));
    streams.pop();
    assert!(link.open().is_ok());
}

#[test]
fn a_stranger_or_another_version_is_refused() {
    for (greeting, cause) in [(b"redoubt\x02", "version 2"), (b"login: \n", "does not speak")] {
        let (near, peer) = UnixStream::pair().unwrap();
        peer.send(greeting).unwrap();
        assert!(connect(near).err().unwrap().to_string().contains(cause));
    }
}

#[test]
fn a_frame_that_breaks_the_rules_ends_the_link_with_the_cause() {
    let kibibyte = [frame(DATA, 1, 1024), vec![0; 1024]].concat();
    let attacks = [
        (frame(9, 1, 0), "unknown kind"),
        (frame(DATA, 1, u32::MAX), "too long"),
        (frame(CREDIT, 1, 1), "more than was sent"),
        (frame(OPEN, 1, 0), "twice"),
        (frame(OPEN, 2, 0), "may not open"),
        (kibibyte.repeat(WINDOW / 1024 + 1), "more than its window"),
    ];
    for (bytes, cause) in attacks {
        let (link, peer) = link_to_raw_peer();
        let _stream = link.open().unwrap();
        peer.send(&bytes).unwrap();
        let error = link.wait().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_flood_of_streams_ends_the_link() {
    let held = |id| frame(OPEN, id, 0);
    let abandoned = |id| [frame(OPEN, id, 0), frame(CLOSE, id, 0)].concat();
    for flood in [held as fn(u32) -> Vec<u8>, abandoned] {
        let (reader, mut peer) = std::io::pipe().unwrap();
        peer.write_all(GREETING).unwrap();
        let listener = Listener::new(reader, std::io::sink()).unwrap();
        assert!((0..1_000_000).any(|id| peer.write_all(&flood(id)).is_err()));
        let accepted: Vec<_> = std::iter::from_fn(|| listener.accept().ok()).collect();
        assert_eq!(accepted.len(), 2 * MAX_STREAMS);
    }
}

#[test]
fn a_relay_passes_on_the_end_of_file_in_each_direction() {
    let link = link();
    let (near, far) = stream(&link);
    let (client, socket) = UnixStream::pair().unwrap();
    let relay = thread::spawn(move || relay(&socket, &near));
    client.send(b"question").unwrap();
    client.finish();
    assert_eq!(read_all(&far), b"question");
    far.send(b"answer").unwrap();
    far.finish();
    assert_eq!(read_all(client), b"answer");
    relay.join().unwrap();
}

#[test]
fn a_relay_delivers_the_last_words_of_a_side_that_no_longer_reads() {
    let link = link();
    let (near, far) = stream(&link);
    let (client, socket) = UnixStream::pair().unwrap();
    far.send(&pattern(0, WINDOW)).unwrap();
    drop(far);
    thread::spawn(move || relay(&socket, &near));
    let _ = client.send(&vec![0; 4 * WINDOW]);
    let mut bytes = Vec::new();
    // Unread input turns the end of file into a reset.
    let _ = (&client).read_to_end(&mut bytes);
    assert!(bytes == pattern(0, WINDOW));
}

#[test]
fn a_relay_ends_when_its_client_vanishes_from_a_stalled_echo() {
    let link = link();
    let (near, far) = stream(&link);
    let (mut client, socket) = UnixStream::pair().unwrap();
    let relay = thread::spawn(move || relay(&socket, &near));
    thread::spawn(move || std::io::copy(&mut &far, &mut &far));
    client.set_write_timeout(Some(std::time::Duration::from_millis(200))).unwrap();
    while client.write_all(&[0; 4096]).is_ok() {}
    drop(client);
    assert!(relay.join().is_ok());
}
