//! The fake machine, and the record of each step that is taken on it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use redoubt_abi::ultra::host as ultra;
use redoubt_abi::{Pa, rmi};
use redoubt_hal::Cpu;
use redoubt_replay::{Checker, Initiator, PAGE, Reply, Step, sparse};
use zerocopy::IntoBytes;

use crate::monitor::{Monitor, Results};
use crate::pick::chance;
use crate::realm;
use crate::state::{State, name};

pub struct World {
    pub monitor: Monitor,
    /// While a REC runs on one, the host goes on with the next.
    pub cpus: [Cpu; 3],
    pub state: RefCell<State>,
    checker: RefCell<Checker>,
    /// The step that the monitor is taking.
    pub begun: Cell<Option<Step>>,
    pub calls: Cell<u64>,
    /// The arguments with which recent pages would come back in.
    pub paged_out: RefCell<Vec<[u64; 5]>>,
    /// The calls that the next REC to run makes, last first, before it does as it likes.
    pub errands: RefCell<Vec<(u32, Vec<u64>)>>,
}

impl World {
    /// Has `steps` use a new machine with so many granules. Returns how many calls they made too.
    pub fn run(
        mut checker: Checker,
        granules: u64,
        steps: impl FnOnce(&Rc<Self>),
    ) -> (Checker, u64) {
        checker.boot(granules);
        let monitor = Monitor::new(granules);
        let world = Rc::new(Self {
            cpus: [(); 3].map(|()| Cpu::new(&monitor.machine)),
            state: State::new(&monitor.machine, granules).into(),
            monitor,
            checker: checker.into(),
            begun: Cell::new(None),
            calls: Cell::new(0),
            paged_out: RefCell::default(),
            errands: RefCell::default(),
        });
        steps(&world);
        let world = Rc::into_inner(world).expect("no script outlives its run");
        (world.checker.into_inner(), world.calls.get())
    }

    /// How many RECs are running.
    pub fn depth(&self) -> usize {
        self.state.borrow().running.len()
    }

    /// Sends a step that is over, and the state after it.
    pub fn record(&self, step: &Step, reply: Reply, oracle: impl FnOnce(&State) -> Vec<u64>) {
        let (mut state, mut checker) = (self.state.borrow_mut(), self.checker.borrow_mut());
        let changed = state.update();
        checker.step(step, &oracle(&state), reply);
        checker.expect_state(&changed, &self.monitor.vmids());
    }

    /// Reads the granule at `pa`, or replaces what it holds, as the host or as a device.
    pub fn access(&self, pa: u64, content: Option<&[u64; 512]>) {
        if !pa.is_multiple_of(PAGE) || self.state.borrow().get(pa).is_none() {
            return;
        }
        let done = self.monitor.machine.host_access(Pa(pa), |bytes| {
            if let Some(content) = content {
                bytes.copy_from_slice(content.as_bytes());
            }
        });
        let by = if chance(50) { Initiator::Cpu } else { Initiator::Device };
        let step = if content.is_some() { Step::Write(pa, by) } else { Step::Read(pa, by) };
        let reply = if done.is_some() { Reply::Proceeds } else { Reply::Faults };
        let oracle = |_: &State| content.map_or(vec![], |words| sparse(words));
        self.record(&step, reply, oracle);
    }

    /// Makes one of the host's calls.
    pub fn call(self: &Rc<Self>, function: u32, arguments: &[u64]) -> Results {
        self.begun.set(Some(Step::Call([&[function.into()], arguments].concat())));
        self.calls.set(self.calls.get() + 1);
        let depth = self.depth();
        if function == rmi::REC_ENTER {
            realm::script(self, depth, arguments[0], arguments[1]);
        }
        let (results, condition) = self.monitor.call(&self.cpus[depth], function, arguments);
        self.state.borrow_mut().running.truncate(depth);

        let oracle = |state: &State| match (function, results) {
            (rmi::REALM_ACTIVATE, [0, ..]) => name(state, arguments[0]).to_vec(),
            (ultra::PAGE_OUT, [0, _, low, high, _]) => {
                let ciphertext = state.get(arguments[2]).map(|page| &page.words[..]);
                [&[low, high], ciphertext.unwrap_or_default()].concat()
            }
            _ => vec![],
        };
        // After `REC_ENTER`, this is the step with which the REC has exited.
        let step = self.begun.take().expect("a step has begun");
        self.record(&step, Reply::Returns(&results, condition), oracle);
        results
    }
}
