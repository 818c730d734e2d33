//! Runs PALs from an ordinary process on the host, through `/dev/redoubt-pal`.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use redoubt_pal_host::{End, Input, Options, Pal};
//!
//! # let nonce = [0; 32];
//! let input = Input::new(&["8051"], b"")?;
//! let mut pal = Pal::load(&std::fs::read("factor.pal")?, &input, b"", &Options::default())?;
//! let end = pal.run(Duration::from_secs(10), |state| std::fs::write("state", state))?;
//! assert_eq!((end, pal.output()?), (End::Freed(0), b"83 97\n".to_vec()));
//! std::fs::write("quote", pal.quote(nonce)?)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A PAL runs in the thread that resumes it, so threads run PALs side by side. Dropping a [`Pal`]
//! kills and frees it, and so does the death of the process.

mod driver;
mod error;

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant, UNIX_EPOCH};

pub use redoubt_abi::pal::Identity;
use redoubt_abi::pal::{self, STATE_SLOTS};
pub use redoubt_pal_io::{Input, Status};
use redoubt_pal_io::{STORE, window};
use zerocopy::IntoBytes;

use self::driver::Driver;
pub use self::error::Error;

/// How to launch a PAL.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// For how long it runs before it is preempted.
    pub time_slice: Duration,
    /// Whether it may read the code of the host's kernel. That takes `CAP_SYS_RAWIO`.
    pub reads_kernel: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { time_slice: Duration::from_millis(50), reads_kernel: false }
    }
}

/// Why [`Pal::resume`] has returned.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The PAL has yielded.
    Yielded,
    /// Its time slice is over, or the thread has had a signal.
    Preempted,
    /// It has sealed this state. Store it for good before you resume the PAL.
    Sealed(Vec<u8>),
    /// It is gone, but for its output and its sePCR.
    Ended(End),
}

/// How a PAL has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// By itself, with this code: see [`Status::from_code`].
    Freed(u64),
    /// The monitor has killed it, for an exception of this class.
    Faulted(u64),
    /// [`Pal::run`] has killed it, as its time was up.
    Overdue,
}

/// One launch of a PAL that was written with the SDK.
pub struct Pal(Driver);

impl Pal {
    /// Prepares the PAL in `file`, with the `state` that it last sealed, or an empty one.
    pub fn load(
        file: &[u8],
        input: &Input,
        state: &[u8],
        options: &Options,
    ) -> Result<Self, Error> {
        pal::Header::of_file(file)?;
        if state.len() > window::STATE.len() {
            return Err(Error::StateTooLarge);
        }
        let header = window::Header {
            format: window::Header::FORMAT,
            state_size: state.len() as u32,
            input_size: input.as_bytes().len() as u32,
            output_size: 0,
            time: UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
        };
        let driver = Driver::open()?;
        driver.load(file, window::SIZE, options)?;
        driver.write(0, header.as_bytes())?;
        driver.write(window::STATE.start, state)?;
        driver.write(window::INPUT.start, input.as_bytes())?;
        Ok(Self(driver))
    }

    /// Launches the PAL or resumes it, on this thread. After [`Error::NoSepcr`], try again later.
    pub fn resume(&mut self) -> Result<Event, Error> {
        Ok(match self.0.run()? {
            (pal::Event::Interrupted | pal::Event::Preempted, _) => Event::Preempted,
            (pal::Event::Yielded, STORE) => {
                Event::Sealed(self.read(window::STATE, |header| header.state_size)?)
            }
            (pal::Event::Yielded, _) => Event::Yielded,
            (pal::Event::Freed, code) => Event::Ended(End::Freed(code)),
            (pal::Event::Faulted, class) => Event::Ended(End::Faulted(class)),
        })
    }

    /// Resumes the PAL until it ends, and has `store` keep each state that it seals. Once it has
    /// taken longer than `limit`, it is killed.
    pub fn run(
        &mut self,
        limit: Duration,
        mut store: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<End, Error> {
        let started = Instant::now();
        loop {
            match self.resume()? {
                Event::Ended(end) => return Ok(end),
                Event::Sealed(state) => store(&state).map_err(Error::NotStored)?,
                Event::Yielded | Event::Preempted => {}
            }
            if started.elapsed() > limit {
                return self.kill().map(|()| End::Overdue);
            }
        }
    }

    /// Wipes a PAL that is suspended. Its quote then says that it was killed.
    pub fn kill(&mut self) -> Result<(), Error> {
        self.0.kill()
    }

    /// The output of a PAL that has ended.
    pub fn output(&self) -> Result<Vec<u8>, Error> {
        self.read(window::OUTPUT, |header| header.output_size)
    }

    /// The monitor's signed word on a PAL that has ended, in answer to `nonce`.
    pub fn quote(self, nonce: [u8; 32]) -> Result<Vec<u8>, Error> {
        self.0.quote(nonce)
    }

    /// As much of a `part` of the window as the PAL says, and no more than there is.
    fn read(&self, part: Range<usize>, size: fn(window::Header) -> u32) -> Result<Vec<u8>, Error> {
        let mut header = window::Header::default();
        self.0.read(0, header.as_mut_bytes())?;
        let mut bytes = vec![0; part.len().min(size(header) as usize)];
        self.0.read(part.start, &mut bytes)?;
        Ok(bytes)
    }
}

/// The PALs whose latest state the machine remembers. It takes `CAP_SYS_ADMIN`.
pub fn slots() -> Result<Vec<Identity>, Error> {
    let driver = Driver::open()?;
    let mut owners =
        (0..STATE_SLOTS).map(|index| driver.slot(index)).collect::<Result<Vec<_>, _>>()?;
    owners.retain(|owner| *owner != Identity::default());
    Ok(owners)
}

/// Frees a PAL's slot, so that none of its fresh states opens again. It takes `CAP_SYS_ADMIN`.
pub fn free_slot(identity: Identity) -> Result<(), Error> {
    Driver::open()?.free_slot(identity)
}
