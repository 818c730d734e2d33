//! Each side's registers survive a change of world, and none reaches the other side.

use alloc::vec::Vec;

use redoubt_abi::rmi::{self, EnterFlags, RecFlags};
use redoubt_abi::smccc::SVE_HINT;
use redoubt_abi::{psci, rsi, trng};

use crate::arch::{Gprs, smc};
use crate::check::registers::{
    EL1, EL2, OPTIONAL, Sve, SystemRegister, set_simd, simd, simd_pattern,
};
use crate::check::{OK, noise, pattern};
use crate::cpus::Cpus;
use crate::guest::Message;
use crate::memory::{self, Page};
use crate::realm::{FREE, Realm, UNPROTECTED};
use crate::rec::Rec;

/// The seed of the host's noise.
const HOST: u64 = 100;
/// An address in a page of RAM that is backed on demand.
const PRIVATE: u64 = FREE.0 + 8;

/// Two RECs of one realm and one of another, each with a seed of its own.
fn three_recs() -> [(u64, Rec); 3] {
    let mut realm = Realm::new();
    let mut sibling = realm.add_rec(RecFlags::RUNNABLE);
    let rec = realm.boot();
    sibling.boot();
    [(1, rec), (2, sibling), (3, Realm::running().1)]
}

/// Noise in every register but X1.
fn gprs_with(x1: u64) -> Gprs {
    let mut gprs = pattern(1);
    gprs[1] = x1;
    gprs
}

pub fn general_registers_survive_every_exit_on_both_sides() {
    let mut realm = Realm::new();
    realm.declare_ram(FREE, 1);
    let (mut rec, mut other) = (realm.boot(), Realm::running().1);
    let mut after_load = gprs_with(UNPROTECTED.0);
    after_load[30] = noise(HOST, 0);
    let cases: [(fn() -> Gprs, _, _); _] = [
        (|| with_gprs!("wfi", gprs_with(0)), EnterFlags::empty(), gprs_with(0)),
        (|| with_gprs!("msr icc_sgi1r_el1, x1", gprs_with(0)), EnterFlags::empty(), gprs_with(0)),
        (
            || with_gprs!("str x9, [x1]", gprs_with(PRIVATE)),
            EnterFlags::empty(),
            gprs_with(PRIVATE),
        ),
        (
            || with_gprs!("ldr x30, [x1]", gprs_with(UNPROTECTED.0)),
            EnterFlags::EMULATED_MMIO,
            after_load,
        ),
    ];
    for (work, flags, expected) in cases {
        let job = rec.with(EnterFlags::TRAP_WFI).start(work);
        memory::write(rec.run.0, &rec.next);
        let mut before: Gprs = pattern(HOST);
        before[..3].copy_from_slice(&[rmi::REC_ENTER.into(), rec.granule.0, rec.run.0]);
        let after = with_gprs!("smc #0", before);
        assert_eq!((&after[..4], &after[4..]), (&[OK.0, 0, 0, 0][..], &before[4..]));
        let run: Page = memory::read(rec.run.0);
        assert!(!run.iter().any(|word| pattern::<31>(1).contains(word)), "the exit leaks");

        other.call(|| with_gprs!("nop", pattern(2)));
        if expected == gprs_with(PRIVATE) {
            realm.back(FREE);
        }
        rec.next.gprs = pattern(HOST);
        assert_eq!(rec.with(flags).finish(job), expected);
    }
}

pub fn general_registers_and_flags_survive_a_host_call() {
    let (_, mut rec) = Realm::running();
    for flags in [0b1010 << 28, 0b0101 << 28] {
        let (job, _) = rec.until_exit(move || {
            let mut message = Message::new(0, [0; _]);
            let mut gprs = gprs_with(&raw mut message as u64);
            (gprs[0], gprs[29]) = (rsi::HOST_CALL.into(), flags);
            with_gprs!("msr nzcv, x29\n smc #0\n mrs x28, nzcv", gprs)
        });
        rec.next.gprs = pattern(HOST);
        let mut expected = gprs_with(0);
        expected[..4].fill(0);
        expected[28..30].fill(flags);
        assert_eq!(rec.finish(job), expected);
    }
}

/// Values for each of two rounds, in which every bit differs.
fn value(seed: u64, index: usize, round: u64) -> u64 {
    noise(seed, index) ^ round.wrapping_neg()
}

fn fill(registers: &[&SystemRegister], round: u64) -> Vec<u64> {
    let each = registers.iter().enumerate();
    each.map(|(index, register)| register.fill(value(HOST, index, round)).unwrap()).collect()
}

#[track_caller]
fn assert_hosts_hold(registers: &[&SystemRegister], expected: &[u64]) {
    for (register, &expected) in registers.iter().zip(expected) {
        assert_eq!((register.read)(), Ok(expected), "the host's {}", register.name);
    }
}

