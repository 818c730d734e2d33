//! A machine for unit tests: RAM on the heap, a GPT, and realms that follow a script.
//!
//! The granule locks are the real ones, so CPUs on several threads race as they do on the machine.

pub mod engine;
mod keys;
pub mod schedule;

use std::cell::{Cell, RefCell, UnsafeCell};
use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use redoubt_abi::el3::StorageAccess;
use redoubt_abi::pal::STATE_SLOTS;
use redoubt_abi::rmi::{GicExit, Timers};
use redoubt_abi::trace::Record;
use redoubt_abi::{GRANULE_SIZE, Ipa, Pa};

use self::schedule::AtomicU8;
use crate::granule::{Bytes, GranuleError, RangeLock, Space};
use crate::layout::{GRANULE, Ram};
use crate::translation::Translation;
use crate::vcpu::{
    Capabilities, Context, Debug, FaultAddress, RunSetup, Trap, Unit, Vcpu, Vectors,
};

#[repr(C, align(16))]
struct Granule {
    content: UnsafeCell<Bytes>,
    /// Its GPT entry. The host's accesses hold this lock.
    space: Mutex<Space>,
}

// SAFETY: `space`'s lock guards a Non-secure granule's content, and the granule lock any other's.
unsafe impl Sync for Granule {}

/// What the fake CPUs share.
pub struct Machine {
    granules: Vec<Granule>,
    table: Vec<AtomicU8>,
    /// The counters of its root of trust.
    pub records: [AtomicU32; 16],
    slots: [Mutex<[u64; 6]>; STATE_SLOTS as usize],
    /// Its secret transfer key, and the digest of its vendor's key. Until they are set, zeros.
    pub transfer: OnceLock<[[u8; 32]; 2]>,
    /// What opens lockboxes. Until it is set, the machine has no root of trust.
    pub storage_access: OnceLock<StorageAccess>,
    /// Its memory-encryption engine, from when this is set.
    pub engine: OnceLock<engine::Dram>,
}

impl Machine {
    /// A machine whose RAM, all the host's and all zeros, has this many granules.
    pub fn new(granules: usize) -> Arc<Self> {
        let granule = || Granule {
            content: UnsafeCell::new([0; GRANULE_SIZE]),
            space: Mutex::new(Space::NonSecure),
        };
        Arc::new(Self {
            granules: std::iter::repeat_with(granule).take(granules).collect(),
            table: std::iter::repeat_with(AtomicU8::default).take(granules).collect(),
            records: Default::default(),
            slots: std::array::from_fn(|_| Mutex::default()),
            transfer: OnceLock::new(),
            storage_access: OnceLock::new(),
            engine: OnceLock::new(),
        })
    }

    /// Lets the host use the granule at `pa`. `None` is a granule protection fault.
    pub fn host_access<R>(&self, pa: Pa, access: impl FnOnce(&mut Bytes) -> R) -> Option<R> {
        let space = self.space(pa);
        // SAFETY: the granule is Non-secure, and `space` stays locked.
        (*space == Space::NonSecure)
            .then(|| access(unsafe { &mut *self.granule(pa).content.get() }))
    }

    fn ram(&self) -> Ram {
        Ram { size: self.granules.len() as u64 * GRANULE }
    }

    fn granule(&self, pa: Pa) -> &Granule {
        &self.granules[self.ram().granule_index(pa).expect("an address in RAM")]
    }

    fn space(&self, pa: Pa) -> MutexGuard<'_, Space> {
        self.granule(pa).space.lock().expect("no other thread has panicked")
    }

    /// False if the granule was in that space already.
    fn transfer(&self, pa: Pa, to: Space) -> bool {
        std::mem::replace(&mut *self.space(pa), to) != to
    }
}

fn addresses(granules: &RangeLock) -> impl Iterator<Item = Pa> {
    (0..granules.count()).map(|index| granules.base() + index * GRANULE)
}

/// What a realm does from one trap to the next.
pub type Action = Box<dyn FnOnce(&mut Running) -> Trap>;

