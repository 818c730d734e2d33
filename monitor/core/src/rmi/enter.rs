//! `REC_ENTER`.

use core::mem;

use redoubt_abi::Pa;
use redoubt_abi::call::{Outcome, Refusal};
use redoubt_abi::rmi::{ERROR_REALM, ERROR_REALM_OFF, ERROR_REC, EnterFlags, RecEnter};
use redoubt_hal::Cpu;
use redoubt_hal::vcpu::{RunSetup, Vcpu};

use super::copy_in;
use crate::granule::{Conditions, Guard, conditions};
use crate::realm::{Realm, RealmState};
use crate::rec::{Identity, Pending, PendingKind, Rec};
use crate::run::{Session, gic};
use crate::trace::Tracer;

const RUN: &Conditions = conditions!(run, pas);

pub fn enter(cpu: &Cpu, rec: Pa, run: Pa) -> Outcome<()> {
    let from_host: RecEnter = copy_in(cpu, run, RUN)?;
    let (identity, pending, counter_offset) = start(cpu, rec, &from_host)?;

    let mut vcpu = Guard::<Vcpu>::follow(cpu, identity.vcpu);
    let mut vectors = identity.lock_vectors(cpu);
    let setup = RunSetup {
        rec,
        mpidr: identity.mpidr,
        translation: identity.stage2.0,
        options: &identity.options,
        gic: &from_host.gic,
        counter_offset,
        trap_wfi: from_host.flags.contains(EnterFlags::TRAP_WFI),
        trap_wfe: from_host.flags.contains(EnterFlags::TRAP_WFE),
    };
    let timers = vcpu.timers;
    let halves = vectors.as_mut().map(|[low, high]| [&mut **low, &mut **high]);
    let (exit, gic) = cpu.with_realm(&mut vcpu, halves, &setup, |running| {
        Session { cpu, rec: &identity, vcpu: running }.run(&pending, &from_host, timers)
    });
    let for_host = exit.declassify(gic, &vcpu, counter_offset);
    drop((vcpu, vectors));

    let mut rec = Guard::<Rec>::follow(cpu, rec);
    rec.pending = exit.pending();
    Tracer::of_rec(cpu, &identity).exit(&for_host, &rec.pending);
    rec.runnable = !exit.turns_cpu_off();
    if exit.ends_realm() {
        core::hint::cold_path();
        Guard::<Realm>::follow(cpu, identity.owner).end_as_corrupted();
    }
    rec.running = false;
    drop(rec);

    // If the host has delegated its page meanwhile, it has only itself to blame for the lost exit.
    Ok(cpu.write_host_tail(run, &for_host).map_err(|error| RUN.refuse(error))?)
}

/// Checks the failure conditions, and marks the REC as running, which keeps it and its realm alive.
/// Returns the realm's counter offset too.
fn start(cpu: &Cpu, rec: Pa, from_host: &RecEnter) -> Result<(Identity, Pending, u64), Refusal> {
    let mut rec = Rec::lock(cpu, rec)?;
    let realm = Guard::<Realm>::follow(cpu, rec.identity.owner);
    if realm.state != RealmState::Active {
        ERROR_REALM.when("realm_new", realm.state == RealmState::New)?;
        ERROR_REALM_OFF.when("system_off", realm.state == RealmState::SystemOff)?;
        realm.require_intact()?;
        realm.require_in_place()?;
    }
    let counter_offset = realm.counter_offset;
    drop(realm);
    rec.require_stopped()?;
    ERROR_REC.when("rec_runnable", !rec.runnable)?;
    let emulated = from_host.flags.contains(EnterFlags::EMULATED_MMIO);
    ERROR_REC.when("rec_mmio", emulated && rec.pending.kind != PendingKind::EmulatableAbort)?;
    ERROR_REC.when("rec_gicv3", !gic::is_valid(&from_host.gic, cpu.capabilities()))?;
    ERROR_REC.when("rec_psci", rec.pending.kind == PendingKind::Psci)?;

    rec.running = true;
    Ok((rec.identity, mem::take(&mut rec.pending), counter_offset))
}
