//! Running a PAL on a machine's host, and holding the host to its quote.

mod job;
mod state;

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, bail};
use redoubt_abi::pal::{self, Header};
use redoubt_protocol::pal::{Job, Killed, Report};
use redoubt_verifier::{Anchors, ExpectedQuote, PalInput, PalStatus, QuotedRun};

pub use self::state::PalState;
use crate::{Images, Machine, Size, input};

/// A PAL's file, which is well formed.
#[derive(Clone, Debug)]
pub struct Pal(Vec<u8>);

/// What to launch a PAL with.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PalCall {
    /// Its arguments.
    pub arguments: Vec<String>,
    /// The rest of its input.
    pub data: Vec<u8>,
    /// What its quote answers.
    pub nonce: [u8; 32],
    /// After how long the host is to kill it.
    pub time_limit: Duration,
}

/// What came of one launch.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PalRun {
    /// How the PAL ended, as its quote proves, or else why the host says that it was killed.
    pub ending: Result<PalStatus, Killed>,
    /// Its output, as its quote proves. A killed PAL has none.
    pub output: Vec<u8>,
    /// The quote, for a third party.
    pub quote: Vec<u8>,
}

impl PalCall {
    /// The default of [`Self::time_limit`].
    pub const TIME_LIMIT: Duration = Duration::from_secs(60);

    /// A call with this input and a new nonce.
    pub fn new(arguments: &[impl AsRef<str>], data: &[u8]) -> Result<Self> {
        PalInput::new(arguments, data)?;
        Ok(Self {
            arguments: arguments.iter().map(|word| word.as_ref().to_owned()).collect(),
            data: data.to_vec(),
            nonce: *crate::new_challenge()?.first_chunk().expect("a challenge has 64 bytes"),
            time_limit: Self::TIME_LIMIT,
        })
    }
}

impl Pal {
    /// The names of the PALs that come with Redoubt.
    pub const BUILT_IN: [&str; 6] = ["ca", "counter", "factor", "hello", "password", "rootkit"];

    /// The PAL in a file.
    pub fn open(path: &Path) -> Result<Self> {
        let file = input::read("PAL", path, Size::from_bytes(Header::MAX_SIZE.into()))?;
        Header::of_file(&file).with_context(|| format!("{} is no PAL", path.display()))?;
        Ok(Self(file))
    }

    /// One of [`Self::BUILT_IN`].
    pub fn built_in(name: &str, images: &Images) -> Result<Self> {
        Self::open(&images.pals().join(format!("{name}.pal")))
    }

    /// What it is measured as, and what its state is sealed to: the SHA-256 of its file.
    pub fn identity(&self) -> [u8; 32] {
        pal::identity(&self.0)
    }

    /// Launches it once, and verifies its quote. `state` gives and takes what it seals.
    pub fn run(&self, machine: &Machine, call: &PalCall, state: &mut PalState) -> Result<PalRun> {
        let anchor =
            machine.anchor().context("with no root of trust, nothing vouches for a PAL")?;
        let input = PalInput::new(&call.arguments, &call.data)?;
        let PalCall { arguments, data, nonce, time_limit: limit } = call.clone();
        let (file, sealed) = (self.0.clone(), state.sealed().to_vec());
        let job = Job::Run { file, arguments, data, state: sealed, nonce, limit };
        let Report::Ended { killed, output, quote } = job::ask(machine, &job, state)? else {
            bail!("the host did something else than run the PAL")
        };
        if let Some(killed) = killed {
            return Ok(PalRun { ending: Err(killed), output: Vec::new(), quote });
        }

        let mut expected = ExpectedQuote::new(nonce, self.identity(), &input, &output);
        expected.tolerance.debug = !anchor.secure_boot();
        expected.tolerance.traced = machine.trace().is_some();
        expected.tolerance.debugger = machine.debugger().is_some();
        let run = QuotedRun::verify(&quote, &Anchors::from_sec1(anchor.public_key())?, &expected)
            .context("the PAL's quote is no good, so its output is withheld")?;
        Ok(PalRun { ending: Ok(run.status), output, quote })
    }
}

impl Machine {
    /// The identities of the PALs whose latest state the machine remembers, by the host's word. First
    /// it frees the slot of `unwanted`, so that none of that PAL's fresh states opens again.
    pub fn pal_slots(&self, unwanted: Option<[u8; 32]>) -> Result<Vec<[u8; 32]>> {
        match job::ask(self, &Job::Slots(unwanted), &mut PalState::default())? {
            Report::Slots(identities) => Ok(identities),
            _ => bail!("the host did something else than list the slots"),
        }
    }
}
