//! Both sides of the channel, with a stream between them that the test controls.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::thread;

use ed25519_dalek::{Signer, SigningKey};
use redoubt_abi::ultra::OwnerKey;
use redoubt_channel::agent::{Identity, KeyPair, Session, accept};
use redoubt_channel::{Challenge, Purpose, Reader, Writer, owner};

const CHALLENGE: Challenge = [7; 64];

type Ends = (Reader<UnixStream>, Writer<UnixStream>);

struct Agent(KeyPair);

impl Identity for Agent {
    fn key(&self) -> &KeyPair {
        &self.0
    }

    fn token(&self, challenge: &Challenge) -> Result<Vec<u8>, String> {
        Ok([&challenge[..], &self.0.public].concat())
    }

    fn admit(&self, key: Option<&OwnerKey>, _: bool) -> Result<(), String> {
        let is_owner = key == Some(&owner_key().verifying_key().to_bytes());
        if is_owner { Ok(()) } else { Err("no".to_owned()) }
    }
}

fn owner_key() -> SigningKey {
    SigningKey::from_bytes(&[1; 32])
}

/// What each side made of a handshake, and the sockets under them.
struct Opened {
    owner: io::Result<Ends>,
    agent: io::Result<Session<UnixStream, UnixStream>>,
    owners_socket: UnixStream,
    agents_socket: UnixStream,
}

fn open_as(claimed: &SigningKey, sign: impl Fn(&[u8]) -> [u8; 64]) -> Opened {
    let (owners_socket, agents_socket) = UnixStream::pair().unwrap();
    let copy = |socket: &UnixStream| socket.try_clone().unwrap();
    let agent = Agent(KeyPair::generate().unwrap());
    let (owner, agent) = thread::scope(|scope| {
        let accepted = scope.spawn(|| accept(copy(&agents_socket), copy(&agents_socket), &agent));
        let peer = owner::greet(copy(&owners_socket), copy(&owners_socket), Some(CHALLENGE));
        let peer = peer.unwrap();
        assert_eq!((peer.key, &peer.token), (agent.0.public, &agent.token(&CHALLENGE)));
        let signer =
            owner::Signer { key: claimed.verifying_key().to_bytes(), sign: &sign, approval: None };
        let opened = peer.open(Some(signer), Purpose::Command);
        (opened, accepted.join().unwrap())
    });
    Opened { owner, agent, owners_socket, agents_socket }
}

fn open() -> Opened {
    open_as(&owner_key(), |statement| owner_key().sign(statement).to_bytes())
}

/// The agent sends "one" and "two". Returns what the owner reads once `meddle` has had the records.
fn read_after(meddle: impl FnOnce([Vec<u8>; 2]) -> Vec<u8>) -> (Vec<u8>, ErrorKind) {
    let Opened { owner, agent, mut owners_socket, mut agents_socket } = open();
    let (mut reader, mut writer) = (owner.unwrap().0, agent.unwrap().writer);
    let records = [b"one", b"two"].map(|word| {
        writer.write_all(word).unwrap();
        let mut record = vec![0; 2 + word.len() + 16];
        owners_socket.read_exact(&mut record).unwrap();
        record
    });
    agents_socket.write_all(&meddle(records)).unwrap();
    agents_socket.shutdown(Shutdown::Write).unwrap();
    let mut read = Vec::new();
    let error = reader.read_to_end(&mut read).unwrap_err();
    assert!(reader.read(&mut [0]).is_err(), "the channel recovered");
    (read, error.kind())
}

#[test]
fn a_write_larger_than_a_record_arrives_whole() {
    let Opened { owner, agent, .. } = open();
    let (mut writer, mut reader) = (owner.unwrap().1, agent.unwrap().reader);
    let sent: Vec<u8> = (0..200_000_u32).map(|index| (index % 251) as u8).collect();
    let mut received = vec![0; sent.len()];
    thread::scope(|scope| {
        scope.spawn(|| writer.write_all(&sent).unwrap());
        reader.read_exact(&mut received).unwrap();
    });
    assert!(received == sent);
}

#[test]
fn the_agent_obeys_only_its_owners_signature_of_this_very_channel() {
    let other = SigningKey::from_bytes(&[2; 32]);
    let earlier = OnceLock::new();
    let genuine = open_as(&owner_key(), |statement| {
        *earlier.get_or_init(|| owner_key().sign(statement).to_bytes())
    });
    assert!(genuine.owner.is_ok() && genuine.agent.is_ok());
    for refused in [
        open_as(&other, |statement| other.sign(statement).to_bytes()),
        open_as(&owner_key(), |statement| other.sign(statement).to_bytes()),
        open_as(&owner_key(), |_| *earlier.wait()),
    ] {
        assert!(refused.owner.is_err());
        assert_eq!(refused.agent.err().unwrap().kind(), ErrorKind::PermissionDenied);
    }
}

#[test]
fn no_cut_looks_like_an_end_of_file() {
    for length in 0..=42 {
        let (read, error) = read_after(|records| records.concat()[..length].to_vec());
        assert_eq!((&read[..], error), (&b"onetwo"[..length / 21 * 3], ErrorKind::UnexpectedEof));
    }
}

#[test]
fn no_changed_byte_is_read() {
    for index in 0..21 {
        let (read, _) = read_after(|[one, mut two]| {
            two[index] ^= 1;
            [one, two].concat()
        });
        assert_eq!(read, b"one");
    }
}

#[test]
fn a_record_counts_only_in_its_place() {
    let replayed = read_after(|[one, two]| [one.clone(), one, two].concat());
    assert_eq!(replayed, (b"one".to_vec(), ErrorKind::InvalidData));
    assert_eq!(read_after(|[one, two]| [two, one].concat()), (vec![], ErrorKind::InvalidData));
    let empty = read_after(|[one, two]| [one, vec![0, 0], two].concat());
    assert_eq!(empty, (b"one".to_vec(), ErrorKind::InvalidData));
}

#[test]
fn noise_in_place_of_a_handshake_is_an_error_on_both_sides() {
    let agent = Agent(KeyPair::generate().unwrap());
    for length in (0..200).chain([u16::MAX]) {
        let record = [&length.to_le_bytes()[..], &vec![length as u8; length.into()]].concat();
        assert!(accept(&record[..], io::sink(), &agent).is_err());
        assert!(owner::greet(&record[..], io::sink(), None).is_err());
    }
}
