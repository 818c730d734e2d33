//! Devices reach the host's memory and nothing else. The host's own pages are the controls.

use core::sync::atomic::{AtomicU64, Ordering::SeqCst};

use redoubt_abi::Pa;
use redoubt_abi::rmi::{Client, DataFlags};

use crate::arch::{Smc, wait_until};
use crate::check::{holds_pattern, is_wiped, patterned_page, write_pattern};
use crate::cpus::Cpus;
use crate::devices::disk::{DONE, Request, UNSUPPORTED};
use crate::devices::its::Its;
use crate::devices::{fw_cfg, lpi};
use crate::memory::{PAGE, Page, granules, page_with, pages, read, read32, read64};
use crate::realm::{FREE, Realm};
use crate::rec::Rec;

/// The RMM's code. The RMM does not survive a write of [`RMM_LENGTH`] zeros.
const RMM: Pa = Pa(0x4020_0000);
const RMM_LENGTH: u64 = 16 * PAGE;

/// Who has a page by the time that a device goes for it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Owner {
    Host,
    Delegated,
    Realm,
}

const OWNERS: [Owner; 3] = [Owner::Host, Owner::Delegated, Owner::Realm];

impl Owner {
    /// Hands over `page` with its content.
    fn take(self, page: Pa) {
        match self {
            Self::Host => {}
            Self::Delegated => Smc.granule_delegate(page).ok().unwrap(),
            Self::Realm => drop(give_to_a_realm(page)),
        }
    }
}

/// Maps `page`, with its content, at [`FREE`] in a realm that has not started.
fn give_to_a_realm(page: Pa) -> Realm {
    let (realm, copy) = (Realm::new(), page_with(&read::<Page>(page.0)));
    realm.add_tables(FREE, 3);
    Smc.granule_delegate(page).ok().unwrap();
    Smc.data_create(realm.rd, page, FREE, copy, DataFlags::empty()).ok().unwrap();
    realm
}

fn realm_holds_pattern(rec: &mut Rec) -> bool {
    rec.call(|| holds_pattern(FREE.0, 1))
}

fn assert_the_rmm_works() {
    assert_eq!(Realm::running().1.call(|| 7), 7);
}

pub fn fw_cfg_writes_only_the_hosts_pages() {
    for owner in OWNERS {
        let page = patterned_page(1);
        owner.take(page);
        assert_eq!(fw_cfg::fill(page.0, PAGE), owner == Owner::Host, "{owner:?}");
    }
    assert!(!fw_cfg::fill(RMM.0, RMM_LENGTH));
    assert_the_rmm_works();
}

pub fn a_write_over_several_granules_leaves_out_the_realms() {
    let start = pages(3);
    granules(start, 3).for_each(|page| write_pattern(page.0, 1));
    let middle = start + PAGE;
    let mut rec = give_to_a_realm(middle).boot();
    // The signature lies across the first boundary.
    fw_cfg::fill(middle.0 - 2, 2 + 2 * PAGE);
    fw_cfg::fill(start.0, 3 * PAGE);
    assert!(realm_holds_pattern(&mut rec));
    assert_eq!(read32(start.0), fw_cfg::SIGNATURE);
    assert!(is_wiped(middle.0 + PAGE));
}

pub fn fw_cfg_reads_requests_only_from_the_hosts_pages() {
    for owner in OWNERS {
        let target = patterned_page(1);
        let request = fw_cfg::request(target.0, 4);
        owner.take(request);
        fw_cfg::submit(request);
        assert_eq!(read32(target.0) == fw_cfg::SIGNATURE, owner == Owner::Host, "{owner:?}");
    }
}

pub fn a_device_reaches_a_granule_again_once_it_is_undelegated() {
    let page = pages(1);
    Owner::Delegated.take(page);
    assert!(!fw_cfg::fill(page.0, 4));
    Smc.granule_undelegate(page).ok().unwrap();
    assert!(fw_cfg::fill(page.0, 4));
    assert_eq!(read32(page.0), fw_cfg::SIGNATURE);
}

pub fn virtio_reads_zeros_from_all_but_the_hosts_pages() {
    // Zeros ask for a read. The pattern and the RMM's first instruction ask for nonsense.
    let status_with = |header| {
        let request = Request::new(header, pages(1), PAGE);
        request.start();
        request.finish()
    };
    for owner in OWNERS {
        let header = patterned_page(1);
        owner.take(header);
        let expected = if owner == Owner::Host { UNSUPPORTED } else { DONE };
        assert_eq!(status_with(header), expected, "{owner:?}");
    }
    assert_eq!(status_with(RMM), DONE);
}

pub fn virtio_writes_only_the_hosts_pages() {
    let (hosts, realms) = (patterned_page(1), patterned_page(1));
    let mut rec = give_to_a_realm(realms).boot();
    let read_to = |buffer, length| {
        let request = Request::read(buffer, length);
        request.start();
        request.finish();
    };
    read_to(hosts, PAGE);
    assert!(is_wiped(hosts.0));
    read_to(realms, PAGE);
    assert!(realm_holds_pattern(&mut rec));
    read_to(RMM, RMM_LENGTH);
    assert_the_rmm_works();
}

