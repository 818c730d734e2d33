//! Which of a PAL's sealed states is the latest, as the root of trust remembers it.
//!
//! A slot holds a name and not a count. So of two states that follow the same one, only the first to
//! be committed ever opens, and a state can be stored before it is committed: no crash loses both.

use redoubt_abi::call::Refusal;
use redoubt_abi::pal::{ERROR_NO_SLOT, ERROR_STALE, Identity, STATE_SLOTS};
use redoubt_abi::ultra::ERROR_INPUT;
use redoubt_hal::Cpu;
use spin::Mutex;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

/// Random, and so never used twice.
pub type StateName = [u8; 16];
pub const NO_STATE: StateName = [0; _];

/// The owner of a free slot.
const NOBODY: Identity = [0; _];

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Slot {
    owner: Identity,
    latest: StateName,
}

/// The right to read slots and change one in a single step. No other lock is taken under it.
#[derive(Default)]
pub struct Ledger(Mutex<()>);

impl Ledger {
    pub const fn new() -> Self {
        Self(Mutex::new(()))
    }

    /// The latest state of `owner`. If it has no slot, it gets one that starts with `first`.
    pub fn latest(
        &self,
        cpu: &Cpu,
        owner: &Identity,
        first: StateName,
    ) -> Result<StateName, Refusal> {
        let _held = self.0.lock();
        if let Some((_, latest)) = find(cpu, owner)? {
            return Ok(latest);
        }
        let (index, _) = find(cpu, &NOBODY)?.ok_or(ERROR_NO_SLOT.because("slot_free"))?;
        write(cpu, index, owner, first)?;
        Ok(first)
    }

    /// Succeeds if `name` is the latest state of `owner`, or becomes that in place of `parent`.
    pub fn advance(
        &self,
        cpu: &Cpu,
        owner: &Identity,
        parent: StateName,
        name: StateName,
    ) -> Result<(), Refusal> {
        let _held = self.0.lock();
        let (index, latest) = find(cpu, owner)?.ok_or(ERROR_STALE.because("forgotten"))?;
        if latest == name {
            return Ok(());
        }
        ERROR_STALE.when("superseded", latest != parent)?;
        write(cpu, index, owner, name)
    }

    /// `PAL_STATE_OWNER`.
    pub fn owner(&self, cpu: &Cpu, index: u64) -> Result<Identity, Refusal> {
        ERROR_INPUT.when("slot_bound", index >= STATE_SLOTS)?;
        Ok(read(cpu, index)?.owner)
    }

    /// `PAL_STATE_FORGET`.
    pub fn forget(&self, cpu: &Cpu, owner: &Identity) -> Result<(), Refusal> {
        let _held = self.0.lock();
        let found = find(cpu, owner)?.filter(|_| *owner != NOBODY);
        write(cpu, found.ok_or(ERROR_INPUT.because("no_state"))?.0, &NOBODY, NO_STATE)
    }
}

/// The index of the first slot of `owner`, and the name in it.
fn find(cpu: &Cpu, owner: &Identity) -> Result<Option<(u64, StateName)>, Refusal> {
    for index in 0..STATE_SLOTS {
        let slot = read(cpu, index)?;
        if slot.owner == *owner {
            return Ok(Some((index, slot.latest)));
        }
    }
    Ok(None)
}

fn read(cpu: &Cpu, index: u64) -> Result<Slot, Refusal> {
    Ok(transmute!(cpu.read_slot(index)?))
}

fn write(cpu: &Cpu, index: u64, &owner: &Identity, latest: StateName) -> Result<(), Refusal> {
    cpu.write_slot(index, transmute!(Slot { owner, latest }))
}
