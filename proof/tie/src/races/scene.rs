//! A machine with three realms, and commands that meet at their granules. Each succeeds if it
//! comes first.

use redoubt_abi::rmi::{RealmParams, RecFlags, RecParams};
use redoubt_abi::ultra::{host as ultra, realm as realm_ultra};
use redoubt_abi::{Pa, psci, rmi, rsi};
use redoubt_hal::Cpu;
use redoubt_hal::vcpu::Trap;
use redoubt_replay::PAGE;
use zerocopy::{FromZeros, Immutable, IntoBytes};

use self::Command::{Host, Realm};
use crate::monitor::{Monitor, Results};
use crate::pick::BLOCK;
use crate::realm::SMC;
use crate::state::{State, address, name};

// The host's granules.
const REALM_PARAMS: u64 = address(0);
const REC_PARAMS: u64 = address(1);
const RUN: u64 = address(2);
const PAGED_OUT: u64 = address(3);
const SCRATCH: u64 = address(4);
const UNDELEGATED: u64 = address(5);
/// The first of three granules that are delegated and unused.
pub const FREE: u64 = 6;
const SPARE: u64 = address(FREE);

// A realm's root table follows its descriptor, and a REC's auxiliary granules follow it.
/// New and empty.
const NEW: u64 = address(9);
/// Its pages are RAM: one private, one paged out, one offered, one lent, and one with no memory.
/// Its second 2 MiB have an empty table.
const LENDER: u64 = address(11);
const WORKING: u64 = address(13);
/// It has asked to give up its first page.
const ASKING: u64 = address(16);
const BORROWER: u64 = address(19);
const READING: u64 = address(21);
/// It has asked to turn the next one on.
const STARTING: u64 = address(24);
const OFF: u64 = address(27);
/// The rest are tables and memory.
const REST: u64 = 30;
const GRANULES: u64 = 38;

const VACANT: u64 = 4 * PAGE;
const SHARED: u64 = 1 << 38;
const GIB: u64 = 1 << 30;

