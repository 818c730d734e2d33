//! Opening the owner's channel: deciding whether whoever answers is the guest's agent.

use std::{io, os::unix::net::UnixStream, time::Duration};

use anyhow::{Context, Error, Result, anyhow, ensure};
use redoubt_abi::{
    measurement::{HashAlgorithm, Measurement},
    movable::{self, Name},
    ultra::{OwnerKey, personalization},
};
use redoubt_channel::{
    AgentKey, Challenge, KEY_REM, Purpose, challenge_after_move, key_statement, new_challenge,
    owner::{Peer, Signer, greet},
};
use redoubt_identity::Owner;
use redoubt_verifier::{Anchors, Expected, RealmClaims, Token};
use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

use crate::{Agent, Anchor, Rim, Unattested, patience::within, probes::Attached, wire};

/// What this computer knows of a guest's agent. None of it is the host's word. Stored realms hold
/// this too, so a change needs a new format of their files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct KnownAgent {
    realm: Option<KnownRealm>,
    /// From the first channel on. The host can start any number of realms with the same claims,
    /// and only this tells them apart.
    key: Option<AgentKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct KnownRealm {
    rim: Vec<u8>,
    /// The same until the realm moves, as its agent answers only one on each machine.
    #[serde(with = "serde_bytes")]
    challenge: Challenge,
}

/// Who opens a channel.
#[derive(Clone, Copy)]
pub(crate) enum Caller<'a> {
    Owner(&'a Owner, Purpose),
    /// Someone without the key of the realm's owner, whose public half this is.
    Visitor(OwnerKey),
}

impl KnownAgent {
    /// The agent of a guest that is about to start, as a realm if it has a `rim`.
    pub fn new(rim: Option<Rim>) -> Result<Self> {
        let challenge = new_challenge()?;
        let realm = rim.map(|rim| KnownRealm { rim: rim.digest().to_vec(), challenge });
        Ok(Self { realm, key: None })
    }

    /// The same agent on its next machine, where it must make a new token.
    pub fn after_move(mut self) -> Result<Self> {
        if let Some(realm) = &mut self.realm {
            realm.challenge = new_challenge()?;
        }
        Ok(self)
    }

    /// The name of its realm, given that one's `personalization` value.
    pub fn realm_name(&self, personalization: &[u8; 64]) -> Option<Name> {
        let (rim, key) = (&self.realm.as_ref()?.rim, self.key.as_ref()?);
        let hashes = [HashAlgorithm::Sha256, HashAlgorithm::Sha512];
        let hash = hashes.into_iter().find(|hash| hash.digest_size() == rim.len())?;
        Some(movable::name(rim, personalization, &key_rem(hash, key)))
    }

    /// Whether a channel has been opened to it.
    pub fn has_answered(&self) -> bool {
        self.key.is_some()
    }

    /// Opens the channel on a `stream` that the host says leads to the agent. Only if the user
    /// has `attached` a trace or a debugger may its token say so.
    pub fn open(
        &mut self,
        mut stream: UnixStream,
        anchor: Option<&Anchor>,
        attached: &Attached,
        caller: Caller,
        patience: Duration,
    ) -> Result<Agent> {
        let (owner_key, owner, purpose) = match caller {
            Caller::Owner(owner, purpose) => (owner.public_key(), Some(owner), purpose),
            Caller::Visitor(key) => (key, None, Purpose::Visit),
        };
        let attestable = match (&self.realm, anchor) {
            (Some(realm), Some(anchor)) => Ok((realm, anchor)),
            (Some(_), None) => Err(Unattested::NoRootOfTrust),
            (None, _) => Err(Unattested::OrdinaryVm),
        };
        let peer = self.attest(&mut stream, anchor, attached, &owner_key, patience)?;
        let key = peer.key;
        let approver = attestable.ok().zip(owner);
        let approval = approver.map(|((realm, _), owner)| owner.approve(&padded(&realm.rim)));

        // The host of an ordinary VM could take the owner's signature to a realm.
        let owner = owner.filter(|_| self.realm.is_some());
        let sign = owner.map(|owner| |statement: &[u8]| owner.sign(statement));
        let signer = sign.as_ref().map(|sign| Signer { key: owner_key, sign, approval });
        let refused = match caller {
            Caller::Owner(..) => "the agent did not accept its owner",
            Caller::Visitor(_) => "the agent did not run the image's command",
        };
        let open = |_: &mut _| peer.open(signer, purpose);
        let (reader, writer) = within(patience, &mut stream, open).context(refused)?;
        let unattested = match attestable {
            Ok((_, anchor)) if !anchor.secure_boot() => Some(Unattested::SecureBootOff),
            Ok(_) if attached.debugger.is_some() => Some(Unattested::Debugged),
            Ok(_) => attached.trace.is_some().then_some(Unattested::Traced),
            Err(cause) => Some(cause),
        };
        self.key = Some(key);
        Ok(Agent { reader: Box::new(reader), writer: Box::new(writer), unattested })
    }

