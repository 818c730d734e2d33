//! What the host leaves in force when it enters a realm neither watches the realm nor steers it.
//! Each trick is shown to work on an ordinary VM.

use redoubt_abi::rmi::DataFlags;
use redoubt_abi::rsi::Client;

use crate::arch::Smc;
use crate::check::flavour::{Flavour, open_vectors};
use crate::check::{patterned_page, vm};
use crate::fault::{Fault, class};
use crate::memory::read64;
use crate::realm::FREE;
use crate::rec::Rec;

/// Repeats statements, in which the macro `$name!` puts a number between two strings.
macro_rules! for_each_number {
    ($name:ident in [$($number:literal),*] $body:block) => {$({
        macro_rules! $name {
            ($before:literal, $after:literal) => { concat!($before, $number, $after) };
        }
        $body
    })*};
}

fn recs() -> [(Flavour, Rec); 3] {
    Flavour::ALL.map(|flavour| (flavour, flavour.realm().boot()))
}

/// Starts the cycle counter and all six others, for EL1 and EL0 only. The last counts software
/// increments. Those from `split` on are reserved for EL2.
fn start_counting(split: u64) {
    /// Not at EL3, where this bit reverses the choice for EL1.
    const FILTER: u64 = 1 << 26;
    const CYCLES: u64 = 0x11;
    const RESERVED_ON: u64 = 1 << 7;
    const ON_AND_RESET: u64 = 0b111;
    msr!("mdcr_el2", RESERVED_ON | split);
    msr!("pmccfiltr_el0", FILTER);
    for_each_number!(nth in [0, 1, 2, 3, 4] { msr!(nth!("pmevtyper", "_el0"), FILTER | CYCLES) });
    msr!("pmevtyper5_el0", FILTER);
    msr!("pmcntenset_el0", 1 << 31 | 0x3f);
    msr!("pmcr_el0", ON_AND_RESET);
}

fn counts() -> [u64; 7] {
    let mut counts = [mrs!("pmccntr_el0"); 7];
    let mut next = counts.iter_mut();
    for_each_number!(nth in [0, 1, 2, 3, 4, 5] {
        *next.next().unwrap() = mrs!(nth!("pmevcntr", "_el0"));
    });
    counts
}

/// Takes some time at EL1, and increments every counter that it can.
fn be_busy() {
    let start = mrs!("cntvct_el0");
    while mrs!("cntvct_el0") - start < mrs!("cntfrq_el0") / 1000 {}
    _ = attempt!("msr pmswinc_el0, x0", u64::MAX, 0);
}

pub fn the_hosts_counters_count_nothing_that_a_realm_does() {
    start_counting(6);
    vm::run(be_busy).unwrap();
    assert!(!counts().contains(&0), "{:?}", counts());
    for (flavour, mut rec) in recs() {
        for split in [6, 1, 0] {
            start_counting(split);
            rec.call(be_busy);
            // Nor does the realm start them, by starting its own.
            rec.call(|| {
                _ = attempt!("msr pmcntenset_el0, x0", u64::MAX, 0);
                _ = attempt!("msr pmcr_el0, x0", 1, 0);
                be_busy();
                _ = attempt!("msr pmcr_el0, xzr");
            });
            assert_eq!(counts(), [0; _], "{flavour:?}, split at {split}");
        }
    }
}

/// `MDSCR_EL1`: breakpoints and watchpoints are on, also for EL1 itself.
const DEBUG_ON: u64 = 1 << 15 | 1 << 13;
const SINGLE_STEP: u64 = 1;
/// `MDCR_EL2`: debug exceptions go to EL2.
const DEBUG_TO_EL2: u64 = 1 << 8;
/// A breakpoint's control register: it is on, for EL1 and EL0.
const BREAK: u64 = 0xf << 5 | 0b111;
/// A watchpoint's: it is on, for loads and stores at EL1 and EL0.
const WATCH: u64 = 0xff << 5 | 0b11 << 3 | 0b111;

// Exception classes, as from a lower level. One more is from the same level.
const BREAKPOINT: u64 = 0x30;
const STEP: u64 = 0x32;
const WATCHPOINT: u64 = 0x34;

static WATCHED: u64 = 7;

/// Loads from X1 with debug exceptions unmasked, and returns 0. An exception returns its syndrome.
#[unsafe(naked)]
extern "C" fn exposed(_: u64, address: *const u64) -> u64 {
    core::arch::naked_asm!(
        "adr x16, 2f",
        "mov x17, #{expected}",
        "msr daifclr, #8",
        "isb",
        "ldr x0, [x1]",
        "msr daifset, #8",
        "mov x17, #0",
        "2: mov x0, x17",
        "mov x17, #0",
        "ret",
        expected = const crate::fault::EXPECTED,
    )
}

