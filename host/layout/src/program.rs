//! The realm of an encrypted program, which starts with nothing in it but the runtime.

use crate::map::RAM_BASE;
use crate::{BootPlan, CpuFeatures, Devices, Entry, HashAlgorithm, PlanError, Realm, Segment};

/// The most bytes that the runtime may have.
pub const MAX_RUNTIME_SIZE: u64 = 1 << 20;

impl<'a> BootPlan<'a> {
    /// One CPU, which starts in `runtime` with the size of RAM. Its PMU counts the time to bill.
    pub fn program(
        runtime: &'a [u8],
        memory: u64,
        personalization: [u8; 64],
    ) -> Result<Self, PlanError> {
        let realm = Realm { hash: HashAlgorithm::Sha256, personalization };
        let features = CpuFeatures { sve: None, pmu: true };
        Ok(Self {
            segments: vec![Segment { address: RAM_BASE, bytes: runtime.into() }],
            entry: Entry { pc: RAM_BASE, x0: memory },
            ..Self::empty(1, memory, features, Devices::default(), realm)?
        })
    }
}
