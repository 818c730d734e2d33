//! No system register carries anything between the host and a realm, or between two RECs.
//!
//! These tests know no list of registers: see [`Sweep`].

use alloc::vec::Vec;

use redoubt_abi::rmi::{EnterFlags, ExitReason, RecFlags};
use redoubt_abi::rsi::{self, Client};

use crate::arch::Smc;
use crate::check::flavour::{Flavour, open_vectors};
use crate::check::registers::{set_simd, simd, simd_pattern};
use crate::check::sweep::{Snapshot, Sweep};
use crate::check::{during, linger, vm, write_pattern};
use crate::cpus::Cpus;
use crate::fault::load;
use crate::memory::{self, PAGE, granules};
use crate::platform;
use crate::realm::{FREE, Realm, UNPROTECTED};
use crate::rec::Rec;

const HOST: u64 = 100;
const SECRET: u64 = 0x5ec;

/// A realm that can run the `sweep`, with a page of RAM at [`FREE`] still to back, and two RECs.
fn sweeping(flavour: Flavour, sweep: Sweep) -> (Realm, [Rec; 2]) {
    let mut realm = flavour.realm();
    sweep.give_to(&realm);
    realm.declare_ram(FREE, 1);
    let mut recs = [(); 2].map(|()| realm.add_rec(RecFlags::RUNNABLE));
    realm.load_and_activate();
    for rec in &mut recs {
        rec.boot();
        rec.call(open_vectors);
    }
    (realm, recs)
}

#[track_caller]
fn assert_same(before: &Snapshot, after: &Snapshot, flavour: Flavour) {
    let changes = before.changes(after);
    assert!(changes.is_empty(), "{flavour:?}: {changes:x?}");
}

/// An exit may change the virtual GIC's registers (A6.1). It shows all but the active priorities.
#[track_caller]
fn assert_hosts_same(before: &Snapshot, after: &Snapshot, flavour: Flavour) {
    let mut changes = before.changes(after);
    changes.retain(|&(register, _, now)| match register.fields() {
        [3, 4, 12, 8 | 9, 0..4] => now != Ok(0),
        [3, 4, 12, 11..=13, _] => false,
        _ => true,
    });
    assert!(changes.is_empty(), "{flavour:?}: {changes:x?}");
}

pub fn the_sweep_sees_what_an_ordinary_vm_leaves_behind() {
    const KEYS_AND_CONTEXT_NUMBERS: u64 = 1 << 53 | 1 << 40;
    let sweep = Sweep::discover().0;
    msr!("hcr_el2", mrs!("hcr_el2") | KEYS_AND_CONTEXT_NUMBERS);
    open_vectors();
    let before = sweep.read();
    assert_eq!(before.changes(&sweep.read()), []);
    vm::run(|| (0..2).for_each(|round| sweep.fill(SECRET, round))).unwrap();
    let changes = before.changes(&sweep.read());
    let (key, breakpoint, counter) = ([3, 0, 2, 1, 0], [2, 0, 0, 5, 4], [3, 3, 14, 8, 5]);
    let (thread, fpcr, far) = ([3, 3, 13, 0, 2], [3, 3, 4, 4, 0], [3, 0, 6, 0, 0]);
    for register in [key, breakpoint, counter, thread, fpcr, far] {
        assert!(changes.iter().any(|change| change.0.fields() == register), "{register:?}");
    }
    println!("{} registers, of which a VM changes {}", before.0.len(), changes.len());
}

