//! Physical and virtual interrupts, and timers.

use redoubt_abi::rmi::{self, ExitReason, RecExit, Timer};
use redoubt_abi::rsi::{self, Client};

use crate::arch::{Smc, ticks_after, wait_until};
use crate::check::{assert_exit, feature, vm};
use crate::fault::class;
use crate::gic;
use crate::realm::Realm;
use crate::rec::Rec;

// Fields of a list register.
const PENDING: u64 = 1 << 62;
const ACTIVE: u64 = 1 << 63;
const TELL_OF_END: u64 = 1 << 41;

const NO_INTERRUPT: u64 = 1023;
const IDLE_PRIORITY: u64 = 0xff;

/// A list register for a group 1 interrupt, without its state.
const fn interrupt(number: u64, priority: u64) -> u64 {
    1 << 60 | priority << 48 | number
}

/// A REC that takes virtual interrupts.
fn listening_rec() -> Rec {
    let (_, mut rec) = Realm::running();
    rec.call(gic::open_cpu_interface);
    rec
}

fn irq_is_pending() -> bool {
    mrs!("isr_el1") & 1 << 7 != 0
}

fn acknowledge() -> u64 {
    mrs!("icc_iar1_el1")
}

fn acknowledge_and_end() -> u64 {
    let number = acknowledge();
    msr!("icc_eoir1_el1", number);
    number
}

pub fn the_hosts_interrupt_ends_a_run_unless_the_host_masks_it() {
    let mut rec = listening_rec();
    gic::set_alarm(20);
    let (job, exit) = rec.until_exit(|| wait_until(irq_is_pending));
    assert_exit(&exit, ExitReason::Irq, |_| {});
    // It is still the host's to take.
    assert_eq!(mrs!("icc_hppir1_el1"), gic::HOST_TIMER.into());
    assert_exit(&rec.enter(), ExitReason::Irq, |_| {});

    msr!("icc_pmr_el1", 0);
    rec.next.gic.lrs[0] = PENDING | interrupt(40, 0x80);
    rec.finish(job);
    assert_eq!(mrs!("icc_pmr_el1"), 0);
}

pub fn a_virtual_interrupt_goes_from_pending_to_active_to_done() {
    let (mut rec, mut other, line) = (listening_rec(), listening_rec(), interrupt(40, 0x80));
    let priority = || mrs!("icc_rpr_el1");
    assert_eq!(rec.call(|| (irq_is_pending(), acknowledge())), (false, NO_INTERRUPT));
    rec.next.gic.lrs[0] = PENDING | line;
    assert!(rec.call(irq_is_pending));
    assert_eq!(rec.next.gic.lrs[0], PENDING | line);
    assert_eq!(other.call(acknowledge), NO_INTERRUPT);
    assert_eq!(rec.call(acknowledge), 40);
    assert_eq!(rec.next.gic.lrs[0], ACTIVE | line);

    // The active priority is the REC's own: no other REC gets it, and the host cannot change it.
    assert_eq!(other.call(priority), IDLE_PRIORITY);
    msr!("ich_ap1r0_el2", 1);
    assert_eq!(rec.call(priority), 0x80);
    rec.call(|| msr!("icc_eoir1_el1", 40));
    assert_eq!((rec.next.gic.lrs[0], rec.call(priority)), (line, IDLE_PRIORITY));
    assert_eq!(mrs!("ich_hcr_el2") & 1, 0, "the virtual CPU interface was left on");
}

pub fn every_list_register_delivers_in_order_of_priority() {
    let (mut rec, last) = (listening_rec(), feature::GICV3_NUM_LRS.read());
    // A software-generated interrupt first, and a locality-specific one last.
    let number = |index| if index == last { 8192 } else { 15 + 30 * index };
    for index in 0..=last {
        rec.next.gic.lrs[index as usize] = PENDING | interrupt(number(index), 0xc0 - 8 * index);
    }
    for index in (0..=last).rev() {
        assert_eq!(rec.call(acknowledge_and_end), number(index));
    }
    assert!(rec.next.gic.lrs.iter().all(|lr| lr & (PENDING | ACTIVE) == 0));
    assert!(rec.next.gic.lrs[last as usize + 1..].iter().all(|&lr| lr == 0));
}

/// Runs a closure, and returns the exit that carries its result.
fn exit_after(rec: &mut Rec, work: fn()) -> RecExit {
    _ = rec.start(work);
    rec.enter()
}