/// A fake of one physical CPU.
pub struct Cpu {
    machine: Arc<Machine>,
    /// What it has.
    pub capabilities: Capabilities,
    /// What any realm on this CPU does next. With nothing left, an interrupt arrives.
    pub script: RefCell<VecDeque<Action>>,
    /// Each TLB invalidation so far: the VMID, and the address unless it was for all.
    pub invalidations: RefCell<Vec<(u16, Option<Ipa>)>>,
    /// How many more times an interrupt comes before a signature is done.
    pub interruptions: Cell<u32>,
    /// What the traced monitor has recorded.
    pub trace: RefCell<Vec<Record>>,
    now: Cell<u64>,
    alarm: Cell<Option<u64>>,
}

/// A fake CPU's alarm, which is off again when this is dropped.
pub struct Alarm<'a>(&'a Cell<Option<u64>>);

impl Drop for Alarm<'_> {
    fn drop(&mut self) {
        self.0.set(None);
    }
}

impl Cpu {
    /// Another CPU of `machine`, whose ID registers claim every feature.
    pub fn new(machine: &Arc<Machine>) -> Self {
        let capabilities = Capabilities {
            list_registers: 4,
            interrupt_id_bits: 24,
            breakpoints: 16,
            watchpoints: 16,
            pmu_counters: 31,
            sve_length: 15,
            pfr: [u64::MAX; 2],
            zfr0: u64::MAX,
            dfr0: u64::MAX,
            isar: [u64::MAX; 3],
            mmfr: [u64::MAX; 3],
        };
        let (script, invalidations, interruptions, trace, now, alarm) = Default::default();
        let machine = Arc::clone(machine);
        Self { machine, capabilities, script, invalidations, interruptions, trace, now, alarm }
    }

    /// What this CPU has.
    pub fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    /// A counter that moves only by [`Running::spend`].
    pub fn counter(&self) -> u64 {
        self.now.get()
    }

    /// Has [`Running::spend`] end at `deadline`.
    pub fn set_alarm(&self, deadline: u64) -> Alarm<'_> {
        self.alarm.set(Some(deadline));
        Alarm(&self.alarm)
    }

    /// Moves granules to the Realm physical address space, as far as they are not there already.
    /// Returns how many.
    pub fn claim(&self, granules: &RangeLock) -> u64 {
        addresses(granules).take_while(|&pa| self.machine.transfer(pa, Space::Realm)).count() as u64
    }

    /// Moves claimed granules back to the Non-secure physical address space.
    pub fn release(&self, granules: &RangeLock) {
        if let Some(engine) = self.engine() {
            engine.release(granules.base(), granules.count());
        }
        let moved = addresses(granules).all(|pa| self.machine.transfer(pa, Space::NonSecure));
        assert!(moved, "the granules were claimed");
    }

    /// Notes the invalidation.
    pub fn invalidate_mapping(&self, translation: &Translation, ipa: Ipa) {
        self.invalidations.borrow_mut().push((translation.vmid, Some(ipa)));
    }

    /// Notes the invalidation.
    pub fn invalidate_realm(&self, translation: &Translation) {
        self.invalidations.borrow_mut().push((translation.vmid, None));
    }

    /// Notes the record.
    pub fn trace(&self, record: Record) {
        self.trace.borrow_mut().push(record);
    }

    /// Has `body` run a virtual CPU by the script. It handles no virtual interrupt.
    pub fn with_realm<R>(
        &self,
        vcpu: &mut Vcpu,
        _vectors: Option<[&mut Vectors; 2]>,
        setup: &RunSetup,
        body: impl FnOnce(&mut Running) -> R,
    ) -> (R, GicExit) {
        let result = body(&mut Running {
            context: &mut vcpu.context,
            timers: &mut vcpu.timers,
            fault: FaultAddress::default(),
            injected: None,
            debug: &mut vcpu.units.debug,
            lent: Vec::new(),
            cpu: self,
        });
        (result, GicExit { hcr: setup.gic.hcr, lrs: setup.gic.lrs, ..GicExit::default() })
    }

    pub(crate) fn granule_table(&self) -> &[AtomicU8] {
        &self.machine.table
    }

    pub(crate) fn map(&self, pa: Pa, space: Space) -> NonNull<Bytes> {
        let faults = space == Space::Realm && *self.machine.space(pa) != Space::Realm;
        assert!(!faults, "granule protection fault in the RMM");
        NonNull::from(&self.machine.granule(pa).content).cast()
    }

    pub(crate) unsafe fn vacate(&self, _address: NonNull<Bytes>) {}

    pub(crate) fn wipe_range(&self, granules: &RangeLock) {
        // SAFETY: each granule is locked, and `map` checks that it is not the host's.
        addresses(granules).for_each(|pa| unsafe { self.map(pa, Space::Realm).as_mut() }.fill(0));
    }

    pub(crate) unsafe fn with_content<R>(
        &self,
        granules: &RangeLock,
        work: impl FnOnce(&mut [u8]) -> R,
    ) -> R {
        // SAFETY: as in `wipe_range`.
        let granule = |pa| unsafe { self.map(pa, Space::Realm).as_mut() };
        let mut copies: Vec<Bytes> = addresses(granules).map(|pa| *granule(pa)).collect();
        let result = work(copies.as_flattened_mut());
        addresses(granules).zip(copies).for_each(|(pa, copy)| *granule(pa) = copy);
        result
    }

    pub(crate) unsafe fn copy_with_host<T>(
        &self,
        pa: Pa,
        from: *const T,
        to: *mut T,
    ) -> Result<(), GranuleError> {
        let space = self.machine.space(pa);
        if *space != Space::NonSecure {
            return Err(GranuleError::State);
        }
        // SAFETY: the caller's promise, and `space` stays locked.
        unsafe { to.copy_from_nonoverlapping(from, 1) };
        Ok(())
    }
}