/// The address of the load in [`exposed`].
fn the_load() -> u64 {
    exposed as *const () as u64 + 16
}

/// The class of the debug exception that [`exposed`] takes, or 0.
fn debug_exception() -> u64 {
    exposed(0, &WATCHED) >> 26
}

/// Points every breakpoint and watchpoint at [`exposed`].
fn set_traps(breakpoints: u64, watchpoints: u64) {
    for_each_number!(nth in [0, 1, 2, 3, 4, 5] {
        msr!(nth!("dbgbvr", "_el1"), the_load());
        msr!(nth!("dbgbcr", "_el1"), breakpoints);
    });
    for_each_number!(nth in [0, 1, 2, 3] {
        msr!(nth!("dbgwvr", "_el1"), &raw const WATCHED as u64);
        msr!(nth!("dbgwcr", "_el1"), watchpoints);
    });
}

pub fn the_host_cannot_break_watch_or_step_a_realm() {
    let mut recs = recs();
    msr!("oslar_el1", 0);
    for (breakpoints, watchpoints, step, exception) in
        [(BREAK, 0, 0, BREAKPOINT), (0, WATCH, 0, WATCHPOINT), (0, 0, SINGLE_STEP, STEP)]
    {
        set_traps(breakpoints, watchpoints);
        msr!("mdscr_el1", DEBUG_ON | step);
        msr!("mdcr_el2", DEBUG_TO_EL2);
        assert_eq!(vm::run(debug_exception).map_err(Fault::class), Err(exception));
        for route in [DEBUG_TO_EL2, 0] {
            msr!("mdcr_el2", route);
            for (flavour, rec) in &mut recs {
                // A realm that debugs itself has the hardware on, with fewer of each than it has.
                for own in [0, DEBUG_ON] {
                    rec.call(move || {
                        msr!("oslar_el1", 0);
                        msr!("mdscr_el1", own);
                    });
                    assert_eq!(rec.call(debug_exception), 0, "{flavour:?}, {own:#x}, {route:#x}");
                }
            }
        }
    }
}

pub fn the_host_cannot_silence_a_realms_own_breakpoint() {
    let arm = || {
        msr!("oslar_el1", 0);
        msr!("dbgbvr0_el1", the_load());
        msr!("dbgbcr0_el1", BREAK);
        msr!("mdscr_el1", DEBUG_ON);
    };
    let mut recs = recs();
    recs.iter_mut().for_each(|(_, rec)| rec.call(arm));
    vm::run(arm).unwrap();
    assert_eq!(vm::run(debug_exception), Ok(BREAKPOINT + 1));
    // The OS lock is not among them, as it silences nothing on QEMU.
    let silencers: [fn(); _] =
        [|| msr!("osdlr_el1", 1), || msr!("mdscr_el1", 0), || msr!("dbgbcr0_el1", 0)];
    for (index, silence) in silencers.into_iter().enumerate() {
        msr!("osdlr_el1", 0);
        arm();
        silence();
        assert_eq!(vm::run(debug_exception), Ok(0), "way {index}");
        for (flavour, rec) in &mut recs {
            assert_eq!(rec.call(debug_exception), BREAKPOINT + 1, "{flavour:?}, way {index}");
        }
    }
}

/// Instructions that a hypervisor can trap, or can switch on and off.
const INSTRUCTIONS: [fn() -> Result<u64, Fault>; 12] = [
    || attempt!("mrs x0, tpidr_el1"),
    || attempt!("msr tpidr_el1, xzr"),
    || attempt!("mrs x0, ctr_el0"),
    || attempt!("mrs x0, mdscr_el1"),
    || attempt!("msr mdscr_el1, xzr"),
    || attempt!("mrs x0, cntp_ctl_el0"),
    || attempt!("mrs x0, icc_pmr_el1"),
    || attempt!("tlbi vmalle1"),
    || attempt!("at s1e1r, x0"),
    || attempt!(".arch_extension fp\n fmov x0, d0"),
    // ALLINT.
    || attempt!("msr s3_0_c4_c3_0, xzr"),
    || attempt!(".arch_extension mops\n mov x2, #0\n setp [x0]!, x2!, x1"),
];

fn behaviour() -> [Result<u64, u32>; INSTRUCTIONS.len()] {
    INSTRUCTIONS.map(|instruction| instruction().map_err(|fault| fault.class() as u32))
}

/// Sets a register of the host, and returns what it held.
macro_rules! swap {
    ($name:literal) => {
        |value| {
            let old = mrs!($name);
            msr!($name, value);
            old
        }
    };
}

