//! A host for the fake machine.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;

use redoubt_abi::call::{Conduit, Outcome, Registers, Status, Stop};
use redoubt_abi::rmi::{Client, RealmParams, RecEnter, RecExit, RecFlags, RecParams, RecRun};
use redoubt_abi::{GRANULE_SIZE, Ipa, Pa};
use redoubt_core::{Rmm, Shared};
use redoubt_hal::fake::Machine;
use redoubt_hal::granule::Bytes;
use redoubt_hal::layout::RAM_BASE;
use redoubt_hal::vcpu::Trap;
use redoubt_hal::{Cpu, Running};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

pub const PAGE: u64 = GRANULE_SIZE as u64;
/// Every realm here has 39 bits, and one root table at level 1.
pub const UNPROTECTED: Ipa = Ipa(1 << 38);

/// The states in which the monitor keeps granules.
pub mod state {
    pub const UNDELEGATED: u8 = 0;
    pub const RD: u8 = 2;
    pub const REC_AUX: u8 = 4;
    pub const RTT: u8 = 5;
    pub const DATA: u8 = 6;
}

pub fn granule(index: u64) -> Pa {
    Pa(RAM_BASE + index * PAGE)
}

/// The host, on one CPU.
pub struct Host {
    pub machine: Arc<Machine>,
    pub cpu: Cpu,
    pub shared: Arc<Shared>,
    next_granule: Cell<u64>,
    run_page: OnceCell<Pa>,
}

impl Conduit for Host {
    fn call(&self, registers: &mut Registers) {
        self.rmm().serve(registers);
    }
}

impl Host {
    pub fn new() -> Self {
        Self::on(Machine::new(2048), Arc::default())
    }

    pub fn on(machine: Arc<Machine>, shared: Arc<Shared>) -> Self {
        let (next_granule, run_page) = Default::default();
        Self { cpu: Cpu::new(&machine), machine, shared, next_granule, run_page }
    }

    /// The monitor without its wire format, which tells the name of a failure condition.
    pub fn rmm(&self) -> Rmm<'_> {
        Rmm { cpu: &self.cpu, shared: &self.shared }
    }

    fn allocate(&self) -> Pa {
        granule(self.next_granule.replace(self.next_granule.get() + 1))
    }

    pub fn delegated(&self) -> Pa {
        let pa = self.allocate();
        self.granule_delegate(pa).ok().unwrap();
        pa
    }

    /// False if the granule is not the host's.
    pub fn write(&self, pa: Pa, value: &(impl IntoBytes + Immutable)) -> bool {
        self.machine.host_access(pa, |bytes| value.write_to_prefix(bytes).unwrap()).is_some()
    }

    /// A new granule of the host's, which starts with `value`.
    pub fn holding(&self, value: &(impl IntoBytes + Immutable)) -> Pa {
        let pa = self.allocate();
        assert!(self.write(pa, value));
        pa
    }

    /// A new realm with this VMID, which has tables for its first 2 MiB.
    pub fn realm(&self, vmid: u16) -> Pa {
        self.realm_with(&realm_params(self.delegated(), vmid))
    }

    /// The same, with these parameters.
    pub fn realm_with(&self, params: &RealmParams) -> Pa {
        let rd = self.delegated();
        self.realm_create(rd, self.holding(params)).ok().unwrap();
        for level in [2, 3] {
            self.rtt_create(rd, self.delegated(), Ipa(0), level).ok().unwrap();
        }
        rd
    }

    /// The start of a granule of the host's.
    pub fn read<T: FromBytes>(&self, pa: Pa) -> T {
        self.machine.host_access(pa, |bytes| T::read_from_prefix(bytes).unwrap().0).unwrap()
    }

    /// Uses a granule that the monitor has in this `state`, as the hardware could.
    pub fn inside<R>(&self, pa: Pa, state: u8, access: impl FnOnce(&mut Bytes) -> R) -> R {
        access(&mut self.cpu.lock(pa, state).unwrap().map())
    }

    /// Adds to what the realm will do.
    pub fn script(&self, action: impl FnOnce(&mut Running) -> Trap + 'static) {
        self.cpu.script.borrow_mut().push_back(Box::new(action));
    }

    /// Enters a REC, which must get through its script.
    pub fn enter(&self, rec: Pa, fill: impl FnOnce(&mut RecEnter)) -> RecExit {
        let exit = self.try_enter(rec, fill).unwrap();
        assert!(self.cpu.script.borrow().is_empty(), "the realm exited early");
        exit
    }

    pub fn try_enter(&self, rec: Pa, fill: impl FnOnce(&mut RecEnter)) -> Result<RecExit, Status> {
        let (mut run, page) =
            (RecRun::new_zeroed(), *self.run_page.get_or_init(|| self.allocate()));
        fill(&mut run.enter);
        self.write(page, &run);
        self.rec_enter(rec, page).ok().map(|()| self.read::<RecRun>(page).exit)
    }
}

/// The name of the failure condition, or else `success`.
pub fn condition<T>(outcome: Outcome<T>) -> &'static str {
    match outcome {
        Ok(_) => "success",
        Err(Stop::Refused(refusal, _)) => refusal.condition,
    }
}

pub fn realm_params(root: Pa, vmid: u16) -> RealmParams {
    let mut params = RealmParams::new_zeroed();
    (params.s2sz, params.num_bps, params.num_wps) = (39, 1, 1);
    (params.rtt_base, params.rtt_level_start, params.rtt_num_start) = (root, 1, 1);
    params.vmid = vmid;
    params
}

pub fn rec_params(mpidr: u64, aux: impl AsRef<[Pa]>) -> RecParams {
    let (mut params, aux) = (RecParams::new_zeroed(), aux.as_ref());
    (params.flags, params.mpidr, params.num_aux) = (RecFlags::RUNNABLE, mpidr, aux.len() as u64);
    params.aux[..aux.len()].copy_from_slice(aux);
    params
}

/// The trap of an SMC with these registers.
pub fn smc(realm: &mut Running, function: u32, arguments: &[u64]) -> Trap {
    realm.context.x[0] = function.into();
    realm.context.x[1..=arguments.len()].copy_from_slice(arguments);
    Trap::Sync(0x17 << 26 | 1 << 25)
}
