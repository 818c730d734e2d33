//! The Power State Coordination Interface (DEN0022), as far as the host and realms get it.
//!
//! Its calls come in two widths and return values in X0, so they do not fit a `calls!` table.

use crate::call::{Registers, Status};
use crate::smccc::{self, SMC64};

/// See [`Call::Version`].
pub const VERSION: u32 = 0x8400_0000;
/// See [`Call::CpuSuspend`].
pub const CPU_SUSPEND: u32 = 0xc400_0001;
/// See [`Call::CpuOff`].
pub const CPU_OFF: u32 = 0x8400_0002;
/// See [`Call::CpuOn`].
pub const CPU_ON: u32 = 0xc400_0003;
/// See [`Call::AffinityInfo`].
pub const AFFINITY_INFO: u32 = 0xc400_0004;
/// See [`Call::SystemOff`].
pub const SYSTEM_OFF: u32 = 0x8400_0008;
/// See [`Call::SystemReset`].
pub const SYSTEM_RESET: u32 = 0x8400_0009;
/// See [`Call::Features`].
pub const FEATURES: u32 = 0x8400_000a;

/// What [`VERSION`] returns: 1.1.
pub const REVISION: Status = Status(0x1_0001);

/// From [`AFFINITY_INFO`]: the CPU is on.
pub const AFFINITY_ON: Status = Status(0);
/// From [`AFFINITY_INFO`]: the CPU is off.
pub const AFFINITY_OFF: Status = Status(1);
/// From [`AFFINITY_INFO`]: the CPU is on its way up.
pub const AFFINITY_ON_PENDING: Status = Status(2);

/// No such CPU, affinity level or power state.
pub const INVALID_PARAMETERS: Status = error(-2);
/// The host will not start this CPU of a realm.
pub const DENIED: Status = error(-3);
/// The CPU is on.
pub const ALREADY_ON: Status = error(-4);
/// The CPU is on its way up.
pub const ON_PENDING: Status = error(-5);
/// No CPU can start at this address.
pub const INVALID_ADDRESS: Status = error(-9);

const fn error(code: i64) -> Status {
    Status(code.cast_unsigned())
}

/// A decoded call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// Returns [`REVISION`].
    Version,
    /// Idles the calling CPU until an interrupt.
    CpuSuspend {
        /// How deep to sleep. The monitor keeps a CPU's state whatever this says.
        power_state: u32,
        /// Where the CPU would start if it lost its state.
        entry: u64,
        /// What it would then find in X0.
        context: u64,
    },
    /// Turns the calling CPU off.
    CpuOff,
    /// Turns a CPU on.
    CpuOn {
        /// Its MPIDR.
        target: u64,
        /// Where it starts.
        entry: u64,
        /// What it finds in X0.
        context: u64,
    },
    /// Asks whether a CPU is on.
    AffinityInfo {
        /// Its MPIDR.
        target: u64,
        /// The lowest affinity level of `target` that counts.
        level: u32,
    },
    /// Turns the machine, or the realm, off.
    SystemOff,
    /// Resets the machine. A realm is turned off, for its host to build anew.
    SystemReset,
    /// Asks whether a call exists.
    Features {
        /// Its number.
        function: u32,
    },
}

impl Call {
    /// The PSCI call in `registers`, if they hold one.
    #[inline]
    pub fn decode(registers: &Registers) -> Option<Self> {
        let x = |index| smccc::argument(registers, index);
        Some(match smccc::function(registers) {
            VERSION => Self::Version,
            CPU_OFF => Self::CpuOff,
            SYSTEM_OFF => Self::SystemOff,
            SYSTEM_RESET => Self::SystemReset,
            FEATURES => Self::Features { function: x(1) as u32 },
            either_width => match either_width | SMC64 {
                CPU_SUSPEND => {
                    Self::CpuSuspend { power_state: x(1) as u32, entry: x(2), context: x(3) }
                }
                CPU_ON => Self::CpuOn { target: x(1), entry: x(2), context: x(3) },
                AFFINITY_INFO => Self::AffinityInfo { target: x(1), level: x(2) as u32 },
                _ => return None,
            },
        })
    }
}

/// The answer to [`Call::Features`], which is also how a caller discovers [`smccc::VERSION`].
pub fn features(function: u32) -> Status {
    let mut registers = Registers::default();
    registers[0] = function.into();
    if function == smccc::VERSION || Call::decode(&registers).is_some() {
        Status::SUCCESS
    } else {
        Status::NOT_SUPPORTED
    }
}
