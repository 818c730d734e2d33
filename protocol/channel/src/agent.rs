//! The agent's side.

use std::fmt::Display;
use std::io::{self, ErrorKind, Read, Write};

use ed25519_dalek::{Signature, VerifyingKey};
use redoubt_abi::ultra::{Approval, OwnerKey};
use redoubt_protocol::message::{receive, send_reply};
use serde_bytes::{ByteArray, ByteBuf};

use crate::record::{receive_handshake, send_handshake, split};
use crate::{AgentKey, Challenge, Credentials, Proof, Purpose, Reader, Writer};
use crate::{fault, noise, opening_statement};

/// More than any credentials take, and little for a stranger to make the agent hold.
const MAX_CREDENTIALS: u64 = 256;

/// An agent's X25519 key. It lasts as long as the guest.
pub struct KeyPair {
    /// The half that a token vouches for.
    pub public: AgentKey,
    /// The half that never leaves the guest.
    pub private: [u8; 32],
}

impl KeyPair {
    /// Makes a new key from the kernel's randomness.
    pub fn generate() -> io::Result<Self> {
        let pair = noise()?.generate_keypair().map_err(fault)?;
        let array = |half: &[u8]| half.try_into().map_err(|_| fault(snow::Error::Dh));
        Ok(Self { public: array(&pair.public)?, private: array(&pair.private)? })
    }
}

/// What an agent knows of itself. Its errors go to whoever asks, the host included.
pub trait Identity {
    /// Its key.
    fn key(&self) -> &KeyPair;
    /// The token that vouches for that key.
    fn token(&self, challenge: &Challenge) -> Result<Vec<u8>, String>;
    /// Decides whether to obey a peer that has proved to hold the key `owner`, or no key, and that
    /// has `attested` this agent or has not.
    fn admit(&self, owner: Option<&OwnerKey>, attested: bool) -> Result<(), String>;
    /// Decides whether to grant a [`Purpose::Visit`], to a peer who may be anyone.
    fn admit_visitor(&self) -> Result<(), String> {
        Err("the guest takes no visitor".to_owned())
    }
}

/// A channel whose other end is the owner, unless its purpose is [`Purpose::Visit`].
pub struct Session<R, W> {
    /// What the owner wants.
    pub purpose: Purpose,
    /// The owner's approval of this guest, which only an attested realm gets.
    pub approval: Option<Approval>,
    /// From the owner.
    pub reader: Reader<R>,
    /// To the owner.
    pub writer: Writer<W>,
}

/// Answers a handshake. It fails unless the peer then proves to be the owner, or may visit.
pub fn accept<R: Read, W: Write>(
    mut reader: R,
    mut writer: W,
    identity: &impl Identity,
) -> io::Result<Session<R, W>> {
    let builder = noise()?.local_private_key(&identity.key().private);
    let mut handshake = builder.and_then(snow::Builder::build_responder).map_err(fault)?;
    let challenge: Option<ByteArray<64>> = receive_handshake(&mut reader, &mut handshake)?;
    let token = match challenge {
        Some(challenge) => identity.token(&challenge).map(ByteBuf::from),
        None => Err("none was asked for".to_owned()),
    };
    send_handshake(&mut writer, &mut handshake, &token)?;

    let statement = opening_statement(handshake.get_handshake_hash());
    let (mut reader, mut writer) = split(handshake, reader, writer)?;
    let Credentials { proof, purpose } = receive(&mut (&mut reader).take(MAX_CREDENTIALS))?;
    // Nothing that a visitor says of itself counts.
    let proof = proof.filter(|_| purpose != Purpose::Visit);
    let approval = proof.as_ref().and_then(|&Proof { owner, approval, .. }| {
        Some(Approval { owner, signature: *approval?, reserved: [0; 32] })
    });
    let verdict = match &proof {
        Some(proof) if !signs(proof, &statement) => Err("the signature is not the owner's".into()),
        _ if purpose == Purpose::Visit => identity.admit_visitor(),
        _ => identity.admit(proof.as_ref().map(|proof| &proof.owner), approval.is_some()),
    };
    send_reply(&mut writer, verdict.as_ref().map_err(|reason| reason as &dyn Display))?;
    verdict.map_err(|reason| io::Error::new(ErrorKind::PermissionDenied, reason))?;
    Ok(Session { purpose, approval, reader, writer })
}

fn signs(proof: &Proof, statement: &[u8]) -> bool {
    let signature = Signature::from_bytes(&proof.signature);
    VerifyingKey::from_bytes(&proof.owner)
        .is_ok_and(|key| key.verify_strict(statement, &signature).is_ok())
}
