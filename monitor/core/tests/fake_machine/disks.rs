//! Disks' ciphertext and stored keys, which only a machine whose keys are known can show.

use std::sync::mpsc;

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use redoubt_abi::call::Status;
use redoubt_abi::movable::ERROR_NOT_AUTHENTIC;
use redoubt_abi::movable::disk::{Pages, WrappedKey};
use redoubt_abi::rmi::{Client as _, DataFlags};
use redoubt_abi::ultra::realm::{
    CONSENT, DISK_DECRYPT, DISK_ENCRYPT, DISK_KEY_LOAD, DISK_KEY_STORE, SEALING_KEY,
};
use redoubt_abi::{Ipa, Pa, rsi};
use redoubt_hal::granule::Bytes;
use redoubt_hal::vcpu::Trap;
use sha2::{Digest, Sha256};
use zerocopy::{FromZeros, IntoBytes};

use crate::harness::{Host, PAGE, UNPROTECTED, rec_params, smc};

/// From OpenSSL: the SHA-256 of bytes that count modulo 251, under AES-256-XTS with the key 0, 1, 2
/// and so on, as these sectors.
const VECTORS: [(u64, &str); 2] = [
    (0, "40c8ec4fc33219d187b0597ab44c8fd3ec397df1c6714eee3853f98c3a42d009"),
    (0x0102_0304_0506_0708, "fc2dcc1a75385009a92c5a668d15b7a34c9737b835d5306a1b3aa851d4ea1523"),
];

const KEY: u64 = 0;
/// One batch for the page of plaintext, and one for a spare page.
const BATCHES: [u64; 2] = [256, 512];
const THIS_GUEST: u64 = 1;
const LABEL: [u64; 4] = [1, 2, 3, 4];

struct Guest {
    host: Host,
    rd: Pa,
    rec: Pa,
    shared: Pa,
}

impl Guest {
    /// A new realm with one shared page.
    fn new() -> Self {
        let host = Host::new();
        let (rd, rec, shared) = (host.realm(1), host.delegated(), host.holding(&0_u8));
        let params = rec_params(0, [(); 2].map(|()| host.delegated()));
        host.rec_create(rd, rec, host.holding(&params)).ok().unwrap();
        for level in [2, 3] {
            host.rtt_create(rd, host.delegated(), UNPROTECTED, level).ok().unwrap();
        }
        host.rtt_map_unprotected(rd, UNPROTECTED, 3, shared.0 | 0b1101_1000).ok().unwrap();
        Self { host, rd, rec, shared }
    }

    /// A consenting one with the key of the vectors, stored under `wrapper`. That is not measured.
    fn start(wrapper: [u8; 32]) -> Self {
        let mut key = WrappedKey::new_zeroed();
        (key.ciphertext, key.nonce) = (std::array::from_fn(|index| index as u8), [7; 12]);
        let (cipher, text) = (Aes256Gcm::new(&wrapper.into()), (&mut key.ciphertext[..]).into());
        key.tag = cipher.encrypt_inout_detached(&key.nonce.into(), &[0; 36], text).unwrap().into();
        let mut arguments: Bytes = [0; _];
        key.write_to_prefix(&mut arguments).unwrap();
        for (index, batch) in (1..).zip(BATCHES) {
            let pages = Pages { private: Ipa(index * PAGE), shared: UNPROTECTED };
            pages.write_to_prefix(&mut arguments[batch as usize..]).unwrap();
        }
        let plaintext: Bytes = std::array::from_fn(|index| (index % 251) as u8);

        let this = Self::new();
        let (host, rd) = (&this.host, this.rd);
        for (index, page) in (0..).zip([arguments, plaintext, [0; _]]) {
            let (data, source) = (host.delegated(), host.holding(&page));
            host.data_create(rd, data, Ipa(index * PAGE), source, DataFlags::empty()).ok().unwrap();
        }
        host.realm_activate(rd).ok().unwrap();
        this.call(CONSENT, &[]).unwrap();
        this
    }

