//! Work on several CPUs. A CPU is on only while it has work.

use redoubt_abi::call::Status;
use redoubt_abi::psci;
use spin::mutex::SpinMutex;

use crate::arch::{cpu, status, wait_until};
use crate::platform;

/// The most CPUs that the platform contract allows.
pub const MAX_CPUS: usize = 8;

type Work<'a> = &'a (dyn Fn(usize) + Sync);

unsafe extern "C" {
    fn secondary_start();
}

/// A test that takes this as its argument runs on a machine with `N` CPUs.
pub struct Cpus<const N: usize>(());

impl<const N: usize> Cpus<N> {
    /// Fails the test if the machine is too small.
    pub fn claim() -> Self {
        assert!(platform::cpu_count() >= N, "this test needs {N} CPUs");
        Self(())
    }

    /// Runs `work` on all at once, with each CPU's number.
    pub fn each(&self, work: impl Fn(usize) + Sync) {
        run(N, &work);
    }

    /// Runs `here` on this CPU, and `there` on the next meanwhile.
    pub fn both(&self, here: impl FnOnce() + Send, there: impl FnOnce() + Send) {
        let (here, there) = (SpinMutex::<_>::new(Some(here)), SpinMutex::<_>::new(Some(there)));
        run(2, &|cpu| match cpu {
            0 => here.lock().take().unwrap()(),
            _ => there.lock().take().unwrap()(),
        });
    }
}

/// Runs `work` on the first `count` CPUs, and waits until the others are off again.
pub fn run(count: usize, work: Work) {
    let context = &raw const work as u64;
    for target in 1..count as u64 {
        assert_eq!(status(psci::CPU_ON, [target, entry(), context]), Status::SUCCESS);
    }
    work(0);
    for target in 1..count as u64 {
        wait_until(|| status(psci::AFFINITY_INFO, [target, 0]) == psci::AFFINITY_OFF);
    }
}

/// Where a CPU starts.
pub fn entry() -> u64 {
    secondary_start as *const () as u64
}

/// Where a CPU goes from [`entry`], with the context of its `CPU_ON`.
pub extern "C" fn secondary(work: &Work) -> ! {
    work(cpu());
    panic!("CPU_OFF returned {:x?}", status(psci::CPU_OFF, []))
}
