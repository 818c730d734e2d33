//! Where a PAL's granules lie, and what its tables map.
//!
//! Its IPA space has 1 GiB, under one root of level 2. One table maps its own memory at the start of
//! the protected half, and one the window at the start of the other half.

use redoubt_abi::call::Refusal;
use redoubt_abi::pal::{ControlBlock, Header, IMAGE_BASE, WINDOW_BASE};
use redoubt_abi::rmi::{ERROR_INPUT, Ripas};
use redoubt_abi::{Ipa, Pa};
use redoubt_hal::Cpu;
use redoubt_hal::layout::GRANULE;
use redoubt_hal::translation::Translation;
use redoubt_hal::vcpu::Vcpu;

use super::Pal;
use crate::granule::{self, Data, Guard, Protected};
use crate::rtt::{Entry, HostMapping, Level, Stage2, Table, Walk};

const IPA_WIDTH: u16 = 30;
const IMAGE_PAGE: u64 = IMAGE_BASE.0 / GRANULE;

// The monitor's granules, by their place after the control block's.
const VCPU: u64 = 1;
const ROOT: u64 = 2;
const OWN_TABLE: u64 = 3;
const WINDOW_TABLE: u64 = 4;

const _: () = {
    let above = Header::MAX_SIZE as u64 + Header::MAX_WORK_PAGES as u64 * GRANULE;
    assert!(IMAGE_BASE.0 + above <= Level::PAGE.table_span(), "one table maps all");
    assert!((Header::MAX_STACK_PAGES as u64) < IMAGE_PAGE, "an overflow of the stack faults");
    assert!(WINDOW_BASE.0 == 1 << (IPA_WIDTH - 1) && ControlBlock::OWN_PAGES == WINDOW_TABLE + 1);
};

#[derive(Clone, Copy)]
pub struct Layout {
    /// The control block.
    pub base: Pa,
    pages: u64,
    vmid: u16,
}

impl Layout {
    pub fn new(base: Pa, block: &ControlBlock) -> Self {
        Self { base, pages: block.pages, vmid: block.vmid }
    }

    fn granule(&self, index: u64) -> Pa {
        self.base + index * GRANULE
    }

    pub fn vcpu(&self) -> Pa {
        self.granule(VCPU)
    }

    pub fn stage2(&self) -> Stage2 {
        let (root, vmid) = (self.granule(ROOT), self.vmid);
        Stage2(Translation { root, ipa_width: IPA_WIDTH, root_level: 2, lpa2: 0, vmid })
    }

    /// Makes the tables of the next three `granules`.
    pub fn make_tables(&self, granules: &mut Protected, block: &ControlBlock, header: &Header) {
        let root = self.stage2().root_level();
        fill(granules, root, |index| match Ipa(index * root.span()) {
            Ipa(0) => Entry::Table(self.granule(OWN_TABLE)),
            WINDOW_BASE => Entry::Table(self.granule(WINDOW_TABLE)),
            ipa if ipa < WINDOW_BASE => Entry::Unassigned(Ripas::Empty),
            _ => Entry::UnassignedNs,
        });

        // The stack's granules are the last, and its addresses the first.
        let ram = |index| Entry::Assigned(self.granule(index), Ripas::Ram);
        let stack = IMAGE_PAGE - u64::from(header.stack_pages)..IMAGE_PAGE;
        let image = IMAGE_PAGE..IMAGE_PAGE + header.file_pages() + u64::from(header.work_pages);
        fill(granules, Level::PAGE, |page| match page {
            _ if stack.contains(&page) => ram(self.pages - (IMAGE_PAGE - page)),
            _ if image.contains(&page) => ram(ControlBlock::OWN_PAGES + (page - IMAGE_PAGE)),
            _ => Entry::Unassigned(Ripas::Empty),
        });

        let shared = |page| Entry::AssignedNs(HostMapping::of_ram(block.window + page * GRANULE));
        fill(granules, Level::PAGE, |page| {
            if page < block.window_pages { shared(page) } else { Entry::UnassignedNs }
        });
    }

    /// Locks the `page` argument of a PAL's call. `None` if it has been changed in DRAM.
    pub fn lock_page<'a>(
        &self,
        cpu: &'a Cpu,
        page: Ipa,
    ) -> Result<Option<Guard<'a, Data>>, Refusal> {
        self.stage2().check_page(page)?;
        match Walk::new(cpu, self.stage2(), page, Level::PAGE).entry() {
            Entry::Assigned(data, _) => Ok(Guard::follow_intact(cpu, data)),
            _ => Err(ERROR_INPUT.because("ipa_empty")),
        }
    }

    /// Wipes all its granules, and makes them the host's. No TLB may map them any more.
    pub fn give_back(&self, cpu: &Cpu) {
        Guard::<Pal>::follow(cpu, self.base).retire();
        Guard::<Vcpu>::follow(cpu, self.vcpu()).retire();
        for table in [ROOT, OWN_TABLE, WINDOW_TABLE] {
            Guard::<Table>::follow(cpu, self.granule(table)).retire();
        }
        granule::unprotect(cpu, self.base, self.pages);
    }
}

fn fill(granules: &mut Protected, level: Level, entry: impl Fn(u64) -> Entry) {
    granules.take().become_table(|index| entry(index as u64).encode(level, false));
}
