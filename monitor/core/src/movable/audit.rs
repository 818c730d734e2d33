//! Each realm's log of what the host asked for it, and was refused.

use redoubt_abi::call::{Refusal, Registers};
use redoubt_abi::movable::AGAIN;
use redoubt_abi::movable::audit::{Attempt, Report, Statement};
use redoubt_abi::rmi::{ERROR_REALM, ERROR_REALM_CORRUPTED, ERROR_REALM_OFF, error_rtt};
use redoubt_abi::{Pa, smccc};
use redoubt_hal::Cpu;
use zerocopy::FromZeros;

use super::DST;
use crate::granule::{Guard, conditions};
use crate::realm::{Extended, RealmState};
use crate::rec::Rec;

/// Logs the refusal of the call in `registers`, if its first argument is a realm or a REC. The
/// caller holds no lock.
#[cold]
#[inline(never)]
pub fn record(cpu: &Cpu, registers: &Registers, why: Refusal) {
    // These are how an honest host learns of missing tables and of a realm's end.
    if why.status.0 & 0xff == error_rtt(0).0
        || [AGAIN, ERROR_REALM_OFF, ERROR_REALM_CORRUPTED].contains(&why.status)
    {
        return;
    }
    let named = Pa(registers[1]);
    let rec = Rec::lock(cpu, named);
    let rd = rec.as_ref().map_or(named, |rec| rec.identity.owner);
    let Ok(mut this) = Guard::<Extended>::lock(cpu, rd, conditions!(rd)) else { return };

    let mut attempt = Attempt {
        time: this.counter(cpu),
        function: smccc::function(registers),
        status: why.status.0 as u32,
        arguments: [registers[2], registers[3]],
        condition: Default::default(),
    };
    attempt.condition.iter_mut().zip(why.condition.bytes()).for_each(|(to, from)| *to = from);
    this.movable.log.push(attempt);
}

/// `AUDIT_READ`. A call that is made again signs the same statement, so the signature goes on.
#[inline(never)]
pub fn read(cpu: &Cpu, rd: Pa, dst: Pa, challenge: [u8; 32]) -> Result<(), Refusal> {
    super::stream::check_dst(cpu, dst)?;
    let this = Guard::<Extended>::lock(cpu, rd, conditions!(rd))?;
    // What is left of a realm that has moved on has its name, and an older log.
    let state = this.realm.state;
    ERROR_REALM.when(
        "realm_state",
        matches!(state, RealmState::New | RealmState::Arriving | RealmState::Gone),
    )?;
    let (realm, log) = (this.name(), this.movable.log.clone());
    drop(this);

    let statement = Statement { magic: Statement::MAGIC, challenge, realm, log };
    let signature = cpu.sign(&statement.digest()).ok_or(AGAIN.because("interrupted"))?;
    let report = Report { statement, signature, evidence: cpu.evidence(), ..Report::new_zeroed() };
    cpu.write_host_tail(dst, &report).map_err(|error| DST.refuse(error))
}
