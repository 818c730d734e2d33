//! The monitor's decisions, on the fake machine. The ABI tests on QEMU go through the
//! specification call by call; these look at what a host cannot see, and at sheer numbers.

mod exits;
mod harness;
mod random_calls;
mod tables;
