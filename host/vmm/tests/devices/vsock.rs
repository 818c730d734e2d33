use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;

use redoubt_vmm::virtio::vsock::Vsock;
use tempfile::TempDir;

use crate::driver::Driver;
use crate::{PATIENCE, pattern};

const REQUEST: u16 = 1;
const RESPONSE: u16 = 2;
const RESET: u16 = 3;
const SHUTDOWN: u16 = 4;
const DATA: u16 = 5;
const CREDIT_UPDATE: u16 = 6;
const CREDIT_REQUEST: u16 = 7;
const WILL_NOT_RECEIVE: u32 = 1;
const WILL_NOT_SEND: u32 = 2;

const PORT: u32 = 52;

pub fn device() -> (Vsock, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (Vsock::new(UnixListener::bind(folder.path().join("vsock")).unwrap()).unwrap(), folder)
}

struct Packet(Vec<u8>);

impl Packet {
    fn word(&self, offset: usize) -> u32 {
        u32::from_le_bytes(*self.0[offset..].first_chunk().unwrap())
    }

    fn operation(&self) -> u16 {
        (self.word(28) >> 16) as u16
    }

    fn payload(&self) -> &[u8] {
        &self.0[44..]
    }

    /// The total that the guest may have sent.
    fn send_limit(&self) -> usize {
        (self.word(36) + self.word(40)) as usize
    }
}

/// The guest's end of one connection.
struct Guest {
    driver: Driver,
    folder: TempDir,
    host_port: u32,
    buffer_size: u32,
    consumed: u32,
    send_limit: usize,
}

impl Guest {
    fn new(buffer_size: u32) -> Self {
        let (vsock, folder) = device();
        let mut driver = Driver::start(vsock);
        driver.submit(0, &[], 4096);
        Self { driver, folder, host_port: 0, buffer_size, consumed: 0, send_limit: 0 }
    }

    fn dial(&self, greeting: &str) -> UnixStream {
        let mut host = UnixStream::connect(self.folder.path().join("vsock")).unwrap();
        host.set_read_timeout(Some(PATIENCE)).unwrap();
        host.write_all(greeting.as_bytes()).unwrap();
        host
    }

    fn answer(&mut self, operation: u16) -> UnixStream {
        let host = self.dial(&format!("CONNECT {PORT}\n"));
        let request = self.expect(REQUEST);
        assert_eq!(request.word(20), PORT);
        self.host_port = request.word(16);
        self.send(operation, 0, &[]);
        host
    }

    fn connected(buffer_size: u32) -> (Self, UnixStream) {
        let mut guest = Self::new(buffer_size);
        let mut host = guest.answer(RESPONSE);
        let mut reply = [0; 3];
        host.read_exact(&mut reply).unwrap();
        assert_eq!(&reply, b"OK\n");
        (guest, host)
    }

    fn send(&mut self, operation: u16, flags: u32, payload: &[u8]) {
        let addresses = [3, 0, 2, 0, PORT, self.host_port];
        let rest = [
            payload.len() as u32,
            u32::from(operation) << 16 | 1,
            flags,
            self.buffer_size,
            self.consumed,
        ];
        let header = addresses.into_iter().chain(rest).flat_map(u32::to_le_bytes);
        self.driver.submit(1, &header.chain(payload.iter().copied()).collect::<Vec<_>>(), 0);
        self.driver.reply(1);
    }

    fn receive(&mut self) -> Packet {
        let packet = Packet(self.driver.reply(0));
        self.driver.submit(0, &[], 4096);
        self.send_limit = packet.send_limit();
        packet
    }

    #[track_caller]
    fn expect(&mut self, operation: u16) -> Packet {
        let packet = self.receive();
        assert_eq!(packet.operation(), operation);
        packet
    }

    /// Data goes before an answer about credit, so that answer shows that no data is due.
    #[track_caller]
    fn expect_no_data(&mut self) {
        self.send(CREDIT_REQUEST, 0, &[]);
        self.expect(CREDIT_UPDATE);
    }
}

