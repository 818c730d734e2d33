//! Sealing with the TPM, as the paper's PALs had to. It is here to be timed: its keys and nonces
//! are no secret.

use alloc::vec::Vec;

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

use super::{ACCESS, BASE, REQUEST_USE, exchange, word_at};
use crate::memory::write32;

const CREATE_PRIMARY: u32 = 0x131;
const CREATE: u32 = 0x153;
const START_AUTH_SESSION: u32 = 0x176;
const NULL: u32 = 0x4000_0007;
const EMPTY_PASSWORD: &[u8] = &[0x40, 0, 0, 9, 0, 0, 0, 0, 0];
const NONCE: &[u8] = &[1; 32];

/// P-256's base point. With it as our half, the TPM's public key is the shared secret, so only the
/// TPM's arithmetic is timed.
const GENERATOR: [[u128; 2]; 2] = [
    [0x6b17d1f2_e12c4247_f8bce6e5_63a440f2, 0x77037d81_2deb33a0_f4a13945_d898c296],
    [0x4fe342e2_fe1a7f9b_8ee7eb4a_7c0f9e16, 0x2bce3357_6b315ece_cbb64068_37bf51f5],
];

/// A storage key in the TPM.
pub struct StorageKey {
    handle: u32,
    name: Vec<u8>,
    /// Our half of a session's salt, as the TPM takes it.
    point: Vec<u8>,
    salt: Vec<u8>,
}

impl StorageKey {
    /// Makes one on P-256, in the null hierarchy.
    pub fn new() -> Self {
        // ECC, SHA-256, a storage key's attributes, no policy, AES-128-CFB, no scheme, P-256, no KDF.
        let public = [0x23, 0x0b, 0x3, 0x0472, 0, 0x06, 128, 0x43, 0x10, 0x03, 0x10, 0, 0];
        write32(BASE + ACCESS, REQUEST_USE);
        let response = send(CREATE_PRIMARY, &[NULL], EMPTY_PASSWORD, &creation(&[0; 4], &public));
        let public = &response[20..][..(word_at(&response, 16) & 0xffff) as usize];

        let theirs = &public[public.len() - 66..][..32];
        let [x, y] = GENERATOR.map(|halves| halves.map(u128::to_be_bytes).concat());
        Self {
            handle: word_at(&response, 10),
            name: [&[0, 0x0b], &Sha256::digest(public)[..]].concat(),
            point: [sized(&x), sized(&y)].concat(),
            salt: Sha256::digest([&[0, 0, 0, 1], theirs, b"SECRET\0", &x, theirs].concat())
                .to_vec(),
        }
    }

    /// Seals `secret` with one command, which shows it to whoever carries that.
    pub fn seal_in_the_clear(&self, secret: &[u8]) -> Vec<u8> {
        send(CREATE, &[self.handle], EMPTY_PASSWORD, &sealing(&sensitive(secret)))
    }

    /// Seals `secret` in a salted session, which encrypts it on its way.
    pub fn seal_in_a_session(&self, secret: &[u8]) -> Vec<u8> {
        const HMAC_XOR_SHA256: &[u8] = &[0, 0, 0x0a, 0, 0x0b, 0, 0x0b];
        const DECRYPT: &[u8] = &[0x20];
        let start = [&sized(NONCE), &sized(&self.point), HMAC_XOR_SHA256].concat();
        let response = send(START_AUTH_SESSION, &[self.handle, NULL], &[], &start);
        let (session, theirs) = (&response[10..14], &response[16..]);
        let key = derive(&self.salt, b"ATH\0", [theirs, NONCE], 32);

        let mut hidden = sensitive(secret);
        let mask = derive(&key, b"XOR\0", [NONCE, theirs], hidden.len());
        hidden.iter_mut().zip(mask).for_each(|(byte, mask)| *byte ^= mask);
        let parameters = sealing(&hidden);
        let digest = Sha256::digest([&CREATE.to_be_bytes()[..], &self.name, &parameters].concat());
        let mac = hmac(&key, &[&digest, NONCE, theirs, DECRYPT]);
        send(
            CREATE,
            &[self.handle],
            &[session, &sized(NONCE), DECRYPT, &sized(&mac)].concat(),
            &parameters,
        )
    }
}

fn sensitive(secret: &[u8]) -> Vec<u8> {
    [sized(&[]), sized(secret)].concat()
}

/// The parameters that seal to a policy, such as one on PCRs.
fn sealing(sensitive: &[u8]) -> Vec<u8> {
    // A keyed hash, SHA-256, fixed to this TPM and parent, the policy's digest, no scheme.
    creation(sensitive, &[&[0x08, 0x0b, 0, 0x0412, 32][..], &[0x7777; 16], &[0x10, 0]].concat())
}

fn creation(sensitive: &[u8], public: &[u16]) -> Vec<u8> {
    const NO_CREATION_DATA: &[u8] = &[0; 6];
    let public: Vec<u8> = public.iter().flat_map(|half| half.to_be_bytes()).collect();
    [&sized(sensitive), &sized(&public), NO_CREATION_DATA].concat()
}

fn send(code: u32, handles: &[u32], session: &[u8], parameters: &[u8]) -> Vec<u8> {
    let has_session = !session.is_empty();
    let words = [code].into_iter().chain(handles.iter().copied());
    let words = words.chain(has_session.then_some(session.len() as u32));
    let body =
        [&words.flat_map(u32::to_be_bytes).collect::<Vec<_>>(), session, parameters].concat();
    let tag: &[u8] = &[0x80, 1 + u8::from(has_session)];
    exchange(&[tag, &(body.len() as u32 + 6).to_be_bytes(), &body].concat())
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

/// The TPM's KDFa.
fn derive(key: &[u8], label: &[u8], [newer, older]: [&[u8]; 2], size: usize) -> Vec<u8> {
    let bits = (8 * size as u32).to_be_bytes();
    let block = |counter: u32| hmac(key, &[&counter.to_be_bytes(), label, newer, older, &bits]);
    (1..).flat_map(block).take(size).collect()
}

fn hmac(key: &[u8], parts: &[&[u8]]) -> [u8; 32] {
    let mac = Hmac::<Sha256>::new_from_slice(key).unwrap();
    parts.iter().fold(mac, Mac::chain_update).finalize().into_bytes().into()
}
