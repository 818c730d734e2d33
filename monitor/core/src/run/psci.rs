//! A realm's PSCI calls. The host schedules the CPUs, but only the realm turns them on and off.

use redoubt_abi::Ipa;
use redoubt_abi::call::Status;
use redoubt_abi::psci::{self, Call};

use super::exit::Exit;
use super::{Session, Step};
use crate::realm::RealmState;
use crate::rec::{self, MPIDR_AFFINITY};

impl Session<'_, '_> {
    pub(super) fn serve_psci(&mut self, function: u32, call: Call) -> Step {
        let tell_host = |arguments| Err(Exit::Psci { function, arguments });
        let status = match call {
            Call::Version => psci::REVISION,
            Call::Features { function } => psci::features(function),

            Call::CpuOn { entry, .. } if !self.rec.stage2.is_protected(Ipa(entry)) => {
                self.refuse(psci::INVALID_ADDRESS.because("entry"))
            }
            Call::CpuOn { target, .. } if !self.has_cpu(target) => {
                self.refuse(psci::INVALID_PARAMETERS.because("mpidr"))
            }
            Call::CpuOn { target, .. } if target == self.rec.mpidr => {
                self.refuse(psci::ALREADY_ON.because("runnable"))
            }
            Call::CpuOn { target, entry, context } => return tell_host([target, entry, context]),

            Call::AffinityInfo { level: 1.., .. } => {
                self.refuse(psci::INVALID_PARAMETERS.because("target_bound"))
            }
            Call::AffinityInfo { target, .. } if !self.has_cpu(target) => {
                self.refuse(psci::INVALID_PARAMETERS.because("target_match"))
            }
            Call::AffinityInfo { target, .. } if target == self.rec.mpidr => psci::AFFINITY_ON,
            Call::AffinityInfo { target, .. } => return tell_host([target, 0, 0]),

            Call::CpuSuspend { power_state, entry, context } => {
                self.answer(Status::SUCCESS, ());
                return tell_host([power_state.into(), entry, context]);
            }
            Call::CpuOff => return tell_host([0; 3]),
            Call::SystemOff | Call::SystemReset => {
                self.realm().state = RealmState::SystemOff;
                return tell_host([0; 3]);
            }
        };
        self.answer(status, ());
        Ok(())
    }

    fn has_cpu(&self, mpidr: u64) -> bool {
        mpidr & !MPIDR_AFFINITY == 0 && rec::index_of(mpidr) < self.realm().created_recs
    }
}
