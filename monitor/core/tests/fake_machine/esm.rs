//! The `ESM` call: what it checks, how much it does at once, and what it keeps.

use std::thread;

use ed25519_dalek::SigningKey;
use redoubt_abi::call::Status;
use redoubt_abi::esm::{ASK_TPM, Extent, Failure, Header, INCOMPLETE, Keys, Lockbox, MAX_PAGES};
use redoubt_abi::rmi::Client;
use redoubt_abi::ultra::ERROR_INPUT;
use zerocopy::{FromZeros, IntoBytes};

use crate::harness::{Host, PAGE, UNPROTECTED};
use crate::sealed_realm::{EXTENTS, MESSAGE, OPERAND, PAGES, SEED, SealedRealm, UNBACKED};
use crate::sealed_realm::{host_with, owner};
use crate::swtpm::machine::Machine;

fn attacker() -> SigningKey {
    SigningKey::from_bytes(&[6; 32])
}

/// Requires that `failure` ends a realm's attempt for good, with nothing decrypted.
#[track_caller]
fn assert_fails(realm: &mut SealedRealm, failure: Failure) {
    assert_eq!(Failure::from_status(realm.finish()), Some(failure));
    realm.sign(&owner());
    assert_eq!((realm.step(), realm.open_pages()), (failure.status(), 0));
}

#[test]
fn an_image_opens_once_in_bounded_steps_whichever_rec_makes_each() {
    let tpm = Machine::new();
    let host = host_with(&tpm);
    let mut realm = SealedRealm::new(&host, &tpm, 1);
    realm.unlock();
    assert!(realm.with_page(OPERAND, |page| *page == [0; _]));
    for pages in [0, 16, 32, 48] {
        assert_eq!((realm.open_pages(), realm.step()), (pages, INCOMPLETE));
    }
    assert_eq!((realm.step(), realm.open_pages()), (Status::SUCCESS, PAGES));
    realm.load();
    assert_eq!((realm.step(), realm.open_pages()), (Failure::AlreadyOpen.status(), PAGES));
}

#[test]
fn recs_that_race_decrypt_each_page_once_and_one_of_them_succeeds() {
    let tpm = Machine::new();
    let host = host_with(&tpm);
    let mut realm = SealedRealm::new(&host, &tpm, 1);
    realm.unlock();
    let threads = realm.recs.map(|rec| {
        let (machine, shared) = (host.machine.clone(), host.shared.clone());
        thread::spawn(move || {
            let host = Host::on(machine, shared);
            let statuses = (0..10).map(|_| rec.esm(&host, MESSAGE, 0).unwrap().0);
            statuses.filter(|&status| status != Failure::AlreadyOpen.status()).collect::<Vec<_>>()
        })
    });
    let mut statuses = threads.map(|thread| thread.join().unwrap()).concat();
    statuses.retain(|&status| status != INCOMPLETE);
    assert_eq!((statuses, realm.open_pages()), (vec![Status::SUCCESS], PAGES));
}

#[test]
fn the_descriptor_keeps_no_secret_once_the_call_has_ended() {
    let tpm = Machine::new();
    let host = host_with(&tpm);
    for (vmid, succeeds) in [(1, true), (2, false)] {
        let mut realm = SealedRealm::new(&host, &tpm, vmid);
        let key = *Keys::derive(&SEED, &realm.operand.header).pages;
        let secrets = [key, SEED, tpm.access.password, tpm.access.salt];
        let kept = |realm: &SealedRealm| {
            secrets.map(|secret| realm.descriptor().windows(32).any(|bytes| bytes == secret))
        };
        realm.unlock();
        assert_eq!(kept(&realm), [true, false, false, false]);
        realm.with_page(EXTENTS[0].0, |page| page[4095] ^= u8::from(!succeeds));
        let expected = if succeeds { Status::SUCCESS } else { Failure::Ciphertext.status() };
        assert_eq!((realm.finish(), kept(&realm)), (expected, [false; 4]));
    }
}

