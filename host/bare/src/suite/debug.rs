//! Breakpoints, watchpoints and single steps.

use redoubt_abi::rmi::EnterFlags;
use redoubt_abi::rsi;

use crate::check::feature;
use crate::cpus::Cpus;
use crate::fault::{Fault, class, load, store};
use crate::realm::{FREE, Realm, UNPROTECTED, params};
use crate::rec::Rec;

// Exception classes, for exceptions from the same level.
const BREAKPOINT: u64 = 0x31;
const STEP: u64 = 0x33;
const WATCHPOINT: u64 = 0x35;

// Fields of `MDSCR_EL1`.
const STEPPING: u64 = 1;
const AT_EL1: u64 = 1 << 13;
const MONITOR: u64 = 1 << 15;

/// A breakpoint that is on, for an instruction at EL1.
const ON_INSTRUCTION: u64 = 0xf << 5 | 1 << 1 | 1;
/// A watchpoint that is on, for stores to a word at EL1.
const ON_STORE: u64 = 0xff << 5 | 0b10 << 3 | 1 << 1 | 1;

/// A REC with a page at [`FREE`], which has opened its OS lock and takes debug exceptions.
fn rec_with(breakpoints: u8, watchpoints: u8) -> Rec {
    let mut params = params();
    (params.num_bps, params.num_wps) = (breakpoints - 1, watchpoints - 1);
    let mut realm = Realm::create(params);
    realm.declare_ram(FREE, 1);
    realm.back(FREE);
    let mut rec = realm.boot();
    rec.call(|| {
        msr!("oslar_el1", 0);
        msr!("mdscr_el1", AT_EL1 | MONITOR);
    });
    rec
}

/// Whether an instruction that breakpoint 0 points at, if `aimed`, takes an exception.
fn breaks(aimed: bool) -> bool {
    let code = attempt!(
        "adr x2, 3f\n add x2, x2, x0\n msr dbgbvr0_el1, x2\n msr daifclr, #8\n isb\n 3: nop",
        if aimed { 0 } else { 0x1000 },
        0
    );
    code.map_err(|fault| assert_eq!(fault.class(), BREAKPOINT)).is_err()
}

/// Whether a store takes a watchpoint exception.
fn is_watched(address: u64) -> bool {
    msr!("daif", 0x7 << 6);
    let is_hit = |fault: Fault| assert_eq!((fault.class(), fault.far), (WATCHPOINT, address));
    store(address, 1).map_err(is_hit).is_err()
}

fn watch(address: u64) {
    msr!("dbgwvr1_el1", address);
    msr!("dbgwcr1_el1", ON_STORE);
}

pub fn a_realm_has_as_many_breakpoints_and_watchpoints_as_its_host_chose() {
    let all = (feature::NUM_BPS.read() as u8 + 1, feature::NUM_WPS.read() as u8 + 1);
    for (breakpoints, watchpoints) in [(2, 2), (3, 2), (2, 3), all] {
        let mut rec = rec_with(breakpoints, watchpoints);
        let dfr0 = rec.call(|| mrs!("id_aa64dfr0_el1"));
        let counts = [12, 20].map(|shift| (dfr0 >> shift & 0xf) as u8 + 1);
        assert_eq!(counts, [breakpoints, watchpoints]);
        let thirds = rec.call(|| {
            [
                attempt!("mrs x0, dbgbvr2_el1"),
                attempt!("msr dbgbcr2_el1, xzr"),
                attempt!("msr dbgwvr2_el1, xzr"),
                attempt!("mrs x0, dbgwcr2_el1"),
            ]
        });
        let expected = [breakpoints, breakpoints, watchpoints, watchpoints]
            .map(|count| if count > 2 { Ok(0) } else { Err(class::UNKNOWN) });
        assert_eq!(thirds.map(|third| third.map_err(Fault::class)), expected);
    }
}

pub fn a_breakpoint_stops_its_own_realm_at_its_own_address() {
    for count in [2, feature::NUM_BPS.read() as u8 + 1] {
        let (mut rec, mut other) = (rec_with(count, 2), rec_with(count, 2));
        rec.call(|| msr!("dbgbcr0_el1", ON_INSTRUCTION));
        assert!(!other.call(|| breaks(true)));
        assert_eq!(rec.call(|| [breaks(true), breaks(false)]), [true, false]);
    }
}

