//! The owner's side.

use std::io::{self, Read, Write};

use redoubt_abi::ultra::{Approval, OwnerKey};
use redoubt_protocol::message::{printable, receive_reply, send};
use serde_bytes::{ByteArray, ByteBuf};
use snow::HandshakeState;

use crate::record::{receive_handshake, send_handshake, split};
use crate::{AgentKey, Challenge, Credentials, Proof, Purpose, Reader, Writer};
use crate::{fault, noise, opening_statement};

/// Whoever has answered a handshake. It holds the private half of `key`, and may still be anyone.
pub struct Peer<R, W> {
    /// Its key.
    pub key: AgentKey,
    /// What it offers as its token, or why it says that it has none.
    pub token: Result<Vec<u8>, String>,
    handshake: HandshakeState,
    reader: R,
    writer: W,
}

/// The owner, when it signs for a channel.
pub struct Signer<'a> {
    /// The owner's public key.
    pub key: OwnerKey,
    /// Signs with it.
    pub sign: &'a dyn Fn(&[u8]) -> [u8; 64],
    /// Only for a peer whose token is verified, and has its key in [`KEY_REM`](crate::KEY_REM). A
    /// realm takes it as the owner's word that the owner knows whom it is talking to.
    pub approval: Option<Approval>,
}

/// Makes the handshake, which gives away nothing but `challenge`. With none, no token is made.
pub fn greet<R: Read, W: Write>(
    mut reader: R,
    mut writer: W,
    challenge: Option<Challenge>,
) -> io::Result<Peer<R, W>> {
    let mut handshake = noise()?.build_initiator().map_err(fault)?;
    send_handshake(&mut writer, &mut handshake, &challenge.map(ByteArray::new))?;
    let token: Result<ByteBuf, String> = receive_handshake(&mut reader, &mut handshake)?;
    let token = token.map(ByteBuf::into_vec).map_err(|reason| printable(&reason));
    let key = handshake.get_remote_static().and_then(|key| key.try_into().ok());
    let key = key.ok_or_else(|| fault(snow::Error::Dh))?;
    Ok(Peer { key, token, handshake, reader, writer })
}

impl<R: Read, W: Write> Peer<R, W> {
    /// Trusts the peer, and proves the owner to it. An ordinary VM needs no `signer`, nor does a
    /// visit.
    pub fn open(
        self,
        signer: Option<Signer>,
        purpose: Purpose,
    ) -> io::Result<(Reader<R>, Writer<W>)> {
        let proof = signer.map(|Signer { key, sign, approval }| Proof {
            owner: key,
            signature: sign(&opening_statement(self.handshake.get_handshake_hash())).into(),
            approval: approval.map(|approval| approval.signature.into()),
        });
        let (mut reader, mut writer) = split(self.handshake, self.reader, self.writer)?;
        send(&mut writer, &Credentials { proof, purpose })?;
        receive_reply::<()>(&mut reader)?;
        Ok((reader, writer))
    }
}