    /// Returns X1 to X8.
    fn call(&self, function: u32, arguments: &[u64]) -> Result<[u64; 8], Status> {
        let ((sender, receiver), arguments) = (mpsc::channel(), arguments.to_vec());
        self.host.script(move |realm| smc(realm, function, &arguments));
        self.host.script(move |realm| {
            sender.send(*realm.context.x.first_chunk::<9>().unwrap()).unwrap();
            Trap::Irq
        });
        self.host.enter(self.rec, |_| {});
        let [status, results @ ..] = receiver.recv().unwrap();
        if status == 0 { Ok(results) } else { Err(Status(status)) }
    }

    fn rewrap(&self, function: u32, label: [u64; 4]) -> Result<(), Status> {
        self.call(function, &[&[KEY, THIS_GUEST, 0], &label[..]].concat()).map(drop)
    }

    /// The digest of a batch's page as this `sector`.
    fn encrypt(&self, batch: u64, sector: u64) -> Result<String, Status> {
        self.call(DISK_ENCRYPT, &[KEY, batch, sector, 1])?;
        let digest = self.host.machine.host_access(self.shared, |bytes| Sha256::digest(*bytes));
        Ok(digest.unwrap().iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

/// What wraps a stored key, as `docs/monitor-disks.md` says. The fake machine's key for a context is
/// that context.
fn wrapper(purpose: &[u8]) -> [u8; 32] {
    let rim = Guest::start([0; 32]).call(rsi::MEASUREMENT_READ, &[0]).unwrap();
    let parts = [purpose, THIS_GUEST.as_bytes(), &[0; 64], rim.as_bytes(), LABEL.as_bytes()];
    parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize().into()
}

fn with_stored_key() -> Guest {
    Guest::start(wrapper(b"redoubt: stores a disk's key, v1"))
}

#[test]
fn sectors_are_what_openssl_makes_of_them() {
    let guest = with_stored_key();
    guest.rewrap(DISK_KEY_LOAD, LABEL).unwrap();
    let [(first, first_digest), (second, second_digest)] = VECTORS;
    assert_eq!(guest.encrypt(BATCHES[0], first).unwrap(), first_digest);
    guest.call(DISK_DECRYPT, &[KEY, BATCHES[1], first, 1]).unwrap();
    assert_eq!(guest.encrypt(BATCHES[1], second).unwrap(), second_digest);
}

#[test]
fn a_stored_key_is_no_handle_and_loads_only_with_its_label() {
    let (guest, (sector, digest)) = (with_stored_key(), VECTORS[0]);
    assert_eq!(guest.encrypt(BATCHES[0], sector), Err(ERROR_NOT_AUTHENTIC));
    assert_eq!(guest.rewrap(DISK_KEY_STORE, LABEL), Err(ERROR_NOT_AUTHENTIC));
    guest.rewrap(DISK_KEY_LOAD, LABEL).unwrap();
    assert_eq!(guest.rewrap(DISK_KEY_LOAD, LABEL), Err(ERROR_NOT_AUTHENTIC));

    guest.rewrap(DISK_KEY_STORE, [9; 4]).unwrap();
    assert_eq!(guest.rewrap(DISK_KEY_LOAD, LABEL), Err(ERROR_NOT_AUTHENTIC));
    guest.rewrap(DISK_KEY_LOAD, [9; 4]).unwrap();
    assert_eq!(guest.encrypt(BATCHES[0], sector).unwrap(), digest);
}

#[test]
fn the_sealing_key_of_the_same_arguments_wraps_no_disks_key() {
    let guest = Guest::start(wrapper(b""));
    let key = guest.call(SEALING_KEY, &[&[THIS_GUEST, 0], &LABEL[..]].concat()).unwrap();
    assert_eq!(key[..4].as_bytes(), wrapper(b""));
    assert_eq!(guest.rewrap(DISK_KEY_LOAD, LABEL), Err(ERROR_NOT_AUTHENTIC));
}