/// A fake of a virtual CPU that is on a physical one.
pub struct Running<'a> {
    /// Its general registers.
    pub context: &'a mut Context,
    /// Its timers.
    pub timers: &'a mut Timers,
    /// Where its abort happened.
    pub fault: FaultAddress,
    /// The syndrome and the address of the last exception that it was made to take on this run.
    pub injected: Option<(u64, u64)>,
    debug: &'a mut Debug,
    lent: Vec<Unit>,
    cpu: &'a Cpu,
}

impl Running<'_> {
    /// Takes the next action of the script.
    pub fn run(&mut self) -> Trap {
        let action = self.cpu.script.borrow_mut().pop_front();
        action.map_or(Trap::Irq, |action| action(self))
    }

    /// Runs until an interrupt: one that comes after `ticks`, or the alarm's.
    pub fn spend(&mut self, ticks: u64) -> Trap {
        let Cpu { now, alarm, .. } = self.cpu;
        now.set((now.get() + ticks).min(alarm.get().unwrap_or(u64::MAX)));
        Trap::Irq
    }

    /// Where its abort happened.
    pub fn fault_address(&self) -> FaultAddress {
        self.fault
    }

    /// Notes the loan. False if there is one already.
    pub fn lend(&mut self, unit: Unit) -> bool {
        let is_new = !self.lent.contains(&unit);
        self.lent.push(unit);
        is_new
    }

    /// Its debug registers.
    pub fn debug(&self) -> &Debug {
        self.debug
    }

    /// Changes its debug registers.
    pub fn change_debug(&mut self, change: impl FnOnce(&mut Debug)) {
        change(self.debug);
    }

    /// Whether its physical and its virtual timer are asserted.
    pub fn timer_outputs(&self) -> [bool; 2] {
        [self.timers.cntp.is_asserted(), self.timers.cntv.is_asserted()]
    }

    /// Notes the exception.
    pub fn inject(&mut self, esr: u64, far: u64) {
        self.injected = Some((esr, far));
    }
}
