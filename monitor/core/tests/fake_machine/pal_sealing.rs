//! A PAL's sealed data and its fresh state. The fake machine's key for a context is that context.

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use redoubt_abi::call::Status;
use redoubt_abi::pal::{self, ERROR_NO_SLOT, ERROR_NOT_SEALED_HERE, ERROR_STALE, STATE_SLOTS};
use redoubt_abi::rsi::{ERROR_INPUT, ERROR_STATE};
use redoubt_abi::ultra::host::Client;
use redoubt_hal::granule::Bytes;
use sha2::{Digest, Sha256};
use zerocopy::transmute;

use crate::harness::Host;
use crate::loaded_pal::{HEADER, LoadedPal, WORK_PAGE, file};

const ANY: u64 = 0;
const FRESH: u64 = 1;
const MOST: u64 = 4032;

/// Seals `size` times this `byte`.
fn seal(pal: &LoadedPal, byte: u8, size: u64, flags: u64) -> Result<Bytes, Status> {
    pal.work(|page| page.fill(byte));
    pal.call(pal::SEAL, &[WORK_PAGE.0, size, flags]).map(|_| pal.work(|page| *page))
}

/// The first byte, and the size. A refusal must leave the page as it was.
fn unseal(pal: &LoadedPal, sealed: &Bytes, flags: u64) -> Result<(u8, u64), Status> {
    pal.work(|page| *page = *sealed);
    let (reply, page) = (pal.call(pal::UNSEAL, &[WORK_PAGE.0, flags]), pal.work(|page| *page));
    assert!(reply.is_ok() || page == *sealed);
    reply.map(|[size, ..]| (page[64], size))
}

fn commit(pal: &LoadedPal) -> Result<(), Status> {
    pal.call(pal::COMMIT, &[]).map(drop)
}

/// One launch of the PAL with this `code`.
fn launch<R>(host: &Host, code: u64, steps: impl FnOnce(&LoadedPal) -> R) -> R {
    let pal = LoadedPal::new(host, code);
    let result = steps(&pal);
    pal.end();
    result
}

#[test]
fn sealed_data_has_its_documented_form() {
    let host = Host::new();
    let [mut sealed, again] =
        launch(&host, 0, |pal| [(); 2].map(|()| seal(pal, 7, 3, ANY).unwrap()));
    assert_ne!(sealed[16..32], again[16..32]);
    assert_eq!(
        (&sealed[..16], &sealed[32..48]),
        (&b"RDBTPALS\x01\0\0\0\x03\0\0\0"[..], &[0; 16][..])
    );

    let hash = |head: &[u8], tail: &[u8]| Sha256::digest([head, tail].concat());
    let own = hash(b"redoubt: PAL's sealing key, v1", &pal::identity(&file(&HEADER, 0)));
    let cipher = Aes256Gcm::new(&hash(&own, &sealed[16..32]));
    let (header, text) = sealed[..67].split_at_mut(64);
    let (associated, tag) = header.split_last_chunk::<16>().unwrap();
    cipher.decrypt_inout_detached(&[0; 12].into(), associated, text.into(), tag.into()).unwrap();
    assert_eq!(text, [7; 3]);
}

#[test]
fn it_opens_only_unchanged_for_the_same_pal_and_with_the_same_flags() {
    let host = Host::new();
    let sealed = launch(&host, 0, |pal| {
        assert_eq!([seal(pal, 7, MOST + 1, ANY), seal(pal, 7, 1, 2)], [Err(ERROR_INPUT); 2]);
        seal(pal, 7, MOST, ANY).unwrap()
    });
    assert_eq!(launch(&host, 1, |pal| unseal(pal, &sealed, ANY)), Err(ERROR_NOT_SEALED_HERE));
    launch(&host, 0, |pal| {
        assert_eq!(unseal(pal, &sealed, FRESH), Err(ERROR_NOT_SEALED_HERE));
        for at in [0, 8, 12, 15, 16, 32, 48, 64, 4095] {
            let mut changed = sealed;
            changed[at] ^= 1;
            assert_eq!(unseal(pal, &changed, ANY), Err(ERROR_NOT_SEALED_HERE), "{at}");
        }
        assert_eq!(unseal(pal, &sealed, ANY), Ok((7, MOST)));
    });
}

#[test]
fn of_two_states_that_follow_the_same_one_only_the_first_to_be_used_ever_opens() {
    let host = Host::new();
    let open = |state| launch(&host, 0, |pal| unseal(pal, state, FRESH));
    let first = launch(&host, 0, |pal| {
        assert_eq!(commit(pal), Err(ERROR_STATE));
        let first = seal(pal, 1, 8, FRESH).unwrap();
        assert_eq!([commit(pal), commit(pal)], [Ok(()), Err(ERROR_STATE)]);
        first
    });
    // Both runs end before their commit.
    let [second, fork] = [2, 3].map(|byte| {
        launch(&host, 0, |pal| {
            assert_eq!(unseal(pal, &first, FRESH), Ok((1, 8)));
            seal(pal, byte, 8, FRESH).unwrap()
        })
    });
    let stale = Err(ERROR_STALE);
    assert_eq!([&second, &second, &first, &fork].map(open), [Ok((2, 8)), Ok((2, 8)), stale, stale]);

    let third = launch(&host, 0, |pal| {
        let third = seal(pal, 4, 8, FRESH).unwrap();
        commit(pal).unwrap();
        third
    });
    assert_eq!([&second, &third].map(open), [stale, Ok((4, 8))]);
    host.pal_state_forget(transmute!(pal::identity(&file(&HEADER, 0)))).ok().unwrap();
    assert_eq!(open(&third), stale);
}

#[test]
fn with_all_slots_taken_a_new_pal_has_no_fresh_state_until_one_is_forgotten() {
    let host = Host::new();
    let refusal = |code| launch(&host, code, |pal| seal(pal, 0, 8, FRESH).err());
    (0..STATE_SLOTS).for_each(|code| assert_eq!(refusal(code), None));
    assert_eq!([refusal(1000), refusal(5)], [Some(ERROR_NO_SLOT), None]);

    let identity = |code| transmute!(pal::identity(&file(&HEADER, code)));
    assert_eq!(host.pal_state_owner(STATE_SLOTS).status, ERROR_INPUT);
    assert_eq!(host.pal_state_forget(identity(1000)).status, ERROR_INPUT);
    host.pal_state_forget(identity(5)).ok().unwrap();
    assert_eq!(host.pal_state_forget([0; 4]).status, ERROR_INPUT);
    assert_eq!(refusal(1000), None);
    assert_eq!(host.pal_state_owner(5).ok(), Ok(identity(1000)));
}
