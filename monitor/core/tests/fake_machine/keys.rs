//! Who gets a sealing key or a session's key. The fake machine's key for a context is that context.

use ed25519_dalek::Signer;
use redoubt_abi::call::Status;
use redoubt_abi::measurement::Measurement;
use redoubt_abi::movable::{AGAIN, ERROR_TICKET_SPENT};
use redoubt_abi::rsi::ERROR_STATE;
use redoubt_abi::session::Session;
use redoubt_abi::ultra::host::Client;
use redoubt_abi::ultra::realm::{CONSENT, SEALING_KEY, SESSION_KEY};
use redoubt_abi::ultra::{Approval, ERROR_INPUT, ERROR_NOT_APPROVED};
use redoubt_abi::{Ipa, rsi};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use crate::guest::Guest;
use crate::harness::Host;
use crate::site::{OWNER, STRANGER, key, rpv};

fn ask(guest: &Guest, function: u32, arguments: &[u64]) -> Result<[u8; 32], Status> {
    guest.call(function, arguments).map(|results| *results.as_bytes().first_chunk().unwrap())
}

#[test]
fn the_owners_key_takes_the_owners_approval_of_this_very_realm() {
    let host = Host::new();
    let guest = Guest::running_with(&host, |params| params.rpv = rpv(OWNER));
    let (rim, label) = (guest.measurement(0), [1, 2, 3, 4]);
    let approval = |who, rim| Approval {
        owner: key(who).verifying_key().to_bytes(),
        signature: key(who).sign(&Approval::message(rim)).to_bytes(),
        reserved: [0; 32],
    };
    let key_with = |flags, approval: Approval| {
        guest.store(Ipa(128), &approval);
        ask(&guest, SEALING_KEY, &[&[flags, 128], &label[..]].concat())
    };
    let context = |flags: u64, rim: Measurement| {
        Sha256::digest([flags.as_bytes(), &rpv(OWNER), rim.as_bytes(), label.as_bytes()].concat())
    };

    let (good, other) = (approval(OWNER, &rim), Measurement([1; 8]));
    assert_eq!(key_with(0, approval(STRANGER, &rim)), Err(ERROR_NOT_APPROVED));
    assert_eq!(key_with(0, approval(OWNER, &other)), Err(ERROR_NOT_APPROVED));
    assert_eq!(key_with(0, Approval { reserved: [1; 32], ..good.clone() }), Err(ERROR_INPUT));
    assert_eq!(key_with(2, good.clone()), Err(ERROR_INPUT));
    assert_eq!(key_with(0, good), Ok(context(0, Measurement::default()).into()));
    assert_eq!(key_with(1, approval(STRANGER, &other)), Ok(context(1, rim).into()));
}

#[test]
fn a_session_gives_its_key_once_and_an_interrupt_spends_nothing() {
    let (host, peer) = (Host::new(), [7_u64; 6]);
    let session = Session::new(host.ticket_issue().ok().unwrap(), [9; 32]);
    let [first, second] = [(); 2]
        .map(|()| Guest::running_with(&host, |params| params.rpv = session.personalization()));
    assert_eq!(ask(&Guest::running(&host), SESSION_KEY, &peer), Err(ERROR_STATE));

    host.cpu.interruptions.set(1);
    assert_eq!(ask(&first, SESSION_KEY, &peer), Err(AGAIN));
    let key = session.key(peer.as_bytes().try_into().unwrap(), &first.measurement(0));
    assert_eq!(ask(&first, SESSION_KEY, &peer), Ok(*key));
    assert_eq!(ask(&second, SESSION_KEY, &peer), Err(ERROR_TICKET_SPENT));
}

#[test]
fn consent_is_measured_once_and_comes_too_late_after_a_key_or_a_token() {
    let host = Host::new();
    for function in [SEALING_KEY, rsi::ATTESTATION_TOKEN_INIT] {
        let [early, late] = [(); 2].map(|()| Guest::running(&host));
        early.call(CONSENT, &[]).unwrap();
        let rem = early.measurement(4);
        let consents = [early, late].map(|guest| {
            guest.call(function, &[1]).unwrap();
            (guest.reply(CONSENT, &[]).0, host.consent_read(guest.rd).results, guest.measurement(4))
        });
        assert_ne!(rem, Measurement::default());
        assert_eq!(consents, [(Status::SUCCESS, 1, rem), (ERROR_STATE, 0, Measurement::default())]);
    }
}
