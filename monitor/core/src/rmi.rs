//! The host's commands. A command that is refused has no effect.

mod data;
mod enter;
mod psci;
mod realm;
mod rec;
mod ripas;
mod rtt;
#[cfg(feature = "ultracalls")]
mod ultra;
mod unprotected;

use core::convert::Infallible;

use redoubt_abi::call::{Outcome, Refusal, Registers, Stop, negotiate};
use redoubt_abi::rmi::{self, DataFlags, ERROR_INPUT, Features};
use redoubt_abi::{Ipa, Pa, smccc};
use redoubt_hal::Cpu;
use zerocopy::{FromBytes, IntoBytes};

use crate::granule::{self, Conditions};
use crate::realm::Realm;
use crate::rec::{MAX_RECS_ORDER, aux_count};
use crate::rtt::MAX_IPA_WIDTH;
use crate::trace::Tracer;
use crate::vmid::Vmids;

/// The monitor, on one CPU.
pub struct Rmm<'a> {
    /// That CPU.
    pub cpu: &'a Cpu,
    /// The same for all CPUs.
    pub shared: &'a Shared,
}

/// All that the monitor keeps outside granules.
#[derive(Default)]
pub struct Shared {
    pub(crate) vmids: Vmids,
    #[cfg(feature = "pal")]
    pub(crate) pals: crate::pal::Pals,
}

impl Shared {
    /// Nothing is in use.
    pub const fn new() -> Self {
        Self {
            vmids: Vmids::new(),
            #[cfg(feature = "pal")]
            pals: crate::pal::Pals::new(),
        }
    }
}

impl Rmm<'_> {
    /// Answers the host's call in `registers`.
    #[inline]
    pub fn serve(&mut self, registers: &mut Registers) {
        let (tracer, function) = (Tracer::of_host(self.cpu), smccc::function(registers));
        tracer.call(registers);
        let mut condition = None;
        let Ok(()) = match function {
            #[cfg(feature = "ultracalls")]
            _ if redoubt_abi::ultra::FUNCTIONS.contains(&function) => {
                redoubt_abi::ultra::host::dispatch_and_explain(self, registers, &mut condition)
            }
            _ => rmi::dispatch_and_explain(self, registers, &mut condition),
        };
        tracer.refusal(condition);
        tracer.answer(function, registers);
    }
}

fn features(cpu: &Cpu) -> Features {
    let capabilities = cpu.capabilities();
    Features {
        ipa_width: MAX_IPA_WIDTH,
        sve_length: Some(capabilities.sve_length),
        pmu_counters: Some(capabilities.pmu_counters),
        breakpoints: capabilities.breakpoints,
        watchpoints: capabilities.watchpoints,
        list_registers: capabilities.list_registers,
        max_recs_order: MAX_RECS_ORDER,
    }
}

/// Copies a structure from the host, once, so that it cannot change between check and use.
#[inline]
pub fn copy_in<T: FromBytes + IntoBytes>(
    cpu: &Cpu,
    pa: Pa,
    names: &Conditions,
) -> Result<T, Refusal> {
    let mut copy = T::new_zeroed();
    cpu.read_host(pa, &mut copy).map_err(|error| names.refuse(error))?;
    Ok(copy)
}

