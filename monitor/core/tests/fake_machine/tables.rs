//! What the hardware is told when tables change, and which condition a refusal names.

use redoubt_abi::rmi::{Client, DataFlags, Handler};
use redoubt_abi::ultra::host::Client as _;
use redoubt_abi::{Ipa, Pa};

use crate::harness::{Host, PAGE, UNPROTECTED, condition, granule, realm_params, rec_params};

#[test]
fn every_removed_mapping_and_table_is_invalidated() {
    let host = Host::new();
    let rd = host.realm(7);
    let ipa = Ipa(5 * PAGE);
    host.data_create(rd, host.delegated(), ipa, host.holding(&1), DataFlags::empty()).ok().unwrap();
    host.rtt_map_unprotected(rd, UNPROTECTED, 1, 0xd8).ok().unwrap();
    assert_eq!(host.cpu.invalidations.take(), [], "new mappings need none");

    host.data_destroy(rd, ipa).ok().unwrap();
    assert_eq!(host.cpu.invalidations.take(), [(7, Some(ipa))]);

    host.rtt_create(rd, host.delegated(), UNPROTECTED, 2).ok().unwrap();
    assert_eq!(host.cpu.invalidations.take(), [(7, Some(UNPROTECTED))], "unfolding");
    host.rtt_fold(rd, UNPROTECTED, 2).ok().unwrap();
    assert_eq!(host.cpu.invalidations.take(), [(7, None)], "folding");
    host.rtt_unmap_unprotected(rd, UNPROTECTED, 1).ok().unwrap();
    assert_eq!(host.cpu.invalidations.take(), [(7, Some(UNPROTECTED))]);

    for level in [3, 2] {
        host.rtt_destroy(rd, Ipa(0), level).ok().unwrap();
        assert_eq!(host.cpu.invalidations.take(), [(7, None)]);
    }
    host.realm_destroy(rd).ok().unwrap();
    assert_eq!(host.cpu.invalidations.take(), [(7, None)], "before the VMID is used again");
}

#[test]
fn a_range_takes_one_invalidation_and_none_if_no_cpu_could_use_it() {
    let host = Host::new();
    let (rd, [data, _]) = (host.realm(7), [(); 2].map(|()| host.delegated()));
    let come_and_go = || {
        assert_eq!(host.data_create_unknown_range(rd, data, Ipa(0), 2).ok(), Ok(2));
        assert_eq!(host.data_destroy_range(rd, Ipa(0), 2).ok().unwrap().2, 2);
        host.cpu.invalidations.take()
    };
    assert_eq!(come_and_go(), []);
    host.rtt_init_ripas(rd, Ipa(0), Ipa(2 * PAGE)).ok().unwrap();
    assert_eq!(come_and_go(), [(7, None)]);
}

#[test]
fn a_refusal_names_the_specifications_condition() {
    let host = Host::new();
    let (rd, free, source) = (host.realm(1), host.delegated(), host.holding(&0));
    let create = |rd, data, ipa, src| {
        condition(host.rmm().data_create(rd, data, Ipa(ipa), src, DataFlags::empty()))
    };
    assert_eq!(create(rd, free, 0, source + 8), "src_align");
    assert_eq!(create(rd, free, 0, Pa(0)), "src_bound");
    assert_eq!(create(rd, free, 0, free), "src_pas");
    assert_eq!(create(rd, rd, 0, source), "data_state");
    assert_eq!(create(free, free, 0, source), "rd_state");
    assert_eq!(create(rd, free, 8, source), "ipa_align");
    assert_eq!(create(rd, free, UNPROTECTED.0, source), "ipa_bound");
    assert_eq!(create(rd, free, 1 << 21, source), "rtt_walk");
    assert_eq!(create(rd, free, 0, source), "success");
    assert_eq!(create(rd, host.delegated(), 0, source), "rtte_state");
}

#[test]
fn a_granule_named_twice_is_refused_and_stays_delegated() {
    let host = Host::new();
    let (rd, a, b) = (host.realm(1), host.delegated(), host.delegated());
    let params = host.holding(&realm_params(a, 2));
    assert_eq!(condition(host.rmm().realm_create(a, params)), "alias");
    for aux in [[a, b], [b, a], [b, b]] {
        let params = host.holding(&rec_params(0, aux));
        assert_eq!(condition(host.rmm().rec_create(rd, a, params)), "aux_alias");
    }
    for granule in [a, b] {
        host.granule_undelegate(granule).ok().unwrap();
    }
}

#[test]
fn root_tables_at_the_end_of_the_address_space_are_refused() {
    let host = Host::new();
    for (base, expected) in [(u64::MAX - PAGE + 1, "rtt_align"), (u64::MAX - 0xffff, "rtt_bound")] {
        let mut params = realm_params(Pa(base), 1);
        (params.s2sz, params.rtt_num_start) = (43, 16);
        let outcome = host.rmm().realm_create(host.delegated(), host.holding(&params));
        assert_eq!(condition(outcome), expected);
    }
    host.granule_undelegate(granule(0)).ok().unwrap();
}

#[test]
fn a_root_needs_an_entry_for_each_half_of_the_address_space() {
    let host = Host::new();
    for (width, expected) in [(39, "rtt_num_level"), (40, "success")] {
        let mut params = realm_params(host.delegated(), 1);
        (params.s2sz, params.rtt_level_start) = (width, 0);
        let outcome = host.rmm().realm_create(host.delegated(), host.holding(&params));
        assert_eq!(condition(outcome), expected);
    }
}

#[test]
fn each_vmid_up_to_the_last_goes_to_one_realm() {
    let host = Host::new();
    let create = |vmid| {
        let params = host.holding(&realm_params(host.delegated(), vmid));
        condition(host.rmm().realm_create(host.delegated(), params))
    };
    let vmids = [0, 1, 63, 64, u16::MAX];
    assert_eq!([vmids.map(create), vmids.map(create)], [["success"; 5], ["vmid_valid"; 5]]);
}
