//! What a realm's traps show to the host, and what the host can do to the realm in return.

use redoubt_abi::rmi::{Client, EnterFlags, ExitReason, RecExit, Timer};
use redoubt_abi::{Ipa, rsi};
use redoubt_hal::Running;
use redoubt_hal::vcpu::{FaultAddress, Trap};
use zerocopy::{FromZeros, IntoBytes};

use crate::harness::{Host, PAGE, UNPROTECTED, smc};

const SECRET: u64 = 0x5ec2_e75e_c2e7_5e00;
const DATA_ABORT: u64 = 0x24 << 26;
const TRANSLATION_FAULT: u64 = 0b111;
const IL: u64 = 1 << 25;
const ISV: u64 = 1 << 24;
const SIGN_EXTEND: u64 = 1 << 21;
const X7: u64 = 7 << 16;
const WRITE: u64 = 1 << 6;

/// A data abort at `ipa`, from a virtual address and with registers that are all secret.
fn abort(ipa: Ipa, details: u64) -> impl FnOnce(&mut Running) -> Trap {
    move |realm| {
        realm.context.x = [SECRET | 0x42; 31];
        realm.fault = FaultAddress { far: SECRET & !0xfff | 0x123, hpfar: ipa.0 >> 8 };
        Trap::Sync(DATA_ABORT | IL | TRANSLATION_FAULT | details)
    }
}

#[track_caller]
fn assert_exit_is(exit: &RecExit, fill: impl FnOnce(&mut RecExit)) {
    let mut expected = RecExit::new_zeroed();
    fill(&mut expected);
    assert_eq!(exit.as_bytes(), expected.as_bytes());
}

#[test]
fn a_byte_store_shows_only_that_byte_and_its_offset() {
    let host = Host::new();
    let (_, rec) = host.running_realm();
    host.script(abort(UNPROTECTED, ISV | X7 | WRITE));
    assert_exit_is(&host.enter(rec, |_| {}), |exit| {
        exit.esr = DATA_ABORT | ISV | WRITE | TRANSLATION_FAULT;
        (exit.far, exit.hpfar, exit.gprs[0]) = (0x123, UNPROTECTED.0 >> 8, 0x42);
    });
}

#[test]
fn a_fault_on_private_memory_shows_only_its_page() {
    let host = Host::new();
    let (_, rec) = host.running_realm();
    host.script(abort(Ipa(0), ISV | X7 | WRITE));
    assert_exit_is(&host.enter(rec, |_| {}), |exit| exit.esr = DATA_ABORT | TRANSLATION_FAULT);
}

#[test]
fn an_emulated_load_changes_one_register_as_the_instruction_says() {
    let host = Host::new();
    let (_, rec) = host.running_realm();
    host.script(abort(UNPROTECTED, ISV | X7 | SIGN_EXTEND));
    host.enter(rec, |_| {});
    host.script(|realm| {
        let mut expected = [SECRET | 0x42; 31];
        expected[7] = 0xffff_ff80;
        assert_eq!((realm.context.x, realm.context.pc), (expected, 4));
        Trap::Irq
    });
    host.enter(rec, |enter| (enter.flags, enter.gprs) = (EnterFlags::EMULATED_MMIO, [0x1180; 31]));
}

#[test]
fn the_host_can_fail_an_access_only_at_an_unprotected_address() {
    for (ipa, injected) in [(UNPROTECTED, true), (Ipa(0), false)] {
        let host = Host::new();
        let (_, rec) = host.running_realm();
        host.script(abort(ipa, 0));
        host.enter(rec, |_| {});
        host.script(move |realm| {
            assert_eq!(realm.injected.is_some(), injected);
            Trap::Irq
        });
        host.enter(rec, |enter| enter.flags = EnterFlags::INJECT_SEA);
    }
}

#[test]
fn a_fault_that_another_cpu_has_cured_is_retried_without_an_exit() {
    let host = Host::new();
    let (rd, rec) = host.running_realm();
    host.data_create_unknown(rd, host.delegated(), Ipa(0)).ok().unwrap();
    host.script(abort(Ipa(0), 0));
    host.script(|realm| {
        assert_eq!((realm.context.pc, realm.injected), (0, None));
        Trap::Fiq
    });
    assert_eq!(host.enter(rec, |_| {}).exit_reason, ExitReason::Fiq as u64);
}

#[test]
fn a_page_that_the_realm_gives_up_is_invalidated() {
    let host = Host::new();
    let (rd, rec) = host.running_realm();
    host.data_create_unknown(rd, host.delegated(), Ipa(0)).ok().unwrap();
    host.script(|realm| smc(realm, rsi::IPA_STATE_SET, &[0, PAGE, 0, 0]));
    host.enter(rec, |_| {});
    assert_eq!(host.cpu.invalidations.take(), []);
    host.rtt_set_ripas(rd, rec, Ipa(0), Ipa(PAGE)).ok().unwrap();
    assert_eq!(host.cpu.invalidations.take(), [(1, Some(Ipa(0)))]);
}

#[test]
fn the_host_hears_of_a_timer_that_fires_between_two_calls() {
    const FIRED: Timer = Timer { ctl: 0b101, cval: 9 };
    let host = Host::new();
    let (_, rec) = host.running_realm();
    host.script(|realm| {
        realm.timers.cntv = FIRED;
        smc(realm, rsi::FEATURES, &[0])
    });
    host.script(|_| Trap::Fiq);
    host.rec_enter(rec, host.holding(&0)).ok().unwrap();
    assert_eq!(host.cpu.script.borrow().len(), 1, "the realm ran on");

    let exit = host.enter(rec, |_| {});
    assert_eq!((exit.exit_reason, exit.timers.cntv), (ExitReason::Fiq as u64, FIRED));
}

#[test]
fn id_registers_hide_what_the_monitor_does_not_protect() {
    // CRm, op2, and the fields of SVE and RAS, MTE and SME, the PMU, XS and LS64.
    let hidden: [(u64, u64, u64); 4] =
        [(4, 0, 0xff << 28), (4, 1, 0xf << 8 | 0xf << 24), (5, 0, 0xf << 8), (6, 1, 0xff << 56)];
    let host = Host::new();
    let (_, rec) = host.running_realm();
    for (crm, op2, fields) in hidden {
        host.script(move |_| Trap::Sync(0x18 << 26 | IL | 3 << 20 | op2 << 17 | crm << 1 | 1));
        host.script(move |realm| {
            assert_ne!(realm.context.x[0], 0);
            assert_eq!(realm.context.x[0] & fields, 0);
            Trap::Irq
        });
        host.enter(rec, |_| {});
    }
}
