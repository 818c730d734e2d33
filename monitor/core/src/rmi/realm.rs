//! `REALM_CREATE`, `REALM_ACTIVATE` and `REALM_DESTROY`.

use arrayvec::ArrayVec;
use redoubt_abi::call::Outcome;
use redoubt_abi::measurement::{HashAlgorithm, Measurement};
use redoubt_abi::rmi::{ERROR_INPUT, ERROR_REALM, Features, RealmFlags, RealmParams, Ripas};
use redoubt_abi::{Ipa, Pa};
use redoubt_hal::Cpu;
use redoubt_hal::vcpu::Options;
use zerocopy::TryFromBytes;

use super::{copy_in, features};
use crate::granule::{Delegated, Guard, MAX_GROUP, conditions};
use crate::realm::{Realm, RealmState};
use crate::rtt::{Entry, Stage2, Table};
use crate::vmid::Vmids;

pub fn create(cpu: &Cpu, vmids: &Vmids, rd: Pa, params: Pa) -> Outcome<()> {
    let params: RealmParams = copy_in(cpu, params, conditions!(params, pas))?;
    let hash = HashAlgorithm::try_read_from_bytes(&[params.hash_algo])
        .map_err(|_| ERROR_INPUT.because("params_valid"))?;
    ERROR_INPUT.when("params_valid", params.num_bps == 0 || params.num_wps == 0)?;
    ERROR_INPUT.when("params_supp", !is_supported(&params, features(cpu)))?;
    let stage2 = Stage2::from_params(&params)?;
    let roots = (stage2.roots().collect(), conditions!(rtt));
    let (rd, roots) = Delegated::lock_with_group(cpu, (rd, conditions!(rd)), roots, "alias")?;
    ERROR_INPUT.when("vmid_valid", !vmids.take(params.vmid))?;

    let level = stage2.root_level();
    for (number, root) in (0..).zip(roots) {
        root.become_table(|index| {
            let ipa = Ipa(number * level.table_span() + index as u64 * level.span());
            let protected = stage2.is_protected(ipa);
            if protected { Entry::Unassigned(Ripas::Empty) } else { Entry::UnassignedNs }
                .encode(level, stage2.has_lpa2())
        });
    }
    rd.become_holding(&Realm {
        state: RealmState::New,
        hash,
        _padding: Default::default(),
        live_recs: 0,
        created_recs: 0,
        options: Options {
            flags: params.flags,
            sve_length: params.sve_vl,
            pmu_counters: params.pmu_num_ctrs,
            breakpoints: params.num_bps + 1,
            watchpoints: params.num_wps + 1,
            _padding: Default::default(),
        },
        stage2,
        rim: Measurement::of_realm(cpu.hasher(hash), &params),
        rems: Default::default(),
        rpv: params.rpv,
        counter_offset: 0,
    });
    Ok(())
}

fn is_supported(params: &RealmParams, features: Features) -> bool {
    let wants = |flag| params.flags.contains(flag);
    (!wants(RealmFlags::SVE) || Some(params.sve_vl) <= features.sve_length)
        && (!wants(RealmFlags::PMU) || Some(params.pmu_num_ctrs) <= features.pmu_counters)
        && params.num_bps < features.breakpoints
        && params.num_wps < features.watchpoints
}

pub fn activate(cpu: &Cpu, rd: Pa) -> Outcome<()> {
    let mut realm = Realm::lock(cpu, rd)?;
    realm.require_new()?;

    realm.state = RealmState::Active;
    Ok(())
}

pub fn destroy(cpu: &Cpu, vmids: &Vmids, rd: Pa) -> Outcome<()> {
    let realm = Realm::lock(cpu, rd)?;
    let stage2 = realm.stage2;
    let roots: ArrayVec<Guard<Table>, MAX_GROUP> =
        stage2.roots().map(|root| Guard::follow(cpu, root)).collect();
    let has_memory = roots.iter().any(|root| root.is_live());
    ERROR_REALM.when("realm_live", realm.live_recs != 0 || has_memory)?;

    // The next realm with this VMID must find nothing of this one.
    cpu.invalidate_realm(&stage2.0);
    if let Some(engine) = cpu.engine() {
        engine.forget(stage2.0.key());
    }
    vmids.free(stage2.0.vmid);
    roots.into_iter().for_each(Guard::release);
    realm.release();
    Ok(())
}
