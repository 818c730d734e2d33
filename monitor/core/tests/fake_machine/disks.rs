//! Disks' ciphertext and stored keys, which only a machine whose keys are known can show, and the
//! shared pages that sectors pass through.

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use redoubt_abi::call::Status;
use redoubt_abi::movable::disk::{Pages, WrappedKey};
use redoubt_abi::movable::{ERROR_NO_CONSENT, ERROR_NOT_AUTHENTIC};
use redoubt_abi::rmi::{Client as _, ERROR_INPUT, RealmFlags};
use redoubt_abi::ultra::realm::{
    CONSENT, DISK_DECRYPT, DISK_ENCRYPT, DISK_KEY_CREATE, DISK_KEY_LOAD, DISK_KEY_STORE,
    SEALING_KEY,
};
use redoubt_abi::{Ipa, Pa};
use redoubt_hal::granule::Bytes;
use sha2::{Digest, Sha256};
use zerocopy::{FromZeros, IntoBytes};

use crate::guest::{Guest, UNBACKED};
use crate::harness::{Host, PAGE, UNPROTECTED, granule};

/// From OpenSSL: the SHA-256 of bytes that count modulo 251, under AES-256-XTS with the key 0, 1, 2
/// and so on, as these sectors.
const VECTORS: [(u64, &str); 2] = [
    (0, "40c8ec4fc33219d187b0597ab44c8fd3ec397df1c6714eee3853f98c3a42d009"),
    (0x0102_0304_0506_0708, "fc2dcc1a75385009a92c5a668d15b7a34c9737b835d5306a1b3aa851d4ea1523"),
];

const KEY: u64 = 128;
const BATCH: u64 = 256;
const PLAINTEXT: Ipa = Ipa(PAGE);
const SPARE: Ipa = Ipa(2 * PAGE);
const THIS_GUEST: u64 = 1;
const LABEL: [u64; 4] = [1, 2, 3, 4];
const STORED_KEYS: &[u8] = b"redoubt: stores a disk's key, v1";

// Attributes of a shared page.
const READ_ONLY: u64 = 0b0101_1000;
const WRITE_ONLY: u64 = 0b1001_1000;
const READ_WRITE: u64 = 0b1101_1000;

/// The host's page at the shared address with this index.
fn page(index: u64) -> Pa {
    granule(1024 + index)
}

fn shared(index: u64) -> Ipa {
    UNPROTECTED + index * PAGE
}

fn share(guest: &Guest, index: u64, attributes: u64) {
    guest.add_tables(shared(index));
    let descriptor = page(index).0 | attributes;
    guest.host.rtt_map_unprotected(guest.rd, shared(index), 3, descriptor).ok().unwrap();
}

/// What wraps a stored key, as `docs/monitor-disks.md` says. The fake machine's key for a context is
/// that context.
fn wrapper(guest: &Guest, purpose: &[u8]) -> [u8; 32] {
    let rim = guest.measurement(0);
    let parts = [purpose, THIS_GUEST.as_bytes(), &[0; 64], rim.as_bytes(), LABEL.as_bytes()];
    parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize().into()
}

/// A consenting realm with the plaintext of the vectors, and their key stored for this `purpose`.
fn with_stored_key<'a>(host: &'a Host, purpose: &[u8]) -> Guest<'a> {
    let (guest, mut key) = (Guest::running(host), WrappedKey::new_zeroed());
    (key.ciphertext, key.nonce) = (std::array::from_fn(|index| index as u8), [7; 12]);
    let cipher = Aes256Gcm::new(&wrapper(&guest, purpose).into());
    let text = (&mut key.ciphertext[..]).into();
    key.tag = cipher.encrypt_inout_detached(&key.nonce.into(), &[0; 36], text).unwrap().into();
    guest.store(Ipa(KEY), &key);
    guest.store(PLAINTEXT, &std::array::from_fn::<_, 4096, _>(|index| (index % 251) as u8));
    guest.call(CONSENT, &[]).unwrap();
    share(&guest, 0, READ_WRITE);
    guest
}