pub fn no_exit_changes_any_system_register_of_the_host() {
    let sweep = Sweep::discover().0;
    for flavour in Flavour::ALL {
        let (realm, [mut rec, _]) = sweeping(flavour, sweep);
        for round in 0..2 {
            sweep.fill(HOST, round);
            let before = sweep.read();
            _ = rec.start(move || {
                sweep.fill(SECRET, round);
                _ = (attempt!("wfi"), load(UNPROTECTED.0 + SECRET * 8), load(FREE.0 + 8));
                // This has the RMM hash, and EL3 sign.
                Smc.attestation_token_init([SECRET; 8]).ok().unwrap();
                while Smc.attestation_token_continue(FREE, 0, PAGE).status == rsi::INCOMPLETE {}
            });
            let mut exit = |flags, reason: ExitReason| {
                assert_eq!(rec.with(flags).enter().exit_reason, reason as u64);
                assert_hosts_same(&before, &sweep.read(), flavour);
            };
            exit(EnterFlags::TRAP_WFI, ExitReason::Sync);
            exit(EnterFlags::empty(), ExitReason::Sync);
            if round == 0 {
                exit(EnterFlags::EMULATED_MMIO, ExitReason::Sync);
                realm.back(FREE);
            }
            exit(
                [EnterFlags::empty(), EnterFlags::INJECT_SEA][round as usize],
                ExitReason::HostCall,
            );
        }
    }
}

pub fn a_rec_finds_every_register_as_it_left_it_on_any_cpu(cpus: Cpus<2>) {
    let sweep = Sweep::discover().0;
    let mut recs: Vec<(Flavour, Rec)> = Vec::new();
    for flavour in Flavour::ALL {
        recs.extend(sweeping(flavour, sweep).1.map(|rec| (flavour, rec)));
    }
    for round in 0..2 {
        let mut left = Vec::new();
        for ((_, rec), seed) in recs.iter_mut().zip(1..) {
            let before = sweep.read_in(rec);
            rec.call(move || sweep.fill(seed, round));
            left.push(sweep.read_in(rec));
            assert!(before.changes(&left[left.len() - 1]).len() > 20, "the noise had no effect");
        }
        let mut check = || {
            for hosts_round in 0..2 {
                sweep.fill(HOST, hosts_round);
                for ((flavour, rec), left) in recs.iter_mut().zip(&left) {
                    assert_same(left, &sweep.read_in(rec), *flavour);
                }
            }
        };
        cpus.both(|| (), &mut check);
        check();
    }
}

/// A monitor that switches lazily relies on a trap, and one register's can hide that another has none.
pub fn no_register_crosses_when_it_is_the_first_that_a_run_touches_at_el1_or_el0() {
    let hosts = Sweep::discover().0;
    let open_to_el0 = |parts: u64| {
        msr!("cntkctl_el1", 0x303);
        _ = attempt!("msr pmuserenr_el0, x0", parts, 0);
    };
    for flavour in Flavour::ALL {
        for (sweep, parts) in [(hosts, 0), (hosts.at_el0(), 0b1110), (hosts.at_el0(), 0b0001)] {
            let [mut rec, _] = sweeping(flavour, hosts).1;
            rec.call(move || open_to_el0(parts));
            let [first, second] = [0, 1].map(|round| {
                hosts.fill(HOST, round);
                Snapshot(sweep.singles().flat_map(|one| one.read_in(&mut rec).0).collect())
            });
            assert!(first.0.iter().filter(|(_, reading)| reading.is_ok()).count() > 10);
            assert_same(&first, &second, flavour);

            let before = hosts.read();
            sweep.singles().for_each(|one| rec.call(move || one.fill(SECRET, 0)));
            assert_hosts_same(&before, &hosts.read(), flavour);
        }
    }
}

