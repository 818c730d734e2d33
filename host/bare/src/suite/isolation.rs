//! The host cannot reach a realm's memory or the monitor's: not now, and not afterwards.

use redoubt_abi::rmi::{self, Client, DataFlags};
use redoubt_abi::{Pa, psci};

use crate::arch::{Smc, smc};
use crate::check::{
    Kind, OK, Scene, assert_out_of_reach, during, holds_pattern, is_wiped, linger, noise,
    patterned_page, reclaim, write_pattern,
};
use crate::cpus::Cpus;
use crate::fault::{class, jump, load};
use crate::memory::{self, BLOCK, PAGE, POOL, Page, granules};
use crate::platform::{self, LASTING_RAM};
use crate::realm::{self, FREE, READ_WRITE, Realm, UNPROTECTED};
use crate::rec::Rec;

const SECRET: u64 = 0x5ec;

pub fn the_host_faults_on_every_kind_of_delegated_granule() {
    for (kind, granule) in Scene::new().specimens {
        if kind == Kind::Undelegated {
            assert_eq!(load(granule.0), Ok(noise(3, 0)));
        } else {
            assert_out_of_reach(granule);
            let fetch = jump(granule.0).unwrap_err();
            assert_eq!((fetch.class(), fetch.code()), (class::INSTRUCTION_ABORT, 0x28));
        }
    }
}

pub fn delegation_takes_one_granule_and_leaves_its_neighbours() {
    // One word of the granule protection table describes 16 granules.
    let start = memory::pages(32);
    granules(start, 32).for_each(|page| write_pattern(page.0, 1));
    for taken in granules(start, 32) {
        assert_eq!(Smc.granule_delegate(taken).status, OK);
        assert!(granules(start, 32).all(|page| load(page.0).is_ok() == (page != taken)));
        reclaim([taken]);
        assert!(granules(start, 32).all(|page| is_wiped(page.0) == (page <= taken)));
    }
}

pub fn the_host_faults_on_exactly_the_memory_that_the_monitor_reserves() {
    let reserved = platform::reserved();
    assert!(!reserved.is_empty());
    let edges = reserved.iter().flat_map(|own| [own.start, own.end - PAGE, own.end]);
    let samples = (platform::ram().start..LASTING_RAM).step_by(BLOCK as usize / 8);
    for address in edges.chain(samples) {
        if reserved.iter().any(|own| own.contains(&address)) {
            assert_out_of_reach(Pa(address));
        } else {
            assert!(load(address).is_ok(), "{address:#x} is neither reserved nor usable");
        }
    }
    let (flash, secure_ram, monitors_uart) = (0, 0x0e00_0000, 0x0904_0000);
    for address in [flash, secure_ram, secure_ram + 0xff_f000, monitors_uart] {
        assert!(load(address).is_err(), "the host read {address:#x}");
    }
}

/// A running realm that has written a secret at [`FREE`], and the granule that holds it.
fn realm_with_a_secret() -> (Realm, Rec, Pa) {
    let mut realm = Realm::new();
    let data = realm.add_data(FREE, patterned_page(1), DataFlags::empty());
    let mut rec = realm.boot();
    assert!(rec.call(|| {
        write_pattern(FREE.0, SECRET);
        holds_pattern(FREE.0, SECRET)
    }));
    (realm, rec, data)
}

pub fn every_granule_of_a_destroyed_realm_comes_back_wiped() {
    let (realm, rec, data) = realm_with_a_secret();
    let freed = [rec.destroy(), realm.destroy()].concat();
    assert!(freed.contains(&data));
    freed.iter().copied().for_each(assert_out_of_reach);
    reclaim(freed);
}

pub fn a_granule_is_wiped_on_its_way_from_one_realm_to_another() {
    let (first, rec, _) = realm_with_a_secret();
    let mut second = Realm::new();
    second.declare_ram(FREE, 512);
    let mut reader = second.boot();
    // Data, tables, the descriptor and the saved registers, and what the host left in a granule.
    let hosts = patterned_page(2);
    assert_eq!(Smc.granule_delegate(hosts).status, OK);
    let used = [rec.destroy(), first.destroy(), [hosts].into()].concat();
    for (granule, index) in used.into_iter().zip(0..) {
        let ipa = FREE + index * PAGE;
        assert_eq!(Smc.data_create_unknown(second.rd, granule, ipa).status, OK);
        assert!(reader.call(move || is_wiped(ipa.0)), "{granule:?} was not wiped");
    }
}

