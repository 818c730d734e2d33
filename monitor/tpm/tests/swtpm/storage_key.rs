//! The storage key: what it depends on, and what the host can do to it.

use redoubt_abi::esm::{Failure, StorageKey};
use redoubt_abi::keys::Purpose;
use redoubt_tpm::{Error, make_storage_key, take_hierarchies};

use crate::host::{SEED, authorized};
use crate::machine::{Machine, secret};
use crate::message::{BAD_AUTH, ENDORSEMENT, OWNER, code, handle};
use crate::message::{create_primary, created_key, policy_secret};

#[test]
fn a_retired_machine_opens_no_lockbox_that_it_had() {
    let (mut machine, lockbox) = authorized();
    machine.chip.restart();
    machine.chip.run("clearcontrol -C p c");
    machine.chip.run("clear -c p");
    let retired = Machine::boot(machine.chip);
    assert_eq!(retired.open(&lockbox).0, Err(Failure::OtherMachine));

    // Nor under the label of one for the new key.
    let mut new = retired.lockbox(&SEED, &[retired.pcr_6()]);
    assert_eq!(retired.open(&new).0, Ok(SEED));
    (new.duplicate, new.wrapping_seed) = (lockbox.duplicate, lockbox.wrapping_seed);
    assert_eq!(retired.open(&new).0, Err(Failure::DamagedLockbox));
}

#[test]
fn the_key_outlasts_a_power_cut_after_any_command() {
    let (mut machine, lockbox) = authorized();
    for commands in 0.. {
        machine.chip.restart();
        take_hierarchies(&mut machine.chip.tpm(), &secret(), true).unwrap();
        let made = make_storage_key(&mut machine.chip.tpm_for(commands), &secret(), [3; 32]);
        machine = Machine::boot(machine.chip);
        assert_eq!(machine.open(&lockbox).0, Ok(SEED), "after {commands} commands");
        match made {
            Ok(_) => return assert!(commands > 0),
            Err(error) => assert_eq!(error, Error::Bus("has lost power")),
        }
    }
}

#[test]
fn the_host_can_neither_remove_the_key_nor_make_it_under_a_password_of_its_own() {
    let (machine, lockbox) = authorized();
    let create = |hierarchy, password: &[u8], template: &[u8]| {
        let response = machine.chip.ask(&create_primary(hierarchy, password, template));
        (code(&response) == 0).then(|| {
            machine.flush_one(handle(&response));
            created_key(&response)
        })
    };
    let owner = *secret().derive(Purpose::TpmAuthorization, &OWNER.to_be_bytes());
    let (template, guess) = (*StorageKey::template(&secret()), machine.key.public_area());
    assert_eq!(create(OWNER, &[], &template), None);
    assert_ne!(create(ENDORSEMENT, &[], &template).unwrap(), machine.key);
    assert_ne!(create(OWNER, &owner, &guess).unwrap(), machine.key);
    assert_eq!(create(OWNER, &owner, &template), Some(machine.key), "it takes both secrets");

    let remove = format!("evictcontrol -C o -c {:#x}", StorageKey::HANDLE);
    assert!(!machine.chip.allows(&remove));
    assert_eq!(machine.open(&lockbox).0, Ok(SEED));
    machine.chip.run(&format!("{remove} -P hex:{}", hex::encode(owner)));
    assert_eq!(machine.open(&lockbox).0, Err(Failure::TpmTampered));
}

#[test]
fn wrong_guesses_of_its_password_lock_nobody_out() {
    let (machine, lockbox) = authorized();
    let own = handle(&machine.start_own_session());
    let guess = |guess: &[u8]| code(&machine.chip.ask(&policy_secret(own, guess)));
    (1..=100).for_each(|byte| assert_eq!(guess(&[byte]), BAD_AUTH));
    assert_eq!(guess(&machine.access.password), 0);
    assert_eq!(machine.open(&lockbox).0, Ok(SEED));
}
