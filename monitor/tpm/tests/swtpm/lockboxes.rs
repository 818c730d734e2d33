//! Opening lockboxes through a host that carries messages faithfully, but tries its own luck too.

use redoubt_abi::esm::{Failure, Lockbox, MAX_PCR_VALUES};
use zerocopy::{FromZeros, IntoBytes};

use crate::host::{SEED, authorized, contains};
use crate::machine::Machine;
use crate::message::{NULL, POLICY_FAIL, code, command, handle, password, session, step};
use crate::message::{policy_pcr, policy_secret};

#[test]
fn a_lockbox_opens_with_seven_commands_or_with_eight_if_it_accepts_several_values() {
    let machine = Machine::new();
    for (count, commands) in [(1, 7), (2, 8), (MAX_PCR_VALUES, 8)] {
        let mut values: Vec<_> = (1..count).map(|other| [other as u8; 32]).collect();
        values.insert(count / 2, machine.pcr_6());
        let (seed, traffic) = machine.open(&machine.lockbox(&SEED, &values));
        assert_eq!((seed, traffic.len()), (Ok(SEED), commands));
    }
}

#[test]
fn a_lockbox_outlasts_a_reboot_and_the_last_boots_password_does_not() {
    let (machine, lockbox) = authorized();
    let mut rebooted = Machine::boot(machine.chip);
    assert_eq!(rebooted.open(&lockbox).0, Ok(SEED));
    rebooted.access = machine.access;
    assert_eq!(rebooted.open(&lockbox).0, Err(Failure::TpmTampered));
}

#[test]
fn no_lockbox_opens_once_the_host_has_extended_pcr_6() {
    let (machine, one) = authorized();
    let two = machine.lockbox(&SEED, &[machine.pcr_6(), [1; 32]]);
    for (pcr, expected) in [(7, Ok(SEED)), (6, Err(Failure::Pcr))] {
        machine.chip.run(&format!("pcrextend {pcr}:sha256={}", hex::encode([1; 32])));
        assert_eq!([machine.open(&one).0, machine.open(&two).0], [expected; 2]);
    }
}

#[test]
fn an_empty_slot_another_machines_lockbox_and_a_changed_one_are_refused() {
    let (machine, lockbox) = authorized();
    assert_eq!(machine.open(&Lockbox::new_zeroed()).0, Err(Failure::NoLockbox));
    assert_eq!(Machine::new().open(&lockbox).0, Err(Failure::OtherMachine));
    for at in (0..size_of::<Lockbox>()).step_by(3) {
        let mut changed = lockbox;
        changed.as_mut_bytes()[at] ^= 1;
        assert_eq!(machine.open(&changed).0, Err(Failure::DamagedLockbox), "byte {at}");
    }
    assert_eq!(machine.open(&lockbox).0, Ok(SEED));
}

#[test]
fn no_secret_is_in_the_traffic() {
    let (machine, lockbox) = authorized();
    let (seed, traffic) = machine.open(&lockbox);
    let traffic = traffic.concat().concat();
    for secret in [seed.unwrap(), machine.access.password, machine.access.salt] {
        assert!(secret.chunks(8).all(|part| !contains(&traffic, part)));
    }
    assert!(contains(&traffic, lockbox.duplicate.content()), "the control");
}

#[test]
fn the_host_with_the_same_tpm_and_pcr_6_neither_unseals_nor_duplicates_a_loaded_lockbox() {
    let (machine, lockbox) = authorized();
    let object = handle(&machine.open(&lockbox).1[step::LOAD][1]);
    let attempt = |key_password: &[u8]| {
        let own = handle(&machine.start_own_session());
        assert_eq!(code(&machine.chip.ask(&policy_pcr(own))), 0);
        machine.chip.ask(&policy_secret(own, key_password));
        let in_the_clear = [0, 0, 0, 0x10];
        let duplicate = command(0x14b, &[object, NULL], &session(own, &[]), &in_the_clear);
        assert_eq!(code(&machine.chip.ask(&duplicate)), POLICY_FAIL);
        machine.unseals(object, own)
    };
    let without_a_policy = command(0x15e, &[object], &password(&[]), &[]);
    assert_ne!(code(&machine.chip.ask(&without_a_policy)), 0);
    assert!(!attempt(&[]));
    assert!(attempt(&machine.access.password), "the control: the password is all that it lacks");
}