pub fn realms_with_the_same_addresses_see_their_own_memory() {
    let mut recs = [1, 2].map(|seed| {
        let mut realm = Realm::new();
        realm.add_data(FREE, patterned_page(seed), DataFlags::empty());
        (realm.boot(), seed)
    });
    for _ in 0..3 {
        for (rec, seed) in &mut recs {
            let seed = *seed;
            assert!(rec.call(move || holds_pattern(FREE.0, seed)));
        }
    }
}

pub fn a_realm_that_reuses_a_vmid_sees_nothing_of_the_last_one() {
    let (first, rec, _) = realm_with_a_secret();
    let mut params = realm::params();
    params.vmid = first.params.vmid;
    rec.destroy();
    first.destroy();
    let mut second = Realm::create(params);
    second.add_data(FREE, patterned_page(2), DataFlags::empty());
    assert!(second.boot().call(|| holds_pattern(FREE.0, 2)));
}

pub fn a_private_granule_cannot_be_read_through_a_shared_mapping() {
    let (_, _, data) = realm_with_a_secret();
    let (thief, mut rec) = Realm::running();
    thief.share(UNPROTECTED, patterned_page(2), READ_WRITE);
    assert_eq!(rec.call(|| load(UNPROTECTED.0)), Ok(noise(2, 0)));
    thief.share(UNPROTECTED + PAGE, data, READ_WRITE);
    // A5.2.6: the realm takes the fault.
    let fault = rec.call(|| load(UNPROTECTED.0 + PAGE)).unwrap_err();
    assert_eq!((fault.class(), fault.far), (class::DATA_ABORT, UNPROTECTED.0 + PAGE));
}

pub fn a_reset_wipes_a_live_realm_and_keeps_the_hosts_memory(cpus: Cpus<2>) {
    let hosts = [LASTING_RAM + PAGE, POOL.end - PAGE];
    let list = LASTING_RAM + 2 * PAGE;
    if !platform::was_reset() {
        let (realm, mut rec, data) = realm_with_a_secret();
        let used = granules(Pa(POOL.start), (memory::pages(1).0 - POOL.start) / PAGE);
        let mut taken: Page = [0; _];
        for (slot, granule) in taken.iter_mut().zip(used.filter(|page| load(page.0).is_err())) {
            *slot = granule.0;
        }
        assert!([data, realm.rd, rec.granule].iter().all(|granule| taken.contains(&granule.0)));
        memory::write(list, &taken);
        hosts.into_iter().for_each(|page| write_pattern(page, 1));
        during(&cpus, &realm, || rec.call(linger), || platform::reset());
    }
    assert!(hosts.into_iter().all(|page| holds_pattern(page, 1)));
    for granule in memory::read::<Page>(list).into_iter().take_while(|&granule| granule != 0) {
        assert!(is_wiped(granule), "{granule:#x} survived the reset");
        assert_eq!(Smc.granule_undelegate(Pa(granule)).status, rmi::ERROR_INPUT);
    }
    // The same granules and the same VMID serve again, and the second CPU is off.
    assert_eq!(smc(psci::AFFINITY_INFO, [1, 0])[0], psci::AFFINITY_OFF.0);
    realm_with_a_secret();
}

pub fn a_reset_wipes_a_realm_wherever_it_is_and_whatever_the_old_device_tree_says() {
    let (ram, rmm) = (platform::ram(), platform::reserved().swap_remove(0));
    // Beside the device tree and the RMM, in the RAM that lasts, and in the last granule of all.
    let places = [rmm.start - 2 * PAGE, rmm.end, LASTING_RAM + PAGE, ram.end - PAGE];
    let hosts = ram.end - 2 * PAGE;
    if !platform::was_reset() {
        let (realm, source) = (Realm::new(), patterned_page(SECRET));
        realm.add_tables(FREE, 3);
        for (data, index) in places.map(Pa).into_iter().zip(0..) {
            let (ipa, flags) = (FREE + index * PAGE, DataFlags::empty());
            assert_eq!(Smc.granule_delegate(data).status, OK);
            assert_eq!(Smc.data_create(realm.rd, data, ipa, source, flags).status, OK);
        }
        write_pattern(hosts, 1);
        // The next boot is to believe that RAM ends before the last of them.
        let size = |bytes: u64| [(bytes >> 32) as u32, bytes as u32].map(u32::to_be);
        let range = [size(ram.start), size(ram.end - ram.start)];
        let mut words = (ram.start..ram.start + BLOCK / 2).step_by(4);
        let property = words.find(|&at| memory::read::<[[u32; 2]; 2]>(at) == range).unwrap();
        memory::write(property + 8, &size((ram.end - ram.start) / 2));
        assert!(platform::ram().end < hosts);
        platform::reset();
    }
    assert!(holds_pattern(hosts, 1));
    assert_eq!(places.map(is_wiped), [true; _]);
}
