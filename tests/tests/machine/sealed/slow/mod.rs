//! The tests of sealed images that take many boots.

mod callers;
mod machines;
mod root_disk;
mod secrecy;
mod tampering;
