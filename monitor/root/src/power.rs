//! Which CPUs are on.

use redoubt_abi::call::Status;
use redoubt_abi::psci;
use redoubt_hal::cpu_index;
use redoubt_hal::layout::{MAX_CPUS, Ram};
use redoubt_hal::root::gic;
use spin::Mutex;

/// How the normal world starts on a CPU.
#[derive(Clone, Copy)]
pub struct Start {
    pub entry: u64,
    /// X0.
    pub context: u64,
}

#[derive(Clone, Copy)]
enum State {
    Off,
    Starting(Start),
    On,
}

pub struct Cpus {
    states: [Mutex<State>; MAX_CPUS],
    count: usize,
    ram: Ram,
}

impl Cpus {
    /// `count` CPUs, of which the first is on its way to `payload`.
    pub fn new(count: usize, ram: Ram, payload: Start) -> Self {
        let mut states = [State::Off; MAX_CPUS];
        states[0] = State::Starting(payload);
        Self { states: states.map(Mutex::new), count, ram }
    }

    /// A CPU's MPIDR is its index.
    fn state(&self, mpidr: u64) -> Option<&Mutex<State>> {
        self.states[..self.count].get(mpidr as usize)
    }

    pub fn turn_on(&self, target: u64, start: Start) -> Status {
        let Some(state) = self.state(target) else { return psci::INVALID_PARAMETERS };
        let ram = self.ram;
        if !ram.range().contains(&start.entry) || ram.rmm_memory().contains(&start.entry) {
            return psci::INVALID_ADDRESS;
        }
        let mut state = state.lock();
        match *state {
            State::On => psci::ALREADY_ON,
            State::Starting(_) => psci::ON_PENDING,
            State::Off => {
                *state = State::Starting(start);
                gic::wake(target as usize);
                Status::SUCCESS
            }
        }
    }

    pub fn affinity_info(&self, target: u64) -> Status {
        match self.state(target).map(|state| *state.lock()) {
            Some(State::On) => psci::AFFINITY_ON,
            Some(State::Off) => psci::AFFINITY_OFF,
            Some(State::Starting(_)) => psci::AFFINITY_ON_PENDING,
            None => psci::INVALID_PARAMETERS,
        }
    }

    /// Marks this CPU as on, and tells where it was asked to start.
    pub fn take_start(&self) -> Start {
        loop {
            let mut state = self.states[cpu_index()].lock();
            if let State::Starting(start) = *state {
                *state = State::On;
                return start;
            }
            drop(state);
            gic::sleep();
        }
    }

    /// Marks this CPU as off, and returns once something wakes it.
    pub fn sleep_while_off(&self) {
        *self.states[cpu_index()].lock() = State::Off;
        gic::sleep();
    }
}
