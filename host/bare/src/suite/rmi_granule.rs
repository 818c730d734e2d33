//! Discovery, and delegation.

use redoubt_abi::call::Reply;
use redoubt_abi::rmi::{self, Client, ERROR_INPUT};

use crate::arch::Smc;
use crate::check::{
    Command, Kind, OK, Scene, assert_out_of_reach, feature, holds_pattern, patterned_page, reclaim,
};
use crate::memory::{PAGE, delegated};
use crate::platform;

pub fn version_agrees_on_1_0_only() {
    let results = (0x1_0000, 0x1_0000);
    assert_eq!(Smc.version(0x1_0000), Reply { status: OK, results });
    for requested in [0, 0xffff, 0x1_0001, 0x2_0000, 0x7fff_ffff] {
        assert_eq!(Smc.version(requested), Reply { status: ERROR_INPUT, results });
    }
}

pub fn features_describe_this_machine() {
    let debug = mrs!("id_aa64dfr0_el1");
    assert!((48..=52).contains(&feature::S2SZ.read()));
    assert_eq!([feature::SVE_EN.read(), feature::PMU_EN.read()], [1, 1]);
    assert_eq!(feature::NUM_BPS.read(), debug >> 12 & 0xf);
    assert_eq!(feature::NUM_WPS.read(), debug >> 20 & 0xf);
    assert_eq!([feature::HASH_SHA_256.read(), feature::HASH_SHA_512.read()], [1, 1]);
    assert_eq!(feature::GICV3_NUM_LRS.read(), mrs!("ich_vtr_el2") & 0x1f);
    assert!(feature::MAX_RECS_ORDER.read() >= 4);
    assert_eq!(Smc.features(0).results >> 42, 0);
    for index in [1, 2, 1 << 32, u64::MAX] {
        assert_eq!(Smc.features(index).ok(), Ok(0));
    }
}

pub fn granule_delegate_failure_conditions() {
    let (scene, granule) = (Scene::new(), patterned_page(1));
    let call = Command::new(&scene, rmi::GRANULE_DELEGATE, [granule.0]);
    call.needs(1, Kind::Undelegated, ["gran_align", "gran_bound", "gran_state"]);
    // RAM that the RMM has never been given, but that is not Non-secure either.
    for own in platform::reserved() {
        call.rejects("gran_gpt", 1, &[own.start, own.start.midpoint(own.end) & !(PAGE - 1)]);
    }
    assert!(holds_pattern(granule.0, 1));
    call.has_no_other_condition();
    call.succeeds([]);
    assert_out_of_reach(granule);
    reclaim([granule]);
}

pub fn granule_undelegate_failure_conditions() {
    let (scene, granule) = (Scene::new(), delegated(1));
    let call = Command::new(&scene, rmi::GRANULE_UNDELEGATE, [granule.0]);
    call.needs(1, Kind::Delegated, ["gran_align", "gran_bound", "gran_state"]);
    call.has_no_other_condition();
    call.succeeds([]);
    call.fails("gran_state", ERROR_INPUT);
}
