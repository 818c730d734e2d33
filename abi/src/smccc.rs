//! The SMC Calling Convention (DEN0028): function numbers, and discovery.

use crate::call::{Registers, Status};

/// Returns the version of the convention.
pub const VERSION: u32 = 0x8000_0000;
/// Asks whether the architecture call in W1 exists.
pub const ARCH_FEATURES: u32 = 0x8000_0001;

/// What [`VERSION`] returns: 1.3, the first with [`SVE_HINT`].
pub const REVISION: u64 = 0x1_0003;

/// A caller may set this in any function number, to say that it has no live SVE state.
pub const SVE_HINT: u32 = 1 << 16;

/// Set in the number of a call whose arguments are 64 bits wide.
pub const SMC64: u32 = 1 << 30;

/// The number of the call in `registers`.
#[inline]
pub const fn function(registers: &Registers) -> u32 {
    registers[0] as u32 & !SVE_HINT
}

/// The argument in register `index`, without the upper half if the call is a 32-bit one.
#[inline]
pub const fn argument(registers: &Registers, index: usize) -> u64 {
    if function(registers) & SMC64 == 0 { registers[index] as u32 as u64 } else { registers[index] }
}

/// The answer to [`ARCH_FEATURES`]. QEMU does not speculate, so there are no workarounds to offer.
pub const fn features(function: u32) -> Status {
    match function {
        VERSION | ARCH_FEATURES => Status::SUCCESS,
        _ => Status::NOT_SUPPORTED,
    }
}
