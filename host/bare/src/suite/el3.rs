//! What EL3 offers the host: PSCI, SMCCC discovery, random numbers and the device tree.

use alloc::collections::BTreeSet;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use dtoolkit::standard::NodeStandard;
use dtoolkit::{Node, Property};
use redoubt_abi::call::Status;
use redoubt_abi::rmi::Client;
use redoubt_abi::smccc::{SMC64, SVE_HINT};
use redoubt_abi::{Pa, el3, psci, rmi, rsi, smccc, trng};

use crate::arch::{Smc, smc, status, wait_until};
use crate::check::{OK, assert_out_of_reach, holds_pattern, pattern, patterned_page, reclaim};
use crate::cpus::{self, Cpus};
use crate::memory::{PAGE, delegated};
use crate::{gic, platform};

const NOT_SUPPORTED: Status = Status::NOT_SUPPORTED;

pub fn every_cpu_starts_at_el2_reaches_the_rmm_and_stops() {
    let count = platform::cpu_count();
    for _ in 0..3 {
        let seen = AtomicUsize::new(0);
        cpus::run(count, &|cpu| {
            let (mmu_and_cache, all_masked) = (0b101, 0xf << 6);
            assert_eq!(mrs!("CurrentEL") >> 2, 2);
            assert_eq!(mrs!("sctlr_el2") & mmu_and_cache, 0);
            assert_eq!(mrs!("daif"), all_masked);
            let granule = delegated(1);
            assert_out_of_reach(granule);
            reclaim([granule]);
            seen.fetch_or(1 << cpu, SeqCst);
        });
        assert_eq!(seen.into_inner(), (1 << count) - 1);
    }
    assert_eq!(status(psci::CPU_ON, [count as u64, cpus::entry(), 0]), psci::INVALID_PARAMETERS);
    println!("{count} CPUs");
}

pub fn ram_is_delegable_up_to_its_end() {
    let ram = platform::ram();
    let last = Pa(ram.end - PAGE);
    assert_eq!(Smc.granule_delegate(last).status, OK);
    assert_out_of_reach(last);
    reclaim([last]);
    assert_eq!(Smc.granule_delegate(Pa(ram.end)).status, rmi::ERROR_INPUT);
    println!("{} MiB", (ram.end - ram.start) >> 20);
}

pub fn psci_and_smccc_can_be_discovered() {
    assert_eq!(status(psci::VERSION, []), Status(0x1_0001));
    let wide = [psci::CPU_SUSPEND, psci::CPU_ON, psci::AFFINITY_INFO];
    let narrow = [psci::VERSION, psci::CPU_OFF, psci::SYSTEM_OFF, psci::SYSTEM_RESET];
    let others = [psci::FEATURES, smccc::VERSION];
    for function in [&wide[..], &wide.map(|wide| wide & !SMC64), &narrow, &others].concat() {
        assert_eq!(status(psci::FEATURES, [function.into()]), OK, "{function:#x}");
    }
    for function in [0, 0x8400_001f, psci::VERSION | SMC64, rmi::VERSION, u32::MAX] {
        assert_eq!(status(psci::FEATURES, [function.into()]), NOT_SUPPORTED, "{function:#x}");
    }
    assert!((0x1_0003..0x2_0000).contains(&status(smccc::VERSION, []).0));
    let offered = |function: u32| status(smccc::ARCH_FEATURES, [function.into()]);
    assert_eq!([smccc::VERSION, smccc::ARCH_FEATURES].map(offered), [OK; 2]);
    assert_eq!(offered(0x8000_1234), NOT_SUPPORTED);
}

