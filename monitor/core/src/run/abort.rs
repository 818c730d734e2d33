//! Stage 2 faults. What the realm was promised at the address decides who has to deal with one.

use redoubt_abi::Ipa;
use redoubt_abi::rmi::Ripas;

use super::exit::{Exit, Fault};
use super::syndrome::field::{EA, ISV, SF, SRT, SSE, WNR};
use super::syndrome::{Syndrome, class, fault};
use super::{Session, Step};
use crate::rtt::{Entry, Level, Walk};

impl Session<'_, '_> {
    pub(super) fn serve_abort(&mut self, syndrome: Syndrome) -> Step {
        /// The field of `HPFAR_EL2` that holds the granule's number.
        const FIPA: u64 = 0xfff_ffff_fff0;
        if syndrome.is_of_corrupted_page() {
            return Err(Exit::Corrupted);
        }
        let address = self.vcpu.fault_address();
        let ipa = Ipa((address.hpfar & FIPA) << 8);
        let fault = Fault { syndrome, address };
        let stage2 = self.rec.stage2;

        if !stage2.contains(ipa) {
            self.inject_abort(syndrome, fault::ADDRESS_SIZE, address.far);
        } else if stage2.is_protected(ipa) {
            let walk = Walk::new(self.cpu, stage2, ipa, Level::PAGE);
            let is_fetch = syndrome.class() == class::INSTRUCTION_ABORT;
            match walk.entry() {
                Entry::Granted { is_writable, .. }
                    if is_fetch || !is_writable && syndrome.has(WNR) =>
                {
                    self.inject_external_abort(syndrome, address.far);
                }
                // An export has write-protected the page, or another CPU has just changed the
                // entry. Try again, with no note and with nothing stale in a TLB.
                entry @ (Entry::Assigned(_, Ripas::Ram) | Entry::Granted { .. }) => {
                    walk.replace(entry)
                }
                entry if entry.ripas() == Some(Ripas::Empty) => {
                    self.inject_external_abort(syndrome, address.far);
                }
                _ => return Err(Exit::Missing(fault)),
            }
        } else if syndrome.class() == class::INSTRUCTION_ABORT {
            // A realm never runs the host's code.
            self.inject_external_abort(syndrome, address.far);
        } else if syndrome.has(ISV) {
            return Err(Exit::Mmio { fault, stored: self.stored_bytes(syndrome) });
        } else {
            return Err(Exit::Unprotected(fault));
        }
        Ok(())
    }

    /// What a store writes, without the rest of its register. A load shows nothing.
    fn stored_bytes(&self, access: Syndrome) -> u64 {
        let register = if access.has(WNR) { self.register(access.get(SRT) as usize) } else { 0 };
        register & u64::MAX >> access.unused_bits()
    }

    /// Ends an access that the host has emulated. It supplies only the bytes of a load: which
    /// register gets them, and how they are extended, is up to the instruction.
    pub(super) fn finish_mmio(&mut self, access: Syndrome, loaded: u64) {
        if !access.has(WNR) {
            let unused = access.unused_bits();
            let at_top = loaded << unused;
            let extended = if access.has(SSE) {
                (at_top.cast_signed() >> unused).cast_unsigned()
            } else {
                at_top >> unused
            };
            let register_bits = if access.has(SF) { u64::MAX } else { u32::MAX.into() };
            self.set_register(access.get(SRT) as usize, extended & register_bits);
        }
        self.skip(access);
    }

    pub(super) fn inject_external_abort(&mut self, cause: Syndrome, far: u64) {
        self.inject_abort(cause, EA | fault::EXTERNAL, far);
    }

    /// Makes the realm's EL1 take the kind of abort that `cause` was, with another `status`.
    fn inject_abort(&mut self, cause: Syndrome, status: u64, far: u64) {
        // The class of an abort that stays at its level is one higher.
        let class = cause.class() + u64::from(!self.vcpu.context.is_at_el0());
        self.vcpu.inject(Syndrome::new(class, status | cause.0 & WNR).0, far);
    }
}
