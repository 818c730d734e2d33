//! The machine as the RMM sees it, from Realm EL2.

mod alarm;
mod controls;
mod crypto;
mod debug;
mod halt;
mod host_copy;
mod keys;
mod loans;
mod pmu;
mod ranges;
mod run;
mod simd;
mod slots;
mod translation;
mod vgic;

use core::arch::asm;
use core::cell::Cell;
use core::sync::atomic::AtomicU8;
use core::{ptr, slice};

use redoubt_abi::Pa;
use redoubt_abi::call::{Conduit, Registers};
use redoubt_abi::el3::Client;
use redoubt_abi::trace::Record;
use zerocopy::transmute;

pub use self::alarm::Alarm;
pub use self::halt::halt;
use self::ranges::Window;
pub use self::run::Running;
use self::slots::Slots;
use super::exception::vectors;
use super::mmu;
use super::start::cpu_index;
use crate::engine::Engine;
use crate::granule::LOCKED_FOR_EVER;
use crate::layout::{ENGINE, GRANULE, RAM_BASE, Ram};
use crate::vcpu::Capabilities;

vectors!(2, own = host_copy::recover_or_panic);

/// The way to EL3.
pub struct El3;

impl Conduit for El3 {
    #[inline]
    fn call(&self, registers: &mut Registers) {
        // SAFETY: EL3 changes no other register, and none of the RMM's memory.
        unsafe {
            asm!(
                "smc #0",
                inout("x0") registers[0],
                inout("x1") registers[1],
                inout("x2") registers[2],
                inout("x3") registers[3],
                inout("x4") registers[4],
                inout("x5") registers[5],
                inout("x6") registers[6],
                inout("x7") registers[7],
                out("x8") registers[8],
                options(nostack),
            );
        }
    }
}

/// One physical CPU. It stays on that CPU's stack.
pub struct Cpu {
    index: usize,
    granule_table: &'static [AtomicU8],
    capabilities: Capabilities,
    engine: Option<Engine>,
    slots: Slots,
    window: Window,
    /// The REC whose entries this CPU's TLB may hold.
    last_rec: Cell<Pa>,
}

impl Cpu {
    /// Turns this CPU's MMU on. The first CPU builds the tables, so it comes first.
    ///
    /// # Panics
    ///
    /// If this CPU has done so before.
    pub fn init(ram: Ram) -> Self {
        assert!(read_sysreg!(sctlr_el2) & 1 == 0, "a CPU starts once");
        let index = cpu_index();
        let table = ram.granule_table();
        if index == 0 {
            mmu::map_image(0);
            mmu::map(table.clone(), 0, mmu::DATA);
            mmu::map(ENGINE, 0, mmu::DEVICE);
        }
        let (slots, window) = (Slots::of_cpu(index), Window::of_cpu(index));
        // SAFETY: the tables map this image where it runs.
        unsafe {
            write_sysreg!(vbar_el2, (&raw const VECTORS) as u64);
            write_sysreg!(mair_el2, mmu::MAIR);
            write_sysreg!(tcr_el2, mmu::TCR);
            write_sysreg!(ttbr0_el2, mmu::root());
            asm!("dsb ish", "tlbi alle2", "tlbi alle1", "dsb nsh", "isb", options(nostack));
            write_sysreg!(sctlr_el2, mmu::SCTLR_ON);
            asm!("isb", options(nostack));
        }
        let start = ptr::with_exposed_provenance_mut::<AtomicU8>(table.start as usize);
        let granules = (ram.size / GRANULE) as usize;
        let index_of = |address| ((address - RAM_BASE) / GRANULE) as usize;
        let own = ram.rmm_memory();
        let own_granules = index_of(own.end) - index_of(own.start);
        // SAFETY: the table is mapped and has a byte for each granule. No other CPU has started
        // when the first clears it, and from then on it is only used through atomics.
        let granule_table = unsafe {
            if index == 0 {
                start.write_bytes(0, granules);
                start.add(index_of(own.start)).write_bytes(LOCKED_FOR_EVER, own_granules);
            }
            slice::from_raw_parts(start, granules)
        };
        translation::check_features();
        let capabilities = capabilities();
        let engine = (El3.has_engine().results != 0).then_some(Engine(()));
        assert!(
            cfg!(feature = "engine") || engine.is_none(),
            "this RMM was built without `engine`"
        );
        let last_rec = Cell::default();
        Self { index, granule_table, capabilities, engine, slots, window, last_rec }
    }

    /// The machine's memory-encryption engine, if it has one.
    #[inline]
    pub fn engine(&self) -> Option<Engine> {
        self.engine.filter(|_| cfg!(feature = "engine"))
    }

    /// What this CPU has.
    #[inline]
    pub fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    /// Has EL3 add `record` to the trace.
    pub fn trace(&self, record: Record) {
        let halves: [[u64; 7]; 2] = transmute!(record);
        halves.into_iter().for_each(|half| _ = El3.trace(half));
    }

    /// The generic counter.
    pub fn counter(&self) -> u64 {
        read_sysreg!(cntpct_el0)
    }

    #[inline]
    pub(crate) fn granule_table(&self) -> &[AtomicU8] {
        self.granule_table
    }
}

fn capabilities() -> Capabilities {
    let vtr = read_sysreg!(ich_vtr_el2);
    let dfr0 = read_sysreg!(id_aa64dfr0_el1);
    assert!(read_sysreg!(id_aa64pfr0_el1) >> 32 & 0xf != 0, "the CPU must have SVE");
    let capabilities = Capabilities {
        list_registers: (vtr & 0x1f) as u8 + 1,
        interrupt_id_bits: if vtr >> 23 & 7 == 0 { 16 } else { 24 },
        breakpoints: (dfr0 >> 12 & 0xf) as u8 + 1,
        watchpoints: (dfr0 >> 20 & 0xf) as u8 + 1,
        pmu_counters: pmu::counters(),
        sve_length: simd::longest_vector(),
        pfr: [read_sysreg!(id_aa64pfr0_el1), read_sysreg!(id_aa64pfr1_el1)],
        zfr0: read_sysreg!(id_aa64zfr0_el1),
        dfr0,
        isar: [
            read_sysreg!(id_aa64isar0_el1),
            read_sysreg!(id_aa64isar1_el1),
            read_sysreg!(id_aa64isar2_el1),
        ],
        mmfr: [
            read_sysreg!(id_aa64mmfr0_el1),
            read_sysreg!(id_aa64mmfr1_el1),
            read_sysreg!(id_aa64mmfr2_el1),
        ],
    };
    assert!(vtr >> 29 & 7 == 4, "the virtual GIC must have 5 priority bits");
    assert!(capabilities.mmfr[1] >> 4 & 0xf == 2, "the CPU must have 16-bit VMIDs");
    capabilities
}
