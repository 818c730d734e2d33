//! How a call's typed values travel in registers. `table` has the macro that declares calls.

mod table;

use core::convert::Infallible;

pub(crate) use self::table::calls;
use crate::{Ipa, Pa};

/// X0 to X10, which is as far as any call's arguments or results reach.
pub type Registers = [u64; 11];

/// In a declaration, marks a key or the like, which no trace is to hold.
pub type Secret<T> = T;

/// A way to make a call: the SMC instruction, or a test's stand-in for it.
pub trait Conduit {
    /// Makes the call that `registers` hold, and leaves its results there.
    fn call(&self, registers: &mut Registers);
}

/// A call's return code, X0. Each interface has its own values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u64);

impl Status {
    /// The call did what was asked.
    pub const SUCCESS: Self = Self(0);
    /// There is no such call.
    pub const NOT_SUPPORTED: Self = Self(u64::MAX);

    /// A refusal with this status, because the failure `condition` holds.
    #[inline]
    pub const fn because(self, condition: &'static str) -> Refusal {
        Refusal { status: self, condition }
    }

    /// Refuses with this status if the failure `condition` `holds`.
    #[inline]
    pub const fn when(self, condition: &'static str, holds: bool) -> Result<(), Refusal> {
        if holds { Err(self.because(condition)) } else { Ok(()) }
    }
}

/// A call that was refused, and so had no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// What the caller sees.
    pub status: Status,
    /// The specification's name for the failure condition.
    pub condition: &'static str,
}

/// Why a handler has no successful result.
#[derive(Debug, PartialEq, Eq)]
pub enum Stop<T, D> {
    /// The call failed. A few calls give results even then.
    Refused(Refusal, T),
    /// The call has no answer yet.
    Deferred(D),
}

impl<T: Default, D> From<Refusal> for Stop<T, D> {
    #[inline]
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal, T::default())
    }
}

/// What a handler returns.
pub type Outcome<T, D = Infallible> = Result<T, Stop<T, D>>;

/// The answer to a version call, from a callee that implements only one `revision`.
#[inline]
pub fn negotiate<D>(requested: u64, revision: u64, error: Status) -> Outcome<(u64, u64), D> {
    let range = (revision, revision);
    if requested == revision { Ok(range) } else { Err(Stop::Refused(error.because("req"), range)) }
}

/// What a caller gets back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Reply<T> {
    /// X0.
    pub status: Status,
    /// X1 and up.
    pub results: T,
}

impl<T> Reply<T> {
    /// The results of a call that succeeded, or else its status.
    pub fn ok(self) -> Result<T, Status> {
        if self.status == Status::SUCCESS { Ok(self.results) } else { Err(self.status) }
    }
}

/// A value that travels in consecutive registers.
pub trait Words: Sized {
    /// How many registers it takes.
    const COUNT: usize;
    /// Reads it from the start of `words`.
    fn read(words: &[u64]) -> Self;
    /// Writes it to the start of `words`.
    fn write(self, words: &mut [u64]);
}

/// Writes a call's answer. X1 to X3 are zero unless they hold results. Higher registers are left
/// alone, as SMCCC promises and as Linux's RSI calls rely on.
#[inline]
pub fn answer(registers: &mut Registers, status: Status, results: impl Words) {
    registers[..4].copy_from_slice(&[status.0, 0, 0, 0]);
    results.write(&mut registers[1..]);
}

macro_rules! one_word {
    ($($type:ty: $from:expr, $into:expr;)*) => {$(
        impl $crate::call::Words for $type {
            const COUNT: usize = 1;

            #[inline]
            fn read(words: &[u64]) -> Self {
                $from(words[0])
            }

            #[inline]
            fn write(self, words: &mut [u64]) {
                words[0] = $into(self);
            }
        }
    )*};
}
pub(crate) use one_word;

one_word! {
    u64: u64::from, u64::from;
    i64: u64::cast_signed, i64::cast_unsigned;
    Pa: Pa, |pa: Pa| pa.0;
    Ipa: Ipa, |ipa: Ipa| ipa.0;
}

impl<const N: usize> Words for [u64; N] {
    const COUNT: usize = N;

    #[inline]
    fn read(words: &[u64]) -> Self {
        core::array::from_fn(|index| words[index])
    }

    #[inline]
    fn write(self, words: &mut [u64]) {
        words[..N].copy_from_slice(&self);
    }
}

impl Words for () {
    const COUNT: usize = 0;

    #[inline]
    fn read(_: &[u64]) {}

    #[inline]
    fn write(self, _: &mut [u64]) {}
}

/// A tuple is its first element, followed by the tuple of the rest.
macro_rules! tuples {
    () => {};
    ($first:ident: $First:ident $(, $rest:ident: $Rest:ident)*) => {
        impl<$First: Words, $($Rest: Words),*> Words for ($First, $($Rest,)*) {
            const COUNT: usize = $First::COUNT $(+ $Rest::COUNT)*;

            #[inline]
            fn read(words: &[u64]) -> Self {
                let ($($rest,)*) = Words::read(&words[$First::COUNT..]);
                ($First::read(words), $($rest,)*)
            }

            #[inline]
            fn write(self, words: &mut [u64]) {
                let ($first, $($rest,)*) = self;
                $first.write(words);
                ($($rest,)*).write(&mut words[$First::COUNT..]);
            }
        }
        tuples!($($rest: $Rest),*);
    };
}
tuples!(a: A, b: B, c: C, d: D, e: E, f: F);

/// Declares a word of flags that keeps unknown bits, so that the callee decides what they mean.
macro_rules! flags {
    ($(#[$doc:meta])* $name:ident { $($(#[doc = $flag_doc:tt])* $flag:ident = $bit:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
        #[repr(transparent)]
        pub struct $name(u64);

        bitflags::bitflags! {
            impl $name: u64 {
                $($(#[doc = $flag_doc])* const $flag = 1 << $bit;)*
            }
        }

        $crate::call::one_word!($name: $name, |flags: $name| flags.0;);
    };
}
pub(crate) use flags;
