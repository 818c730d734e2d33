//! SVE, with a vector length for each realm.

use core::arch::asm;

use redoubt_abi::psci;
use redoubt_abi::rmi::{Client, RealmFlags, RecFlags};

use crate::arch::{Smc, status};
use crate::check::registers::{Sve, set_simd, simd, simd_pattern};
use crate::check::{OK, noise, reclaim};
use crate::cpus::Cpus;
use crate::guest;
use crate::memory::{PAGE, read64, write64};
use crate::realm::{FREE, Realm, params};
use crate::rec::Rec;

const HOST: u64 = 100;
/// Where a realm's registers pass through memory: the vectors, and after them the predicates.
const BUFFER: u64 = FREE.0;
const PREDICATES: u64 = BUFFER + 2 * PAGE;

/// A new realm whose vectors have `length + 1` times 128 bits.
fn realm_with(length: u8) -> Realm {
    let mut params = params();
    (params.flags, params.sve_vl) = (RealmFlags::SVE, length);
    let realm = Realm::create(params);
    realm.declare_ram(FREE, 3);
    (0..3).for_each(|page| _ = realm.back(FREE + page * PAGE));
    realm
}

fn rec_with(length: u8) -> Rec {
    let mut rec = realm_with(length).boot();
    rec.call(|| choose_length(15));
    rec
}

/// In a realm, turns SVE on and asks for a vector length. Returns the one that it got, in bytes.
fn choose_length(length: u64) -> u64 {
    msr!("cpacr_el1", 3 << 20 | 3 << 16);
    // ZCR_EL1.
    msr!("s3_0_c1_c2_0", length);
    vector_bytes()
}

fn vector_bytes() -> u64 {
    attempt!(".arch_extension sve\n rdvl x0, #1").unwrap()
}

/// The address of each word of the buffer that holds vectors or predicates.
fn words() -> impl Iterator<Item = u64> {
    let bytes = vector_bytes();
    (BUFFER..BUFFER + 32 * bytes).chain(PREDICATES..PREDICATES + 2 * bytes).step_by(8)
}

/// Moves every vector and predicate to or from the buffer.
macro_rules! transfer {
    ($instruction:literal) => {
        // SAFETY: compiled code uses neither these registers nor the buffer.
        unsafe {
            asm!(
                ".arch_extension sve",
                concat!(".irp n, ", zero_to_29!(), ",30,31"),
                concat!($instruction, r" z\n, [{0}, #\n, mul vl]"),
                ".endr",
                ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
                concat!($instruction, r" p\n, [{1}, #\n, mul vl]"),
                ".endr",
                in(reg) BUFFER, in(reg) PREDICATES,
            )
        }
    };
}

/// In a realm, fills the registers with noise, and FFR with `seed` ones.
fn fill(seed: u64) {
    words().for_each(|at| write64(at, noise(seed, at as usize)));
    attempt!(".arch_extension sve\n whilelo p0.b, xzr, x0\n wrffr p0.b", seed, 0).unwrap();
    transfer!("ldr");
}

/// Whether the vectors and predicates hold `expected` at each word, and FFR this many `ones`.
fn hold(expected: impl Fn(u64) -> u64, ones: u64) -> bool {
    transfer!("str");
    let found = attempt!(".arch_extension sve\n rdffr p0.b\n cntp x0, p0, p0.b");
    transfer!("ldr");
    words().all(|at| read64(at) == expected(at)) && found == Ok(ones)
}

fn is_filled(seed: u64) -> bool {
    hold(|at| noise(seed, at as usize), seed)
}

fn is_zero() -> bool {
    hold(|_| 0, 0)
}

/// Gives the host's own vectors a length, as in `ZCR_EL2`.
fn set_hosts_length(length: u64) {
    msr!("s3_4_c1_c2_0", length);
}

pub fn a_realm_gets_vectors_up_to_its_own_length_whatever_the_hosts_is() {
    for length in 0..16 {
        let mut rec = realm_with(length as u8).boot();
        for hosts in [0, 15] {
            set_hosts_length(hosts);
            assert_eq!(rec.call(|| choose_length(15)), 16 * (length + 1));
            assert_eq!(rec.call(move || choose_length(length / 2)), 16 * (length / 2 + 1));
            // Its choice outlasts an exit.
            assert_eq!(rec.call(vector_bytes), 16 * (length / 2 + 1));
            assert_eq!(vector_bytes(), 16 * (hosts + 1));
        }
    }
}

pub fn the_registers_survive_on_all_sides_and_do_not_mix() {
    let mut recs = [(1, rec_with(0)), (2, rec_with(2)), (3, rec_with(15))];
    let (_, mut without) = Realm::running();
    Sve::pattern(HOST).set();
    for (seed, rec) in &mut recs {
        let seed = *seed;
        assert!(rec.call(is_zero), "a new REC's registers are not zero");
        rec.call(move || fill(seed));
        assert!(!rec.call(is_zero));
    }
    for length in [0, 3, 15] {
        set_hosts_length(length);
        let hosts = Sve::pattern(HOST + length);
        hosts.set();
        for (seed, rec) in &mut recs {
            let seed = *seed;
            rec.call(|| ());
            without.call(|| set_simd(&simd_pattern(4)));
            assert!(rec.call(move || is_filled(seed)), "realm {seed} at the host's {length}");
            assert!(Sve::get() == hosts, "the host's at {length}, after realm {seed}");
        }
    }
}

pub fn the_simd_registers_are_the_start_of_the_vectors() {
    let mut rec = rec_with(3);
    rec.call(|| set_simd(&simd_pattern(1)));
    set_simd(&simd_pattern(HOST));
    assert!(rec.call(|| simd() == simd_pattern(1)));
    let in_vectors = |at: u64| match (at < PREDICATES, at / 64, at % 64 / 8) {
        (true, register, word @ 0..2) => noise(1, (2 * register + word) as usize),
        _ => 0,
    };
    assert!(rec.call(move || hold(in_vectors, 0)));
}

pub fn the_registers_follow_a_rec_to_another_cpu(cpus: Cpus<2>) {
    let mut rec = rec_with(7);
    rec.call(|| fill(1));
    let there = || {
        assert!(rec.call(|| is_filled(1)));
        rec.call(|| fill(2));
    };
    cpus.both(|| (), there);
    assert!(rec.call(|| is_filled(2)));
}

pub fn a_cpu_that_is_turned_on_again_has_zeros() {
    let mut realm = realm_with(15);
    let mut second = realm.add_rec(RecFlags::RUNNABLE);
    let mut first = realm.boot();
    second.boot();
    second.call(|| (choose_length(15), fill(1)));
    _ = second.until_exit(|| status(psci::CPU_OFF, []));

    let entry = guest::entry();
    let (job, _) = first.until_exit(move || status(psci::CPU_ON, [0, entry, 0]));
    assert_eq!(Smc.psci_complete(first.granule, second.granule, OK.0).status, OK);
    assert_eq!(first.finish(job), OK);
    second.boot();
    assert!(second.call(|| choose_length(15) == 256 && is_zero()));
}

pub fn the_granules_for_the_vectors_come_back_wiped() {
    let mut rec = rec_with(15);
    assert_eq!(rec.aux.len(), Realm::running().1.aux.len() + 2);
    rec.call(|| fill(1));
    reclaim(rec.destroy());
}