/// A consenting realm with a new key, and no shared page.
fn with_handle(host: &Host, flags: RealmFlags) -> Guest<'_> {
    let guest = Guest::running_with(host, |params| params.flags = flags);
    assert_eq!(guest.call(DISK_KEY_CREATE, &[KEY]), Err(ERROR_NO_CONSENT));
    guest.call(CONSENT, &[]).unwrap();
    guest.call(DISK_KEY_CREATE, &[KEY]).unwrap();
    guest
}

fn rewrap(guest: &Guest, function: u32, label: [u64; 4]) -> Result<(), Status> {
    guest.call(function, &[&[KEY, THIS_GUEST, 0], &label[..]].concat()).map(drop)
}

/// The arguments for these pairs of a private and a shared page, from this `sector` on.
fn batch(guest: &Guest, sector: u64, pages: &[(Ipa, Ipa)]) -> [u64; 4] {
    for (&(private, shared), at) in pages.iter().zip((BATCH..).step_by(16)) {
        guest.store(Ipa(at), &Pages { private, shared });
    }
    [KEY, BATCH, sector, pages.len() as u64]
}

/// How many sectors the monitor has done.
fn convert(guest: &Guest, function: u32, sector: u64, pages: &[(Ipa, Ipa)]) -> Result<u64, Status> {
    guest.call(function, &batch(guest, sector, pages)).map(|[done, ..]| done)
}

/// The digest of a private page as this `sector`.
fn encrypt(guest: &Guest, private: Ipa, sector: u64) -> Result<String, Status> {
    convert(guest, DISK_ENCRYPT, sector, &[(private, shared(0))])?;
    let digest = Sha256::digest(guest.host.read::<Bytes>(page(0)));
    Ok(digest.iter().map(|byte| format!("{byte:02x}")).collect())
}

#[test]
fn sectors_are_what_openssl_makes_of_them() {
    let host = Host::new();
    let guest = with_stored_key(&host, STORED_KEYS);
    rewrap(&guest, DISK_KEY_LOAD, LABEL).unwrap();
    let [(first, first_digest), (second, second_digest)] = VECTORS;
    assert_eq!(encrypt(&guest, PLAINTEXT, first).unwrap(), first_digest);
    convert(&guest, DISK_DECRYPT, first, &[(SPARE, shared(0))]).unwrap();
    assert_eq!(encrypt(&guest, SPARE, second).unwrap(), second_digest);
}

#[test]
fn a_stored_key_is_no_handle_and_loads_only_with_its_label() {
    let (host, (sector, digest)) = (Host::new(), VECTORS[0]);
    let guest = with_stored_key(&host, STORED_KEYS);
    assert_eq!(encrypt(&guest, PLAINTEXT, sector), Err(ERROR_NOT_AUTHENTIC));
    assert_eq!(rewrap(&guest, DISK_KEY_STORE, LABEL), Err(ERROR_NOT_AUTHENTIC));
    rewrap(&guest, DISK_KEY_LOAD, LABEL).unwrap();
    assert_eq!(rewrap(&guest, DISK_KEY_LOAD, LABEL), Err(ERROR_NOT_AUTHENTIC));

    rewrap(&guest, DISK_KEY_STORE, [9; 4]).unwrap();
    assert_eq!(rewrap(&guest, DISK_KEY_LOAD, LABEL), Err(ERROR_NOT_AUTHENTIC));
    rewrap(&guest, DISK_KEY_LOAD, [9; 4]).unwrap();
    assert_eq!(encrypt(&guest, PLAINTEXT, sector).unwrap(), digest);
}

#[test]
fn the_sealing_key_of_the_same_arguments_wraps_no_disks_key() {
    let host = Host::new();
    let guest = with_stored_key(&host, b"");
    let key = guest.call(SEALING_KEY, &[&[THIS_GUEST, 0], &LABEL[..]].concat()).unwrap();
    assert_eq!(key[..4].as_bytes(), wrapper(&guest, b""));
    assert_eq!(rewrap(&guest, DISK_KEY_LOAD, LABEL), Err(ERROR_NOT_AUTHENTIC));
}

#[test]
fn each_key_is_new_and_its_handle_works_only_in_its_own_realm() {
    let host = Host::new();
    let [guest, other] = [(); 2].map(|()| with_handle(&host, RealmFlags::empty()));
    share(&guest, 0, READ_WRITE);
    let first = encrypt(&guest, SPARE, 0).unwrap();
    guest.call(DISK_KEY_CREATE, &[KEY]).unwrap();
    assert_ne!(encrypt(&guest, SPARE, 0).unwrap(), first);
    guest.store(Ipa(KEY), &other.load::<WrappedKey>(Ipa(KEY)));
    assert_eq!(encrypt(&guest, SPARE, 0), Err(ERROR_NOT_AUTHENTIC));
}

