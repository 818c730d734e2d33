//! The TPM is the host's too, and every message between it and the monitor passes the host.

#[allow(dead_code, reason = "the tests of `redoubt-tpm` use the rest")]
#[path = "../../../../monitor/tpm/tests/swtpm/message.rs"]
mod message;

use redoubt_abi::boot::digest;
use redoubt_abi::esm::{Failure, StorageKey};
use redoubt_identity::Owner;
use redoubt_image::Image;

use self::message::{BAD_AUTH, ENDORSEMENT, OWNER, POLICY_FAIL, SUCCESS, code, handle, step};
use super::tap::Tap;
use super::{IMAGE, SECRET, holds};
use crate::sandbox::Outcome;

const EVICT_CONTROL: u32 = 0x120;
const CLEAR: u32 = 0x126;
const CREATE_PRIMARY: u32 = 0x131;
const ECDH_KEY_GEN: u32 = 0x163;
const READ_PUBLIC: u32 = 0x173;
const PLATFORM: u32 = 0x4000_000c;

/// Lets the image open. Returns the monitor's commands, each with its response.
fn watch(tap: &Tap) -> Vec<[Vec<u8>; 2]> {
    let mut seen = Vec::new();
    let outcome = tap.run(|step, command| {
        seen.push([command.to_vec(), tap.ask(command)]);
        seen[step][1].clone()
    });
    assert_eq!(outcome.success(), SECRET);
    seen
}

#[track_caller]
fn assert_caught(outcome: Outcome) {
    outcome.fails_naming(&[Failure::TpmTampered.text()]);
    assert!(outcome.stdout.is_empty() && !holds(&outcome.stderr, SECRET), "{outcome}");
}

#[test]
fn a_host_that_alters_replays_or_answers_tpm_messages_or_swaps_the_key_gets_no_secret() {
    let tap = Tap::new();
    let old = watch(&tap);
    let honest_but = |at, answer: &dyn Fn(&[u8]) -> Vec<u8>| {
        tap.run(|step, command| if step == at { answer(command) } else { tap.ask(command) })
    };
    let flip = |message: &[u8], at: usize| {
        let mut message = message.to_vec();
        message[at] ^= 1;
        message
    };

    // A byte of the lockbox on its way in, and of the encrypted seed on its way out.
    assert_caught(honest_but(step::IMPORT, &|command| tap.ask(&flip(command, 200))));
    assert_caught(honest_but(step::UNSEAL, &|command| flip(&tap.ask(command), 20)));

    assert_caught(tap.run(|step, _| old[step][1].clone()));
    assert_caught(honest_but(step::UNSEAL, &|_| old[step::UNSEAL][1].clone()));

    assert_caught(honest_but(step::POLICY_PCR, &|_| SUCCESS.to_vec()));
    let own_session = |_: &[u8]| tap.ask(&message::start_unsalted_policy_session());
    assert_caught(honest_but(step::START_POLICY_SESSION, &own_session));

    // The host's own key can recover a salt, so the sessions start.
    let (mut own_key, mut steps) = (None, 0);
    assert_caught(tap.run(|_, command| {
        let template = StorageKey { x: [0; 32], y: [0; 32] }.public_area();
        let create = || handle(&tap.ask(&message::create_primary(ENDORSEMENT, &[], &template)));
        let own_key = own_key.get_or_insert_with(create).to_be_bytes();
        steps += 1;
        tap.ask(&[&command[..10], &own_key, &command[14..]].concat())
    }));
    assert_eq!(steps, step::IMPORT + 1);
}

/// The secrets that only the firmware's commands show, before the host runs.
struct Secrets {
    owner_password: Vec<u8>,
    key_password: Vec<u8>,
    template: Vec<u8>,
    shared_point: Vec<u8>,
    salt: [u8; 32],
}

impl Secrets {
    /// Also returns all the traffic from then on.
    fn of(tap: &Tap, key: &StorageKey) -> (Self, Vec<u8>) {
        let traffic = tap.traffic();
        let find = |wanted| traffic.iter().position(|message| code(message) == wanted).unwrap();
        let (create, last) = (&traffic[find(CREATE_PRIMARY)], find(ECDH_KEY_GEN) + 1);
        let (shared_point, public_point) = (&traffic[last][14..46], &traffic[last][84..116]);
        let secrets = Self {
            owner_password: create[27..59].to_vec(),
            key_password: create[63..95].to_vec(),
            template: create[99..][..StorageKey::PUBLIC_AREA_SIZE].to_vec(),
            shared_point: shared_point.to_vec(),
            salt: digest(
                &[&[0, 0, 0, 1], shared_point, b"SECRET\0", public_point, &key.x].concat(),
            ),
        };
        (secrets, traffic[last + 1..].concat())
    }
}

#[test]
fn root_with_the_same_tpm_and_pcr_6_opens_nothing_and_sees_no_secret_in_the_traffic() {
    let tap = Tap::new();
    let seen = watch(&tap);
    let public = tap.ask(&message::command(READ_PUBLIC, &[StorageKey::HANDLE], &[], &[]));
    let key = StorageKey::from_public_area(&public[12..][..StorageKey::PUBLIC_AREA_SIZE]).unwrap();
    let owner = Owner::open(Some(&tap.sandbox.path("redoubt/owner.key"))).unwrap();
    let seed = *Image::read(&tap.sandbox.path(IMAGE)).unwrap().seed(&owner).unwrap();
    let (secrets, traffic) = Secrets::of(&tap, &key);
    let Secrets { owner_password, key_password, template, shared_point, salt } = &secrets;
    for secret in [&seed[..], owner_password, key_password, shared_point, salt, SECRET.as_bytes()] {
        assert!(secret.chunks_exact(8).all(|part| !holds(&traffic, part)));
    }

    // The monitor has even left the lockbox loaded.
    let unseal = |key_password: &[u8]| {
        let session = handle(&tap.ask(&message::start_unsalted_policy_session()));
        assert_eq!(code(&tap.ask(&message::policy_pcr(session))), 0);
        let authorized = code(&tap.ask(&message::policy_secret(session, key_password)));
        (authorized, code(&tap.ask(&message::unseal(handle(&seen[step::LOAD][1]), session))))
    };
    assert_eq!(unseal(&[]), (BAD_AUTH, POLICY_FAIL));

    let unauthorized = |command, handles: &[u32], parameters: &[u8]| {
        code(&tap.ask(&message::command(command, handles, &message::password(&[]), parameters)))
    };
    let persistent = StorageKey::HANDLE;
    assert_eq!(unauthorized(CLEAR, &[PLATFORM], &[]), BAD_AUTH);
    assert_eq!(
        unauthorized(EVICT_CONTROL, &[OWNER, persistent], &persistent.to_be_bytes()),
        BAD_AUTH
    );
    let create = |password: &[u8]| tap.ask(&message::create_primary(OWNER, password, template));
    assert_eq!(code(&create(&[])), BAD_AUTH);

    // The controls: with the firmware's secrets all that works, and the search finds a seed.
    assert_eq!(unseal(key_password), (0, 0));
    assert!(holds(&Secrets::of(&tap, &key).1, seed));
    assert_eq!(message::created_key(&create(owner_password)), key);
}