pub fn an_exit_shows_the_gics_controls_and_maintenance_state() {
    let mut rec = listening_rec();
    let gic = exit_after(&mut rec, || msr!("icc_pmr_el1", 0xa0)).gic;
    let (mask, group_enables) = (gic.vmcr >> 24, gic.vmcr & 0b11);
    assert_eq!((gic.hcr, gic.misr, mask, group_enables), (0, 0, 0xa0, 0b10));

    rec.next.gic.hcr = 0x40fe;
    let gic = exit_after(&mut rec, || ()).gic;
    // Underflow, nothing pending, group 0 disabled and group 1 enabled.
    assert_eq!((gic.hcr, gic.misr), (0x40fe, 0b0110_1010));

    // The end of an interrupt that no list register holds is counted, once.
    rec.next.gic.hcr = 0;
    rec.next.gic.lrs[0] = PENDING | interrupt(40, 0x80);
    assert_eq!(rec.call(acknowledge), 40);
    rec.next.gic.lrs[0] = 0;
    assert_eq!(exit_after(&mut rec, || msr!("icc_eoir1_el1", 40)).gic.hcr, 1 << 27);
    assert_eq!(exit_after(&mut rec, || ()).gic.hcr, 0);
}

pub fn a_maintenance_interrupt_ends_a_run() {
    let mut rec = listening_rec();
    gic::enable(gic::MAINTENANCE);
    rec.next.gic.lrs[0] = PENDING | TELL_OF_END | interrupt(40, 0x80);
    let (job, exit) = rec.until_exit(|| {
        acknowledge_and_end();
        wait_until(irq_is_pending);
        acknowledge_and_end()
    });
    assert_exit(&exit, ExitReason::Irq, |_| {});
    assert_eq!((exit.gic.misr, exit.gic.lrs[0]), (1, TELL_OF_END | interrupt(40, 0x80)));
    rec.next.gic.lrs[0] = PENDING | interrupt(41, 0x80);
    assert_eq!(rec.finish(job), 41);
}

pub fn sending_or_deactivating_an_interrupt_exits_with_only_the_value() {
    const VALUE: u64 = 5 << 24 | 0b110;
    const TRAP_DEACTIVATION: u64 = 1 << 14;
    let mut rec = listening_rec();
    rec.next.gic.hcr = TRAP_DEACTIVATION;
    let writes: [(u64, u64, fn() -> _); _] = [
        (5, VALUE, || attempt!("msr icc_sgi1r_el1, x1", 7, VALUE)),
        (5, 0, || attempt!("msr icc_sgi1r_el1, xzr", 7, VALUE)),
        (6, VALUE, || attempt!("msr icc_asgi1r_el1, x1", 7, VALUE)),
        (7, VALUE, || attempt!("msr icc_sgi0r_el1, x1", 7, VALUE)),
        (1, 40, || attempt!("msr icc_dir_el1, x1", 7, 40)),
    ];
    for (op2, value, write) in writes {
        let (job, exit) = rec.until_exit(write);
        let (op0, crn, crm) = (3, 12, 11);
        let esr = class::SYSTEM_REGISTER << 26 | op0 << 20 | op2 << 17 | crn << 10 | crm << 1;
        assert_exit(&exit, ExitReason::Sync, |exit| (exit.esr, exit.gprs[0]) = (esr, value));
        rec.next.gprs[0] = 9;
        assert_eq!(rec.finish(job), Ok(7));
    }
}

/// Takes a timer twice through firing and being turned off, as a hypervisor would.
fn check_timer(line: u32, set: fn(Timer), shown: fn(&RecExit) -> Timer) {
    const ENABLED: u64 = 1;
    const MASKED: u64 = 2;
    const DUE: u64 = 4;
    let (mut rec, mut other) = (listening_rec(), listening_rec());
    gic::enable(line);
    for timer in [Timer { ctl: ENABLED, cval: 1 << 62 }, Timer { ctl: ENABLED | MASKED, cval: 1 }] {
        _ = rec.start(move || set(timer));
        let exit = rec.enter();
        let due = if timer.cval == 1 { DUE } else { 0 };
        assert_eq!(exit.exit_reason, ExitReason::HostCall as u64);
        assert_eq!(shown(&exit), Timer { ctl: timer.ctl | due, ..timer });
    }
    for _ in 0..2 {
        let cval = ticks_after(10);
        let (job, exit) = rec.until_exit(move || {
            set(Timer { ctl: ENABLED, cval });
            wait_until(irq_is_pending);
            acknowledge_and_end()
        });
        assert_exit(&exit, ExitReason::Irq, |_| {});
        assert_eq!(shown(&exit), Timer { ctl: ENABLED | DUE, cval });
        // The timer is not the host's, nor another realm's.
        assert_eq!(mrs!("icc_hppir1_el1"), NO_INTERRUPT);
        assert_eq!(shown(&exit_after(&mut other, || ())).ctl & ENABLED, 0);
        // The realm gets on although the timer is still due.
        rec.next.gic.lrs[0] = PENDING | interrupt(line.into(), 0x80);
        assert_eq!(rec.finish(job), line.into());

        // A masked signal cannot interrupt, so the monitor sees it fall at the next call.
        let (job, exit) = rec.until_exit(move || {
            set(Timer { ctl: 0, cval });
            Smc.version(rsi::REVISION).ok()
        });
        assert_exit(&exit, ExitReason::Irq, |_| {});
        assert_eq!(shown(&exit).ctl & ENABLED, 0);
        rec.finish(job).unwrap();
    }
}

