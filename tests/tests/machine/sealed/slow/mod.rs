//! The tests of sealed images that take many boots.

mod callers;
mod machines;
mod secrecy;
mod tampering;
