//! Calls that succeed with bit 16 of their number set. The tables of failure conditions try each
//! refusal with it too.

use redoubt_abi::call::{Conduit, Registers};
use redoubt_abi::rmi::{DataFlags, EntryState, ExitReason, RecFlags, Ripas};
use redoubt_abi::rsi::RipasFlags;
use redoubt_abi::smccc::SVE_HINT;
use redoubt_abi::{Ipa, psci, rmi, rsi, ultra};

use crate::arch::{Smc, smc, status};
use crate::check::{
    OK, assert_exit, assert_out_of_reach, holds_pattern, is_wiped, patterned_page, reclaim,
};
use crate::guest;
use crate::memory::{BLOCK, GIB, PAGE, delegated, page_with, pages, read64};
use crate::realm::{self, Entry, FREE, READ_WRITE, Realm, UNPROTECTED, WIDTH};
use crate::rec::Rec;

struct Hinted;

impl Conduit for Hinted {
    fn call(&self, x: &mut Registers) {
        x[0] |= u64::from(SVE_HINT);
        Smc.call(x);
    }
}

pub fn commands_on_granules_and_realms_work_as_without_it() {
    use rmi::Client;
    assert_eq!(Hinted.version(0x1_0000), Smc.version(0x1_0000));
    assert_eq!(Hinted.features(0), Smc.features(0));
    let (rd, params) = (patterned_page(1), realm::params());
    assert_eq!(Hinted.granule_delegate(rd).status, OK);
    assert_out_of_reach(rd);
    assert_eq!(Hinted.realm_create(rd, page_with(&params)).status, OK);
    assert_eq!(Hinted.rec_aux_count(rd).ok().unwrap(), Smc.rec_aux_count(rd).ok().unwrap());
    assert_eq!(Hinted.realm_activate(rd).status, OK);
    assert_eq!(Smc.realm_activate(rd).status, rmi::ERROR_REALM);
    assert_eq!(Hinted.realm_destroy(rd).status, OK);
    assert_eq!(Hinted.granule_undelegate(rd).status, OK);
    assert!(is_wiped(rd.0));
}

pub fn commands_on_tables_and_pages_work_as_without_it() {
    use rmi::Client;
    let (realm, table, data, page) = (Realm::new(), delegated(1), delegated(1), patterned_page(1));
    let rd = realm.rd;
    realm.add_tables(FREE, 2);
    assert_eq!(Hinted.rtt_create(rd, table, FREE, 3).status, OK);
    assert_eq!(Hinted.rtt_init_ripas(rd, FREE, Ipa(BLOCK)).ok(), Ok(Ipa(BLOCK)));
    assert_eq!(Hinted.rtt_fold(rd, FREE, 3).ok(), Ok(table));
    assert_eq!(realm.entry(FREE), Entry::unassigned(2, Ripas::Ram));
    assert_eq!(Hinted.rtt_create(rd, table, FREE, 3).status, OK);
    assert_eq!(Hinted.data_create(rd, data, FREE, page, DataFlags::empty()).status, OK);
    let entry = (3, EntryState::Assigned as u64, data.0, Ripas::Ram as u64);
    assert_eq!(Hinted.rtt_read_entry(rd, FREE, 3).ok(), Ok(entry));
    assert_eq!(Hinted.data_destroy(rd, FREE).ok(), Ok((data, Ipa(BLOCK))));
    assert_eq!(Hinted.data_create_unknown(rd, data, FREE).status, OK);
    assert_eq!(Hinted.data_destroy(rd, FREE).ok(), Ok((data, Ipa(BLOCK))));
    assert_eq!(Hinted.rtt_destroy(rd, FREE, 3).ok(), Ok((table, Ipa(GIB))));
    reclaim([table, data]);

    realm.add_tables(UNPROTECTED, 3);
    assert_eq!(Hinted.rtt_map_unprotected(rd, UNPROTECTED, 3, page.0 | READ_WRITE).status, OK);
    assert_eq!(realm.entry(UNPROTECTED), Entry::shared(3, page.0 | READ_WRITE));
    assert_eq!(Hinted.rtt_unmap_unprotected(rd, UNPROTECTED, 3).ok(), Ok(UNPROTECTED + BLOCK));
}

