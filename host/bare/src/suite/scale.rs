//! Many realms at once, and what a call costs then. This module's machine counts instructions.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::cell::RefCell;

use redoubt_abi::call::{Conduit, Registers};
use redoubt_abi::rmi::{self, Client, DataFlags, RealmParams, RecFlags, RecParams, RecRun};
use redoubt_abi::{Pa, rsi};
use zerocopy::FromZeros;

use crate::arch::Smc;
use crate::check::{OK, assert_out_of_reach, noise, reclaim};
use crate::memory::{self, PAGE, granules};
use crate::platform;
use crate::puppet::{self, Order, Report};
use crate::realm::span;
use crate::teardown::Teardown;

const MANY: u64 = 256;
/// Room for a small realm, with as many auxiliary granules as any monitor may want.
const SLOT: u64 = 32;
/// How many instructions two runs of a call may differ by. A search of the realms takes far more.
const SLACK: u64 = 16;

/// A puppet with one REC, in consecutive granules.
struct SmallRealm<'a, C> {
    host: &'a C,
    rd: Pa,
    rec: Pa,
    /// The host's page for its parameters and its runs.
    page: Pa,
}

impl<'a, C: Conduit> SmallRealm<'a, C> {
    const WIDTH: u8 = 32;

    /// Builds it from `rd` on, and runs it until it waits for an order.
    fn boot(host: &'a C, rd: Pa, vmid: u16) -> Self {
        let (page, mut unused) = (memory::pages(1), granules(rd, SLOT));
        let mut take =
            || unused.next().inspect(|&g| host.granule_delegate(g).ok().unwrap()).unwrap();
        let mut params = RealmParams::new_zeroed();
        (params.s2sz, params.rtt_level_start, params.rtt_num_start) = (Self::WIDTH, 1, 1);
        (params.num_bps, params.num_wps, params.vmid) = (1, 1, vmid);
        (_, params.rtt_base) = (take(), take());
        memory::write(page.0, &params);
        host.realm_create(rd, page).ok().unwrap();
        for level in [2, 3] {
            let ipa = puppet::SCRATCH.align_down(span(level - 1));
            host.rtt_create(rd, take(), ipa, level).ok().unwrap();
        }
        let [code @ .., (scratch, _)] = puppet::pages();
        for (ipa, source) in code {
            host.data_create(rd, take(), ipa, source, DataFlags::empty()).ok().unwrap();
        }
        host.rtt_init_ripas(rd, scratch, scratch + PAGE).ok().unwrap();
        host.data_create_unknown(rd, take(), scratch).ok().unwrap();

        let mut params = RecParams::new_zeroed();
        (params.flags, params.pc) = (RecFlags::RUNNABLE, puppet::ENTRY);
        params.num_aux = host.rec_aux_count(rd).ok().unwrap();
        params.aux[..params.num_aux as usize].fill_with(&mut take);
        memory::write(page.0, &params);
        let realm = Self { host, rd, rec: take(), page };
        host.rec_create(rd, realm.rec, page).ok().unwrap();
        host.realm_activate(rd).ok().unwrap();
        realm.obey(Order::new(0, &[]));
        realm
    }

    /// Returns X0 as the order left it.
    fn obey(&self, order: Order) -> u64 {
        let mut run = RecRun::new_zeroed();
        run.enter.gprs = order.gprs();
        memory::write(self.page.0, &run.enter);
        self.host.rec_enter(self.rec, self.page).ok().unwrap();
        Report::of(&memory::read::<RecRun>(self.page.0).exit).expect("an unexpected exit").x0
    }

    /// Returns its granules, which are still delegated.
    fn destroy(self) -> impl Iterator<Item = Pa> + use<C> {
        let Self { host, rd, rec, .. } = self;
        host.rec_destroy(rec).ok().unwrap();
        host.data_destroy(rd, puppet::SCRATCH).ok().unwrap();
        let teardown = Teardown { host, rd, width: Self::WIDTH, spare: &|| unreachable!() };
        assert_eq!(teardown.run(1), OK);
        granules(rd, (rec.0 - rd.0) / PAGE + 1)
    }
}

fn boot_many(count: u64) -> Vec<SmallRealm<'static, Smc>> {
    (0..count).map(|vmid| SmallRealm::boot(&Smc, memory::pages(SLOT), vmid as u16)).collect()
}

pub fn each_of_256_live_realms_keeps_its_own_memory() {
    let (realms, address) = (boot_many(MANY), puppet::SCRATCH.0);
    for (index, realm) in realms.iter().enumerate() {
        realm.obey(Order::new(puppet::STORE, &[noise(1, index), address]));
    }
    for (index, realm) in realms.iter().enumerate() {
        assert_eq!(realm.obey(Order::new(puppet::LOAD, &[0, address])), noise(1, index));
        assert_out_of_reach(realm.rd);
    }
    reclaim(realms.into_iter().flat_map(SmallRealm::destroy));
}

/// Notes what the last successful call of each function cost, in instructions.
#[derive(Default)]
struct Meter(RefCell<BTreeMap<u32, u64>>);

impl Conduit for Meter {
    fn call(&self, x: &mut Registers) {
        let (function, start) = (x[0] as u32, mrs!("cntpct_el0"));
        Smc.call(x);
        let nanoseconds = (mrs!("cntpct_el0") - start) * 1_000_000_000 / mrs!("cntfrq_el0");
        if x[0] == OK.0 {
            self.0.borrow_mut().insert(function, nanoseconds);
        }
    }
}

/// The cost of each call in the life of one more realm. It has the last granules and the last VMID,
/// which a search would find last.
fn costs() -> BTreeMap<u32, u64> {
    let meter = Meter::default();
    // The first life leaves the monitor's caches as the second one would.
    for _ in 0..2 {
        let realm = SmallRealm::boot(&meter, Pa(platform::ram().end - SLOT * PAGE), u16::MAX);
        assert_eq!(realm.obey(Order::new(puppet::SMC, &[rsi::MEASUREMENT_READ.into(), 0])), OK.0);
        realm.destroy().for_each(|granule| meter.granule_undelegate(granule).ok().unwrap());
    }
    meter.0.into_inner()
}

fn are_alike(these: &BTreeMap<u32, u64>, those: &BTreeMap<u32, u64>) -> bool {
    these.iter().all(|(function, cost)| cost.abs_diff(those[function]) <= SLACK)
}

/// The runner compares what this prints on machines with more RAM.
pub fn a_call_costs_the_same_with_1_realm_and_with_256() {
    let alone = costs();
    assert!(are_alike(&costs(), &alone), "this machine does not count instructions");
    assert!(alone[&rmi::REC_ENTER] > alone[&rmi::REC_AUX_COUNT], "the meter measures nothing");
    let _others = boot_many(MANY - 1);
    let crowded = costs();
    for (function, cost) in &alone {
        println!("{function:#x} {cost:6} {:6}", crowded[function]);
    }
    assert!(are_alike(&crowded, &alone));
}
