//! The real machine. [`root`] is for EL3 and [`realm`] for the RMM; the rest serves both.
//!
//! QEMU has no caches, so nothing here cleans or invalidates one.

mod bytes;
mod exception;
mod mmu;
pub mod realm;
pub mod root;
pub(crate) mod start;

use core::fmt;
use core::panic::PanicInfo;

/// A panic, on the line of the monitor's log that the launcher looks for.
pub struct PanicLine<'a>(pub &'a PanicInfo<'a>);

impl fmt::Display for PanicLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "monitor panic: {}", self.0.message())?;
        self.0.location().map_or(Ok(()), |location| write!(f, " ({location})"))
    }
}