/// What one CPU does.
#[derive(Clone, Copy, Debug)]
pub enum Command {
    Host(u32, &'static [u64]),
    /// This REC is entered, makes a call, and exits. Those are three steps, as in the model.
    Realm(u64, u32, &'static [u64]),
    #[cfg(test)]
    Other(fn(&Cpu) -> u64),
}

pub const COMMANDS: &[Command] = &[
    Host(rmi::GRANULE_DELEGATE, &[UNDELEGATED]),
    Host(rmi::GRANULE_UNDELEGATE, &[SPARE]),
    Host(ultra::GRANULE_UNDELEGATE_RANGE, &[SPARE, 3]),
    Host(rmi::REALM_CREATE, &[SPARE + PAGE, REALM_PARAMS]),
    Host(rmi::REALM_ACTIVATE, &[NEW]),
    Host(rmi::REALM_DESTROY, &[NEW]),
    Host(rmi::REC_CREATE, &[NEW, SPARE + 2 * PAGE, REC_PARAMS]),
    Host(rmi::REC_DESTROY, &[ASKING]),
    Host(rmi::REC_DESTROY, &[WORKING]),
    Host(rmi::REC_DESTROY, &[OFF]),
    Host(rmi::PSCI_COMPLETE, &[STARTING, OFF, 0]),
    Host(rmi::RTT_CREATE, &[NEW, SPARE, 0, 2]),
    Host(rmi::RTT_INIT_RIPAS, &[NEW, 0, GIB]),
    Host(rmi::RTT_CREATE, &[LENDER, SPARE, 2 * BLOCK, 3]),
    Host(rmi::RTT_DESTROY, &[LENDER, BLOCK, 3]),
    Host(rmi::RTT_FOLD, &[LENDER, BLOCK, 3]),
    Host(rmi::RTT_READ_ENTRY, &[LENDER, BLOCK, 3]),
    Host(rmi::RTT_SET_RIPAS, &[LENDER, ASKING, 0, PAGE]),
    Host(rmi::RTT_MAP_UNPROTECTED, &[LENDER, SHARED, 1, address(0) | 0xd8]),
    Host(rmi::RTT_UNMAP_UNPROTECTED, &[LENDER, SHARED + GIB, 1]),
    Host(rmi::DATA_CREATE_UNKNOWN, &[LENDER, SPARE + PAGE, BLOCK]),
    Host(ultra::DATA_CREATE_UNKNOWN_RANGE, &[LENDER, SPARE, VACANT, 2]),
    Host(rmi::DATA_DESTROY, &[LENDER, 0]),
    Host(ultra::DATA_DESTROY_RANGE, &[LENDER, 2 * PAGE, 2]),
    Host(ultra::PAGE_OUT, &[LENDER, 0, SCRATCH]),
    Host(ultra::PAGE_IN, &[LENDER, SPARE + 2 * PAGE, PAGE, PAGED_OUT]),
    Host(ultra::GRANT_CONNECT, &[LENDER, 0, BORROWER, 0]),
    Host(ultra::GRANT_BREAK, &[LENDER, 1]),
    Host(ultra::GRANT_BREAK, &[BORROWER, 1]),
    Realm(WORKING, rsi::REALM_CONFIG, &[0]),
    Realm(WORKING, rsi::IPA_STATE_GET, &[BLOCK, 2 * BLOCK]),
    Realm(ASKING, realm_ultra::GRANT_END, &[0]),
    Realm(READING, realm_ultra::GRANT_END, &[1]),
];

pub struct Scene {
    pub monitor: Monitor,
    /// Of the page that is out.
    tag: [u64; 2],
}

impl Scene {
    pub fn new() -> Self {
        let mut this = Self { monitor: Monitor::new(GRANULES), tag: [0; 2] };
        let mut granules = (REST..GRANULES).map(address);
        let mut next = || granules.next().expect("the machine is large enough");
        this.host(ultra::GRANULE_DELEGATE_RANGE, &[SPARE, GRANULES - FREE]);
        for (vmid, rd) in (1..).zip([NEW, LENDER, BORROWER]) {
            this.describe_realm(rd + PAGE, vmid);
            this.host(rmi::REALM_CREATE, &[rd, REALM_PARAMS]);
        }
        for (rd, recs) in [(LENDER, &[WORKING, ASKING][..]), (BORROWER, &[READING, STARTING, OFF])]
        {
            this.host(rmi::RTT_CREATE, &[rd, next(), 0, 2]);
            this.host(rmi::RTT_CREATE, &[rd, next(), 0, 3]);
            for (mpidr, &rec) in (0..).zip(recs) {
                this.describe_rec(rec + PAGE, mpidr, rec != OFF);
                this.host(rmi::REC_CREATE, &[rd, rec, REC_PARAMS]);
            }
        }
        this.host(rmi::RTT_CREATE, &[LENDER, next(), BLOCK, 3]);
        this.host(rmi::RTT_INIT_RIPAS, &[LENDER, 0, VACANT + PAGE]);
        this.host(rmi::RTT_MAP_UNPROTECTED, &[LENDER, SHARED + GIB, 1, address(0) | 0xd8]);
        for (ipa, data) in [(0, next()), (PAGE, SPARE), (2 * PAGE, next()), (3 * PAGE, next())] {
            this.host(rmi::DATA_CREATE_UNKNOWN, &[LENDER, data, ipa]);
        }
        for (rd, rec) in [(LENDER, WORKING), (BORROWER, READING)] {
            this.host(rmi::REALM_ACTIVATE, &[rd]);
            this.realm(rec, realm_ultra::CONSENT, &[]);
        }
        let [_, _, low, high, _] = this.host(ultra::PAGE_OUT, &[LENDER, PAGE, PAGED_OUT]);
        this.tag = [low, high];
        this.declare_grants();
        this.host(ultra::GRANT_CONNECT, &[LENDER, 1, BORROWER, 1]);
        this.realm(ASKING, rsi::IPA_STATE_SET, &[0, PAGE, 0, 0]);
        this.realm(STARTING, psci::CPU_ON, &[2, 0, 0]);
        this.describe_realm(SPARE, 4);
        this.describe_rec(SPARE, 0, true);
        this
    }

    fn declare_grants(&self) {
        let mut state = State::new(&self.monitor.machine, GRANULES);
        state.update();
        for (rec, call, peer) in [
            (WORKING, realm_ultra::GRANT_OFFER, name(&state, BORROWER)),
            (READING, realm_ultra::GRANT_ACCEPT, name(&state, LENDER)),
        ] {
            for slot in 0..2 {
                self.realm(rec, call, &[&[slot, (2 + slot) * PAGE, 1, 1, 0], &peer[..]].concat());
            }
        }
    }

    fn describe_realm(&self, root: u64, vmid: u16) {
        let mut params = RealmParams::new_zeroed();
        (params.s2sz, params.num_bps, params.num_wps, params.vmid) = (39, 1, 1, vmid);
        (params.rtt_base, params.rtt_level_start, params.rtt_num_start) = (Pa(root), 1, 1);
        self.write(REALM_PARAMS, &params);
    }

    fn describe_rec(&self, aux: u64, mpidr: u64, is_on: bool) {
        let mut params = RecParams::new_zeroed();
        params.flags.set(RecFlags::RUNNABLE, is_on);
        (params.mpidr, params.num_aux) = (mpidr, 2);
        params.aux[..2].copy_from_slice(&[Pa(aux), Pa(aux + PAGE)]);
        self.write(REC_PARAMS, &params);
    }

    fn write(&self, pa: u64, value: &(impl IntoBytes + Immutable)) {
        let write = |bytes: &mut [u8; 4096]| bytes.copy_from_slice(value.as_bytes());
        self.monitor.machine.host_access(Pa(pa), write).expect("it is the host's");
    }

    fn host(&self, function: u32, arguments: &[u64]) -> Results {
        let cpu = Cpu::new(&self.monitor.machine);
        let (results, condition) = self.monitor.call(&cpu, function, arguments);
        assert_eq!(condition, "", "{function:#x} {arguments:x?}");
        results
    }

    fn realm(&self, rec: u64, function: u32, arguments: &[u64]) {
        let cpu = Cpu::new(&self.monitor.machine);
        assert_eq!(self.run(&cpu, rec, (function, arguments), || ()).1, "");
    }

    /// The realm's answer stays in its registers.
    fn run(
        &self,
        cpu: &Cpu,
        rec: u64,
        (function, arguments): (u32, &[u64]),
        between_steps: fn(),
    ) -> (Results, &'static str) {
        let registers = [&[function.into()], arguments].concat();
        let mut script = cpu.script.borrow_mut();
        script.push_back(Box::new(move |vcpu| {
            between_steps();
            vcpu.context.x[..registers.len()].copy_from_slice(&registers);
            SMC
        }));
        script.push_back(Box::new(move |_| {
            between_steps();
            Trap::Irq
        }));
        drop(script);
        self.monitor.call(cpu, rmi::REC_ENTER, &[rec, RUN])
    }

    pub fn perform(
        &self,
        cpu: &Cpu,
        command: Command,
        between_steps: fn(),
    ) -> (Results, &'static str) {
        match command {
            Host(ultra::PAGE_IN, arguments) => {
                self.monitor.call(cpu, ultra::PAGE_IN, &[arguments, &self.tag].concat())
            }
            // Its tag depends on a random key.
            Host(ultra::PAGE_OUT, arguments) => {
                let ([status, data, ..], condition) =
                    self.monitor.call(cpu, ultra::PAGE_OUT, arguments);
                ([status, data, 0, 0, 0], condition)
            }
            Host(function, arguments) => self.monitor.call(cpu, function, arguments),
            Realm(rec, function, arguments) => {
                self.run(cpu, rec, (function, arguments), between_steps)
            }
            #[cfg(test)]
            Command::Other(code) => ([code(cpu); 5], ""),
        }
    }

    /// The whole abstract state, but for ciphertext, whose key is another in each scene.
    pub fn state(&self) -> (Vec<(usize, Vec<u64>)>, Vec<u64>) {
        for pa in [PAGED_OUT, SCRATCH] {
            self.write(pa, &[0_u8; 4096]);
        }
        (State::new(&self.monitor.machine, GRANULES).update(), self.monitor.vmids())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_command_succeeds_if_it_comes_first() {
        for &command in COMMANDS {
            let scene = Scene::new();
            let (results, condition) =
                scene.perform(&Cpu::new(&scene.monitor.machine), command, || ());
            assert_eq!((results[0], condition), (0, ""), "{command:x?}");
            if let Realm(rec, ..) = command {
                let mut state = State::new(&scene.monitor.machine, GRANULES);
                state.update();
                assert_eq!(state.get(rec + PAGE).unwrap().content[0], 0, "X0 after {command:x?}");
            }
        }
    }
}
