//! `PSCI_COMPLETE`. The monitor keeps no list of a realm's RECs, so the host names the one that a
//! PSCI call is about, and the monitor checks that.

use redoubt_abi::call::{Outcome, Status, answer};
use redoubt_abi::psci::{self, Call};
use redoubt_abi::rmi::ERROR_INPUT;
use redoubt_abi::{Pa, smccc};
use redoubt_hal::Cpu;
use redoubt_hal::vcpu::Vcpu;
use zerocopy::FromZeros;

use crate::granule::{Guard, conditions};
use crate::realm::Realm;
use crate::rec::{Pending, PendingKind, Rec};
use crate::trace::Tracer;

pub fn complete(cpu: &Cpu, calling_rec: Pa, target_rec: Pa, status: u64) -> Outcome<()> {
    ERROR_INPUT.when("alias", calling_rec == target_rec)?;
    let lock_calling = || Guard::<Rec>::lock(cpu, calling_rec, conditions!(calling));
    let lock_target = || Guard::<Rec>::lock(cpu, target_rec, conditions!(target));
    let (mut calling, mut target) = if calling_rec < target_rec {
        (lock_calling()?, lock_target()?)
    } else {
        let target = lock_target()?;
        (lock_calling()?, target)
    };
    ERROR_INPUT.when("pending", calling.pending.kind != PendingKind::Psci)?;
    ERROR_INPUT.when("owner", target.identity.owner != calling.identity.owner)?;
    Guard::<Realm>::follow(cpu, calling.identity.owner).require_in_place()?;
    let calling_vcpu = || Guard::<Vcpu>::follow(cpu, calling.identity.vcpu);
    let (mpidr, start) = match Call::decode(calling_vcpu().context.call()) {
        Some(Call::CpuOn { target, entry, context }) => (target, Some((entry, context))),
        Some(Call::AffinityInfo { target, .. }) => (target, None),
        _ => unreachable!("no other PSCI call is left pending"),
    };
    ERROR_INPUT.when("target", target.identity.mpidr != mpidr)?;
    let result = match (Status(status), start, target.runnable) {
        (Status::SUCCESS, None, true) => psci::AFFINITY_ON,
        (Status::SUCCESS, None, false) => psci::AFFINITY_OFF,
        (Status::SUCCESS, Some(_), true) => psci::ALREADY_ON,
        (psci::DENIED, Some(_), false) => psci::DENIED,
        (Status::SUCCESS, Some((entry, context)), false) => {
            // A REC that is off cannot be running, so nothing else holds its registers.
            *Guard::follow(cpu, target.identity.vcpu) = Vcpu::new(entry, &[context]);
            target
                .identity
                .lock_vectors(cpu)
                .into_iter()
                .flatten()
                .for_each(|mut half| half.zero());
            target.runnable = true;
            Status::SUCCESS
        }
        _ => return Err(ERROR_INPUT.because("status").into()),
    };

    let mut vcpu = calling_vcpu();
    let function = smccc::function(vcpu.context.call());
    answer(vcpu.context.call(), result, ());
    let tracer = Tracer::of_rec(cpu, &calling.identity);
    tracer.refusal((result == psci::ALREADY_ON).then_some("runnable"));
    tracer.answer(function, vcpu.context.call());
    vcpu.context.skip_instruction(4);
    calling.pending = Pending::default();
    Ok(())
}
