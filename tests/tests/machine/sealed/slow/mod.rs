//! The tests of sealed images that take many boots.

mod callers;
mod lockboxes;
mod machines;
mod root_disk;
mod secrecy;
mod tampering;
