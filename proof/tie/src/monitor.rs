//! The monitor on a fake machine.

use std::sync::Arc;

use redoubt_abi::call::Registers;
use redoubt_abi::rmi;
use redoubt_abi::ultra::{self, host as ultracalls};
use redoubt_core::{Rmm, Shared, inspect};
use redoubt_hal::Cpu;
use redoubt_hal::fake::Machine;

/// X0 and a call's results.
pub type Results = [u64; 5];

pub struct Monitor {
    pub machine: Arc<Machine>,
    shared: Shared,
}

impl Monitor {
    pub fn new(granules: u64) -> Self {
        Self { machine: Machine::new(granules as usize), shared: Shared::new() }
    }

    /// Makes one of the host's calls. Returns its failure condition too, which is empty if none held.
    pub fn call(&self, cpu: &Cpu, function: u32, arguments: &[u64]) -> (Results, &'static str) {
        let mut registers = Registers::default();
        registers[0] = function.into();
        registers[1..=arguments.len()].copy_from_slice(arguments);
        let (mut rmm, mut condition) = (Rmm { cpu, shared: &self.shared }, None);
        let Ok(()) = if ultra::FUNCTIONS.contains(&function) {
            ultracalls::dispatch_and_explain(&mut rmm, &mut registers, &mut condition)
        } else {
            rmi::dispatch_and_explain(&mut rmm, &mut registers, &mut condition)
        };
        cpu.script.borrow_mut().clear();

        // X4 is still an argument, unless the call has a result there.
        let [x0, x1, x2, x3, x4, ..] = registers;
        let x4 = if function == rmi::RTT_READ_ENTRY { x4 } else { 0 };
        ([x0, x1, x2, x3, x4], condition.unwrap_or_default())
    }

    /// The VMIDs that are taken.
    pub fn vmids(&self) -> Vec<u64> {
        inspect::vmids(&self.shared).collect()
    }
}
