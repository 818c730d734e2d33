//! The device through which a sealed realm's loader reaches the TPM, and says how ESM ended.

use std::fs::File;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use redoubt_abi::call::Status;
use redoubt_abi::esm::{Failure, MAX_MESSAGE_SIZE};
use redoubt_abi::loader::{OUTCOME, TPM_BUFFER, TPM_COMMAND};
use vm_memory::{Bytes, GuestAddress};

use crate::bus::Registers;
use crate::ending::Ending;
use crate::lock;
use crate::memory::Memory;
use crate::tpm::{self, Relay};

/// The TPM has few sessions, so no guest keeps its own for longer.
const TPM_LEASE: Duration = Duration::from_secs(300);

/// The registers of [`redoubt_abi::loader`].
pub struct Mailbox {
    memory: Memory,
    endings: Sender<Ending>,
    state: Arc<Mutex<State>>,
}

enum State {
    Unused,
    Relaying(Relay<File>),
    LeaseOver,
    /// Linux is running, or the guest is ending.
    Closed,
}

impl Mailbox {
    /// A refusal, or a misuse of the TPM, goes to `endings`.
    pub fn new(memory: Memory, endings: Sender<Ending>) -> Self {
        Self { memory, endings, state: Arc::new(Mutex::new(State::Unused)) }
    }

    fn ask_tpm(&self, state: &mut State, size: u64) -> Result<()> {
        // The guest can change its buffer at any time, so this copy is what is checked and sent.
        let mut buffer = [0; MAX_MESSAGE_SIZE];
        let command =
            buffer.get_mut(..size as usize).context("the guest's TPM command is too long")?;
        self.memory.read_slice(command, GuestAddress(TPM_BUFFER))?;

        if let State::Unused = state {
            *state = State::Relaying(self.lease_tpm()?);
        }
        let State::Relaying(relay) = state else {
            bail!("the guest has kept the TPM for too long")
        };
        let mut response = relay.exchange(command)?;
        response.resize(MAX_MESSAGE_SIZE, 0);
        Ok(self.memory.write_slice(&response, GuestAddress(TPM_BUFFER))?)
    }

    fn lease_tpm(&self) -> Result<Relay<File>> {
        let tpm = File::options().read(true).write(true).open(tpm::DEVICE);
        let tpm = tpm.with_context(|| format!("cannot open the host's TPM, {}", tpm::DEVICE))?;
        let state = self.state.clone();
        thread::Builder::new().name("tpm lease".into()).spawn(move || {
            thread::sleep(TPM_LEASE);
            let mut state = lock(&state);
            if let State::Relaying(_) = *state {
                *state = State::LeaseOver;
            }
        })?;
        Ok(Relay::new(tpm))
    }
}

impl Registers for Mailbox {
    fn read(&self, _: u64, _: &mut [u8]) {}

    fn write(&self, offset: u64, data: &[u8]) {
        let Ok(value) = data.try_into().map(u64::from_le_bytes) else { return };
        let mut state = lock(&self.state);
        let ending = match (&*state, offset) {
            (State::Closed, _) => return,
            (_, TPM_COMMAND) => match self.ask_tpm(&mut state, value) {
                Ok(()) => return,
                Err(error) => Some(Ending::Failed(error)),
            },
            (_, OUTCOME) => refusal(Status(value)).map(Ending::Refused),
            _ => return,
        };
        *state = State::Closed;
        if let Some(ending) = ending {
            // Nobody listens once the guest has ended in another way.
            let _ = self.endings.send(ending);
        }
    }
}

/// The cause in ESM's last status, unless that is success.
fn refusal(status: Status) -> Option<String> {
    match (status, Failure::from_status(status)) {
        (Status::SUCCESS, _) => None,
        (_, Some(failure)) => Some(failure.to_string()),
        (Status::NOT_SUPPORTED, _) => Some("this machine's monitor has no ESM call".into()),
        (Status(other), _) => Some(format!("ESM failed with the status {other:#x}")),
    }
}
