//! The True Random Number Generator firmware interface (DEN0098).

use crate::call::Status;

/// Returns [`REVISION`].
pub const VERSION: u32 = 0x8400_0050;
/// Asks whether the TRNG call in W1 exists.
pub const FEATURES: u32 = 0x8400_0051;
/// Returns the source's UUID in W0 to W3.
pub const GET_UUID: u32 = 0x8400_0052;
/// Returns up to 96 bits, filling W3 first, then W2 and W1.
pub const RND32: u32 = 0x8400_0053;
/// Returns up to 192 bits, filling X3 first, then X2 and X1.
pub const RND64: u32 = 0xc400_0053;

/// Version 1.0.
pub const REVISION: u64 = 0x1_0000;

/// No bits were asked for, or too many.
pub const INVALID_PARAMETERS: Status = Status((-2_i64).cast_unsigned());
/// The source has nothing to give just now.
pub const NO_ENTROPY: Status = Status((-3_i64).cast_unsigned());
