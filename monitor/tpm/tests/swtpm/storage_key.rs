//! The storage key: what it depends on, and what the host can do to it.

use redoubt_abi::esm::{Failure, StorageKey};
use redoubt_abi::keys::Purpose;
use redoubt_tpm::{Error, make_storage_key, take_hierarchies};

use crate::host::{SEED, authorized, code, handle, password};
use crate::machine::{Machine, command, secret, sized};

const OWNER: u32 = 0x4000_0001;
const ENDORSEMENT: u32 = 0x4000_000b;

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
    let create = |hierarchy, hierarchy_password: &[u8], x| {
        let template = sized(&StorageKey { x, y: [0; 32] }.public_area());
        let sensitive = sized(&[sized(b"the host's"), sized(&[])].concat());
        let parameters = [sensitive, template, vec![0; 6]].concat();
        let session = password(hierarchy_password);
        let response = machine.chip.ask(&command(0x131, &[hierarchy], &session, &parameters));
        (code(&response) == 0).then(|| {
            machine.flush_one(handle(&response));
            StorageKey::from_public_area(&response[20..][..StorageKey::PUBLIC_AREA_SIZE]).unwrap()
        })
    };
    let owner = secret().derive(Purpose::TpmAuthorization, &OWNER.to_be_bytes());
    let x = *secret().derive(Purpose::StorageKey, &[]);
    assert_eq!(create(OWNER, &[], x), None);
    assert_ne!(create(ENDORSEMENT, &[], x).unwrap(), machine.key);
    assert_ne!(create(OWNER, &*owner, [0; 32]).unwrap(), machine.key);
    assert_eq!(create(OWNER, &*owner, x), Some(machine.key), "the control: it takes both secrets");

    let remove = format!("evictcontrol -C o -c {:#x}", StorageKey::HANDLE);
    assert!(!machine.chip.allows(&remove));
    assert_eq!(machine.open(&lockbox).0, Ok(SEED));
    machine.chip.run(&format!("{remove} -P hex:{}", hex::encode(*owner)));
    assert_eq!(machine.open(&lockbox).0, Err(Failure::TpmTampered));
}

#[test]
fn wrong_guesses_of_its_password_lock_nobody_out() {
    const BAD_AUTH: u32 = 0x9a2;
    let (machine, lockbox) = authorized();
    let handles = [StorageKey::HANDLE, handle(&machine.start_own_session())];
    let guess = |guess: &[u8]| {
        code(&machine.chip.ask(&command(0x151, &handles, &password(guess), &[0; 10])))
    };
    (1..=100).for_each(|byte| assert_eq!(guess(&[byte]), BAD_AUTH));
    assert_eq!(guess(&machine.access.password), 0);
    assert_eq!(machine.open(&lockbox).0, Ok(SEED));
}
