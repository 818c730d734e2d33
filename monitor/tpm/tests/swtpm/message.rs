//! The commands that a host sends of its own accord, as bytes. The tests on QEMU use them too.

use redoubt_abi::esm::{Policy, StorageKey};

/// The places of the monitor's commands, for a lockbox with one PCR value.
pub mod step {
    pub const START_POLICY_SESSION: usize = 1;
    pub const IMPORT: usize = 2;
    pub const LOAD: usize = 3;
    pub const POLICY_PCR: usize = 4;
    pub const POLICY_SECRET: usize = 5;
    pub const UNSEAL: usize = 6;
}

pub const OWNER: u32 = 0x4000_0001;
pub const NULL: u32 = 0x4000_0007;
pub const ENDORSEMENT: u32 = 0x4000_000b;

/// A response that tells of success, and of nothing else.
pub const SUCCESS: [u8; 10] = [0x80, 1, 0, 0, 0, 10, 0, 0, 0, 0];
/// The response code for a wrong password in the first session.
pub const BAD_AUTH: u32 = 0x9a2;
/// The response code for a first session that has not met the policy.
pub const POLICY_FAIL: u32 = 0x99d;

/// A `TPM2B`.
pub fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_be_bytes(), bytes].concat()
}

/// `session` is empty if the command has none.
pub fn command(code: u32, handles: &[u32], session: &[u8], parameters: &[u8]) -> Vec<u8> {
    let mut body: Vec<u8> = handles.iter().flat_map(|handle| handle.to_be_bytes()).collect();
    if !session.is_empty() {
        body.extend([&(session.len() as u32).to_be_bytes(), session].concat());
    }
    body.extend(parameters);
    let (tag, size) = ([0x80, if session.is_empty() { 1 } else { 2 }], 10 + body.len() as u32);
    [&tag[..], &size.to_be_bytes(), &code.to_be_bytes(), &body].concat()
}

/// The code of a command or a response.
pub fn code(message: &[u8]) -> u32 {
    u32::from_be_bytes(message[6..10].try_into().unwrap())
}

/// The handle in a response that tells of success.
#[track_caller]
pub fn handle(response: &[u8]) -> u32 {
    assert_eq!(code(response), 0);
    u32::from_be_bytes(response[10..14].try_into().unwrap())
}

/// An entry for a session without a key.
pub fn session(handle: u32, password: &[u8]) -> Vec<u8> {
    [&handle.to_be_bytes()[..], &[0, 0, 1], &sized(password)].concat()
}

pub fn password(password: &[u8]) -> Vec<u8> {
    session(0x4000_0009, password)
}

pub fn start_unsalted_policy_session() -> Vec<u8> {
    command(0x176, &[NULL, NULL], &[], &[&*sized(&[9; 32]), &[0, 0, 1, 0, 0x10, 0, 0x0b]].concat())
}

/// Takes PCR 6 as it is.
pub fn policy_pcr(session: u32) -> Vec<u8> {
    command(0x17f, &[session], &[], &[&[0, 0], &Policy::PCR_SELECTION[..]].concat())
}

pub fn policy_secret(session: u32, key_password: &[u8]) -> Vec<u8> {
    command(0x151, &[StorageKey::HANDLE, session], &password(key_password), &[0; 10])
}

pub fn unseal(object: u32, policy_session: u32) -> Vec<u8> {
    command(0x15e, &[object], &session(policy_session, &[]), &[])
}

/// Makes a key from a storage key's template, under a password of the host's.
pub fn create_primary(hierarchy: u32, hierarchy_password: &[u8], template: &[u8]) -> Vec<u8> {
    let sensitive = sized(&[sized(b"the host's"), sized(&[])].concat());
    let parameters = [sensitive, sized(template), vec![0; 6]].concat();
    command(0x131, &[hierarchy], &password(hierarchy_password), &parameters)
}

/// The key in the response to that.
pub fn created_key(response: &[u8]) -> StorageKey {
    StorageKey::from_public_area(&response[20..][..StorageKey::PUBLIC_AREA_SIZE]).unwrap()
}
