//! A host that does not carry the monitor's messages faithfully.

use redoubt_abi::esm::Failure::{self, TpmRefused, TpmSilent, TpmTampered};
use redoubt_abi::esm::{Lockbox, Seed};

use crate::host::{SEED, authorized};
use crate::machine::Machine;
use crate::message::{SUCCESS, code, handle, step};

/// Opens `lockbox` through a host that is honest but for what `answer` does at step `at`.
fn open_but(
    (machine, lockbox): (&Machine, &Lockbox),
    at: usize,
    mut answer: impl FnMut(&[u8]) -> Vec<u8>,
) -> Result<Seed, Failure> {
    machine.open_through(lockbox, |step, command| {
        if step == at { answer(command) } else { machine.chip.ask(command) }
    })
}

/// Changes every `stride`th byte of the eight commands and their responses, one at a time.
fn change_bytes(stride: usize) {
    let machine = Machine::new();
    let lockbox = machine.lockbox(&SEED, &[machine.pcr_6(), [1; 32]]);
    let (seed, traffic) = machine.open(&lockbox);
    assert_eq!(seed, Ok(SEED));
    let flip = |bytes: &[u8], at: usize| {
        let mut bytes = bytes.to_vec();
        bytes[at] ^= 1;
        bytes
    };
    let (scene, ask) = ((&machine, &lockbox), |command: &[u8]| machine.chip.ask(command));
    for (step, [command, response]) in traffic.iter().enumerate() {
        // The bytes before hold the command's size, for the rest of which swtpm would wait.
        for at in (6..command.len()).step_by(stride) {
            let result = open_but(scene, step, |command| ask(&flip(command, at)));
            assert!(result.is_err(), "byte {at} of command {step}");
        }
        for at in (0..response.len()).step_by(stride) {
            let result = open_but(scene, step, |command| flip(&ask(command), at));
            assert!(result.is_err(), "byte {at} of response {step}");
        }
    }
    assert_eq!(machine.open(&lockbox).0, Ok(SEED), "nothing is locked out");
}

#[test]
fn a_changed_byte_in_a_message_opens_nothing() {
    change_bytes(23);
}

#[test]
fn a_response_that_is_missing_cut_short_or_too_long_opens_nothing() {
    let (machine, lockbox) = authorized();
    for (step, [_, response]) in machine.open(&lockbox).1.iter().enumerate() {
        let whole = response.len();
        for size in [0, 1, 9, whole / 2, whole - 1, whole, whole + 1] {
            let result = open_but((&machine, &lockbox), step, |command| {
                let mut response = machine.chip.ask(command);
                response[2..6].copy_from_slice(&(size as u32).to_be_bytes());
                response.resize(size, 0);
                response
            });
            let failure = if size == 0 { TpmSilent } else { TpmTampered };
            let expected = if size == whole { Ok(SEED) } else { Err(failure) };
            assert_eq!(result, expected, "{size} bytes of response {step}");
        }
    }
}

#[test]
fn a_replayed_message_opens_nothing() {
    let (machine, lockbox) = authorized();
    let (scene, (seed, old)) = ((&machine, &lockbox), machine.open(&lockbox));
    assert_eq!(seed, Ok(SEED));
    assert_eq!(machine.open_through(&lockbox, |step, _| old[step][1].clone()), Err(TpmTampered));
    // That one command is the same each time.
    for (step, [command, response]) in
        old.iter().enumerate().filter(|old| old.0 != step::POLICY_PCR)
    {
        assert_eq!(open_but(scene, step, |_| machine.chip.ask(command)), Err(TpmTampered));
        let replay = |command: &[u8]| (machine.chip.ask(command), response.clone()).1;
        assert_eq!(open_but(scene, step, replay), Err(TpmTampered), "response {step}");
    }
}

#[test]
fn a_host_that_answers_by_itself_opens_nothing() {
    let (machine, lockbox) = authorized();
    let scene = (&machine, &lockbox);
    let out_of_memory = [&SUCCESS[..8], &[0x09, 0x02]].concat();
    for step in 0..=step::UNSEAL {
        assert_eq!(open_but(scene, step, |_| SUCCESS.to_vec()), Err(TpmTampered), "step {step}");
        assert_eq!(open_but(scene, step, |_| out_of_memory.clone()), Err(TpmRefused));
    }

    // It cannot hide a wrong PCR either.
    let elsewhere = machine.lockbox(&SEED, &[[1; 32]]);
    assert_eq!(machine.open(&elsewhere).0, Err(Failure::Pcr));
    let hidden = open_but((&machine, &elsewhere), step::POLICY_PCR, |_| SUCCESS.to_vec());
    assert_eq!(hidden, Err(TpmTampered));
}

#[test]
fn another_storage_key_opens_nothing_even_if_it_has_the_same_password() {
    let (machine, lockbox) = authorized();
    let other = Machine::new();
    let secret = crate::machine::secret();
    redoubt_tpm::make_storage_key(&mut other.chip.tpm(), &secret, machine.access.password).unwrap();
    let mut last = 0;
    let result = machine.open_through(&lockbox, |step, command| {
        last = step;
        other.chip.ask(command)
    });
    assert_eq!((result, last), (Err(TpmTampered), step::IMPORT));
    assert_eq!(machine.open(&lockbox).0, Ok(SEED));
}

#[test]
fn the_monitor_authorizes_nothing_for_a_session_that_the_host_has_started() {
    let (machine, lockbox) = authorized();
    let mut last = 0;
    let result = machine.open_through(&lockbox, |step, command| {
        last = step;
        match step {
            step::START_POLICY_SESSION => machine.start_own_session(),
            _ => machine.chip.ask(command),
        }
    });
    assert_eq!((result, last), (Err(TpmTampered), step::LOAD));
}

#[test]
fn the_host_gains_nothing_by_putting_its_own_session_behind_the_monitors_handle() {
    const NONCE_IS_WRONG: u32 = 0x1cf;
    let (machine, lockbox) = authorized();
    let mut responses: Vec<Vec<u8>> = Vec::new();
    let result = machine.open_through(&lockbox, |step, command| {
        if step == step::POLICY_PCR {
            let monitors = handle(&responses[step::START_POLICY_SESSION]);
            machine.flush_one(monitors);
            assert_eq!(handle(&machine.start_own_session()), monitors);
        }
        responses.push(machine.chip.ask(command));
        responses[step].clone()
    });
    assert_eq!((result, code(&responses[step::POLICY_SECRET])), (Err(TpmTampered), NONCE_IS_WRONG));
    let [own, object] = [step::START_POLICY_SESSION, step::LOAD].map(|at| handle(&responses[at]));
    assert!(!machine.unseals(object, own));
}

#[test]
fn the_host_cannot_use_the_monitors_session_once_that_has_met_the_policy() {
    let (machine, lockbox) = authorized();
    let mut responses: Vec<Vec<u8>> = Vec::new();
    let result = machine.open_through(&lockbox, |step, command| {
        if step == step::UNSEAL {
            let [monitors, object] =
                [step::START_POLICY_SESSION, step::LOAD].map(|at| handle(&responses[at]));
            assert!(!machine.unseals(object, monitors));
        }
        responses.push(machine.chip.ask(command));
        responses[step].clone()
    });
    assert_eq!(result, Ok(SEED), "the control: the policy was met");
}

mod slow {
    #[test]
    fn every_changed_byte_in_a_message_opens_nothing() {
        super::change_bytes(1);
    }
}