pub fn system_registers_survive_on_both_sides_and_do_not_mix() {
    let mut recs = three_recs();
    let hosts: Vec<_> = [EL1, OPTIONAL, EL2].into_iter().flatten().collect();
    let read_all = || core::array::from_fn::<_, { EL1.len() }, _>(|i| (EL1[i].read)().unwrap());
    let mut realms = recs.each_mut().map(|(_, rec)| rec.call(read_all));
    for round in 0..2 {
        let expected = fill(&hosts, round);
        for ((seed, rec), held) in recs.iter_mut().zip(&mut realms) {
            let seed = *seed;
            for (register, (found, held)) in EL1.iter().zip(rec.call(read_all).iter().zip(&*held)) {
                assert_eq!(found, held, "the realm's {}", register.name);
            }
            *held = rec.call(move || {
                for (index, register) in EL1.iter().enumerate() {
                    let wanted = value(seed, index, round);
                    let wrong = (register.fill(wanted).unwrap() ^ wanted) & register.free;
                    assert_eq!(wrong, 0, "{}", register.name);
                }
                read_all()
            });
            assert_hosts_hold(&hosts, &expected);
        }
    }
    for ((_, rec), held) in recs.iter_mut().zip(realms) {
        assert_eq!(rec.call(read_all), held);
    }
}

pub fn optional_registers_carry_nothing_into_or_out_of_a_realm() {
    let mut recs = three_recs();
    for register in OPTIONAL {
        for round in 0..2 {
            let hosts = value(HOST, 0, round);
            let mut seen_by_each = |hosts| {
                register.fill(hosts).unwrap();
                recs.each_mut().map(|(_, rec)| rec.call(register.read))
            };
            let before = seen_by_each(!hosts);
            assert_eq!(seen_by_each(hosts), before, "realms see the host's {}", register.name);
            let held = (register.read)();
            assert_eq!(held.map(|held| (held ^ hosts) & register.free), Ok(0), "{}", register.name);

            _ = recs[0].1.call(move || register.fill(!hosts));
            assert_eq!((register.read)(), held, "a realm changed the host's {}", register.name);
            for index in 1..3 {
                assert_eq!(recs[index].1.call(register.read), before[index], "{}", register.name);
            }
        }
    }
}

pub fn simd_registers_survive_on_both_sides_and_do_not_mix() {
    set_simd(&simd_pattern(HOST));
    let mut recs = three_recs();
    for (seed, rec) in &mut recs {
        let seed = *seed;
        assert!(rec.call(|| simd() == [0; _]), "a new REC's registers are not zero");
        rec.call(move || set_simd(&simd_pattern(seed)));
        assert_eq!(simd(), simd_pattern(HOST));
    }
    for round in 1..3 {
        for (seed, rec) in &mut recs {
            let seed = *seed;
            set_simd(&simd_pattern(HOST + round));
            // A monitor that switches lazily takes another path if the realm leaves them alone.
            rec.call(|| ());
            assert_eq!(simd(), simd_pattern(HOST + round));
            assert!(rec.call(move || {
                // The monitor's own hashing must not use them either.
                smc(rsi::MEASUREMENT_EXTEND, [1, 64]);
                simd() == simd_pattern(seed)
            }));
            assert_eq!(simd(), simd_pattern(HOST + round));
        }
    }
}

pub fn simd_registers_follow_a_rec_to_another_cpu(cpus: Cpus<2>) {
    let (_, mut rec) = Realm::running();
    rec.call(|| set_simd(&simd_pattern(1)));
    let there = || {
        set_simd(&simd_pattern(HOST));
        assert!(rec.call(|| simd() == simd_pattern(1)));
        rec.call(|| set_simd(&simd_pattern(2)));
        assert_eq!(simd(), simd_pattern(HOST));
    };
    cpus.both(|| (), there);
    assert!(rec.call(|| simd() == simd_pattern(2)));
}

pub fn the_hosts_sve_registers_survive_at_every_vector_length() {
    for length in [0, 1, 3, 15] {
        // ZCR_EL2.
        msr!("s3_4_c1_c2_0", length);
        let state = Sve::pattern(HOST + length);
        state.set();
        assert!(Sve::get() == state && state != Sve::pattern(0));
        // Building a realm has the monitor hash, copy and wipe.
        let (_, mut rec) = Realm::running();
        smc(psci::VERSION, []);
        smc(trng::RND64, [192]);
        assert!(Sve::get() == state, "calls changed them at length {length}");
        rec.call(|| set_simd(&simd_pattern(1)));
        assert!(Sve::get() == state, "a realm changed them at length {length}");
        assert!(rec.call(|| simd() == simd_pattern(1)));
    }
}

pub fn the_hosts_simd_registers_survive_an_entry_with_the_sve_hint() {
    let (_, mut rec) = Realm::running();
    set_simd(&simd_pattern(HOST));
    _ = rec.start(|| set_simd(&simd_pattern(1)));
    memory::write(rec.run.0, &rec.next);
    assert_eq!(smc(rmi::REC_ENTER | SVE_HINT, [rec.granule.0, rec.run.0])[0], OK.0);
    assert_eq!(simd(), simd_pattern(HOST));
    assert!(rec.call(|| simd() == simd_pattern(1)));
}
