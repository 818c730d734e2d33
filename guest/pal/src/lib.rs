//! The SDK in which a PAL is one function.
//!
//! ```ignore
//! #![no_std]
//! #![no_main]
//!
//! use redoubt_pal::{Pal, Result, Status};
//!
//! redoubt_pal::pal!(main);
//!
//! fn main(pal: &mut Pal) -> Result<Status> {
//!     writeln!(pal, "{} bytes", pal.data().len())?;
//!     Ok(Status::Success)
//! }
//! ```
//!
//! The SDK copies the input out of the host's reach and extends the sePCR with it, calls the
//! function, and extends the sePCR with the output. An error or a panic ends the PAL with
//! [`Status::Failure`], and the host sees the reason in place of the output. `alloc` works.

#![no_std]

extern crate alloc;

mod heap;
mod monitor;
#[doc(hidden)]
pub mod runtime;
mod state;
mod window;

use alloc::vec::Vec;
use core::fmt;
use core::ops::Range;

pub use anyhow::{self, Context, Error, Result, bail, ensure};
use redoubt_abi::pal::Client;
use redoubt_abi::{GRANULE_SIZE, Pa};
pub use redoubt_pal_io::Status;
use redoubt_pal_io::{PAUSE, window::OUTPUT};
use zerocopy::IntoBytes;

use self::monitor::{Monitor, Page};
pub use self::state::{Freshness, MAX_STATE_SIZE};

/// A running PAL's input, output and services.
pub struct Pal {
    arguments: &'static [&'static str],
    data: &'static [u8],
    output: Vec<u8>,
    readable: Range<u64>,
}

impl Pal {
    /// The words after `--`. The quote covers them.
    pub fn arguments(&self) -> &'static [&'static str] {
        self.arguments
    }

    /// The content of `--input`. The quote covers it.
    pub fn data(&self) -> &'static [u8] {
        self.data
    }

    /// Adds to the output, of up to 32 KiB. The host sees none of it until the PAL ends.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let limit = OUTPUT.len();
        ensure!(bytes.len() <= limit - self.output.len(), "the output is over {limit} bytes");
        self.output.extend_from_slice(bytes);
        Ok(())
    }

    /// The same, for `write!` and `writeln!`.
    pub fn write_fmt(&mut self, text: fmt::Arguments) -> Result<()> {
        self.write(alloc::fmt::format(text).as_bytes())
    }

    /// Bytes from the CPU's entropy source, which the host neither sees nor chooses.
    pub fn random<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        for chunk in bytes.chunks_mut(32) {
            let bits = monitor::patiently(|| Monitor.random()).expect("RANDOM has no refusal");
            chunk.copy_from_slice(&bits.as_bytes()[..chunk.len()]);
        }
        bytes
    }

    /// Gives the CPU to the host, until that resumes the PAL.
    pub fn yield_now(&self) {
        let _ = Monitor.syield(PAUSE);
    }

    /// What the host says that the time is, in seconds since 1970. The quote does not cover it.
    pub fn host_time(&self) -> u64 {
        window::header().time
    }

    /// The physical addresses that the host lets this PAL read. The quote does not cover them.
    pub fn host_memory(&self) -> Range<u64> {
        self.readable.clone()
    }

    /// Has the monitor copy each page of [`Self::host_memory`] in turn, and shows it to `visit`.
    pub fn read_host_memory(&self, mut visit: impl FnMut(&[u8])) -> Result<()> {
        let mut page = Page::zeroed();
        for address in self.host_memory().step_by(GRANULE_SIZE) {
            let read = Monitor.read_host(page.address(), Pa(address)).ok();
            ensure!(read.is_ok(), "the page at {address:#x} is not the host's");
            visit(&page.0);
        }
        Ok(())
    }
}

/// Makes a function the PAL. `stack` and `heap` are in bytes, and each page of them adds to the cost
/// of a launch. The heap also holds the input and the output.
#[macro_export]
macro_rules! pal {
    ($main:path) => {
        $crate::pal!($main, stack = 32 << 10, heap = 128 << 10);
    };
    ($main:path, stack = $stack:expr, heap = $heap:expr) => {
        unsafe extern "C" fn start_pal(window_size: usize, readable: u64, size: u64) -> ! {
            static mut HEAP: [u8; $heap] = [0; $heap];
            // SAFETY: only the monitor calls this, once, and nothing else can name the heap.
            unsafe { $crate::runtime::start($main, &raw mut HEAP, window_size, readable, size) }
        }

        ::core::arch::global_asm!(
            ".pushsection .pal_header, \"a\"",
            ".global pal_header",
            "pal_header:",
            ".8byte {magic}",
            ".4byte {format}, pal_size, {start} - {base}, pal_work_pages, {stack_pages}, 0",
            ".popsection",
            magic = const $crate::runtime::MAGIC,
            format = const $crate::runtime::FORMAT,
            start = sym start_pal,
            base = const $crate::runtime::BASE,
            stack_pages = const $crate::runtime::stack_pages($stack),
        );
    };
}
