//! Predicting a realm's initial measurement, by the steps in which the VMM and KVM build it.

use std::ops::Range;

use redoubt_abi::measurement::{HashAlgorithm, Measurement};
use redoubt_abi::rmi::{DataFlags, RealmFlags, RealmParams, RecFlags, RecParams};
use redoubt_abi::{GRANULE_SIZE, Ipa};
use zerocopy::{FromZeros, IntoBytes};

use crate::map::IPA_BITS;
use crate::{BootPlan, CpuFeatures, Realm, Segment};

/// What one entry of the realm's translation tables can cover, largest first.
const BLOCK_SIZES: [u64; 3] = [1 << 30, 2 << 20, GRANULE_SIZE as u64];
const _: () = assert!(matches!(IPA_BITS, 35..=43), "KVM's tables would start at another level");

/// A realm initial measurement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rim {
    /// Its algorithm.
    pub hash: HashAlgorithm,
    /// Its value, padded as the monitor holds it.
    pub value: Measurement,
}

impl BootPlan<'_> {
    /// The RIM of the realm that this plan builds, or `None` for an ordinary VM.
    pub fn rim(&self) -> Option<Rim> {
        let mut rim = Rim::create(self.realm?.hash, self.features);
        rim.declare_ram(&self.ram);
        self.segments.iter().for_each(|segment| rim.load(segment, self.is_measured(segment)));
        // The other CPUs start off, and so are not measured. The device tree counts them.
        rim.start_cpu(self.entry.pc, self.registers());
        Some(rim)
    }
}

impl Rim {
    /// Its value as a token has it, without the padding.
    pub fn digest(&self) -> &[u8] {
        &self.value.as_bytes()[..self.hash.digest_size()]
    }

    fn create(hash: HashAlgorithm, features: CpuFeatures) -> Self {
        let mut params = RealmParams::new_zeroed();
        params.s2sz = IPA_BITS;
        params.num_bps = Realm::BREAKPOINTS - 1;
        params.num_wps = Realm::WATCHPOINTS - 1;
        params.hash_algo = hash as u8;
        if let Some(bits) = features.sve {
            params.flags |= RealmFlags::SVE;
            params.sve_vl = (bits / CpuFeatures::SVE_STEP - 1) as u8;
        }
        if features.pmu {
            params.flags |= RealmFlags::PMU;
            params.pmu_num_ctrs = CpuFeatures::PMU_COUNTERS;
        }
        Self { hash, value: Measurement::of_realm(hash, &params) }
    }

    fn declare_ram(&mut self, ram: &Range<u64>) {
        let largest_block_at = |base: u64| {
            BLOCK_SIZES
                .into_iter()
                .find(|&size| base.is_multiple_of(size) && size <= ram.end - base)
        };
        let mut base = ram.start;
        while let Some(size) = largest_block_at(base) {
            self.value.extend_ripas(self.hash, Ipa(base), Ipa(base + size));
            base += size;
        }
    }

    fn load(&mut self, segment: &Segment, is_measured: bool) {
        let flags = if is_measured { DataFlags::MEASURE_CONTENT } else { DataFlags::empty() };
        let addresses = (segment.address..).step_by(GRANULE_SIZE);
        for (address, bytes) in addresses.zip(segment.bytes.chunks(GRANULE_SIZE)) {
            let mut granule = [0; GRANULE_SIZE];
            granule[..bytes.len()].copy_from_slice(bytes);
            self.value.extend_data(self.hash, Ipa(address), flags, &granule);
        }
    }

    fn start_cpu(&mut self, pc: u64, registers: [u64; 8]) {
        let mut params = RecParams::new_zeroed();
        params.flags = RecFlags::RUNNABLE;
        params.pc = pc;
        params.gprs = registers;
        self.value.extend_rec(self.hash, &params);
    }
}