fn read_to_end(mut host: &UnixStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    host.read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn a_refusal_or_a_bad_greeting_closes_the_socket() {
    let mut guest = Guest::new(4096);
    assert_eq!(read_to_end(&guest.answer(RESET)), b"");
    for greeting in ["HELLO 1\n", "CONNECT -1\n", "CONNECT 4294967296\n", "CONNECT 11111111111"] {
        assert_eq!(read_to_end(&guest.dial(greeting)), b"", "{greeting}");
    }
}

#[test]
fn a_connection_that_the_guest_opens_is_reset() {
    let mut guest = Guest::new(4096);
    guest.send(REQUEST, 0, &[]);
    guest.expect(RESET);
}

#[test]
fn the_guest_gets_no_more_than_its_credit() {
    let (mut guest, mut host) = Guest::connected(3000);
    let sent = pattern(5000);
    host.write_all(&sent).unwrap();
    assert_eq!(guest.expect(DATA).payload(), &sent[..3000]);
    guest.expect_no_data();
    guest.consumed = 3000;
    guest.send(CREDIT_UPDATE, 0, &[]);
    assert_eq!(guest.expect(DATA).payload(), &sent[3000..]);
}

#[test]
fn small_packets_do_not_pile_up_in_a_guest_that_is_not_reading() {
    let (mut guest, mut host) = Guest::connected(4096);
    for _ in 0..4 {
        host.write_all(b"a").unwrap();
        guest.expect(DATA);
    }
    host.write_all(b"b").unwrap();
    guest.expect_no_data();
    guest.consumed = 1;
    guest.send(CREDIT_UPDATE, 0, &[]);
    assert_eq!(guest.expect(DATA).payload(), b"b");
}

#[test]
fn all_that_the_guest_sent_arrives_though_it_resets_at_once() {
    let (mut guest, host) = Guest::connected(256 << 10);
    let reader = thread::spawn(move || read_to_end(&host));
    let (data, mut sent) = (pattern(4 << 20), 0);
    for chunk in data.chunks(60_000) {
        sent += chunk.len();
        while guest.send_limit < sent {
            guest.expect(CREDIT_UPDATE);
        }
        guest.send(DATA, 0, chunk);
    }
    guest.send(RESET, 0, &[]);
    assert!(reader.join().unwrap() == data);
}

#[test]
fn a_guest_that_ignores_its_credit_is_reset() {
    let (mut guest, _host_that_never_reads) = Guest::connected(256 << 10);
    for _ in 0..64 {
        guest.send(DATA, 0, &[0; 64 << 10]);
    }
    while guest.receive().operation() != RESET {}
}

#[test]
fn the_guest_can_answer_after_the_hosts_end_of_file() {
    let (mut guest, mut host) = Guest::connected(4096);
    host.write_all(b"question").unwrap();
    host.shutdown(Shutdown::Write).unwrap();
    assert_eq!(guest.expect(DATA).payload(), b"question");
    assert_eq!(guest.expect(SHUTDOWN).word(32), WILL_NOT_SEND);
    guest.send(DATA, 0, b"answer");
    guest.send(SHUTDOWN, WILL_NOT_SEND | WILL_NOT_RECEIVE, &[]);
    assert_eq!(read_to_end(&host), b"answer");
    guest.expect(RESET);
}

#[test]
fn the_host_can_answer_after_the_guests_end_of_file() {
    let (mut guest, mut host) = Guest::connected(4096);
    guest.send(DATA, 0, b"question");
    guest.send(SHUTDOWN, WILL_NOT_SEND, &[]);
    assert_eq!(read_to_end(&host), b"question");
    assert_eq!(guest.expect(SHUTDOWN).word(32), WILL_NOT_RECEIVE);
    host.write_all(b"answer").unwrap();
    drop(host);
    assert_eq!(guest.expect(DATA).payload(), b"answer");
    guest.expect(RESET);
}

#[test]
fn resetting_the_device_closes_its_connections() {
    let (mut guest, host) = Guest::connected(4096);
    guest.driver.restart();
    assert_eq!(read_to_end(&host), b"");
}