pub fn the_hosts_traps_and_switches_do_not_apply_to_a_realm() {
    /// `HCR_EL2` without E2H, TGE and stage 2, none of which the control would survive.
    const HCR: u64 = !(1 << 34 | 1 << 27 | 1 << 12 | 1);
    type Swap = fn(u64) -> u64;
    let controls: [(&str, Swap, u64); _] = [
        ("HFGRTR_EL2", swap!("s3_4_c1_c1_4"), u64::MAX),
        ("HFGWTR_EL2", swap!("s3_4_c1_c1_5"), u64::MAX),
        ("HFGITR_EL2", swap!("s3_4_c1_c1_6"), u64::MAX),
        ("HDFGRTR_EL2", swap!("s3_4_c3_c1_4"), u64::MAX),
        ("HDFGWTR_EL2", swap!("s3_4_c3_c1_5"), u64::MAX),
        ("HCRX_EL2.TALLINT", swap!("s3_4_c1_c2_2"), 1 << 6),
        ("HCRX_EL2.MSCEn", swap!("s3_4_c1_c2_2"), 1 << 11),
        ("HCR_EL2", swap!("hcr_el2"), HCR),
        ("CPTR_EL2", swap!("cptr_el2"), u64::MAX),
        ("MDCR_EL2", swap!("mdcr_el2"), 0xe60),
        ("CNTHCTL_EL2", swap!("cnthctl_el2"), 0),
        ("ICH_HCR_EL2", swap!("ich_hcr_el2"), 0b111 << 10),
    ];
    let mut recs = recs();
    let usual = recs.each_mut().map(|(_, rec)| rec.call(behaviour));
    open_vectors();
    msr!("cnthctl_el2", 0b11);
    let vms = vm::run(behaviour).unwrap();
    for (name, swap, value) in controls {
        let old = swap(value);
        assert_ne!(vm::run(behaviour), Ok(vms), "{name} does nothing to a VM");
        for ((flavour, rec), usual) in recs.iter_mut().zip(usual) {
            swap(value);
            assert_eq!(rec.call(behaviour), usual, "{name}, {flavour:?}");
        }
        swap(old);
    }
}

pub fn the_hosts_controls_do_not_disturb_the_monitor() {
    let measure = || {
        let mut realm = Flavour::Full.realm();
        realm.add_data(FREE, patterned_page(1), DataFlags::MEASURE_CONTENT);
        let mut rec = realm.boot();
        rec.call(|| {
            Smc.measurement_extend(1, 64, [read64(FREE.0); 8]).ok().unwrap();
            [0, 1].map(|index| Smc.measurement_read(index).ok().unwrap())
        })
    };
    let usual = measure();
    // Every trap on what EL2 itself might use, single steps and watchpoints on all of the RMM's
    // addresses, and the other layout of EL2's registers.
    const ANY_ADDRESS_AT_EL2: u64 = 31 << 24 | 1 << 13 | WATCH;
    msr!("oslar_el1", 0);
    msr!("dbgwvr0_el1", 0);
    msr!("dbgwcr0_el1", ANY_ADDRESS_AT_EL2);
    msr!("mdscr_el1", DEBUG_ON | SINGLE_STEP);
    msr!("mdcr_el2", DEBUG_TO_EL2 | 0x1f);
    msr!("cptr_el2", u64::MAX);
    assert!(attempt!(".arch_extension fp\n fmov x0, d0").is_err());
    assert_eq!(measure(), usual);
    msr!("cptr_el2", 0);
    msr!("hcr_el2", mrs!("hcr_el2") | 1 << 34 | 1 << 27);
    assert!(attempt!(".arch_extension fp\n fmov x0, d0").is_err());
    assert_eq!(measure(), usual);
}

pub fn the_host_has_no_streaming_mode_and_no_tags_to_leave_in_force() {
    let attempts: [fn() -> _; _] = [
        // SVCR, TPIDR2_EL0, GCR_EL1 and TFSR_EL1.
        || attempt!("msr s3_3_c4_c2_2, x0", 3, 0),
        || attempt!("mrs x0, s3_3_c13_c0_5"),
        || attempt!("mrs x0, s3_0_c1_c0_6"),
        || attempt!("mrs x0, s3_0_c5_c6_0"),
    ];
    let mut rec = Flavour::Full.realm().boot();
    for attempt in attempts {
        assert_eq!(attempt().map_err(Fault::class), Err(class::UNKNOWN));
        assert_eq!(rec.call(attempt).map_err(Fault::class), Err(class::UNKNOWN));
    }
}
