//! What only `cargo xtask test --all` runs: these take many boots, or long ones.

mod agents;
mod bouncing;
mod folders;
pub mod identity;
mod kvm;
mod large;
mod tutorial;