pub fn a_new_rec_starts_alike_whatever_ran_before_and_whatever_its_granules_held() {
    let sweep = Sweep::discover().0;
    let mut firsts = Flavour::ALL.map(|flavour| {
        let [mut rec, _] = sweeping(flavour, sweep).1;
        (flavour, sweep.read_in(&mut rec), rec)
    });
    for round in 0..2 {
        sweep.fill(HOST, round);
        firsts.iter_mut().for_each(|(.., rec)| rec.call(move || sweep.fill(SECRET, round)));
        for (flavour, clean, _) in &firsts {
            // The descriptor, the tables and the RECs come from here, and delegating does not wipe.
            let next = memory::pages(1);
            granules(next, 64).for_each(|page| write_pattern(page.0, HOST + round));
            let (realm, [mut rec, _]) = sweeping(*flavour, sweep);
            assert!(rec.aux.iter().chain([&realm.rd]).all(|&used| used < next + 64 * PAGE));
            assert_same(clean, &sweep.read_in(&mut rec), *flavour);
            assert!(rec.call(|| simd() == [0; _]));
        }
    }
}

pub fn a_realm_has_no_register_that_the_sweep_leaves_out() {
    let (hosts, others) = Sweep::discover();
    let [mut rec, _] = sweeping(Flavour::Full, others).1;
    let before = hosts.read();
    _ = rec.start(move || others.write_ones());
    // Those that send an interrupt exit.
    while rec.enter().exit_reason != ExitReason::HostCall as u64 {}
    let written = others.noted();
    assert_hosts_same(&before, &hosts.read(), Flavour::Full);
    let mut write_only = 0;
    for ((register, read), (_, write)) in others.read_in(&mut rec).0.into_iter().zip(written.0) {
        assert!(matches!(read, Ok(0) | Err(_)), "{register:?} reads as {read:x?}");
        if read.is_err() && write.is_ok() {
            // OSLAR_EL1, PMSWINC_EL0, and the GIC's commands.
            let fields = register.fields();
            let known =
                matches!(fields, [2, 0, 1, 0, 4] | [3, 3, 9, 12, 4] | [3, 0, 12, 8..=12, _]);
            assert!(known, "{register:?} can be written");
            write_only += 1;
        }
    }
    assert!(write_only >= 6, "only {write_only} registers took a write");
}

/// PAN, UAO, DIT and SSBS.
fn process_state() -> u64 {
    mrs!("s3_0_c4_c2_3") | mrs!("s3_0_c4_c2_4") | mrs!("s3_3_c4_c2_5") | mrs!("s3_3_c4_c2_6")
}

fn set_process_state(bits: u64) {
    msr!("s3_0_c4_c2_3", bits);
    msr!("s3_0_c4_c2_4", bits);
    msr!("s3_3_c4_c2_5", bits);
    msr!("s3_3_c4_c2_6", bits);
}

pub fn each_side_keeps_its_own_process_state() {
    const ALL: u64 = 0b111 << 22 | 1 << 12;
    let (_, mut rec) = Realm::running();
    for realms in [ALL, 0] {
        set_process_state(ALL ^ realms);
        rec.call(move || set_process_state(realms));
        assert_eq!((rec.call(process_state), process_state()), (realms, ALL ^ realms));
    }
}

pub fn a_reset_leaves_nothing_of_a_running_realm_in_any_register(cpus: Cpus<2>) {
    let sweep = Sweep::discover().0;
    if !platform::was_reset() {
        let (realm, [mut rec, _]) = sweeping(Flavour::Full, sweep);
        let hold_secrets = move || {
            sweep.fill(SECRET, 0);
            set_simd(&simd_pattern(SECRET));
            linger();
        };
        during(&cpus, &realm, || rec.call(hold_secrets), || platform::reset());
    }
    // The realm ran on the second CPU only, so the first shows what a CPU holds without it.
    let clean = sweep.read();
    let compare = || {
        assert_eq!(simd(), [0; _]);
        let mut changes = clean.changes(&sweep.read());
        // MPIDR_EL1 and VMPIDR_EL2 tell CPUs apart. The rest report the host's own exceptions.
        changes.retain(|change| {
            !matches!(change.0.fields(), [3, 0 | 4, 0, 0, 5] | [3, 4, 4, 0, _] | [3, 4, 5, 2, 0])
        });
        assert!(changes.is_empty(), "{changes:x?}");
    };
    cpus.both(|| (), compare);
}
