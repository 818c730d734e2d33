//! The host: what it carries for the monitor, and what it can ask of the TPM by itself.

use redoubt_abi::esm::{Failure, Lockbox, Seed};
use redoubt_tpm::Opening;

use crate::machine::Machine;
use crate::message::{start_unsalted_policy_session, unseal};

pub const SEED: Seed = *b"the seed of an image, 32 bytes..";

/// A machine, and a lockbox that opens on it.
pub fn authorized() -> (Machine, Lockbox) {
    let machine = Machine::new();
    let lockbox = machine.lockbox(&SEED, &[machine.pcr_6()]);
    (machine, lockbox)
}

pub fn contains(haystack: &[u8], needle: &[u8]) -> bool {
    haystack.windows(needle.len()).any(|window| window == needle)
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

    /// The response that starts a policy session of the host's own.
    pub fn start_own_session(&self) -> Vec<u8> {
        self.chip.ask(&start_unsalted_policy_session())
    }

    /// Whether the TPM shows the seed in `object` to a host that knows no key of `session`.
    pub fn unseals(&self, object: u32, session: u32) -> bool {
        contains(&self.chip.ask(&unseal(object, session)), &SEED)
    }
}