impl rmi::Handler for Rmm<'_> {
    type Deferral = Infallible;

    #[cfg(feature = "movable")]
    #[inline(always)]
    fn refused(&mut self, registers: &Registers, why: Refusal) {
        crate::movable::audit::record(self.cpu, registers, why);
    }

    #[inline]
    fn version(&mut self, requested: u64) -> Outcome<(u64, u64)> {
        negotiate(requested, rmi::REVISION, ERROR_INPUT)
    }

    fn features(&mut self, index: u64) -> Outcome<u64> {
        Ok(if index == 0 { features(self.cpu).encode() } else { 0 })
    }

    fn granule_delegate(&mut self, addr: Pa) -> Outcome<()> {
        granule::delegate(self.cpu, addr, 1)?;
        Ok(())
    }

    fn granule_undelegate(&mut self, addr: Pa) -> Outcome<()> {
        granule::undelegate(self.cpu, addr, 1)?;
        Ok(())
    }

    fn realm_create(&mut self, rd: Pa, params: Pa) -> Outcome<()> {
        realm::create(self.cpu, &self.shared.vmids, rd, params)
    }

    fn realm_activate(&mut self, rd: Pa) -> Outcome<()> {
        realm::activate(self.cpu, rd)
    }

    fn realm_destroy(&mut self, rd: Pa) -> Outcome<()> {
        realm::destroy(self.cpu, &self.shared.vmids, rd)
    }

    fn rec_aux_count(&mut self, rd: Pa) -> Outcome<u64> {
        Ok(aux_count(&Realm::lock(self.cpu, rd)?.options))
    }

    fn rec_create(&mut self, rd: Pa, rec: Pa, params: Pa) -> Outcome<()> {
        rec::create(self.cpu, rd, rec, params)
    }

    fn rec_destroy(&mut self, rec: Pa) -> Outcome<()> {
        rec::destroy(self.cpu, rec)
    }

    fn rec_enter(&mut self, rec: Pa, run: Pa) -> Outcome<()> {
        enter::enter(self.cpu, rec, run)
    }

    fn psci_complete(&mut self, calling_rec: Pa, target_rec: Pa, status: u64) -> Outcome<()> {
        psci::complete(self.cpu, calling_rec, target_rec, status)
    }

    fn data_create(
        &mut self,
        rd: Pa,
        data: Pa,
        ipa: Ipa,
        src: Pa,
        flags: DataFlags,
    ) -> Outcome<()> {
        Ok(data::create(self.cpu, rd, data, ipa, src, flags)?)
    }

    fn data_create_unknown(&mut self, rd: Pa, data: Pa, ipa: Ipa) -> Outcome<()> {
        data::create_unknown(self.cpu, rd, data, ipa, 1)?;
        Ok(())
    }

    fn data_destroy(&mut self, rd: Pa, ipa: Ipa) -> Outcome<(Pa, Ipa)> {
        match data::destroy(self.cpu, rd, ipa, 1) {
            Ok((data, top, _)) => Ok((data, top)),
            Err(Stop::Refused(refusal, (data, top, _))) => Err(Stop::Refused(refusal, (data, top))),
        }
    }

    fn rtt_create(&mut self, rd: Pa, rtt: Pa, ipa: Ipa, level: i64) -> Outcome<()> {
        rtt::create(self.cpu, rd, rtt, ipa, level)
    }

    fn rtt_destroy(&mut self, rd: Pa, ipa: Ipa, level: i64) -> Outcome<(Pa, Ipa)> {
        rtt::destroy(self.cpu, rd, ipa, level)
    }

    fn rtt_fold(&mut self, rd: Pa, ipa: Ipa, level: i64) -> Outcome<Pa> {
        rtt::fold(self.cpu, rd, ipa, level)
    }

    fn rtt_read_entry(&mut self, rd: Pa, ipa: Ipa, level: i64) -> Outcome<(u64, u64, u64, u64)> {
        rtt::read_entry(self.cpu, rd, ipa, level)
    }

    fn rtt_init_ripas(&mut self, rd: Pa, base: Ipa, top: Ipa) -> Outcome<Ipa> {
        ripas::init(self.cpu, rd, base, top)
    }

    fn rtt_set_ripas(&mut self, rd: Pa, rec: Pa, base: Ipa, top: Ipa) -> Outcome<Ipa> {
        ripas::set(self.cpu, rd, rec, base, top)
    }

    fn rtt_map_unprotected(&mut self, rd: Pa, ipa: Ipa, level: i64, desc: u64) -> Outcome<()> {
        unprotected::map(self.cpu, rd, ipa, level, desc)
    }

    fn rtt_unmap_unprotected(&mut self, rd: Pa, ipa: Ipa, level: i64) -> Outcome<Ipa> {
        unprotected::unmap(self.cpu, rd, ipa, level)
    }
}
