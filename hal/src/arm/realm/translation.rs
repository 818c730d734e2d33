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
    /// 16-bit VMIDs, 48-bit physical addresses, 4 KiB granules, cached and shareable walks.
    const FIXED: u64 = 1 << 31 | 1 << 19 | 0b101 << 16 | 0b11 << 12 | 1 << 10 | 1 << 8;
    FIXED | (2 - u64::from(translation.root_level)) << 6 | (64 - u64::from(translation.ipa_width))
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
