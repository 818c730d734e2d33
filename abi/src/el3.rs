//! What the RMM asks of EL3. The two are built and shipped together, so this is no public contract.
//!
//! EL3 starts the RMM once on each CPU, with the size of RAM in X0.

use crate::Pa;
use crate::call::{Status, calls};

/// How many of the host's registers, from X0 up, reach the RMM with an RMI call.
pub const HOST_ARGUMENTS: usize = 7;
/// How many of the host's registers, from X0 up, an RMI call's answer replaces.
pub const HOST_RESULTS: usize = 5;

/// The granule is not one that the call can move.
pub const ERROR_GRANULE: Status = Status(1);

calls! {
    /// Answers the host's last RMI call, and waits for its next one on this CPU.
    NEXT_CALL = 0xc400_018f,
    fn next_call(answer: [u64; HOST_RESULTS]) -> (call: [u64; HOST_ARGUMENTS]);

    /// Moves a granule from the Non-secure to the Realm physical address space.
    CLAIM_GRANULE = 0xc400_01b0,
    fn claim_granule(granule: Pa) -> ();

    /// Moves a granule from the Realm to the Non-secure physical address space.
    RELEASE_GRANULE = 0xc400_01b1,
    fn release_granule(granule: Pa) -> ();

    /// Writes a byte to the monitor's UART, which the Realm world cannot reach.
    LOG = 0xc400_01c0,
    fn log(byte: u64) -> ();

    /// Turns the machine off, after a panic.
    POWER_OFF = 0xc400_01c1,
    fn power_off() -> ();
}