pub fn cpu_on_and_affinity_info_follow_a_cpus_state(cpus: Cpus<2>) {
    let state = |target| status(psci::AFFINITY_INFO, [target, 0]);
    let start = |target| status(psci::CPU_ON, [target, cpus::entry(), 0]);
    assert_eq!([0, 1].map(state), [psci::AFFINITY_ON, psci::AFFINITY_OFF]);
    for target in [2, 8, 0xff, 1 << 8 | 1, 1 << 16 | 1, 1 << 32 | 1, u64::MAX] {
        assert_eq!([state(target), start(target)], [psci::INVALID_PARAMETERS; 2], "{target:#x}");
    }
    assert_eq!(status(psci::AFFINITY_INFO, [1, 4]), psci::INVALID_PARAMETERS);
    assert_eq!(start(0), psci::ALREADY_ON);
    // A 32-bit call ignores the upper halves of its arguments.
    assert_eq!(status(psci::AFFINITY_INFO & !SMC64, [1 << 32 | 1, 1 << 32]), psci::AFFINITY_OFF);

    let (up, checked) = (AtomicBool::new(false), AtomicBool::new(false));
    let here = || {
        wait_until(|| up.load(SeqCst));
        assert_eq!([state(1), start(1)], [psci::AFFINITY_ON, psci::ALREADY_ON]);
        checked.store(true, SeqCst);
    };
    cpus.both(here, || {
        up.store(true, SeqCst);
        wait_until(|| checked.load(SeqCst));
    });
    assert_eq!(state(1), psci::AFFINITY_OFF);
}

pub fn a_cpu_starts_again_whatever_the_host_left_in_its_gic(cpus: Cpus<2>) {
    let block_group_0 = || {
        msr!("icc_sre_el2", 0xf);
        msr!("icc_ap0r0_el1", 1);
        msr!("icc_bpr0_el1", 7);
    };
    cpus.both(|| {}, block_group_0);
    let started = AtomicBool::new(false);
    cpus.both(|| wait_until(|| started.load(SeqCst)), || started.store(true, SeqCst));
}

pub fn cpu_on_refuses_an_entry_point_outside_the_hosts_ram(_: Cpus<2>) {
    let monitors = platform::reserved()[0].start;
    for entry in [0, 0x0e00_0000, monitors, platform::ram().end, u64::MAX - 3] {
        assert_eq!(status(psci::CPU_ON, [1, entry, 0]), psci::INVALID_ADDRESS, "{entry:#x}");
        assert_eq!(status(psci::AFFINITY_INFO, [1, 0]), psci::AFFINITY_OFF);
    }
    cpus::run(2, &|_| {});
}

pub fn cpu_suspend_returns_with_the_next_interrupt() {
    let standby = 1;
    let due = gic::set_alarm(20);
    // A CPU may wake for no reason, but it must wake for this one.
    while mrs!("cntpct_el0") < due {
        assert_eq!(status(psci::CPU_SUSPEND, [standby, cpus::entry(), 0]), OK);
    }
    wait_until(|| mrs!("icc_hppir1_el1") == gic::HOST_TIMER.into());
}

pub fn unknown_calls_are_not_supported_and_change_no_register() {
    let rmi_gaps = [0xc400_0156, 0xc400_0160, 0xc400_0163, 0xc400_016a, 0xc400_018e];
    let others = [0, 1, 0x8400_001f, 0x8200_0000, 0xc300_0000, 0xc600_0000, 0xff00_ffff];
    let not_the_hosts = [rsi::VERSION, rsi::HOST_CALL, rmi::VERSION & !SMC64];
    for function in [&rmi_gaps[..], &others, &not_the_hosts].concat() {
        let mut before = pattern(1);
        before[0] = function.into();
        let after = with_gprs!("smc #0", before);
        assert_eq!(after[0], NOT_SUPPORTED.0, "{function:#x}");
        assert!((1..4).all(|x| after[x] == 0 || after[x] == before[x]), "{function:#x}");
        assert_eq!(after[4..], before[4..], "{function:#x}");
    }
}

pub fn the_rmms_own_calls_are_refused_to_the_host() {
    let (hosts, realms) = (patterned_page(1), delegated(1));
    for function in (el3::NEXT_CALL..=0xc400_01cf).flat_map(|plain| [plain, plain | SVE_HINT]) {
        for granule in [hosts, realms] {
            assert_eq!(status(function, [granule.0]), NOT_SUPPORTED, "{function:#x}");
        }
    }
    assert!(holds_pattern(hosts.0, 1));
    assert_out_of_reach(realms);
}