pub fn commands_on_recs_work_as_without_it() {
    use rmi::Client;
    let (mut realm, granule) = (Realm::new(), delegated(1));
    let mut rec = realm.add_rec(RecFlags::RUNNABLE);
    let params = realm.rec_params(RecFlags::empty());
    assert_eq!(Hinted.rec_create(realm.rd, granule, page_with(&params)).status, OK);
    realm.add_tables(FREE, 3);
    realm.load_and_activate();
    rec.boot();

    let (job, _) = rec.until_exit(|| smc(rsi::IPA_STATE_SET, [FREE.0, PAGE, Ripas::Ram as u64]));
    assert_eq!(Hinted.rtt_set_ripas(realm.rd, rec.granule, FREE, Ipa(PAGE)).ok(), Ok(Ipa(PAGE)));
    assert_eq!(rec.finish(job), [OK.0, PAGE, 0, 0]);
    let (job, _) = rec.until_exit(|| status(psci::CPU_ON, [1, guest::entry(), 0]));
    assert_eq!(Hinted.psci_complete(rec.granule, granule, OK.0).status, OK);
    assert_eq!(rec.finish(job), OK);

    let mut second = Rec::new(granule, params.aux[..params.num_aux as usize].to_vec());
    assert_eq!(Hinted.rec_enter(granule, second.run).status, OK);
    assert_eq!(second.call(|| 7), 7);
    assert_eq!(Hinted.rec_destroy(granule).status, OK);
    reclaim(second.aux.into_iter().chain([granule]));
}

pub fn a_realms_calls_work_as_without_it() {
    use rsi::Client;
    let mut realm = Realm::new();
    realm.add_data(FREE, patterned_page(1), DataFlags::empty());
    let mut rec = realm.boot();
    rec.call(|| {
        assert_eq!(Hinted.version(0x1_0000), Smc.version(0x1_0000));
        assert_eq!(Hinted.features(0).ok(), Ok(0));
        assert_eq!(Hinted.measurement_extend(1, 64, [7; 8]).status, OK);
        assert_eq!(Smc.measurement_extend(2, 64, [7; 8]).status, OK);
        assert_eq!(Hinted.measurement_read(1), Smc.measurement_read(2));
        assert_eq!(Hinted.ipa_state_get(FREE, Ipa(BLOCK)).ok(), Ok((Ipa(PAGE), Ripas::Ram as u64)));
        let bound = Hinted.attestation_token_init([7; 8]).ok().unwrap();
        let size = Hinted.attestation_token_continue(FREE, 0, PAGE).ok().unwrap();
        assert!(size <= bound && !holds_pattern(FREE.0, 1));
    });

    let (job, exit) = rec.until_exit(|| Hinted.host_call(FREE + (PAGE - 256)).status);
    assert_eq!((exit.exit_reason, rec.finish(job)), (ExitReason::HostCall as u64, OK));
    assert_eq!(rec.call(|| (Hinted.realm_config(FREE).status, read64(FREE.0))), (OK, WIDTH.into()));
    let (job, exit) =
        rec.until_exit(|| Hinted.ipa_state_set(FREE, Ipa(PAGE), 0, RipasFlags::empty()));
    assert_exit(&exit, ExitReason::RipasChange, |exit| exit.ripas_top = Ipa(PAGE));
    assert_eq!(rec.finish(job).ok(), Ok((FREE, 0)));
}

pub fn the_hosts_ultracalls_work_as_without_it() {
    use ultra::host::Client;
    let (realm, data, source) = (Realm::new(), pages(4), pages(2));
    let (rd, half) = (realm.rd, 2 * PAGE);
    realm.add_tables(FREE, 3);
    let function = ultra::host::DISCOVER.into();
    assert_eq!(Hinted.discover(function).ok(), Ok((ultra::SIGNATURE, ultra::REVISION, 1)));
    assert_eq!(Hinted.granule_delegate_range(data, 4).ok(), Ok(4));
    assert_eq!(Hinted.data_create_range(rd, data, FREE, source, DataFlags::empty(), 2).ok(), Ok(2));
    assert_eq!(Hinted.data_create_unknown_range(rd, data + half, FREE + half, 2).ok(), Ok(2));
    assert_eq!(Hinted.data_destroy_range(rd, FREE, 4).ok(), Ok((data, Ipa(BLOCK), 4)));
    assert_eq!(Hinted.granule_undelegate_range(data, 4).ok(), Ok(4));
}

pub fn a_realms_ultracalls_work_as_without_it() {
    use ultra::realm::Client;
    Realm::running().1.call(|| {
        let function = ultra::realm::SEALING_KEY.into();
        assert_eq!(Hinted.discover(function).ok(), Ok((ultra::SIGNATURE, ultra::REVISION, 1)));
        // The last check before the key is made: this machine has no secret to make it from.
        let key = Hinted.sealing_key(ultra::SealingFlags::THIS_GUEST, FREE, [0; 4]);
        assert_eq!(key.status, ultra::ERROR_NO_ROOT_OF_TRUST);
    });
}
