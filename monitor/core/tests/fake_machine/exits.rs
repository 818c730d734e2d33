//! What a realm's traps show to the host, and what the host can do to the realm in return.

use redoubt_abi::call::Status;
use redoubt_abi::rmi::{Client, EnterFlags, ExitReason, RecExit, Timer};
use redoubt_abi::trace::kind::{ANSWER, CALL, EXIT, REFUSAL};
use redoubt_abi::ultra::host::Client as _;
use redoubt_abi::ultra::realm::{CONSENT, GRANT_ACCEPT, GRANT_OFFER};
use redoubt_abi::{Ipa, psci, rsi};
use redoubt_hal::Running;
use redoubt_hal::vcpu::{FaultAddress, Trap};
use zerocopy::{FromZeros, IntoBytes, transmute};

use crate::guest::{EMPTY, Guest, UNBACKED};
use crate::harness::{Host, PAGE, UNPROTECTED, smc};
use crate::site::{OWNER, name_of, rpv};

const SECRET: u64 = 0x5ec2_e75e_c2e7_5e00;
const DATA_ABORT: u64 = 0x24 << 26;
const TRANSLATION_FAULT: u64 = 0b111;
const IL: u64 = 1 << 25;
const ISV: u64 = 1 << 24;
const SIGN_EXTEND: u64 = 1 << 21;
const X7: u64 = 7 << 16;
const WRITE: u64 = 1 << 6;
const FAR: u64 = SECRET & !0xfff | 0x123;
/// As EL1 takes it for a load of its own.
const EXTERNAL_ABORT: u64 = 0x25 << 26 | IL | 1 << 9 | 0x10;

