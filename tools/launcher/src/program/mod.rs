//! Encrypted programs: sealing one, running it, and reading its results and its bill.

mod cargo;
mod executable;
mod package;
mod results;
mod seal;
mod stack;

use aes_gcm::{AeadInOut, Aes256Gcm};
use anyhow::Result;
use redoubt_abi::{movable::nonce, session::Coordinate};
use redoubt_identity::{Offer, Owner};
use redoubt_layout::{BootPlan, MAX_RUNTIME_SIZE, Rim};
use redoubt_program::{Block, Digest, Key};
use sha2::{Digest as _, Sha256};
use zerocopy::IntoBytes;
use zeroize::Zeroizing;

pub(crate) use self::package::Loadable;
pub use self::{
    executable::Executable,
    package::Package,
    results::{Bill, Results},
    seal::{Program, ProgramOptions},
};
use crate::{Images, Machine, Size, input};

/// The most that a program and its files may have together.
const LARGEST_CONTENT: Size = Size::from_mib(1024);

impl Machine {
    /// Takes one of the machine's tickets, for an owner to seal one program to.
    pub fn offer(&self, images: &Images) -> Result<Offer> {
        let folder = &self.lasting_identity()?.machine;
        let machine = redoubt_identity::Machine::open(folder)?;
        let machine = machine.ok_or_else(|| anyhow::anyhow!("{} has gone", folder.display()))?;
        let [attestation_certificate, processor_certificate] = machine.program_certificates()?;
        let runtime = sha256(&runtime(images)?, &[]);
        let ticket = self.issue_ticket()?;
        Ok(Offer { attestation_certificate, processor_certificate, ticket, runtime })
    }
}

fn runtime(images: &Images) -> Result<Vec<u8>> {
    input::read("runtime", &images.runtime(), Size::from_bytes(MAX_RUNTIME_SIZE))
}

fn measure(runtime: &[u8], memory: u64) -> Result<Rim> {
    Ok(BootPlan::program(runtime, memory, [0; 64])?.rim().expect("the plan is a realm's"))
}

fn sha256(head: &[u8], tail: &[u8]) -> Digest {
    Sha256::new().chain_update(head).chain_update(tail).finalize().into()
}

/// So the owner needs to keep nothing but their key: the results name the package's `peer`.
fn results_secret(owner: &Owner, peer: &Coordinate) -> Zeroizing<Key> {
    owner.derive_key(&[b"program results\0", &peer[..]].concat())
}

fn encrypt(cipher: &Aes256Gcm, number: u64, Block { address, text, tag }: &mut Block) {
    let text = text.as_mut_slice().into();
    let made = cipher.encrypt_inout_detached(&nonce(number).into(), address.as_bytes(), text);
    *tag = made.expect("only gigabytes are too long").into();
}

#[must_use]
fn decrypt(cipher: &Aes256Gcm, number: u64, Block { address, text, tag }: &mut Block) -> bool {
    let (text, tag) = (text.as_mut_slice().into(), (&*tag).into());
    cipher.decrypt_inout_detached(&nonce(number).into(), address.as_bytes(), text, tag).is_ok()
}
