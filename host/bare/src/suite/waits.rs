//! WFE, and the waits with a timeout. An entry is an event, which a realm's first WFE consumes.

use core::arch::asm;

use redoubt_abi::rmi::{EnterFlags, ExitReason, RecExit};

use crate::arch::ticks_after;
use crate::check::{assert_exit, during, linger};
use crate::cpus::Cpus;
use crate::fault::{EXPECTED, Fault, class};
use crate::realm::Realm;

/// Values of `ESR_ELx.ISS.TI`.
const WFE: u64 = 1;
const WFIT: u64 = 2;
const WFET: u64 = 3;

const NEVER: u64 = 1 << 60;
const TRAP_BOTH: EnterFlags = EnterFlags::TRAP_WFI.union(EnterFlags::TRAP_WFE);

#[track_caller]
fn assert_wait(exit: &RecExit, instruction: u64, timeout: u64) {
    assert_exit(exit, ExitReason::Sync, |exit| {
        (exit.esr, exit.gprs[0]) = (class::WFX << 26 | instruction, timeout);
    });
}

fn wait_for_an_event() -> Result<u64, Fault> {
    attempt!("sevl\n wfe\n wfe", 7, 0)
}

pub fn wfe_exits_only_if_the_host_asks() {
    let (_, mut rec) = Realm::running();
    let (job, exit) = rec.with(EnterFlags::TRAP_WFE).until_exit(wait_for_an_event);
    assert_wait(&exit, WFE, 0);
    assert_eq!(rec.with(EnterFlags::TRAP_WFE).finish(job), Ok(7));
    assert_eq!(rec.with(EnterFlags::TRAP_WFI).call(wait_for_an_event), Ok(7));
}

pub fn wfe_does_not_exit_after_an_event_or_at_its_first_look_at_a_lock() {
    let (_, mut rec) = Realm::running();
    let waits: [fn() -> Result<u64, Fault>; _] = [
        || attempt!("wfe"),
        || attempt!("wfe\n sevl\n wfe\n sevl\n wfe"),
        || attempt!("wfe\n sev\n wfe"),
        || attempt!("wfe\n ldxr x2, [sp]\n wfe"),
    ];
    for wait in waits {
        assert_eq!(rec.with(TRAP_BOTH).call(wait), Ok(0));
    }
}

pub fn wfe_exits_if_the_lock_that_it_watches_stays_as_it_is() {
    let spin = || attempt!("3: ldxr x2, [sp]\n wfe\n subs x0, x0, #1\n b.ne 3b", 10_000, 0);
    let (_, mut rec) = Realm::running();
    let (job, exit) = rec.with(EnterFlags::TRAP_WFE).until_exit(spin);
    assert_wait(&exit, WFE, 0);
    assert_eq!(rec.finish(job), Ok(0));
}

pub fn sev_on_another_cpu_keeps_wfe_from_exiting(cpus: Cpus<2>) {
    let (realm, mut rec) = Realm::running();
    let wait = || {
        _ = attempt!("wfe");
        linger();
        attempt!("wfe")
    };
    during(&cpus, &realm, || _ = rec.with(TRAP_BOTH).call(wait), || _ = attempt!("sev"));
    let run = || assert_wait(&rec.with(TRAP_BOTH).until_exit(wait).1, WFE, 0);
    during(&cpus, &realm, run, || ());
}

pub fn a_realm_can_trap_wfe_at_its_el0() {
    const NO_TRAP: u64 = 1 << 18;
    const SVC: u64 = 0x15;
    let class_with = |control: u64| {
        msr!("sctlr_el1", mrs!("sctlr_el1") & !NO_TRAP | control);
        let esr: u64;
        // SAFETY: the vectors come back to X16 at EL1, and change only these registers.
        unsafe {
            asm!(
                "adr x16, 3f", "adr x13, 2f", "msr elr_el1, x13", "msr spsr_el1, {el0}", "eret",
                "2: wfe", "wfe", "svc #0", "3:",
                el0 = in(reg) 0x3c0_u64, inout("x17") EXPECTED => esr,
                out("x13") _, out("x14") _, out("x15") _, out("x16") _,
            );
        }
        esr >> 26
    };
    let classes = Realm::running().1.call(move || [0, NO_TRAP].map(class_with));
    assert_eq!(classes, [class::WFX, SVC]);
}

pub fn the_exit_for_a_timed_wait_shows_the_timeout() {
    let (_, mut rec) = Realm::running();
    type Wait = fn() -> Result<u64, Fault>;
    let waits: [(u64, Wait); _] = [
        (WFIT, || attempt!(".arch_extension wfxt\n wfit x1", 7, NEVER)),
        (WFIT, || attempt!(".arch_extension wfxt\n mov x30, x1\n wfit x30", 7, NEVER)),
        (WFET, || attempt!(".arch_extension wfxt\n wfe\n wfet x1", 7, NEVER)),
    ];
    for (instruction, wait) in waits {
        let (job, exit) = rec.with(TRAP_BOTH).until_exit(wait);
        assert_wait(&exit, instruction, NEVER);
        assert_eq!(rec.finish(job), Ok(7));
    }
}

pub fn a_timed_wait_ends_at_its_timeout_without_an_exit() {
    let (_, mut rec) = Realm::running();
    let expired = || attempt!(".arch_extension wfxt\n wfe\n wfet x1\n wfit x1", 7, ticks_after(0));
    assert_eq!(rec.with(TRAP_BOTH).call(expired), Ok(7));
    assert_eq!(rec.call(|| attempt!(".arch_extension wfxt\n wfit x1", 7, ticks_after(20))), Ok(7));
}
