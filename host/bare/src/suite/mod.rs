//! The tests. Each `pub fn` of a module below is one, and `catalog.rs` lists them.
//!
//! They follow the RMM specification (DEN0137 1.0-rel0), and use its names for failure conditions.

mod audit;
mod busy_realm;
mod consent;
mod debug;
mod disks;
mod dma;
mod el3;
mod engine;
mod esm;
mod exits;
mod features;
mod folding;
mod grants;
mod hostile_access;
mod hostile_forgery;
mod hostile_mappings;
mod hostile_pages;
mod hostile_pals;
mod hostile_registers;
mod hostile_steering;
mod hostile_vectors;
mod interrupts;
mod isolation;
mod lending;
mod lpa2;
mod measurements;
mod paging;
mod pal_costs;
mod pal_sealing;
mod pals;
mod pauth;
mod pmu;
mod races;
mod random_ranges;
mod range_edges;
mod ranges;
mod realm_psci;
mod registers;
mod ripas;
mod rmi_data;
mod rmi_granule;
mod rmi_order;
mod rmi_realm;
mod rmi_rec;
mod rmi_rtt;
mod rogue_realm;
mod roots;
mod rsi;
mod scale;
mod sessions;
mod soak;
mod stale;
mod sve;
mod sve_hint;
mod tokens;
mod tpm_bus;
mod transfer;
mod transfer_forgery;
mod ultracalls;
mod waits;

use crate::cpus::Cpus;

/// A test takes nothing, or the CPUs that it needs.
trait Test<Arguments> {
    fn run(self);
}

impl<F: FnOnce()> Test<()> for F {
    fn run(self) {
        self();
    }
}

impl<F: FnOnce(Cpus<N>), const N: usize> Test<Cpus<N>> for F {
    fn run(self) {
        self(Cpus::claim());
    }
}

macro_rules! catalog {
    ($(
        $module:ident { $($name:ident: $cpus:literal,)* }
        slow { $($slow:ident: $slow_cpus:literal,)* }
    )*) => {
        /// Every test, by name.
        pub const TESTS: &[(&str, fn())] = &[$(
            $((concat!(stringify!($module), "::", stringify!($name)), || $module::$name.run()),)*
            $((
                concat!(stringify!($module), "::slow::", stringify!($slow)),
                || $module::slow::$slow.run(),
            ),)*
        )*];
    };
}

include!(concat!(env!("OUT_DIR"), "/catalog.rs"));
