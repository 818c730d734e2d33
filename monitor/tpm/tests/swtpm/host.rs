//! The host: what it carries for the monitor, and what it can ask of the TPM by itself.

use redoubt_abi::esm::{Failure, Lockbox, Policy, Seed, StorageKey};
use redoubt_tpm::Opening;

use crate::machine::{Machine, command, sized};

pub const SEED: Seed = *b"the seed of an image, 32 bytes..";

/// The places of the monitor's commands, for a lockbox with one PCR value.
pub mod step {
    pub const START_POLICY_SESSION: usize = 1;
    pub const IMPORT: usize = 2;
    pub const LOAD: usize = 3;
    pub const POLICY_PCR: usize = 4;
    pub const POLICY_SECRET: usize = 5;
    pub const UNSEAL: usize = 6;
}

/// A success with nothing in it.
pub const SUCCESS: [u8; 10] = [0x80, 1, 0, 0, 0, 10, 0, 0, 0, 0];
const PASSWORD_SESSION: u32 = 0x4000_0009;
pub const NULL: u32 = 0x4000_0007;

/// A machine, and a lockbox that opens on it.
pub fn authorized() -> (Machine, Lockbox) {
    let machine = Machine::new();
    let lockbox = machine.lockbox(&SEED, &[machine.pcr_6()]);
    (machine, lockbox)
}

pub fn code(response: &[u8]) -> u32 {
    u32::from_be_bytes(response[6..10].try_into().unwrap())
}

/// The handle in a response that tells of success.
#[track_caller]
pub fn handle(response: &[u8]) -> u32 {
    assert_eq!(code(response), 0);
    u32::from_be_bytes(response[10..14].try_into().unwrap())
}

pub fn contains(haystack: &[u8], needle: &[u8]) -> bool {
    haystack.windows(needle.len()).any(|window| window == needle)
}

/// An entry for a session without a key: a password, or an unsalted policy session.
pub fn session(handle: u32, password: &[u8]) -> Vec<u8> {
    [&handle.to_be_bytes()[..], &[0, 0, 1], &sized(password)].concat()
}

pub fn password(password: &[u8]) -> Vec<u8> {
    session(PASSWORD_SESSION, password)
}

impl Machine {
    /// Has the monitor open `lockbox`. `host` gets each command with its place, and answers it.
    pub fn open_through(
        &self,
        lockbox: &Lockbox,
        mut host: impl FnMut(usize, &[u8]) -> Vec<u8>,
    ) -> Result<Seed, Failure> {
        self.flush();
        let mut opening = Opening::new(lockbox, &self.access)?;
        for step in 0..8 {
            let command = opening.command(&self.access, std::array::from_fn(|_| fastrand::u8(..)));
            if let Some(seed) = opening.respond(&self.access, &host(step, command.bytes()))? {
                return Ok(*seed);
            }
        }
        panic!("the monitor sends too many commands");
    }

    /// The same through an honest host. Also returns each command with its response.
    pub fn open(&self, lockbox: &Lockbox) -> (Result<Seed, Failure>, Vec<[Vec<u8>; 2]>) {
        let mut traffic = Vec::new();
        let result = self.open_through(lockbox, |_, command| {
            let response = self.chip.ask(command);
            traffic.push([command.to_vec(), response.clone()]);
            response
        });
        (result, traffic)
    }

    /// The response that starts a policy session of the host's own, without a salt.
    pub fn start_own_session(&self) -> Vec<u8> {
        let parameters = [&*sized(&[9; 32]), &[0, 0, 1, 0, 0x10, 0, 0x0b]].concat();
        self.chip.ask(&command(0x176, &[NULL, NULL], &[], &parameters))
    }

    /// Meets as much of a lockbox's policy in the host's `session` as `key_password` allows.
    pub fn meet_policy(&self, session: u32, key_password: &[u8]) {
        let any_value = [&[0, 0], &Policy::PCR_SELECTION[..]].concat();
        assert_eq!(code(&self.chip.ask(&command(0x17f, &[session], &[], &any_value))), 0);
        let handles = [StorageKey::HANDLE, session];
        self.chip.ask(&command(0x151, &handles, &password(key_password), &[0; 10]));
    }

    /// Whether the TPM shows the host the seed in `object`, for this entry of a `session`.
    pub fn unseals(&self, object: u32, session: &[u8]) -> bool {
        contains(&self.chip.ask(&command(0x15e, &[object], session, &[])), &SEED)
    }
}
