//! Messages, and the launcher's side of each conversation, against a peer that may lie.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::net::UnixStream;
use std::thread;

use redoubt_protocol::command::{self, Command, Input, Output};
use redoubt_protocol::disk::{self, MAX_TRANSFER, RemoteDisk};
use redoubt_protocol::host::{self, Ending, Event, GuestId, Request};
use redoubt_protocol::message::{
    MAX_MESSAGE, receive, receive_first, send, send_first, send_reply,
};
use redoubt_protocol::stream::Duplex;

fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes(), body].concat()
}

#[test]
fn version_1_keeps_its_encoding() {
    let mut bytes = Vec::new();
    send_first(&mut bytes, &Request::ConnectTcp { guest: GuestId(7), port: 80 }).unwrap();
    assert_eq!(bytes, [1, 3, 0, 0, 0, 4, 7, 80]);
}

#[test]
fn a_bad_message_is_refused_with_the_cause() {
    let huge_list = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f];
    let cases = [
        (vec![], "closed the connection"),
        (vec![2], "version 2"),
        (vec![1, 0xff, 0xff, 0xff, 0xff], "over the limit"),
        (vec![1, 9, 0, 0, 0, 0], "closed the connection"),
        ([vec![1], framed(&huge_list)].concat(), "malformed"),
        ([vec![1], framed(&[0, 0, 0, 0])].concat(), "after its end"),
    ];
    for (bytes, cause) in cases {
        let error = receive_first::<Command>(&mut &bytes[..]).unwrap_err().to_string();
        assert!(error.contains(cause), "{bytes:?}: {error}");
    }
}

#[test]
fn a_message_over_the_limit_is_not_sent() {
    let mut bytes = Vec::new();
    assert!(send(&mut bytes, &Input::Stdin(vec![0; MAX_MESSAGE])).is_err());
    assert!(bytes.is_empty());
}

#[test]
fn random_bytes_decode_or_are_refused_without_a_panic() {
    let mut state = 1_u64;
    let mut random = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        // Small values are valid tags and lengths, so they get further.
        [(state >> 40) as u8, (state >> 40) as u8 % 8][(state >> 63) as usize]
    };
    let mut decoded = 0;
    for length in (0..24).cycle().take(50_000) {
        let bytes = framed(&(0..length).map(|_| random()).collect::<Vec<_>>());
        decoded += usize::from(receive::<Request>(&mut &bytes[..]).is_ok())
            + usize::from(receive::<Event>(&mut &bytes[..]).is_ok())
            + usize::from(receive::<Command>(&mut &bytes[..]).is_ok())
            + usize::from(receive::<Input>(&mut &bytes[..]).is_ok())
            + usize::from(receive::<Output>(&mut &bytes[..]).is_ok());
    }
    assert!(decoded > 100, "only {decoded} inputs got through a decoder");
}

#[test]
fn the_hosts_text_cannot_drive_the_users_terminal() {
    let text = format!("no\x1b[2J{}", "x".repeat(100_000));
    let (mut launcher, mut host) = UnixStream::pair().unwrap();
    send_reply::<()>(&mut host, Err(&text)).unwrap();
    let refusal = host::run(&mut launcher).unwrap_err().to_string();
    for shown in [refusal, Ending::Panicked(text).to_string()] {
        assert!(shown.starts_with("no [2J") && shown.len() == 2000);
    }
}

#[test]
fn a_refusal_in_mid_upload_is_reported_and_not_the_broken_pipe() {
    let (mut launcher, mut host) = UnixStream::pair().unwrap();
    thread::spawn(move || {
        receive_first::<Request>(&mut host).unwrap();
        send_reply(&mut host, Ok(())).unwrap();
        send_reply::<()>(&mut host, Err(&"no space left")).unwrap();
    });
    let error = host::unpack(&mut launcher, &vec![0; 8 << 20]).unwrap_err();
    assert_eq!(error.to_string(), "no space left");
}

#[test]
fn an_agent_cannot_widen_the_window_of_stdin() {
    let mut script = Vec::new();
    send(&mut script, &Output::Consumed(1)).unwrap();
    let (controls, mut events) =
        command::start(&script[..], io::sink(), &Command::default()).unwrap();
    assert_eq!(events.wait().unwrap_err().kind(), ErrorKind::InvalidData);
    assert_eq!(controls.write_stdin(b"x").unwrap_err().kind(), ErrorKind::BrokenPipe);
}

/// Lets `client` use a disk of zeros, and returns the file's content afterwards.
fn with_disk(size: usize, read_only: bool, client: impl FnOnce(RemoteDisk<UnixStream>)) -> Vec<u8> {
    let name = format!("disk-{}-{:?}", std::process::id(), thread::current().id());
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::write(&path, vec![0; size]).unwrap();
    let file = File::options().read(true).write(true).open(&path).unwrap();
    let (near, mut far) = UnixStream::pair().unwrap();
    let server = thread::spawn(move || disk::serve(&mut far, &file, read_only));
    client(RemoteDisk::connect(near).unwrap());
    server.join().unwrap().unwrap();
    let content = fs::read(&path).unwrap();
    fs::remove_file(path).unwrap();
    content
}

#[test]
fn a_disk_keeps_a_write_longer_than_one_transfer() {
    let data: Vec<u8> = (0..2 * MAX_TRANSFER + 5).map(|index| (index % 251) as u8).collect();
    let content = with_disk(data.len() + 512, false, |mut disk| {
        assert_eq!(disk.size(), data.len() as u64 + 512);
        disk.write_at(&data, 512).unwrap();
        disk.flush().unwrap();
        let mut read = vec![0; data.len()];
        disk.read_at(&mut read, 512).unwrap();
        assert!(read == data);
    });
    assert!(content[512..] == data);
}

#[test]
fn the_host_cannot_grow_a_disk() {
    let content = with_disk(512, false, |mut disk| {
        for offset in [511, 512, u64::MAX] {
            assert!(disk.write_at(&[1, 1], offset).is_err());
            assert!(disk.read_at(&mut [0, 0], offset).is_err());
        }
        disk.write_at(&[0, 0], 510).unwrap();
    });
    assert_eq!(content, [0; 512]);
}

#[test]
fn the_host_cannot_write_a_read_only_disk() {
    let content = with_disk(512, true, |mut disk| {
        assert!(disk.read_only());
        assert!(disk.write_at(&[1], 0).unwrap_err().to_string().contains("read-only"));
    });
    assert_eq!(content, [0; 512]);
}

#[test]
fn the_host_cannot_make_the_launcher_allocate_for_a_huge_read() {
    let file = File::open(std::env::current_exe().unwrap()).unwrap();
    let (mut host, mut far) = UnixStream::pair().unwrap();
    thread::spawn(move || disk::serve(&mut far, &file, true));
    receive_first::<(u64, bool)>(&mut host).unwrap();
    host.send(&framed(&[0, 0, 0xff, 0xff, 0xff, 0xff, 0x0f])).unwrap();
    let reply: Result<Vec<u8>, String> = receive(&mut host).unwrap();
    assert!(reply.unwrap_err().contains("limited to"));
}
