//! What a PAL costs. This module's machine counts instructions, and `cargo xtask bench` reads what it
//! prints.

use redoubt_abi::pal::{ControlBlock, Event, IMAGE_BASE, SYIELD};
use redoubt_abi::rmi::{Client as _, DataFlags, RecFlags, RecParams};
use redoubt_abi::ultra::host::Client as _;
use redoubt_abi::{Pa, psci};
use zerocopy::FromZeros;

use crate::arch::Smc;
use crate::guest::Message;
use crate::memory::{self, PAGE, granules, page_with};
use crate::pal::{Pal, Routine};
use crate::realm::{self, Realm};

const SIZE: u32 = 16 << 10;
const MOST_FOR_A_LAUNCH: u64 = 100_000;
const ROUNDS: u64 = 100;
const SMC: u32 = 0xd400_0003;

/// Prints and returns the instructions of one of the `times` that `work` is done.
fn count(what: &str, times: u64, mut work: impl FnMut()) -> u64 {
    let start = mrs!("cntpct_el0");
    (0..times).for_each(|_| work());
    let nanoseconds = (mrs!("cntpct_el0") - start) * 1_000_000_000 / mrs!("cntfrq_el0");
    println!("instructions to {what}: {}", nanoseconds / times);
    nanoseconds / times
}

pub fn a_yield_and_a_resume_cost_no_more_than_a_realms_exit_and_entry() {
    let (mut pal, (_realm, mut rec)) = (Pal::new(), Realm::running());
    pal.block.time_slice = mrs!("cntfrq_el0");
    let pal = pal.start();
    pal.order(Routine::Call, &[SYIELD.into()], ROUNDS + 1);
    let yielded = Ok((Event::Yielded as u64, 0, pal.sepcr));
    let of_pal =
        count("yield and resume", ROUNDS, || assert!(Smc.slaunch(pal.base).ok() == yielded));

    let _ = rec.until_exit(|| {
        let mut message = Message::new(0, [0; _]);
        (0..=ROUNDS).for_each(|_| message.send());
    });
    let of_realm = count("exit and enter a realm", ROUNDS, || {
        Smc.rec_enter(rec.granule, rec.run).ok().unwrap()
    });
    assert!((100..=of_realm).contains(&of_pal));
}

pub fn launching_16_kib_costs_under_100_000_instructions() {
    let pal = Pal::of_size(SIZE);
    pal.load();
    build_the_same_as_a_realm(&pal);
    let launch = || assert_eq!(Smc.slaunch(pal.base).results.0, Event::Yielded as u64);
    assert!((1000..MOST_FOR_A_LAUNCH).contains(&count("launch", 1, launch)));
}

/// With the standard calls, up to the realm's first exit.
fn build_the_same_as_a_realm(pal: &Pal) {
    let (first, file) = (memory::pages(16), pal.base + ControlBlock::FILE_OFFSET);
    let [rd, root, upper, lower, rec, vcpu, token, data]: [Pa; 8] =
        core::array::from_fn(|index| first + index as u64 * PAGE);
    let (mut params, mut rec_params) = (realm::shaped(39, 1, 1), RecParams::new_zeroed());
    params.rtt_base = root;
    (rec_params.flags, rec_params.num_aux) = (RecFlags::RUNNABLE, 2);
    // This realm has no window, so it starts at the program's first call.
    let call = pal.body.chunks(4).position(|word| word == SMC.to_le_bytes()).unwrap();
    rec_params.pc = IMAGE_BASE.0 + u64::from(pal.header.entry) + 4 * call as u64;
    rec_params.gprs[0] = psci::SYSTEM_OFF.into();
    rec_params.aux[..2].copy_from_slice(&[vcpu, token]);
    let (params, rec_params, run) = (page_with(&params), page_with(&rec_params), memory::pages(1));
    let (pages, measured) = (pal.header.file_pages(), DataFlags::MEASURE_CONTENT);

    count("build a realm", 1, || {
        granules(first, 7 + pages).for_each(|page| Smc.granule_delegate(page).ok().unwrap());
        Smc.realm_create(rd, params).ok().unwrap();
        Smc.rtt_create(rd, upper, realm::FREE, 2).ok().unwrap();
        Smc.rtt_create(rd, lower, realm::FREE, 3).ok().unwrap();
        for at in (0..pages).map(|index| index * PAGE) {
            Smc.data_create(rd, data + at, IMAGE_BASE + at, file + at, measured).ok().unwrap();
        }
        Smc.rec_create(rd, rec, rec_params).ok().unwrap();
        Smc.realm_activate(rd).ok().unwrap();
        Smc.rec_enter(rec, run).ok().unwrap();
    });
}