#[test]
fn the_keys_of_the_tpms_sessions_are_wiped_however_the_talk_ends() {
    // Each has a handle, a key and a nonce. They follow the lockbox and the monitor's own nonce.
    let sessions = |realm: &SealedRealm| {
        let (descriptor, lockbox) = (realm.descriptor(), realm.operand.lockbox.as_bytes());
        let start = descriptor.windows(lockbox.len()).position(|bytes| bytes == lockbox).unwrap();
        let sessions = descriptor[start + lockbox.len() + 32..].as_chunks::<68>().0;
        [0, 1].map(|index| sessions[index][4..36] != [0; 32])
    };
    let tpm = Machine::new();
    let host = host_with(&tpm);
    let mut opened = SealedRealm::new(&host, &tpm, 1);
    opened.unlock();
    assert_eq!(sessions(&opened), [false; 2]);

    let mut cut_short = SealedRealm::new(&host, &tpm, 2);
    (0..4).for_each(|_| _ = cut_short.step());
    assert_eq!(sessions(&cut_short), [true; 2]);
    assert_eq!(cut_short.recs[0].esm(&host, MESSAGE, 0).unwrap().0, Failure::TpmSilent.status());
    assert_eq!(sessions(&cut_short), [false; 2]);
}

#[test]
fn a_realm_that_stops_at_any_step_holds_no_other_up() {
    let tpm = Machine::new();
    let host = host_with(&tpm);
    for (vmid, steps) in [(1, 1), (3, 4), (5, 8), (7, 10)] {
        let mut abandoned = SealedRealm::new(&host, &tpm, vmid);
        (0..steps).for_each(|_| assert!([INCOMPLETE, ASK_TPM].contains(&abandoned.step())));
        assert_eq!(SealedRealm::new(&host, &tpm, vmid + 1).finish(), Status::SUCCESS);
    }
}

#[test]
fn a_call_with_a_bad_argument_or_a_missing_page_changes_nothing() {
    let tpm = Machine::new();
    let host = host_with(&tpm);
    let mut realm = SealedRealm::new(&host, &tpm, 1);
    let rec = realm.recs[0];
    assert_eq!(realm.step(), INCOMPLETE);
    for _ in 0..8 {
        let before = realm.descriptor();
        for message in [MESSAGE + 8, UNPROTECTED, UNBACKED + PAGE] {
            assert_eq!(rec.esm(&host, message, 0), Some((ERROR_INPUT, 0)));
        }
        assert_eq!(rec.esm(&host, UNBACKED, 0), None);
        assert!(realm.descriptor() == before);
        realm.step();
    }
    assert_eq!(rec.esm(&host, MESSAGE, 10), Some((ERROR_INPUT, 0)), "no response is due");
    assert_eq!((realm.finish(), realm.open_pages()), (Status::SUCCESS, PAGES));
}

#[test]
fn a_page_that_the_host_takes_away_stops_the_call_whatever_it_puts_there() {
    let tpm = Machine::new();
    let host = host_with(&tpm);
    let mut realm = SealedRealm::new(&host, &tpm, 1);
    realm.unlock();
    let (data, _) = host.data_destroy(realm.rd, EXTENTS[1].0).ok().unwrap();
    host.data_create_unknown(realm.rd, data, EXTENTS[1].0).ok().unwrap();
    (0..2).for_each(|_| assert_eq!(realm.recs[0].esm(&host, MESSAGE, 0), None));
    assert_eq!(realm.open_pages(), EXTENTS[0].1);
}

#[test]
fn a_response_that_is_missing_or_beyond_the_limit_ends_the_call() {
    let tpm = Machine::new();
    let host = host_with(&tpm);
    let cases = [(0, Failure::TpmSilent), (1025, Failure::TpmTampered), (!0, Failure::TpmTampered)];
    for (vmid, (size, failure)) in (1..).zip(cases) {
        let mut realm = SealedRealm::new(&host, &tpm, vmid);
        assert_eq!([realm.step(), realm.step()], [INCOMPLETE, ASK_TPM]);
        realm.recs[0].esm(&host, MESSAGE, size);
        assert_fails(&mut realm, failure);
    }
}

#[test]
fn a_changed_byte_in_the_operand_is_refused_with_its_cause() {
    let tpm = Machine::new();
    for (at, failure) in [
        (0, Failure::MalformedOperand),
        (8, Failure::Unsupported),
        (15, Failure::Unsupported),
        (16, Failure::Signature),
        (48, Failure::Signature),
        (80, Failure::Signature),
        (175, Failure::Signature),
        (180, Failure::Signature),
        (188, Failure::Signature),
        (247, Failure::MalformedOperand),
        (271, Failure::MalformedOperand),
        (272, Failure::Signature),
        (336, Failure::DamagedLockbox),
        (800, Failure::DamagedLockbox),
        (4095, Failure::MalformedOperand),
    ] {
        let host = host_with(&tpm);
        let mut realm = SealedRealm::new(&host, &tpm, 1);
        realm.with_page(OPERAND, |page| page[at] ^= 1);
        assert_fails(&mut realm, failure);
    }
}

