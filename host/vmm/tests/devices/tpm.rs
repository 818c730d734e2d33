use std::io::{self, Read, Write};
use std::sync::mpsc;

use redoubt_abi::esm::{Failure, StorageKey};
use redoubt_abi::loader::{OUTCOME, TPM_COMMAND};
use redoubt_layout::map::RAM_BASE;
use redoubt_vmm::bus::Registers;
use redoubt_vmm::mailbox::Mailbox;
use redoubt_vmm::memory;
use redoubt_vmm::tpm::Relay;

const POLICY_SECRET: u32 = 0x151;
const LOAD: u32 = 0x157;
const UNSEAL: u32 = 0x15e;
const START_AUTH_SESSION: u32 = 0x176;
const POLICY_PCR: u32 = 0x17f;

const KEY: u32 = StorageKey::HANDLE;
const NULL: u32 = 0x4000_0007;
const PASSWORD: u32 = 0x4000_0009;
const LOCKOUT: u32 = 0x4000_000a;
const HMAC: u32 = 0x0200_0000;
const POLICY: u32 = 0x0300_0001;
const OBJECT: u32 = 0x80ff_ffff;

/// A TPM at which every command succeeds. The first three are given these handles.
struct Tpm(std::array::IntoIter<u32, 3>);

impl Write for Tpm {
    fn write(&mut self, command: &[u8]) -> io::Result<usize> {
        Ok(command.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Tpm {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        command(0, &Vec::from_iter(self.0.next()), &[]).as_slice().read(buffer)
    }
}

fn command(code: u32, handles: &[u32], sessions: &[u32]) -> Vec<u8> {
    let mut body: Vec<u8> = handles.iter().flat_map(|handle| handle.to_be_bytes()).collect();
    if !sessions.is_empty() {
        body.extend((11 * sessions.len() as u32).to_be_bytes());
        for session in sessions {
            body.extend(session.to_be_bytes().into_iter().chain([0, 1, 7, 0, 0, 1, 7]));
        }
    }
    let tag = [0x80, 1 + u8::from(!sessions.is_empty())];
    [&tag[..], &(10 + body.len() as u32).to_be_bytes(), &code.to_be_bytes(), &body].concat()
}

/// A guest that has its two sessions and its object.
fn relay() -> Relay<Tpm> {
    let mut relay = Relay::new(Tpm([HMAC, POLICY, OBJECT].into_iter()));
    relay.exchange(&command(START_AUTH_SESSION, &[KEY, NULL], &[])).unwrap();
    relay.exchange(&command(START_AUTH_SESSION, &[KEY, KEY], &[])).unwrap();
    relay.exchange(&command(LOAD, &[KEY], &[HMAC])).unwrap();
    relay
}

#[test]
fn a_guest_can_open_a_lockbox_but_not_for_ever() {
    let mut relay = relay();
    relay.exchange(&command(POLICY_SECRET, &[KEY, POLICY], &[HMAC])).unwrap();
    relay.exchange(&command(UNSEAL, &[OBJECT], &[POLICY, HMAC])).unwrap();
    let error = (0..100).find_map(|_| relay.exchange(&command(POLICY_PCR, &[POLICY], &[])).err());
    assert!(error.unwrap().to_string().contains("too many commands"));
}

#[test]
fn a_guest_can_do_nothing_else_with_the_tpm() {
    let (pcr_extend, clear, flush_context) = (0x182, 0x126, 0x165);
    for (command, cause) in [
        (command(pcr_extend, &[6], &[PASSWORD]), "0x182, which opens no lockbox"),
        (command(clear, &[LOCKOUT], &[HMAC]), "opens no lockbox"),
        (command(flush_context, &[HMAC + 5], &[]), "opens no lockbox"),
        (command(POLICY_PCR, &[POLICY + 1], &[]), "handle 0x3000002"),
        (command(POLICY_SECRET, &[LOCKOUT, POLICY], &[HMAC]), "handle 0x4000000a"),
        (command(LOAD, &[0x8101_0001], &[POLICY]), "handle 0x81010001"),
        (command(LOAD, &[KEY], &[HMAC, HMAC + 5]), "handle 0x2000005"),
        (command(START_AUTH_SESSION, &[NULL, OBJECT], &[]), "handle 0x80ffffff"),
        (command(UNSEAL, &[OBJECT], &[PASSWORD]), "handle 0x40000009"),
        (command(UNSEAL, &[OBJECT], &[HMAC, POLICY]), "without a policy"),
        ([command(POLICY_PCR, &[POLICY], &[]), command(clear, &[], &[])].concat(), "malformed"),
    ] {
        let error = relay().exchange(&command).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_command_that_is_cut_short_is_refused() {
    let whole = command(UNSEAL, &[OBJECT], &[POLICY, HMAC]);
    for size in 0..whole.len() {
        let mut cut = whole[..size].to_vec();
        if let Some(stated_size) = cut.get_mut(5) {
            *stated_size = size as u8;
        }
        assert!(relay().exchange(&cut).unwrap_err().to_string().contains("malformed"), "{size}");
    }
}

/// How the guest ends after these writes to a new mailbox: the status and the words.
fn endings(writes: &[(u64, u64)]) -> Vec<(u8, String)> {
    let (sender, endings) = mpsc::channel();
    let mailbox = Mailbox::new(memory::map(&(RAM_BASE..RAM_BASE + 4096)).unwrap(), sender);
    writes.iter().for_each(|&(register, value)| mailbox.write(register, &value.to_le_bytes()));
    endings.try_iter().map(|ending| (ending.status(), ending.to_string())).collect()
}

#[test]
fn the_mailbox_names_a_refusals_cause_and_is_deaf_once_the_image_is_open() {
    let refusal = (OUTCOME, Failure::Pcr.status().0);
    let words = format!("the sealed image did not open: {}", Failure::Pcr);
    assert_eq!(endings(&[refusal, refusal]), [(5, words)]);
    let too_long = (TPM_COMMAND, u64::MAX);
    assert_eq!(endings(&[too_long]), [(1, "the guest's TPM command is too long".into())]);
    assert_eq!(endings(&[(OUTCOME, 0), refusal, too_long]), []);
}
