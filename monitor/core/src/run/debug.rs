//! A realm's debug registers. They all trap, because hardware cannot hide some of its breakpoints.

use redoubt_hal::vcpu::{Debug, Options};

/// The fields of `MDSCR_EL1`, with TDCC and KDE. The others serve an external debugger.
const MDSCR_FIELDS: u64 = Debug::STEP | 0b11 << 12 | Debug::MONITOR;
/// E, PMC, BAS, HMC, SSC, LBN and BT.
const BREAKPOINT_FIELDS: u64 = 0x00ff_e1e7;
/// E, PAC, LSC, BAS, HMC, SSC, LBN, WT and MASK.
const WATCHPOINT_FIELDS: u64 = 0x1f1f_ffff;
/// `OSLSR_EL1`: there is an OS lock.
const HAS_OS_LOCK: u64 = 1 << 3;

#[derive(Clone, Copy)]
pub enum DebugRegister {
    Mdscr,
    /// `OSLAR_EL1` to write, and `OSLSR_EL1` to read.
    OsLock,
    BreakpointValue(usize),
    BreakpointControl(usize),
    WatchpointValue(usize),
    WatchpointControl(usize),
    /// One for an external debugger, of which a realm has none. It reads as zero and ignores writes.
    External,
}

impl DebugRegister {
    /// The register `S2_<op1>_C<crn>_C<crm>_<op2>`, if a realm with these `options` has it.
    pub fn decode([op1, crn, crm, op2]: [u64; 4], options: &Options) -> Option<Self> {
        let index = crm as usize;
        let register = match (op1, crn, crm, op2) {
            (0, 0, _, 4 | 5) if crm >= options.breakpoints.into() => return None,
            (0, 0, _, 6 | 7) if crm >= options.watchpoints.into() => return None,
            (0, 0, _, 4) => Self::BreakpointValue(index),
            (0, 0, _, 5) => Self::BreakpointControl(index),
            (0, 0, _, 6) => Self::WatchpointValue(index),
            (0, 0, _, 7) => Self::WatchpointControl(index),
            (0, 0, 2, 2) => Self::Mdscr,
            (0, 1, 0 | 1, 4) => Self::OsLock,
            (0 | 3, ..) => Self::External,
            _ => return None,
        };
        Some(register)
    }

    pub fn read(self, debug: &Debug) -> u64 {
        match self {
            Self::Mdscr => debug.mdscr,
            Self::OsLock => HAS_OS_LOCK | debug.os_lock << 1,
            Self::BreakpointValue(index) => debug.breakpoints[index].value,
            Self::BreakpointControl(index) => debug.breakpoints[index].control,
            Self::WatchpointValue(index) => debug.watchpoints[index].value,
            Self::WatchpointControl(index) => debug.watchpoints[index].control,
            Self::External => 0,
        }
    }

    pub fn write(self, debug: &mut Debug, value: u64) {
        let (register, fields) = match self {
            Self::Mdscr => (&mut debug.mdscr, MDSCR_FIELDS),
            Self::OsLock => (&mut debug.os_lock, 1),
            Self::BreakpointValue(index) => (&mut debug.breakpoints[index].value, u64::MAX),
            Self::BreakpointControl(index) => {
                (&mut debug.breakpoints[index].control, BREAKPOINT_FIELDS)
            }
            Self::WatchpointValue(index) => (&mut debug.watchpoints[index].value, !0b11),
            Self::WatchpointControl(index) => {
                (&mut debug.watchpoints[index].control, WATCHPOINT_FIELDS)
            }
            Self::External => return,
        };
        *register = value & fields;
    }
}
