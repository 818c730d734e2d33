//! A realm on the fake machine, which takes one trap at a time.

use std::cell::Cell;
use std::rc::Rc;

use redoubt_abi::call::Status;
use redoubt_abi::measurement::Measurement;
use redoubt_abi::rmi::{Client, DataFlags, RealmParams, RecExit};
use redoubt_abi::{Ipa, Pa, rsi};
use redoubt_hal::Running;
use redoubt_hal::granule::Bytes;
use redoubt_hal::vcpu::Trap;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::harness::{Host, PAGE, realm_params, rec_params, smc, state};

/// In a running guest: RAM with no memory yet. The pages below it start as zeros.
pub const UNBACKED: Ipa = Ipa(4 * PAGE);
/// No RAM.
pub const EMPTY: Ipa = Ipa(5 * PAGE);

/// A realm, and one of its RECs.
#[derive(Clone, Copy)]
pub struct Guest<'a> {
    pub host: &'a Host,
    pub rd: Pa,
    pub rec: Pa,
}

/// What a REC finds when it runs on after a trap.
#[derive(Clone, Copy)]
pub struct After {
    pub x: [u64; 31],
    /// How far its program counter has moved.
    pub skipped: u64,
    /// The syndrome and the address of the exception that it takes.
    pub injected: Option<(u64, u64)>,
}

impl<'a> Guest<'a> {
    /// A new realm that has only a REC. Its auxiliary granules follow the REC's own.
    pub fn new(host: &'a Host, change: impl FnOnce(&mut RealmParams)) -> Self {
        let (rd, root) = (host.delegated(), host.delegated());
        let mut params = realm_params(root, (root.0 / PAGE) as u16);
        change(&mut params);
        host.realm_create(rd, host.holding(&params)).ok().unwrap();
        Self { host, rd, rec: Pa(0) }.with_rec(0)
    }

    /// The same realm, by a new REC.
    pub fn with_rec(self, mpidr: u64) -> Self {
        let (host, rec) = (self.host, self.host.delegated());
        let count = host.rec_aux_count(self.rd).ok().unwrap();
        let aux: Vec<_> = (0..count).map(|_| host.delegated()).collect();
        host.rec_create(self.rd, rec, host.holding(&rec_params(mpidr, aux))).ok().unwrap();
        Self { rec, ..self }
    }

    pub fn running(host: &'a Host) -> Self {
        Self::running_with(host, |_| {})
    }

    pub fn running_with(host: &'a Host, change: impl FnOnce(&mut RealmParams)) -> Self {
        Self::new(host, change).start()
    }

    /// Gives it its memory, and activates it.
    pub fn start(self) -> Self {
        let Self { host, rd, .. } = self;
        self.add_tables(Ipa(0));
        for ipa in (0..UNBACKED.0).step_by(PAGE as usize).map(Ipa) {
            let zeros = host.holding(&0_u8);
            host.data_create(rd, host.delegated(), ipa, zeros, DataFlags::empty()).ok().unwrap();
        }
        host.rtt_init_ripas(rd, UNBACKED, EMPTY).ok().unwrap();
        host.realm_activate(rd).ok().unwrap();
        self
    }

    /// Adds those that are missing on the way to `ipa`.
    pub fn add_tables(&self, ipa: Ipa) {
        let (reached, ..) = self.host.rtt_read_entry(self.rd, ipa, 3).ok().unwrap();
        for level in reached as i64 + 1..=3 {
            let start = ipa.align_down(PAGE << (9 * (4 - level)));
            self.host.rtt_create(self.rd, self.host.delegated(), start, level).ok().unwrap();
        }
    }

    /// The granule of the page that holds `ipa`.
    pub fn granule(&self, ipa: Ipa) -> Pa {
        Pa(self.host.rtt_read_entry(self.rd, ipa.align_down(PAGE), 3).ok().unwrap().2)
    }

    /// The granules of its REC's vectors, if it has SVE.
    pub fn vectors(&self) -> [Pa; 2] {
        [3, 4].map(|granule| self.rec + granule * PAGE)
    }

    pub fn load<T: FromBytes>(&self, ipa: Ipa) -> T {
        self.at(ipa, |bytes| T::read_from_prefix(bytes).unwrap().0)
    }

    pub fn store(&self, ipa: Ipa, value: &(impl IntoBytes + Immutable)) {
        self.at(ipa, |bytes| value.write_to_prefix(bytes).unwrap());
    }

    fn at<R>(&self, ipa: Ipa, access: impl FnOnce(&mut [u8]) -> R) -> R {
        let from_offset = |page: &mut Bytes| access(&mut page[(ipa.0 % PAGE) as usize..]);
        self.host.inside(self.granule(ipa), state::DATA, from_offset)
    }

    fn take(&self, trap: impl FnOnce(&mut Running) -> Trap + 'static) -> (Option<After>, RecExit) {
        let (pc, after) = (Rc::new(Cell::new(0)), Rc::new(Cell::new(None)));
        let (before, found) = (Rc::clone(&pc), Rc::clone(&after));
        self.host.script(move |realm| {
            before.set(realm.context.pc);
            trap(realm)
        });
        self.host.script(move |realm| {
            let (x, skipped) = (realm.context.x, realm.context.pc - pc.get());
            found.set(Some(After { x, skipped, injected: realm.injected }));
            Trap::Irq
        });
        let exit = self.host.try_enter(self.rec, |_| {}).unwrap();
        self.host.cpu.script.borrow_mut().clear();
        (after.get(), exit)
    }

    /// Takes a trap that the monitor serves by itself.
    #[track_caller]
    pub fn after(&self, trap: impl FnOnce(&mut Running) -> Trap + 'static) -> After {
        self.take(trap).0.expect("the realm exited")
    }

    /// Takes one that needs the host.
    #[track_caller]
    pub fn exit(&self, trap: impl FnOnce(&mut Running) -> Trap + 'static) -> RecExit {
        let (after, exit) = self.take(trap);
        assert!(after.is_none(), "the realm ran on");
        exit
    }

    /// Makes a call. Returns its status, and X1 to X8.
    #[track_caller]
    pub fn reply(&self, function: u32, arguments: &[u64]) -> (Status, [u64; 8]) {
        let arguments = arguments.to_vec();
        let after = self.after(move |realm| smc(realm, function, &arguments));
        assert_eq!(after.skipped, 4);
        let [status, results @ ..] = *after.x.first_chunk::<9>().unwrap();
        (Status(status), results)
    }

    #[track_caller]
    pub fn call(&self, function: u32, arguments: &[u64]) -> Result<[u64; 8], Status> {
        let (status, results) = self.reply(function, arguments);
        if status == Status::SUCCESS { Ok(results) } else { Err(status) }
    }

    /// Makes a call that needs the host.
    #[track_caller]
    pub fn exit_at_call(&self, function: u32, arguments: &[u64]) -> RecExit {
        let arguments = arguments.to_vec();
        self.exit(move |realm| smc(realm, function, &arguments))
    }

    /// The RIM for 0, and else a REM.
    pub fn measurement(&self, index: u64) -> Measurement {
        Measurement(self.call(rsi::MEASUREMENT_READ, &[index]).unwrap())
    }

    /// Lets the machine's counter run on.
    pub fn spend(&self, ticks: u64) {
        self.exit(move |realm| realm.spend(ticks));
    }
}
