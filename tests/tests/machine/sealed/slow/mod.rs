//! The tests of sealed images that take many boots.

mod callers;
mod lockboxes;
mod machines;
mod promote;
mod relay;
mod root_disk;
mod secrecy;
mod tampering;