pub fn the_sve_hint_and_the_upper_half_of_x0_change_nothing() {
    let calls = [
        (psci::VERSION, 0),
        (psci::FEATURES, psci::CPU_ON.into()),
        (smccc::VERSION, 0),
        (trng::VERSION, 0),
        (rmi::VERSION, rmi::REVISION),
        (rmi::FEATURES, 0),
    ];
    for (function, argument) in calls {
        let plain = smc(function, [argument]);
        assert_ne!(plain[0] as u32, u32::MAX, "{function:#x}");
        assert_eq!(smc(function | SVE_HINT, [argument]), plain, "{function:#x}");
        let mut gprs = [0; 31];
        (gprs[0], gprs[1]) = (u64::from(function) | u64::MAX << 32, argument);
        assert_eq!(with_gprs!("smc #0", gprs)[..4], plain, "{function:#x}");
    }
}

pub fn the_trng_can_be_discovered() {
    assert_eq!(status(trng::VERSION, []), Status(0x1_0000));
    for function in [trng::VERSION, trng::FEATURES, trng::GET_UUID, trng::RND32, trng::RND64] {
        assert_eq!(status(trng::FEATURES, [function.into()]), OK, "{function:#x}");
    }
    assert_eq!(status(trng::FEATURES, [psci::VERSION.into()]), NOT_SUPPORTED);
    let uuid = smc(trng::GET_UUID, []);
    assert!(uuid != [0; 4] && uuid[0] as u32 != u32::MAX, "{uuid:x?}");
    assert_eq!(smc(trng::GET_UUID, []), uuid);
}

pub fn the_trng_fills_exactly_the_bits_asked_for() {
    for (function, width) in [(trng::RND32, 32), (trng::RND64, 64)] {
        for bits in [0, 3 * width + 1, u32::MAX.into()] {
            assert_eq!(status(function, [bits]), trng::INVALID_PARAMETERS, "{bits} bits");
        }
        for bits in [1, width - 1, width, width + 1, 2 * width, 3 * width - 1, 3 * width] {
            // A fair bit keeps one value over 64 draws once in 2^63 runs.
            let (mut ones, mut zeros) = ([0; 3], [0; 3]);
            for _ in 0..64 {
                let [code, high, middle, low] = smc(function, [bits]);
                assert_eq!(code, OK.0);
                for (index, word) in [low, middle, high].into_iter().enumerate() {
                    ones[index] |= word;
                    zeros[index] |= !word;
                }
            }
            let filled = |index| bits.saturating_sub(index * width).min(width);
            let expected = [0, 1, 2].map(|index| ((1_u128 << filled(index)) - 1) as u64);
            assert_eq!((ones, zeros), (expected, [u64::MAX; 3]), "{bits} bits");
        }
    }
    let words: BTreeSet<u64> = (0..100).flat_map(|_| smc(trng::RND64, [192])).collect();
    assert_eq!(words.len(), 1 + 300, "a word came twice");
}

pub fn the_device_tree_describes_psci_and_the_monitors_memory(_: Cpus<3>) {
    let tree = platform::device_tree();
    let node = tree.find_node("/psci").expect("no PSCI node");
    assert!(node.is_compatible("arm,psci-1.0"));
    assert_eq!(node.property("method").unwrap().value(), b"smc\0");
    assert_eq!(platform::cpu_count(), 3);
    for cpu in tree.cpus().unwrap().cpus() {
        assert_eq!(cpu.property("enable-method").unwrap().value(), b"psci\0");
    }
    assert!(tree.reserved_memory().expect("nothing is reserved").all(|region| region.no_map()));
    let blob = tree.data().as_ptr() as u64;
    for region in platform::reserved() {
        assert!(region.start >= platform::ram().start && region.end <= platform::LASTING_RAM);
        assert!(!region.is_empty() && !region.contains(&blob));
    }
}
