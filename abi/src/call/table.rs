//! How a call is declared once.
//!
//! One `calls!` table gives an interface its function numbers, a `Handler` trait with a `dispatch`
//! function for the callee, a `Client` trait with a stub for each call, and its entries in the
//! [catalog](crate::catalog). A call `with` an extension exists only with that Cargo feature.

/// Declares an interface. See the [module](self).
macro_rules! calls {
    ($(
        $(#[doc = $doc:literal])*
        $NAME:ident = $number:literal $(with $extension:literal)?,
        fn $name:ident($($argument:ident: $Argument:ty),*) -> ($($result:ident: $Result:ty),*);
    )*) => {
        $($(#[doc = $doc])* pub const $NAME: u32 = $number;)*

        /// The numbers of all its calls.
        pub const CALLS: &[u32] = &[$($(#[cfg(feature = $extension)])? $NAME),*];

        /// Its calls, as data.
        pub const DECLARATIONS: &[$crate::catalog::Call] = &[$($(#[cfg(feature = $extension)])? $crate::catalog::Call {
            name: stringify!($NAME),
            number: $NAME,
            doc: concat!($($doc),*),
            arguments: $crate::catalog::fields!($($argument: $Argument),*),
            results: $crate::catalog::fields!($($result: $Result),*),
        }),*];

        /// The callee's side of the interface.
        #[allow(unused_parens, reason = "one result is not a tuple")]
        pub trait Handler {
            /// What a handler returns when its call has no answer yet.
            type Deferral;

            /// Hears of each refusal, while `registers` still hold the call.
            #[inline(always)]
            fn refused(&mut self, _registers: &$crate::call::Registers, _why: $crate::call::Refusal) {}

            $(
                $(#[doc = $doc])*
                #[doc = concat!("\n\nResults: (", stringify!($($result),*), ").")]
                $(#[cfg(feature = $extension)])?
                fn $name(&mut self, $($argument: $Argument),*)
                    -> $crate::call::Outcome<($($Result),*), Self::Deferral>;
            )*
        }

        /// Decodes the call in `registers`, has `handler` carry it out, and encodes the answer.
        /// A deferred call leaves the registers as they were.
        #[inline(always)]
        pub fn dispatch<H: Handler>(
            handler: &mut H,
            registers: &mut $crate::call::Registers,
        ) -> Result<(), H::Deferral> {
            dispatch_and_explain(handler, registers, &mut None)
        }

        /// As [`dispatch`], and a refusal leaves the name of its failure condition in `condition`.
        #[deny(unreachable_patterns, reason = "two calls must not share a number")]
        #[inline(always)]
        pub fn dispatch_and_explain<H: Handler>(
            handler: &mut H,
            registers: &mut $crate::call::Registers,
            condition: &mut Option<&'static str>,
        ) -> Result<(), H::Deferral> {
            use $crate::call::{Status, Stop, Words, answer};
            match $crate::smccc::function(registers) {
                $($(#[cfg(feature = $extension)])? $NAME => {
                    let ($($argument,)*) = Words::read(&registers[1..]);
                    match handler.$name($($argument),*) {
                        Ok(results) => answer(registers, Status::SUCCESS, results),
                        Err(Stop::Refused(why, results)) => {
                            *condition = Some(why.condition);
                            handler.refused(registers, why);
                            answer(registers, why.status, results);
                        }
                        Err(Stop::Deferred(deferral)) => return Err(deferral),
                    }
                })*
                _ => answer(registers, Status::NOT_SUPPORTED, ()),
            }
            Ok(())
        }

        /// The caller's side of the interface.
        #[allow(unused_parens, reason = "one result is not a tuple")]
        pub trait Client: $crate::call::Conduit {
            $(
                $(#[doc = $doc])*
                #[doc = concat!("\n\nResults: (", stringify!($($result),*), ").")]
                $(#[cfg(feature = $extension)])?
                #[inline]
                fn $name(&self, $($argument: $Argument),*) -> $crate::call::Reply<($($Result),*)> {
                    use $crate::call::{Registers, Reply, Status, Words};
                    let mut registers = Registers::default();
                    registers[0] = $NAME.into();
                    ($($argument,)*).write(&mut registers[1..]);
                    self.call(&mut registers);
                    Reply { status: Status(registers[0]), results: Words::read(&registers[1..]) }
                }
            )*
        }

        impl<C: $crate::call::Conduit + ?Sized> Client for C {}
    };
}
pub(crate) use calls;
