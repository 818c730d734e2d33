//! What the `/init` of the host and of the guest both do: bring the system up and down, reap
//! children, and run the user's commands.

pub mod command;
mod mounts;
pub mod network;
pub mod process;
mod root;
pub mod system;

pub use self::root::switch_root;
