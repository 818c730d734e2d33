//! The registers of a realm's stage 2 translation, and its TLB entries.

use core::arch::asm;

use redoubt_abi::Ipa;

use super::Cpu;
use crate::layout::GRANULE;
use crate::translation::Translation;

impl Cpu {
    /// Makes every CPU forget a realm's mapping of the page or block at `ipa`.
    #[inline]
    pub fn invalidate_mapping(&self, translation: &Translation, ipa: Ipa) {
        with_vmid(translation, || {
            // SAFETY: forgetting a translation is always sound. Entries that combine both stages
            // are not tagged with their IPA, so all of those have to go.
            unsafe {
                asm!(
                    "tlbi ipas2e1is, {}",
                    "dsb ish",
                    "tlbi vmalle1is",
                    in(reg) ipa.0 / GRANULE,
                    options(nostack),
                );
            }
        });
    }

    /// Makes every CPU forget all of a realm's mappings and tables.
    pub fn invalidate_realm(&self, translation: &Translation) {
        // SAFETY: forgetting a translation is always sound.
        with_vmid(translation, || unsafe { asm!("tlbi vmalls12e1is", options(nostack)) });
    }
}

#[inline]
pub fn vtcr(translation: &Translation) -> u64 {
    /// 16-bit VMIDs, 4 KiB granules, cached and shareable walks.
    const FIXED: u64 = 1 << 31 | 1 << 19 | 0b11 << 12 | 1 << 10 | 1 << 8;
    const ADDRESSES_48: u64 = 0b101 << 16;
    const ADDRESSES_52: u64 = 1 << 32 | 0b110 << 16;
    const START_AT_MINUS_1: u64 = 1 << 33;

    let addresses = if translation.lpa2 == 0 { ADDRESSES_48 } else { ADDRESSES_52 };
    let start =
        u64::try_from(translation.root_level).map_or(START_AT_MINUS_1, |level| (2 - level) << 6);
    FIXED | addresses | start | (64 - u64::from(translation.ipa_width))
}

/// Stops a CPU that lacks what realms' tables rely on.
pub fn check_features() {
    let (mmfr0, mmfr2) = (read_sysreg!(id_aa64mmfr0_el1), read_sysreg!(id_aa64mmfr2_el1));
    assert!(mmfr0 & 0xf >= 6 && mmfr0 >> 40 & 0xf == 3, "the CPU must have LPA2");
    assert!(mmfr2 >> 52 & 0xf == 2, "the CPU must change block sizes without a break");
}

#[inline]
pub fn vttbr(translation: &Translation) -> u64 {
    u64::from(translation.vmid) << 48 | translation.root.0
}

/// TLB maintenance applies to the current VMID, and is as wide as `VTCR_EL2` says.
#[inline]
fn with_vmid(translation: &Translation, invalidate: impl FnOnce()) {
    let (old_vttbr, old_vtcr) = (read_sysreg!(vttbr_el2), read_sysreg!(vtcr_el2));
    // SAFETY: EL2 does not translate through stage 2, and the old values are back at the end.
    unsafe {
        asm!("dsb ishst", options(nostack));
        write_sysreg!(vtcr_el2, vtcr(translation));
        write_sysreg!(vttbr_el2, vttbr(translation));
        asm!("isb", options(nostack));
        invalidate();
        asm!("dsb ish", "isb", options(nostack));
        write_sysreg!(vttbr_el2, old_vttbr);
        write_sysreg!(vtcr_el2, old_vtcr);
    }
}
