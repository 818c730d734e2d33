//! The operand of `ESM`, from an owner who signs anything, as far as the first command for the TPM.

use std::collections::BTreeSet;
use std::sync::Arc;

use ed25519_dalek::{Signer, SigningKey};
use redoubt_abi::Ipa;
use redoubt_abi::el3::StorageAccess;
use redoubt_abi::esm::{self, Header, Lockbox, Operand, Policy};
use redoubt_abi::ultra::{personalization, realm::ESM};
use redoubt_hal::fake::Machine;
use zerocopy::{FromZeros, IntoBytes};

use crate::guest::Guest;
use crate::harness::{Host, PAGE};
use crate::input::{padded, trimmed};

fn owner() -> SigningKey {
    SigningKey::from_bytes(&[1; 32])
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut header = Header::new(owner().verifying_key().to_bytes(), [2; 32]);
    let (mut first, mut second) = ([0; PAGE as usize], [0; 2 * PAGE as usize]);
    let mut regions = [(Ipa(9 * PAGE), &mut first[..]), (Ipa(4 * PAGE), &mut second[..])];
    esm::seal(&[3; 32], &mut header, &mut regions, &mut [[0; 16]; 3]);
    header.tags = (2 * PAGE).into();
    let with_values = |count| {
        let (name, values) = (StorageAccess::new_zeroed().name, vec![[6; 32]; count]);
        let policy = Policy::new(&name, &values).unwrap();
        let public = [&policy.public_area_start()[..], &[4; 32]].concat();
        let lockbox = Lockbox::new(&policy, &public, &[5; 100], &[7; 68]);
        trimmed(Operand::new(header, lockbox).as_bytes()).to_vec()
    };
    vec![with_values(1), with_values(3)]
}

pub fn run(bytes: &[u8]) -> bool {
    let mut operand: Operand = padded(bytes);
    if let Ok(count) = operand.header.check_form() {
        let some = || (0..count.min(64)).chain(count.saturating_sub(64).max(64)..count);
        let pages: BTreeSet<_> = some().map(|index| operand.header.page(index).unwrap()).collect();
        assert!(pages.len() == some().count() && operand.header.page(count).is_none());
    }

    let host = Host::on(Machine::new(24), Arc::default());
    host.machine.storage_access.get_or_init(StorageAccess::new_zeroed);
    let rpv = personalization(owner().verifying_key().as_bytes());
    let guest = Guest::running_with(&host, |params| params.rpv = rpv);

    let header = &mut operand.header;
    header.rim = padded(guest.measurement(0).as_bytes());
    header.signature = owner().sign(header.signed()).to_bytes();
    guest.store(Ipa(0), &operand);
    let [_, second] = [(); 2].map(|()| guest.reply(ESM, &[0, PAGE, 0]).0);
    second == esm::ASK_TPM
}
