//! The normal world's calls.

use redoubt_abi::call::{Registers, Status, answer};
use redoubt_abi::psci::{self, Call};
use redoubt_abi::{rmi, smccc, ultra};
use redoubt_hal::root::{self, World};

use crate::power::{Cpus, Start};
use crate::rmm::Rmm;
use crate::{trace, trng};

/// Runs the normal world on this CPU, until it turns the CPU off.
#[inline(never)]
pub fn serve_until_off(mut host: World, rmm: &mut Rmm, cpus: &Cpus) {
    loop {
        host.run();
        let registers = host.call();
        let function = smccc::function(registers);
        if rmi::FUNCTIONS.contains(&function) || ultra::FUNCTIONS.contains(&function) {
            rmm.serve(registers);
            continue;
        }
        let trace_answer = trace::call(registers);
        if let Some(call) = Call::decode(registers) {
            let Some(status) = power_call(call, cpus) else { return };
            answer(registers, status, ());
        } else {
            other_call(registers);
        }
        trace_answer(registers);
    }
}

/// The answer to a PSCI call, or `None` if this CPU is to go off.
fn power_call(call: Call, cpus: &Cpus) -> Option<Status> {
    Some(match call {
        Call::Version => psci::REVISION,
        Call::Features { function } => psci::features(function),
        // Standby of this CPU alone is the only power state.
        Call::CpuSuspend { power_state: 0..=0xffff, .. } => {
            root::wait_for_interrupt();
            Status::SUCCESS
        }
        Call::CpuSuspend { .. } => psci::INVALID_PARAMETERS,
        Call::CpuOff => return None,
        Call::CpuOn { target, entry, context } => cpus.turn_on(target, Start { entry, context }),
        Call::AffinityInfo { target, level: 0 } => cpus.affinity_info(target),
        Call::AffinityInfo { .. } => psci::INVALID_PARAMETERS,
        Call::SystemOff => root::power::off(),
        Call::SystemReset => root::power::reset(),
    })
}

fn other_call(registers: &mut Registers) {
    match smccc::function(registers) {
        smccc::VERSION => answer(registers, Status(smccc::REVISION), ()),
        smccc::ARCH_FEATURES => answer(registers, smccc::features(registers[1] as u32), ()),
        _ => trng::serve(registers),
    }
}