#[test]
fn the_signer_must_own_the_realm_and_have_signed_its_measurement() {
    let tpm = Machine::new();
    let host = host_with(&tpm);
    assert_fails(&mut SealedRealm::started_by(&attacker(), &host, &tpm, 1), Failure::NotOwner);
    let mut realm = SealedRealm::new(&host, &tpm, 2);
    realm.sign(&attacker());
    assert_fails(&mut realm, Failure::NotOwner);
    for (vmid, at) in [(3, 0), (4, 63)] {
        let mut realm = SealedRealm::new(&host, &tpm, vmid);
        realm.operand.header.rim[at] ^= 1;
        realm.sign(&owner());
        assert_fails(&mut realm, Failure::Measurement);
    }
}

#[test]
fn an_image_that_requires_encrypted_memory_opens_only_with_the_engine() {
    let tpm = Machine::new();
    let host = host_with(&tpm);
    let demanding = |vmid| {
        let mut realm = SealedRealm::new(&host, &tpm, vmid);
        realm.operand.header.requires = Header::ENCRYPTED_MEMORY.into();
        realm.sign(&owner());
        realm
    };
    assert_fails(&mut demanding(1), Failure::MemoryInClear);
    host.machine.engine.get_or_init(Default::default);
    assert_eq!(demanding(2).finish(), Status::SUCCESS);
}

#[test]
fn an_attacker_who_signs_the_victims_ciphertext_and_lockbox_as_their_own_gets_nothing() {
    let tpm = Machine::new();
    let host = host_with(&tpm);
    let mut realm = SealedRealm::started_by(&attacker(), &host, &tpm, 1);
    realm.sign(&attacker());
    assert_fails(&mut realm, Failure::OtherImage);

    // Not even with the right seed check, which they could only guess.
    let mut realm = SealedRealm::started_by(&attacker(), &host, &tpm, 2);
    realm.sign(&attacker());
    realm.operand.header.seed_check = Keys::derive(&SEED, &realm.operand.header).seed_check;
    realm.sign(&attacker());
    assert_fails(&mut realm, Failure::Ciphertext);
}

#[test]
fn only_a_lockbox_with_the_images_seed_for_this_machine_opens_it() {
    let (tpm, other) = (Machine::new(), Machine::new());
    let host = host_with(&tpm);
    let cases = [
        (Lockbox::new_zeroed(), Failure::NoLockbox),
        (other.lockbox(&SEED, &[tpm.pcr_6()]), Failure::OtherMachine),
        (tpm.lockbox(&SEED, &[[0; 32]]), Failure::Pcr),
        (tpm.lockbox(&[0; 32], &[tpm.pcr_6()]), Failure::OtherImage),
    ];
    for (vmid, (lockbox, failure)) in (1..).zip(cases) {
        let mut realm = SealedRealm::new(&host, &tpm, vmid);
        realm.operand.lockbox = lockbox;
        realm.load();
        assert_fails(&mut realm, failure);
    }
    assert_fails(&mut SealedRealm::new(&Host::new(), &tpm, 1), Failure::NoRootOfTrust);
}

#[test]
fn an_owner_who_signs_impossible_addresses_harms_nobody() {
    fn extent(address: u64, pages: u64) -> Extent {
        Extent { address: address.into(), pages: pages.into() }
    }
    let tpm = Machine::new();
    let changes: [fn(&mut Header); _] = [
        |header| header.extents[0] = extent(UNPROTECTED.0, 1),
        |header| header.extents[0] = extent(400 * PAGE, 1),
        |header| header.extents[0] = extent(1 << 63, 1),
        |header| header.extents[0] = extent(PAGE.wrapping_neg(), 2),
        |header| header.extents[0] = extent(100 * PAGE + 16, 1),
        |header| header.extents[0] = extent(1 << 30, MAX_PAGES),
        |header| header.extents[3] = extent(1 << 30, u64::MAX),
        |header| header.extents[3] = header.extents[0],
        |header| header.tags = header.extents[1].address,
        |header| header.tags = UNPROTECTED.0.into(),
        |header| header.tags.as_mut_bytes().fill(0xff),
    ];
    for change in changes {
        let host = host_with(&tpm);
        let mut realm = SealedRealm::new(&host, &tpm, 1);
        change(&mut realm.operand.header);
        realm.sign(&owner());
        assert_fails(&mut realm, Failure::MalformedOperand);
    }
}