pub fn a_watchpoint_follows_its_rec_and_no_other(cpus: Cpus<2>) {
    let (mut rec, mut other) = (rec_with(2, 2), rec_with(2, 2));
    rec.call(|| watch(FREE.0 + 8));
    let mut check = || {
        assert_eq!(rec.call(|| [0, 8, 16].map(is_watched)), [false, true, false]);
        assert_eq!(rec.call(|| load(FREE.0 + 8)), Ok(0), "the store took place");
        assert!(!other.call(|| is_watched(FREE.0 + 8)));
    };
    check();
    cpus.both(|| (), check);
}

pub fn the_os_lock_and_mdscr_hold_a_realms_exceptions_back() {
    let (_, mut fresh) = Realm::running();
    assert_eq!(fresh.call(|| (mrs!("oslsr_el1"), mrs!("mdscr_el1"))), (0b1010, 0));

    let mut rec = rec_with(2, 2);
    rec.call(|| watch(FREE.0));
    for (lock, mdscr, expected) in [(1, MONITOR, false), (0, 0, false), (0, MONITOR, true)] {
        let at_once = rec.call(move || {
            msr!("oslar_el1", lock);
            msr!("mdscr_el1", AT_EL1 | mdscr);
            is_watched(FREE.0)
        });
        assert_eq!([at_once, rec.call(|| is_watched(FREE.0))], [expected; 2]);
        assert_eq!(rec.call(|| mrs!("oslsr_el1")), 0b1000 | lock << 1);
    }
}

pub fn the_last_breakpoint_can_tie_a_watchpoint_to_a_context() {
    const CONTEXT: u64 = 0b0011 << 20 | ON_INSTRUCTION;
    const LINKED_TO_SECOND: u64 = 1 << 20 | 1 << 16;
    let mut rec = rec_with(2, 2);
    rec.call(|| {
        msr!("dbgbvr1_el1", 42);
        msr!("dbgbcr1_el1", CONTEXT);
        watch(FREE.0);
        msr!("dbgwcr1_el1", ON_STORE | LINKED_TO_SECOND);
    });
    let in_context = |context| {
        msr!("contextidr_el1", context);
        is_watched(FREE.0)
    };
    assert_eq!(rec.call(move || [41, 42].map(in_context)), [false, true]);
    assert_eq!(rec.call(|| mrs!("dbgwcr1_el1")), ON_STORE | LINKED_TO_SECOND);
}

/// Steps over one instruction. `attempt!` checks that the exception comes at the next.
macro_rules! step_over {
    ($instruction:literal, $x0:expr, $x1:expr) => {{
        msr!("mdscr_el1", AT_EL1 | STEPPING);
        // At EL1, with a step to take and debug exceptions unmasked.
        msr!("spsr_el1", 1 << 21 | 0x1c5);
        let fault = attempt!(
            concat!("adr x2, 3f\n msr elr_el1, x2\n eret\n 3: ", $instruction, "\n nop"),
            $x0,
            $x1
        );
        fault.map_err(Fault::class)
    }};
}

pub fn a_step_is_one_instruction_even_if_the_monitor_or_the_host_carries_it_out() {
    let mut rec = rec_with(2, 2);
    let steps: [fn() -> Result<u64, u64>; _] = [
        || step_over!("nop", 0, 0),
        || step_over!("mrs x0, id_aa64pfr0_el1", 0, 0),
        || step_over!(".arch_extension fp\n fmov d0, x0", 0, 0),
        || step_over!("smc #0", rsi::FEATURES.into(), 0),
    ];
    for step in steps {
        assert_eq!(rec.call(step), Err(STEP));
    }
    let (job, _) = rec.until_exit(|| step_over!("ldr x0, [x1]", 0, UNPROTECTED.0));
    assert_eq!(rec.with(EnterFlags::EMULATED_MMIO).finish(job), Err(STEP));
}
