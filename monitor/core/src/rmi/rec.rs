//! `REC_CREATE` and `REC_DESTROY`.

use redoubt_abi::Pa;
use redoubt_abi::call::Outcome;
use redoubt_abi::rmi::{ERROR_INPUT, ERROR_REALM, RecFlags, RecParams};
use redoubt_hal::Cpu;
use redoubt_hal::vcpu::{Vcpu, Vectors};
use zerocopy::FromZeros;

use super::copy_in;
use crate::granule::{Delegated, Guard, conditions};
use crate::realm::Realm;
use crate::rec::{self, Identity, MAX_RECS_ORDER, MPIDR_AFFINITY, Pending, Rec};
use crate::token::Token;

pub fn create(cpu: &Cpu, rd: Pa, rec: Pa, params: Pa) -> Outcome<()> {
    let params: RecParams = copy_in(cpu, params, conditions!(params, pas))?;
    let aux = params.aux.get(..params.num_aux as usize).ok_or(ERROR_INPUT.because("num_aux"))?;
    let aux = (aux.iter().copied().collect(), conditions!(aux));
    let (rec, mut aux) =
        Delegated::lock_with_group(cpu, (rec, conditions!(rec)), aux, "aux_alias")?;
    let mut realm = Realm::lock(cpu, rd)?;
    ERROR_INPUT.when("num_aux", params.num_aux != rec::aux_count(&realm.options))?;
    realm.require_new()?;
    ERROR_REALM.when("num_recs", realm.live_recs == (1 << MAX_RECS_ORDER) - 1)?;
    ERROR_INPUT.when("mpidr_index", rec::index_of(params.mpidr) != realm.created_recs)?;

    let [vcpu, token] = core::array::from_fn(|_| aux.remove(0));
    let identity = Identity {
        owner: rd,
        vcpu: vcpu.pa(),
        token: token.pa(),
        vectors: [0, 1].map(|index| aux.get(index).map_or(Pa(0), Delegated::pa)),
        mpidr: params.mpidr & MPIDR_AFFINITY,
        stage2: realm.stage2,
        options: realm.options,
    };
    let runnable = params.flags.contains(RecFlags::RUNNABLE);
    vcpu.become_holding(&Vcpu::new(params.pc, &params.gprs));
    token.become_holding(&Token::new_zeroed());
    aux.into_iter().for_each(|vectors| vectors.become_holding(&Vectors::new_zeroed()));
    rec.become_holding(&Rec {
        identity,
        pending: Pending::default(),
        runnable,
        running: false,
        _padding: Default::default(),
    });
    realm.live_recs += 1;
    realm.created_recs += 1;
    // The others are reset when the realm turns them on, so their parameters do not matter.
    if runnable {
        let hash = cpu.hasher(realm.hash);
        realm.rim.extend_rec(hash, &params);
    }
    Ok(())
}

pub fn destroy(cpu: &Cpu, rec: Pa) -> Outcome<()> {
    let rec = Rec::lock(cpu, rec)?;
    rec.require_stopped()?;

    let vcpu = Guard::<Vcpu>::follow(cpu, rec.identity.vcpu);
    let token = Guard::<Token>::follow(cpu, rec.identity.token);
    let vectors = rec.identity.lock_vectors(cpu);
    let mut realm = Guard::<Realm>::follow(cpu, rec.identity.owner);
    realm.live_recs -= 1;
    vcpu.release();
    token.release();
    vectors.into_iter().flatten().for_each(Guard::release);
    rec.release();
    Ok(())
}
