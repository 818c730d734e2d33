//! Promising the host's memory to guests.
//!
//! A guest gets its pages as it touches them, and the host has no swap. Counting each guest in full
//! turns a later, random kill for lack of memory into a refusal at the start.

use std::fs;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use nix::libc;
use redoubt_protocol::sync::lock;

const MIB: u64 = 1 << 20;

/// Kept back for the host's kernel, this agent and commands on the host.
const HOST_RESERVE: u64 = 32 * MIB;

/// A VMM's own memory, KVM's and the monitor's for its CPUs, and the rest of the huge pages of which
/// a realm shares a part.
const VMM_OVERHEAD: u64 = 16 * MIB;

/// A guest's RAM divided by this covers the tables that map and track it.
const RAM_PER_TABLE_BYTE: u64 = 128;

/// How much memory guests can have, on a host that has just booted.
pub fn available() -> Result<u64> {
    let report = fs::read_to_string("/proc/meminfo").context("cannot read /proc/meminfo")?;
    let kibibytes: u64 = report
        .lines()
        .find_map(|line| {
            line.strip_prefix("MemAvailable:")?.strip_suffix("kB")?.trim().parse().ok()
        })
        .context("/proc/meminfo has no MemAvailable")?;
    Ok((kibibytes << 10).saturating_sub(HOST_RESERVE))
}

/// Makes this program's large buffers go back to the kernel when they are freed.
///
/// By default glibc raises this threshold at the first such `free`, and then each thread's arena
/// keeps the buffers of streams that are long gone: several MiB after a few guests.
pub fn return_freed_buffers() {
    const LARGE_BUFFER: libc::c_int = 128 << 10;
    // SAFETY: the call takes no pointer, and only tunes the allocator.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, LARGE_BUFFER) };
}

/// What a guest can cost the host. Its files exist twice: in its folder and in the VMM.
pub fn guest_cost(ram: u64, files: u64) -> u64 {
    [ram, ram / RAM_PER_TABLE_BYTE, files, files, VMM_OVERHEAD]
        .into_iter()
        .fold(0, u64::saturating_add)
}

pub struct Budget {
    unpromised: Mutex<u64>,
}

impl Budget {
    pub fn new(bytes: u64) -> Self {
        Self { unpromised: Mutex::new(bytes) }
    }

    /// Promises `bytes` to `what` until the result is dropped.
    pub fn reserve(&self, bytes: u64, what: &str) -> Result<Reservation<'_>> {
        let mut unpromised = lock(&self.unpromised);
        ensure!(
            bytes <= *unpromised,
            "not enough memory on the host: {what} needs {} MiB in all, and {} MiB are left \
             (--host-memory sets the host's size)",
            bytes.div_ceil(MIB),
            *unpromised / MIB
        );
        *unpromised -= bytes;
        Ok(Reservation { budget: self, bytes })
    }
}

pub struct Reservation<'a> {
    budget: &'a Budget,
    bytes: u64,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        *lock(&self.budget.unpromised) += self.bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_fits_only_once_another_has_left() {
        let budget = Budget::new(300 * MIB);
        let first = budget.reserve(200 * MIB, "a guest").unwrap();
        let refusal = budget.reserve(200 * MIB, "a guest").err().unwrap().to_string();
        assert!(
            refusal.contains("needs 200 MiB") && refusal.contains("100 MiB are left"),
            "{refusal}"
        );
        drop(first);
        assert!(budget.reserve(300 * MIB, "a guest").is_ok());
    }

    #[test]
    fn an_absurd_size_does_not_wrap_round_to_a_small_one() {
        assert_eq!(guest_cost(u64::MAX, 1), u64::MAX);
        assert_eq!(guest_cost(1, u64::MAX / 2 + 1), u64::MAX);
    }
}