    /// The first half of [`Self::open`]: makes the handshake, and checks who has answered.
    pub fn attest(
        &self,
        stream: &mut UnixStream,
        anchor: Option<&Anchor>,
        attached: &Attached,
        owner: &OwnerKey,
        patience: Duration,
    ) -> Result<Peer<UnixStream, UnixStream>> {
        let attestable = self.realm.as_ref().zip(anchor);
        let challenge = attestable.map(|(realm, _)| realm.challenge);
        let (reader, writer) = (stream.try_clone()?, stream.try_clone()?);
        let peer = within(patience, stream, |_| greet(reader, writer, challenge))
            .context("cannot open the owner's channel")?;

        let is_known = self.key == Some(peer.key);
        if let Some((realm, anchor)) = attestable {
            let check = |token: &Vec<u8>| {
                let token = Token::parse(token)?;
                let marked = challenge_after_move(&realm.challenge);
                let has_moved = is_known && token.unverified_claims().realm.challenge == marked;
                let challenge = if has_moved { marked } else { realm.challenge };
                let claims = realm.verify(token, challenge, anchor, attached, owner)?;
                // Its first token has vouched for its key, and commands may have extended the REM.
                ensure!(
                    has_moved || vouches_for(&claims, &peer.key),
                    "the channel key check failed: the token is genuine, but whoever sent it is not the realm's agent"
                );
                Ok(())
            };
            let token = peer.token.as_ref().map_err(|reason| anyhow!("it gave no token: {reason}"));
            token
                .and_then(check)
                .context("the guest failed attestation, so it was sent no command")?;
        }
        ensure!(
            is_known || self.key.is_none(),
            "what answered is not the guest that was started but another like it, so it was sent no command"
        );
        Ok(peer)
    }
}

impl KnownRealm {
    fn verify(
        &self,
        token: Token,
        challenge: Challenge,
        anchor: &Anchor,
        attached: &Attached,
        owner: &OwnerKey,
    ) -> Result<RealmClaims> {
        let mut expected = Expected::new(challenge);
        expected.measurement = Some(self.rim.clone());
        expected.owner = Some(personalization(owner));
        expected.allow_debug = !anchor.secure_boot();
        expected.allow_traced = attached.trace.is_some();
        expected.allow_debugger = attached.debugger.is_some();
        let anchors = Anchors::from_sec1(anchor.public_key())?;
        Ok(token.verify(&anchors, &expected)?.realm)
    }
}

/// Any program in a realm can get a token, but only the first could put its key into a zero REM.
fn vouches_for(realm: &RealmClaims, key: &AgentKey) -> bool {
    realm.extensible_measurements[KEY_REM] == key_rem(realm.hash, key)
}

fn key_rem(hash: HashAlgorithm, key: &AgentKey) -> Vec<u8> {
    let mut rem = Measurement::default();
    rem.extend_rem(hash, &key_statement(key));
    rem.as_bytes()[..hash.digest_size()].to_vec()
}

fn padded(digest: &[u8]) -> Measurement {
    let mut measurement = Measurement::default();
    measurement.as_mut_bytes().iter_mut().zip(digest).for_each(|(to, from)| *to = *from);
    measurement
}

/// Whether the stream just ended, as it does when the guest has. A refusal is never to be
/// replaced by the host's story of the guest's end.
pub(crate) fn was_cut(error: &Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(wire::has_gone)
}