/// A data abort at `ipa`, from a virtual address and with registers that are all secret.
fn abort(ipa: Ipa, details: u64) -> impl FnOnce(&mut Running) -> Trap {
    move |realm| {
        realm.context.x = [SECRET | 0x42; 31];
        realm.fault = FaultAddress { far: FAR, hpfar: ipa.0 >> 8 };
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
    let rec = Guest::running(&host).rec;
    host.script(abort(UNPROTECTED, ISV | X7 | WRITE));
    assert_exit_is(&host.enter(rec, |_| {}), |exit| {
        exit.esr = DATA_ABORT | ISV | WRITE | TRANSLATION_FAULT;
        (exit.far, exit.hpfar, exit.gprs[0]) = (0x123, UNPROTECTED.0 >> 8, 0x42);
    });
}

#[test]
fn a_fault_on_private_memory_shows_only_its_page() {
    let host = Host::new();
    let rec = Guest::running(&host).rec;
    host.script(abort(UNBACKED, ISV | X7 | WRITE));
    assert_exit_is(&host.enter(rec, |_| {}), |exit| {
        (exit.esr, exit.hpfar) = (DATA_ABORT | TRANSLATION_FAULT, UNBACKED.0 >> 8);
    });
}

#[test]
fn an_emulated_load_changes_one_register_as_the_instruction_says() {
    let host = Host::new();
    let rec = Guest::running(&host).rec;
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
    for (ipa, injected) in [(UNPROTECTED, Some((EXTERNAL_ABORT, FAR))), (UNBACKED, None)] {
        let host = Host::new();
        let rec = Guest::running(&host).rec;
        host.script(abort(ipa, 0));
        host.enter(rec, |_| {});
        host.script(move |realm| {
            assert_eq!(realm.injected, injected);
            Trap::Irq
        });
        host.enter(rec, |enter| enter.flags = EnterFlags::INJECT_SEA);
    }
}

#[test]
fn a_fault_that_another_cpu_has_cured_is_retried_without_an_exit() {
    let host = Host::new();
    let rec = Guest::running(&host).rec;
    host.script(abort(Ipa(0), 0));
    host.script(|realm| {
        assert_eq!((realm.context.pc, realm.injected), (0, None));
        Trap::Fiq
    });
    assert_eq!(host.enter(rec, |_| {}).exit_reason, ExitReason::Fiq as u64);
}

#[test]
fn a_fault_on_a_granted_page_is_the_realms_own_only_if_the_terms_forbid_the_access() {
    let host = Host::new();
    let [lender, borrower] =
        [(); 2].map(|()| Guest::running_with(&host, |params| params.rpv = rpv(OWNER)));
    // Being built alike, they have the same name.
    let peer: [u64; 4] = transmute!(name_of(&lender, 0));
    for (guest, call, ipa) in [(lender, GRANT_OFFER, Ipa(0)), (borrower, GRANT_ACCEPT, EMPTY)] {
        guest.call(CONSENT, &[]).unwrap();
        guest.call(call, &[[0, ipa.0, 1, 0, 0].as_slice(), &peer].concat()).unwrap();
    }
    host.grant_connect(lender.rd, 0, borrower.rd, 0).ok().unwrap();
    assert_eq!(lender.after(abort(Ipa(0), WRITE)).injected, None);
    assert_eq!(borrower.after(abort(EMPTY, 0)).injected, None);
    assert_eq!(borrower.after(abort(EMPTY, WRITE)).injected, Some((EXTERNAL_ABORT | WRITE, FAR)));
}

#[test]
fn a_page_that_the_realm_gives_up_is_invalidated() {
    let host = Host::new();
    let Guest { rd, rec, .. } = Guest::running_with(&host, |params| params.vmid = 1);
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
    let rec = Guest::running(&host).rec;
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
fn a_realm_takes_the_aborts_that_are_its_own_fault() {
    const FETCH: u64 = 0x20 << 26;
    const EL1: u8 = 0b0101;
    let host = Host::new();
    let guest = Guest::running(&host);
    for (ipa, cause, mode, expected) in [
        (EMPTY, DATA_ABORT, EL1, EXTERNAL_ABORT),
        (EMPTY, DATA_ABORT | WRITE | ISV, EL1, EXTERNAL_ABORT | WRITE),
        (EMPTY, DATA_ABORT, 0, EXTERNAL_ABORT - (1 << 26)),
        (UNPROTECTED, FETCH, EL1, EXTERNAL_ABORT - (4 << 26)),
        (Ipa(2 * UNPROTECTED.0), DATA_ABORT, EL1, 0x25 << 26 | IL),
    ] {
        let after = guest.after(move |realm| {
            abort(ipa, 0)(realm);
            realm.context.as_mut_bytes()[32 * 8] = mode;
            Trap::Sync(cause | IL | TRANSLATION_FAULT)
        });
        assert_eq!((after.injected, after.skipped), (Some((expected, FAR)), 0), "{cause:#x}");
    }
}

#[test]
fn a_system_error_shows_only_its_kind() {
    let host = Host::new();
    let exit = Guest::running(&host).exit(|_| Trap::SError(u64::MAX));
    assert_exit_is(&exit, |exit| (exit.exit_reason, exit.esr) = (6, 0xfd00_1e3f));
}

#[test]
fn only_the_traced_monitor_records_calls_and_exits() {
    let host = Host::new();
    let guest = Guest::running(&host);
    host.cpu.trace.take();
    guest.call(rsi::MEASUREMENT_READ, &[5]).unwrap_err();
    let kinds: Vec<_> = host.cpu.trace.take().iter().map(|record| record.kind).collect();
    let traced = [CALL, CALL, REFUSAL, ANSWER, EXIT, ANSWER];
    assert_eq!(kinds, if cfg!(feature = "trace") { &traced[..] } else { &[] });
}

#[test]
fn the_trace_tells_why_a_cpu_that_is_on_cannot_be_started() {
    let host = Host::new();
    let first = Guest::new(&host, |_| {});
    let second = first.with_rec(1);
    first.start().exit_at_call(psci::CPU_ON, &[1, 0, 0]);
    host.psci_complete(first.rec, second.rec, Status::SUCCESS.0).ok().unwrap();
    let has_reason = host.cpu.trace.take().iter().any(|record| record.kind == REFUSAL);
    assert_eq!(has_reason, cfg!(feature = "trace"));
}
