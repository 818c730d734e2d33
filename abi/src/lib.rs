//! Every call and shared structure of the monitor, defined once.
//!
//! | Module | Caller | Callee |
//! |---|---|---|
//! | [`rmi`] | The host | The RMM |
//! | [`rsi`] | A realm | The RMM |
//! | [`ultra`] | The host, or a realm | The RMM |
//! | [`pal`] | A PAL | The RMM |
//! | [`psci`], [`smccc`] | The host, or a realm | EL3, or the RMM |
//! | [`trng`] | The host | EL3 |
//! | [`el3`] | The RMM | EL3 |
//!
//! RMI, RSI and the measurements follow Arm's RMM specification, DEN0137 1.0-rel0.

#![no_std]
#![forbid(unsafe_code)]
#![cfg_attr(not(feature = "all"), allow(unused_imports, reason = "some extension uses it"))]

mod address;
pub mod boot;
pub mod call;
pub mod catalog;
pub mod el3;
pub mod esm;
#[cfg(feature = "keys")]
pub mod keys;
pub mod loader;
pub mod measurement;
pub mod movable;
pub mod pal;
pub mod psci;
pub mod rmi;
pub mod rsi;
pub mod session;
pub mod smccc;
pub mod token;
pub mod trace;
pub mod trng;
pub mod ultra;

pub use address::{GRANULE_SIZE, Ipa, Pa};

/// Fails the build unless a structure has the size and the offsets that its specification gives.
macro_rules! assert_layout {
    ($type:ty, $size:expr, { $($field:ident @ $offset:expr),* $(,)? }) => {
        const _: () = {
            assert!(size_of::<$type>() == $size);
            $(assert!(core::mem::offset_of!($type, $field) == $offset);)*
        };
    };
}
use assert_layout;
