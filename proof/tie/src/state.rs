//! The monitor's whole abstract state, read from the fake machine's memory.

use std::sync::Arc;

use redoubt_abi::Pa;
use redoubt_core::inspect;
use redoubt_hal::Cpu;
use redoubt_hal::fake::Machine;
use redoubt_hal::granule::Bytes;
use redoubt_hal::layout::RAM_BASE;
use redoubt_replay::{PAGE, sparse};
use zerocopy::IntoBytes;

// The states of `granule::State`.
pub const UNDELEGATED: u8 = 0;
pub const DELEGATED: u8 = 1;
pub const RD: u8 = 2;
pub const REC: u8 = 3;
const AUX: u8 = 4;
const RTT: u8 = 5;
pub const DATA: u8 = 6;

/// X0 to X30, and the PC.
pub type Context = [u64; 32];

pub const fn address(index: u64) -> u64 {
    RAM_BASE + index * PAGE
}

/// Where some of the words of [`inspect::realm`] are.
pub mod rd {
    pub const STAGE: usize = 0;
    pub const HALF: usize = 1;
    pub const HEIGHT: usize = 2;
    pub const ROOT: usize = 3;
    pub const LPA2: usize = 5;
    pub const SVE: usize = 6;
    pub const LIVE_RECS: usize = 8;
    pub const CREATED_RECS: usize = 9;
    pub const NAME: usize = 22;
}

/// Where some of the words of [`inspect::rec`] are.
pub mod rec {
    pub const OWNER: usize = 0;
    pub const VCPU: usize = 1;
    pub const RUNNABLE: usize = 3;
    pub const PENDING: usize = 5;
    pub const RIPAS_BASE: usize = 6;
    pub const RIPAS_TOP: usize = 7;
}

#[derive(Clone)]
pub struct Granule {
    pub state: u8,
    is_protected: bool,
    pub content: Box<[u64; 512]>,
    pub words: Vec<u64>,
}

/// A copy of the machine as it was after the last step.
pub struct State {
    machine: Arc<Machine>,
    cpu: Cpu,
    pub granules: Vec<Granule>,
    /// The granules with the registers of running RECs, which are locked, and those registers.
    pub running: Vec<(u64, Context)>,
}

impl State {
    pub fn new(machine: &Arc<Machine>, granules: u64) -> Self {
        let blank = Granule {
            state: UNDELEGATED,
            is_protected: false,
            content: Box::new([0; 512]),
            words: vec![],
        };
        let granules = vec![blank; granules as usize];
        Self { machine: Arc::clone(machine), cpu: Cpu::new(machine), granules, running: vec![] }
    }

    pub fn get(&self, pa: u64) -> Option<&Granule> {
        self.granules.get((pa.wrapping_sub(RAM_BASE) / PAGE) as usize)
    }

    /// The words of the granule at `pa`, if it is in `state`.
    pub fn words(&self, pa: u64, state: u8) -> Option<&[u64]> {
        self.get(pa).filter(|granule| granule.state == state).map(|granule| &granule.words[..])
    }

    /// Lets a realm use its granule at `pa`.
    pub fn realm_access(&self, pa: u64, access: impl FnOnce(&mut Bytes)) {
        let lock = self.cpu.lock(Pa(pa), DATA).expect("tables map only data privately");
        access(&mut lock.map());
    }

    /// Copies the granule with this `index`, and says whether it has changed.
    fn refresh(&mut self, index: usize) -> bool {
        let (pa, granule) = (Pa(address(index as u64)), &mut self.granules[index]);
        let mut copy = |bytes: &[u8]| {
            let old = &mut granule.content.as_mut_bytes()[..bytes.len()];
            let differs = old != bytes;
            if differs {
                old.copy_from_slice(bytes);
            }
            differs
        };
        if let Some((_, context)) = self.running.iter().find(|(vcpu, _)| *vcpu == pa.0) {
            return copy(context.as_bytes());
        }
        let mut states = [granule.state].into_iter().chain(UNDELEGATED..=DATA);
        let found = states.find_map(|state| Some((state, self.cpu.lock(pa, state).ok()?)));
        let (state, lock) = found.expect("a granule is in some state");
        let for_host = self.machine.host_access(pa, |bytes| copy(&bytes[..]));
        let differs = for_host.unwrap_or_else(|| state > DELEGATED && copy(&lock.map()[..]));
        let old = (granule.state, granule.is_protected);
        (granule.state, granule.is_protected) = (state, for_host.is_none());
        differs || old != (granule.state, granule.is_protected)
    }

    fn describe(&self, index: usize) -> Vec<u64> {
        let (pa, granule) = (Pa(address(index as u64)), &self.granules[index]);
        let holds_registers =
            |other: &Granule| other.state == REC && other.words[rec::VCPU] == pa.0 / PAGE;
        let mut words = Vec::new();
        match granule.state {
            UNDELEGATED | DATA => words = sparse(&granule.content[..]),
            RD => inspect::realm(&self.cpu, pa, &mut words),
            REC => inspect::rec(&self.cpu, pa, &mut words),
            AUX if self.granules.iter().any(holds_registers) => {
                words = sparse(&granule.content[..32])
            }
            RTT => words = granule.content.to_vec(),
            _ => {}
        }
        words
    }

    /// The granules with the SVE registers of running RECs. They are locked, and the model has none.
    fn running_vectors(&self) -> Vec<u64> {
        let runs = |words: &[u64]| self.running.iter().any(|it| it.0 == words[rec::VCPU] * PAGE);
        let has_sve = |words: &[u64]| {
            self.words(words[rec::OWNER] * PAGE, RD).is_some_and(|realm| realm[rd::SVE] == 1)
        };
        let recs = self.granules.iter().filter(|it| it.state == REC).map(|it| &it.words[..]);
        let both =
            recs.filter(|words| runs(words) && has_sve(words)).filter_map(<[_]>::last_chunk::<2>);
        both.flatten().map(|number| number * PAGE).collect()
    }

    /// Catches up with the machine. Returns the granules that have changed, as
    /// `checker/describe.ml` would describe them.
    pub fn update(&mut self) -> Vec<(usize, Vec<u64>)> {
        let held = self.running_vectors();
        let free = (0..self.granules.len()).filter(|&index| !held.contains(&address(index as u64)));
        let mut changed: Vec<_> = free.filter(|&index| self.refresh(index)).collect();
        // A REC says which of its auxiliary granules has its registers.
        changed.sort_by_key(|&index| self.granules[index].state);
        let describe = |index: usize| {
            self.granules[index].words = self.describe(index);
            let Granule { state, is_protected, words, .. } = &self.granules[index];
            (index, [&[u64::from(*state), u64::from(*is_protected)], &words[..]].concat())
        };
        changed.into_iter().map(describe).collect()
    }
}

/// The name of the realm at `pa`, or zeros.
pub fn name(state: &State, pa: u64) -> [u64; 4] {
    let words = state.words(pa, RD).and_then(|words| words[rd::NAME..].first_chunk());
    words.copied().unwrap_or_default()
}