#[test]
fn a_batch_is_of_consecutive_sectors_and_stops_before_one_that_it_cannot_do() {
    let host = Host::new();
    let guest = with_handle(&host, RealmFlags::empty());
    (0..2).for_each(|index| share(&guest, index, READ_WRITE));
    guest.store(PLAINTEXT, &[0x5e_u8; 4096]);
    let pages = [(PLAINTEXT, shared(0)), (PLAINTEXT, shared(1)), (UNBACKED, shared(0))];
    assert_eq!(convert(&guest, DISK_ENCRYPT, 10, &pages), Ok(2));
    let decrypts = |sector, pages: &[_]| {
        assert_eq!(convert(&guest, DISK_DECRYPT, sector, pages), Ok(pages.len() as u64));
        guest.load::<Bytes>(SPARE) == [0x5e; _]
    };
    assert!(decrypts(11, &[(SPARE, shared(1))]) && !decrypts(10, &[(SPARE, shared(1))]));
    assert!(decrypts(10, &[(SPARE, shared(0)), (SPARE, shared(1))]));

    assert_eq!(convert(&guest, DISK_ENCRYPT, 0, &[pages[0]; 16]), Ok(16));
    for (sector, count) in [(0, 0), (0, 17), (u64::MAX, 1)] {
        assert_eq!(guest.call(DISK_ENCRYPT, &[KEY, BATCH, sector, count]), Err(ERROR_INPUT));
    }
}

#[test]
fn the_monitor_uses_a_shared_page_only_as_the_realm_could() {
    let host = Host::new();
    let guest = with_handle(&host, RealmFlags::empty());
    let fault = |function, address: Ipa| {
        let exit = guest.exit_at_call(function, &batch(&guest, 0, &[(SPARE, address)]));
        assert_eq!((exit.esr >> 26, exit.hpfar), (0x24, address.0 >> 8));
        exit.esr & 0x3f
    };
    assert_eq!(fault(DISK_ENCRYPT, shared(0)), 0x05);
    (0..).zip([READ_ONLY, WRITE_ONLY, READ_WRITE]).for_each(|(index, it)| share(&guest, index, it));
    assert_eq!(fault(DISK_DECRYPT, shared(3)), 0x07);
    assert_eq!([fault(DISK_ENCRYPT, shared(0)), fault(DISK_DECRYPT, shared(1))], [0x0f; 2]);
    assert_eq!(convert(&guest, DISK_DECRYPT, 0, &[(SPARE, shared(0))]), Ok(1));
    assert_eq!(convert(&guest, DISK_ENCRYPT, 0, &[(SPARE, shared(1))]), Ok(1));

    host.granule_delegate(page(2)).ok().unwrap();
    for address in [shared(2), shared(1) + 8, PLAINTEXT, Ipa(2 * UNPROTECTED.0)] {
        for function in [DISK_ENCRYPT, DISK_DECRYPT] {
            assert_eq!(convert(&guest, function, 0, &[(SPARE, address)]), Err(ERROR_INPUT));
        }
    }
}

#[test]
fn it_finds_a_page_in_a_shared_block_and_takes_all_52_bits_of_an_address() {
    let host = Host::new();
    let guest = with_handle(&host, RealmFlags::LPA2);
    for (index, high_bit) in (0..).zip([1 << 8, 1 << 9, 1 << 48, 1 << 49]) {
        share(&guest, index, READ_WRITE | high_bit);
        assert_eq!(convert(&guest, DISK_ENCRYPT, 0, &[(SPARE, shared(index))]), Err(ERROR_INPUT));
    }
    host.rtt_map_unprotected(guest.rd, shared(512), 2, page(512).0 | READ_WRITE).ok().unwrap();
    convert(&guest, DISK_ENCRYPT, 0, &[(SPARE, shared(515))]).unwrap();
    let written = (0..1024).filter(|&index| host.read::<u64>(page(index)) != 0);
    assert_eq!(Vec::from_iter(written), [515]);
}
