//! Promising the host's memory to guests.
//!
//! A guest gets its pages as it touches them. Counting each guest in full turns a later, random kill
//! for lack of memory into a refusal at the start. Only movable realms count on the swap.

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

/// The RAM that a movable realm gets in any case. It takes about this much before it consents.
const MIN_RESIDENT: u64 = 64 * MIB;

/// The bytes that a line of one of the kernel's reports gives in KiB.
fn read_size(path: &str, label: &str) -> Result<u64> {
    let report = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    let kibibytes: u64 = report
        .lines()
        .find_map(|line| line.strip_prefix(label)?.strip_suffix("kB")?.trim().parse().ok())
        .with_context(|| format!("{path} has no {label}"))?;
    Ok(kibibytes << 10)
}

/// How much of a VMM is in swap. KVM counts its realm's pages there too.
pub fn swapped(vmm: libc::pid_t) -> Result<u64> {
    read_size(&format!("/proc/{vmm}/status"), "VmSwap:")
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

/// When KVM can page a guest out.
#[derive(Clone, Copy)]
pub enum Paging {
    Never,
    OnceBooted,
    OnceArrived,
}

/// What something can cost the host, in bytes.
#[derive(Clone, Copy)]
pub struct Cost {
    total: u64,
    /// The part that is always in RAM.
    resident: u64,
    /// The part that is in RAM as it starts.
    initial: u64,
}

impl Cost {
    pub fn in_ram(bytes: u64) -> Self {
        Self { total: bytes, resident: bytes, initial: bytes }
    }

    /// Its files exist twice: in its folder and in the VMM.
    pub fn of_guest(ram: u64, files: u64, paging: Paging) -> Self {
        let total = [ram, ram / RAM_PER_TABLE_BYTE, files, files, VMM_OVERHEAD]
            .into_iter()
            .fold(0, u64::saturating_add);
        // The files are loaded, and unpacked, before it consents.
        let pageable = ram.saturating_sub(MIN_RESIDENT).saturating_sub(files.saturating_mul(2));
        let resident = total - pageable;
        match paging {
            Paging::Never => Self::in_ram(total),
            Paging::OnceBooted => Self { total, resident, initial: resident },
            Paging::OnceArrived => Self { total, resident, initial: total },
        }
    }
}

struct Unpromised {
    /// RAM and swap together.
    total: u64,
    /// The RAM that is free, or that paging can free.
    ram: u64,
}

pub struct Budget(Mutex<Unpromised>);

impl Budget {
    /// What guests can have, on a host that has just booted.
    pub fn of_host() -> Result<Self> {
        let size = |label| read_size("/proc/meminfo", label);
        Ok(Self::new(size("MemAvailable:")?.saturating_sub(HOST_RESERVE), size("SwapTotal:")?))
    }

    fn new(ram: u64, swap: u64) -> Self {
        Self(Mutex::new(Unpromised { total: ram + swap, ram }))
    }

    /// Promises `cost` to `what` until the result is dropped.
    pub fn reserve(&self, cost: Cost, what: &str) -> Result<Reservation<'_>> {
        let mut left = lock(&self.0);
        ensure!(
            cost.total <= left.total,
            "not enough memory on the host: {what} needs {} MiB in all, and {} MiB are left \
             (--host-memory sets the host's size, and --host-swap adds room for --movable realms)",
            cost.total.div_ceil(MIB),
            left.total / MIB
        );
        ensure!(
            cost.initial <= left.ram,
            "not enough memory on the host: {what} needs {} MiB of RAM, and {} MiB are left \
             (--host-memory sets the host's size; swap holds only --movable realms, once they run)",
            cost.initial.div_ceil(MIB),
            left.ram / MIB
        );
        left.total -= cost.total;
        left.ram -= cost.resident;
        Ok(Reservation { budget: self, cost })
    }
}

pub struct Reservation<'a> {
    budget: &'a Budget,
    cost: Cost,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let mut left = lock(&self.budget.0);
        left.total += self.cost.total;
        left.ram += self.cost.resident;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_fits_only_once_another_has_left() {
        let budget = Budget::new(300 * MIB, 0);
        let reserve = |mib| budget.reserve(Cost::in_ram(mib * MIB), "a guest");
        let first = reserve(200).unwrap();
        let refusal = reserve(200).err().unwrap().to_string();
        assert!(
            refusal.contains("needs 200 MiB") && refusal.contains("100 MiB are left"),
            "{refusal}"
        );
        drop(first);
        assert!(reserve(300).is_ok());
    }

    #[test]
    fn only_movable_realms_that_run_count_on_the_swap() {
        let budget = Budget::new(400 * MIB, 700 * MIB);
        let reserve = |mib, paging| budget.reserve(Cost::of_guest(mib * MIB, 0, paging), "a guest");
        let refusal = |mib, paging| reserve(mib, paging).err().unwrap().to_string();
        assert!(refusal(512, Paging::Never).contains("532 MiB of RAM"));
        assert!(refusal(512, Paging::OnceArrived).contains("532 MiB of RAM"));

        let _booted = reserve(512, Paging::OnceBooted).unwrap();
        let _arrived = reserve(256, Paging::OnceArrived).unwrap();
        assert!(refusal(512, Paging::OnceBooted).contains("532 MiB in all, and 294 MiB are left"));
        assert!(refusal(256, Paging::Never).contains("274 MiB of RAM, and 234 MiB are left"));
        assert!(reserve(128, Paging::Never).is_ok());
    }

    #[test]
    fn an_absurd_size_does_not_wrap_round_to_a_small_one() {
        assert_eq!(Cost::of_guest(u64::MAX, 1, Paging::OnceBooted).total, u64::MAX);
        assert_eq!(Cost::of_guest(1, u64::MAX / 2 + 1, Paging::Never).total, u64::MAX);
    }
}