pub fn virtio_loses_a_buffer_that_is_delegated_while_mapped() {
    // The disk writes a request's last byte when it answers, so that is the one to take away.
    let start = || {
        let request = Request::read(pages(1), PAGE);
        write_pattern(request.status.0, 1);
        request.start();
        request
    };
    let control = start();
    control.finish();
    assert!(!holds_pattern(control.status.0, 1));
    loop {
        let request = start();
        let mut realm = give_to_a_realm(request.status);
        if !request.is_finished() {
            request.wait();
            break assert!(realm_holds_pattern(&mut realm.boot()));
        }
    }
}

pub fn virtio_cannot_read_a_ring_that_is_delegated_while_mapped() {
    for owner in OWNERS {
        let request = Request::read(pages(1), PAGE);
        owner.take(request.descriptors);
        request.start();
        assert_eq!(request.drain(), (owner == Owner::Host).then_some(DONE), "{owner:?}");
    }
}

pub fn virtio_cannot_write_a_ring_that_is_delegated_while_mapped() {
    let control = Request::read(pages(1), PAGE);
    control.start();
    control.finish();
    assert!(!is_wiped(control.used.0));

    let request = Request::read(pages(1), PAGE);
    let mut rec = give_to_a_realm(request.used).boot();
    request.start();
    assert_eq!(request.finish(), DONE);
    assert!(rec.call(|| is_wiped(FREE.0)));
}

pub fn the_gic_reads_lpi_tables_only_from_the_hosts_pages() {
    for owner in OWNERS {
        for taken in 0..2 {
            let tables = [lpi::configuration_table(), lpi::pending_table()];
            owner.take(tables[taken]);
            lpi::enable(tables[0], tables[1]);
            assert_eq!(lpi::take(), owner == Owner::Host, "{owner:?}, table {taken}");
        }
    }
    lpi::enable(RMM, lpi::pending_table());
    assert!(!lpi::take());
    lpi::enable(lpi::configuration_table(), RMM);
    assert!(!lpi::take());
}

pub fn the_gic_does_not_change_a_pending_table_that_became_a_realms() {
    let control = lpi::pending_table();
    lpi::enable(lpi::configuration_table(), control);
    assert!(lpi::take());
    assert_ne!(read64(control.0 + lpi::PENDING_OFFSET), u64::MAX);

    let table = lpi::pending_table();
    lpi::enable(lpi::configuration_table(), table);
    let mut realm = give_to_a_realm(table);
    assert!(lpi::take());
    lpi::disable();
    assert_eq!(realm.boot().call(|| read64(FREE.0 + lpi::PENDING_OFFSET)), u64::MAX);
}

pub fn virtio_drops_a_request_that_is_too_large_to_map() {
    let request = Request::read(pages(1), 512 << 20);
    request.start();
    assert_eq!(request.drain(), None);
    let control = Request::read(pages(256), 256 * PAGE);
    control.start();
    assert_eq!(control.finish(), DONE);
}

pub fn the_its_reads_commands_only_from_the_hosts_pages() {
    for owner in OWNERS {
        let its = Its::new();
        owner.take(its.map);
        its.run(its.map);
        assert_eq!(its.tables.map(|table| is_wiped(table.0)), [owner != Owner::Host; 3]);
    }
}

pub fn the_its_reads_tables_only_from_the_hosts_pages() {
    for owner in OWNERS {
        for taken in 0..3 {
            let its = Its::new();
            lpi::enable(lpi::configuration_table(), pages(16));
            its.run(its.map);
            owner.take(its.tables[taken]);
            its.run(its.raise);
            assert_eq!(lpi::take(), owner == Owner::Host, "{owner:?}, table {taken}");
        }
    }
}

pub fn the_its_does_not_write_a_table_that_became_a_realms() {
    for taken in 0..3 {
        let its = Its::new();
        its.run(its.map);
        assert!(!is_wiped(its.tables[taken].0));
        write_pattern(its.tables[taken].0, 1);
        let mut rec = give_to_a_realm(its.tables[taken]).boot();
        its.run(its.map);
        assert!(realm_holds_pattern(&mut rec), "table {taken}");
    }
}

pub fn a_write_that_races_with_delegation_does_not_outlast_it(cpus: Cpus<2>) {
    const COUNT: u64 = 32;
    const STOP: u64 = 0;
    let (mut realm, start, content) = (Realm::new(), pages(COUNT), patterned_page(1));
    realm.add_tables(FREE, 3);
    let target = AtomicU64::new(start.0);
    let give_each_away = || {
        for (page, index) in granules(start, COUNT).zip(0..) {
            target.store(page.0, SeqCst);
            wait_until(|| read32(page.0) == fw_cfg::SIGNATURE);
            Smc.granule_delegate(page).ok().unwrap();
            let ipa = FREE + index * PAGE;
            Smc.data_create(realm.rd, page, ipa, content, DataFlags::empty()).ok().unwrap();
        }
        target.store(STOP, SeqCst);
    };
    let keep_writing = || {
        let request = pages(1);
        while let address @ 1.. = target.load(SeqCst) {
            fw_cfg::write_request(request, address, PAGE);
            fw_cfg::submit(request);
        }
    };
    cpus.both(give_each_away, keep_writing);
    assert!(realm.boot().call(|| (0..COUNT).all(|index| holds_pattern(FREE.0 + index * PAGE, 1))));
}