pub fn the_virtual_timer_exits_when_its_output_changes() {
    let set = |timer: Timer| {
        msr!("cntv_cval_el0", u64::MAX);
        msr!("cntv_ctl_el0", timer.ctl);
        msr!("cntv_cval_el0", timer.cval);
    };
    check_timer(gic::VIRTUAL_TIMER, set, |exit| exit.timers.cntv);
}

pub fn the_physical_timer_exits_when_its_output_changes() {
    let set = |timer: Timer| {
        msr!("cntp_cval_el0", u64::MAX);
        msr!("cntp_ctl_el0", timer.ctl);
        msr!("cntp_cval_el0", timer.cval);
    };
    check_timer(gic::PHYSICAL_TIMER, set, |exit| exit.timers.cntp);
}

pub fn the_host_cannot_shift_a_realms_counters() {
    let (_, mut rec) = Realm::running();
    msr!("cntvoff_el2", 1 << 50);
    // CNTPOFF_EL2, and the bit that puts it in force.
    msr!("s3_4_c14_c0_6", 1 << 51);
    msr!("cnthctl_el2", 1 << 12);
    let before = mrs!("cntpct_el0");
    let [first, second] = rec.call(|| [mrs!("cntvct_el0"), mrs!("cntpct_el0")]);
    assert!([before, first, second, mrs!("cntpct_el0")].is_sorted());
    assert_eq!(mrs!("cntvoff_el2"), 1 << 50);
}

pub fn the_host_can_raise_no_interrupt_or_error_but_through_a_list_register() {
    /// `HCR_EL2`: a virtual FIQ, IRQ and system error. `ISR_EL1` shows them in the same bits.
    const RAISED: u64 = 0b111 << 6;
    let (mut rec, pending) = (listening_rec(), || mrs!("isr_el1"));
    msr!("hcr_el2", mrs!("hcr_el2") | RAISED);
    assert_eq!(vm::run(pending), Ok(RAISED));
    // What it leaves in the hardware's list registers has not been checked.
    msr!("ich_lr0_el2", PENDING | interrupt(40, 0x80));
    msr!("ich_lr3_el2", PENDING | interrupt(41, 0x80));
    msr!("ich_hcr_el2", 1);
    assert_eq!(rec.call(move || (pending(), acknowledge())), (0, NO_INTERRUPT));
}

pub fn the_host_cannot_unmask_an_interrupt_that_a_realm_has_masked() {
    const OPEN_TO_ALL: u64 = 0xff << 24 | 0b11;
    const NON_MASKABLE: u64 = 1 << 59;
    let masks: [fn(); _] = [|| msr!("icc_pmr_el1", 0), || msr!("icc_igrpen1_el1", 0)];
    for mask in masks {
        let mut rec = listening_rec();
        rec.next.gic.lrs[0] = PENDING | interrupt(40, 0);
        assert!(rec.call(irq_is_pending));
        rec.call(mask);
        msr!("ich_vmcr_el2", OPEN_TO_ALL);
        assert!(!rec.call(irq_is_pending));
        rec.next.gic.lrs[0] |= NON_MASKABLE;
        assert_eq!(rec.try_enter().err(), Some(rmi::ERROR_REC));
    }
}

pub fn a_realm_can_tell_a_forged_timer_interrupt() {
    const ENABLED: u64 = 1;
    const DUE: u64 = 4;
    let mut rec = listening_rec();
    rec.call(|| {
        msr!("cntv_cval_el0", 1 << 62);
        msr!("cntv_ctl_el0", ENABLED);
    });
    msr!("cntvoff_el2", 1 << 62);
    msr!("cntv_cval_el0", 0);
    msr!("cntv_ctl_el0", ENABLED);
    assert_eq!(mrs!("cntv_ctl_el0"), ENABLED | DUE);
    rec.next.gic.lrs[0] = PENDING | interrupt(gic::VIRTUAL_TIMER.into(), 0x80);
    let found = rec.call(|| (acknowledge(), mrs!("cntv_ctl_el0")));
    assert_eq!(found, (gic::VIRTUAL_TIMER.into(), ENABLED));
}
