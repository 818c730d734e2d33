//! The parts of the CPU that a realm borrows from the host, for as little of a run as it can.

use core::mem::MaybeUninit;

use super::debug::{self, HostDebug};
use super::simd::{self, HostSve, Sve};
use super::{controls, pmu};
use crate::vcpu::units::{Keys, Pmu, Units};
use crate::vcpu::{Capabilities, Debug, Options, Unit};

/// What the host had in the units that are lent.
pub struct Deposits {
    /// Filled if `has_simd`. It is too large to move into an `Option`.
    simd: MaybeUninit<HostSve>,
    has_simd: bool,
    keys: Option<Keys>,
    pmu: Option<Pmu>,
    debug: Option<HostDebug>,
}

impl Deposits {
    #[inline]
    pub const fn none() -> Self {
        Self { simd: MaybeUninit::uninit(), has_simd: false, keys: None, pmu: None, debug: None }
    }
}

/// The loans of one run. The realm's traps must be in force for as long as this is used.
pub struct Loans<'a> {
    pub cpu: &'a Capabilities,
    pub options: &'a Options,
    pub realm: &'a mut Units,
    pub sve: Option<Sve<'a>>,
    pub host: &'a mut Deposits,
}

impl Loans<'_> {
    /// Lends what the realm needs without asking for it.
    #[inline]
    pub fn begin(&mut self) {
        if self.realm.uses_simd != 0 {
            self.lend_simd();
        }
        if self.realm.uses_keys != 0 {
            self.lend_keys();
        }
        if self.realm.pmu.is_needed_at_once() {
            self.lend_pmu();
        }
        if debug::is_armed(&self.realm.debug) {
            self.lend_debug();
        }
    }

    /// Lends a unit. False if the realm has it already.
    pub fn lend(&mut self, unit: Unit) -> bool {
        match unit {
            Unit::Simd if !self.host.has_simd => self.lend_simd(),
            Unit::Keys if self.host.keys.is_none() => self.lend_keys(),
            Unit::Pmu if self.host.pmu.is_none() => self.lend_pmu(),
            _ => return false,
        }
        true
    }

    /// Changes the realm's debug registers, and the hardware's as far as that matters.
    pub fn change_debug(&mut self, change: impl FnOnce(&mut Debug)) {
        change(&mut self.realm.debug);
        if debug::is_armed(&self.realm.debug) {
            self.lend_debug();
        }
        // SAFETY: the RMM runs with debug exceptions masked.
        unsafe { write_sysreg!(mdscr_el1, debug::mdscr(&self.realm.debug)) }
    }

    /// Saves the realm's state of all that is lent, and gives the host its own back.
    #[inline]
    pub fn end(&mut self) {
        if self.host.has_simd {
            // SAFETY: `lend_simd` has filled it.
            unsafe { simd::take_back(&self.host.simd, &mut self.realm.simd, self.sve.as_mut()) }
        }
        if let Some(keys) = &self.host.keys {
            self.realm.keys = Keys::save();
            // SAFETY: the monitor signs no pointers.
            unsafe { keys.load() }
        }
        if let Some(host) = &self.host.pmu {
            self.realm.pmu = pmu::save(self.cpu.pmu_counters);
            pmu::load(self.cpu.pmu_counters, host);
        }
        if let Some(host) = &self.host.debug {
            debug::load_host(self.cpu, host);
        }
    }

    fn lend_simd(&mut self) {
        simd::lend(&mut self.host.simd, &self.realm.simd, self.sve.as_ref());
        self.host.has_simd = true;
        self.realm.uses_simd = 1;
    }

    #[inline]
    fn lend_keys(&mut self) {
        self.host.keys = Some(Keys::save());
        self.realm.uses_keys = 1;
        // SAFETY: the monitor signs no pointers.
        unsafe { self.realm.keys.load() }
        controls::allow_keys();
    }

    fn lend_pmu(&mut self) {
        self.host.pmu = Some(pmu::save(self.cpu.pmu_counters));
        controls::allow_pmu(self.options.pmu_counters);
        pmu::load(self.cpu.pmu_counters, &self.realm.pmu);
    }

    fn lend_debug(&mut self) {
        self.host.debug.get_or_insert_with(|| debug::save_host(self.cpu));
        debug::load_realm(self.cpu, self.options, &self.realm.debug);
    }
}
