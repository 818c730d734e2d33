//! The operand of `ESM`, from an owner who signs anything, as far as the first command for the TPM.

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};

use ed25519_dalek::{Signer, SigningKey};
use redoubt_abi::el3::StorageAccess;
use redoubt_abi::esm::{self, Header, Lockbox, Operand, Policy};
use redoubt_abi::rmi::{Client as _, DataFlags};
use redoubt_abi::ultra::{personalization, realm::ESM};
use redoubt_abi::{Ipa, Pa, rsi};
use redoubt_hal::fake::Machine;
use redoubt_hal::vcpu::Trap;
use zerocopy::{FromZeros, IntoBytes};

use crate::harness::{Host, PAGE, realm_params, rec_params, smc};
use crate::input::{padded, trimmed};

/// The state of a realm's memory.
const DATA: u8 = 6;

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
    let mut params = realm_params(host.delegated(), 0);
    params.rpv = personalization(owner().verifying_key().as_bytes());
    let (rd, rec, pages) =
        (host.realm_with(&params), host.delegated(), [(); 2].map(|()| host.delegated()));
    for (ipa, page) in [Ipa(0), Ipa(PAGE)].into_iter().zip(pages) {
        host.data_create(rd, page, ipa, host.holding(&0_u8), DataFlags::empty()).ok().unwrap();
    }
    let params = rec_params(0, [(); 2].map(|()| host.delegated()));
    host.rec_create(rd, rec, host.holding(&params)).ok().unwrap();
    host.realm_activate(rd).ok().unwrap();

    let header = &mut operand.header;
    header.rim = padded(call(&host, rec, rsi::MEASUREMENT_READ, [0; 3])[1..].as_bytes());
    header.signature = owner().sign(header.signed()).to_bytes();
    host.cpu.lock(pages[0], DATA).unwrap().map().copy_from_slice(operand.as_bytes());
    let [_, second] = [(); 2].map(|()| call(&host, rec, ESM, [0, PAGE, 0])[0]);
    second == esm::ASK_TPM.0
}

/// Returns X0 to X8.
fn call(host: &Host, rec: Pa, function: u32, arguments: [u64; 3]) -> [u64; 9] {
    let (sender, receiver) = mpsc::channel();
    host.script(move |realm| smc(realm, function, &arguments));
    host.script(move |realm| {
        sender.send(*realm.context.x.first_chunk().unwrap()).unwrap();
        Trap::Irq
    });
    host.enter(rec, |_| {});
    receiver.recv().unwrap()
}
