//! A PAL's life cycle, with an honest host.

use alloc::vec::Vec;

use redoubt_abi::call::Status;
use redoubt_abi::pal::quote::{self, Statement};
use redoubt_abi::pal::{self, Client as _, Event, IMAGE_BASE, SEPCRS, SealFlags, WINDOW_BASE};
use redoubt_abi::pal::{ERROR_NO_SEPCR, ERROR_SEPCR_STATE, Header};
use redoubt_abi::rmi::{self, Client as _, ERROR_INPUT};
use redoubt_abi::ultra::host::{self, Client as _};
use redoubt_abi::ultra::{ERROR_NO_ROOT_OF_TRUST, realm};
use redoubt_abi::{Ipa, psci, rsi};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use crate::arch::{Smc, status, ticks_after};
use crate::check::{OK, is_signed, pattern, patterned_page, write_pattern};
use crate::cpus::Cpus;
use crate::fault::class;
use crate::gic;
use crate::memory::{self, PAGE, Page, granules};
use crate::pal::{NONCE, Pal, Routine, STACK, TRAY, WORK};
use crate::realm::Realm;

pub fn a_pal_starts_with_its_file_and_zeros_and_leaves_only_zeros() {
    let pal = Pal::running();
    assert_eq!(pal.initial(), [2 * PAGE, 0, 0, IMAGE_BASE.0]);
    let first: Page = pal.get(IMAGE_BASE);
    let (file, rest) = first.as_bytes().split_at(pal.header.size as usize);
    assert_eq!(pal::identity(file), pal.identity());
    assert!(rest.iter().all(|&byte| byte == 0));
    for (page, seed) in [STACK, WORK, WORK + PAGE].into_iter().zip(1..) {
        assert_eq!(pal.get::<Page>(page), [0; _]);
        pal.put::<Page>(page, &pattern(seed));
    }
    assert_eq!(pal.get::<Page>(STACK), pattern(1));

    assert_eq!(pal.attempt(Routine::Call, &[pal::SYIELD.into(), 7]), (Event::Yielded, 7));
    assert_eq!(pal.finish()[0], OK.0);
    pal.end(9);
    pal.assert_gone();
}

pub fn the_largest_pal_has_all_its_memory() {
    let mut pal = Pal::of_size(Header::MAX_SIZE);
    (pal.header.work_pages, pal.header.stack_pages) =
        (Header::MAX_WORK_PAGES, Header::MAX_STACK_PAGES);
    (pal.base, pal.block.pages) = (memory::pages(512), pal.header.pages());
    (pal.block.window, pal.block.window_pages) = (memory::pages(512), 512);
    *pal.body.last_mut().unwrap() = 1;
    let pal = pal.start();

    let lowest = Ipa(IMAGE_BASE.0 - u64::from(Header::MAX_STACK_PAGES) * PAGE);
    let highest = IMAGE_BASE + (256 * PAGE - 8);
    pal.put(lowest, &5_u64);
    pal.obey(Routine::Copy, &[highest.0, lowest.0, 8]);
    pal.obey(Routine::Copy, &[WINDOW_BASE.0 + 512 * PAGE - 8, highest.0, 8]);
    assert_eq!(memory::read64(pal.block.window.0 + 512 * PAGE - 8), 5);
    pal.end(0);
    pal.assert_gone();
    assert_eq!(pal.quote().unwrap().statement.identity, pal.identity());
}

pub fn a_quote_has_the_nonce_and_the_sepcr_under_the_key_of_the_platform_token() {
    let (pal, digests) = (Pal::running(), [[1; 32], [2; 32]]);
    digests.into_iter().for_each(|digest| pal.extend_with(digest));
    pal.end(3);
    assert_eq!(Smc.sepcr_quote(pal.sepcr, memory::delegated(1), NONCE).status, ERROR_INPUT);

    let quote = pal.quote().unwrap();
    let Statement { magic, nonce, identity, sepcr, killed, code } = quote.statement;
    assert_eq!((magic, identity, killed, code), (Statement::MAGIC, pal.identity(), 0, 3));
    assert_eq!((&nonce[..], sepcr), (NONCE.as_bytes(), quote::sepcr(&identity, &digests)));
    assert!(is_signed(&quote.evidence, &quote.statement.digest(), &quote.signature));
    let challenge = Sha256::digest(quote.evidence.realm_key);
    assert!(quote.evidence.platform_token().windows(32).any(|bytes| bytes == &challenge[..]));
    assert_eq!(pal.quote().err(), Some(ERROR_SEPCR_STATE));
}

pub fn a_pal_goes_on_with_its_registers_on_any_cpu(cpus: Cpus<2>) {
    let (pal, other) = (Pal::running(), Pal::running());
    pal.obey(Routine::Keep, &[11]);
    other.obey(Routine::Keep, &[22]);
    let check = |pal: &Pal, value| assert_eq!(pal.obey(Routine::Recall, &[])[..4], [value; 4]);
    cpus.both(|| check(&other, 22), || check(&pal, 11));
    cpus.both(|| check(&pal, 11), || check(&other, 22));
}

pub fn the_host_and_other_pals_run_while_a_pal_does(cpus: Cpus<2>) {
    let pal = Pal::running();
    pal.during(&cpus, || {
        Pal::running().end(0);
        assert_eq!(Realm::running().1.call(|| 7), 7);
    });
    pal.end(0);
}

pub fn with_no_free_sepcr_a_launch_fails_and_changes_nothing() {
    let pals: Vec<Pal> = (0..SEPCRS).map(|_| Pal::running()).collect();
    pals.iter().zip(0_u64..).for_each(|(pal, index)| pal.put(WORK, &index));
    let late = Pal::new();
    late.load();
    let before: Vec<Page> = late.pages().map(|page| memory::read(page.0)).collect();
    assert_eq!(Smc.slaunch(late.base).status, ERROR_NO_SEPCR);
    // One that awaits its quote is not free either.
    pals[5].end(0);
    assert_eq!(Smc.slaunch(late.base).status, ERROR_NO_SEPCR);
    assert!(late.pages().map(|page| memory::read::<Page>(page.0)).eq(before));

    Smc.sepcr_free(pals[5].sepcr).ok().unwrap();
    late.start().end(0);
    assert_eq!(Smc.sepcr_free(pals[5].sepcr).status, ERROR_SEPCR_STATE, "the handle is old");
    for (pal, index) in pals.iter().zip(0_u64..).filter(|(_, index)| *index != 5) {
        assert_eq!(pal.get::<u64>(WORK), index);
    }
}

pub fn a_pal_that_loops_is_preempted_and_killed() {
    const TIMER_OFF: u64 = 0x1234_5678_9abc;
    let mut pal = Pal::new();
    pal.block.time_slice = mrs!("cntfrq_el0") / 200;
    gic::enable(gic::HOST_TIMER);
    let pal = pal.start();
    msr!("cnthp_cval_el2", TIMER_OFF);
    pal.order(Routine::Linger, &[], 1);
    for _ in 0..3 {
        let due = ticks_after(5);
        assert_eq!(pal.resume(), (Event::Preempted, 0));
        assert!(mrs!("cntpct_el0") >= due);
        assert_eq!((mrs!("cnthp_cval_el2"), mrs!("cnthp_ctl_el2")), (TIMER_OFF, 0));
    }
    Smc.skill(pal.base).ok().unwrap();
    pal.assert_gone();
    assert_eq!(pal.quote().unwrap().statement.killed, 1);
}

pub fn the_hosts_interrupt_suspends_a_pal_before_its_slice_is_over() {
    for time_slice in [0, 1000 * mrs!("cntfrq_el0"), u64::MAX] {
        let mut pal = Pal::new();
        pal.block.time_slice = time_slice;
        let pal = pal.start();
        let due = gic::set_alarm(5);
        assert_eq!(pal.attempt(Routine::Linger, &[]), (Event::Interrupted, 0));
        assert!(mrs!("cntpct_el0") >= due && mrs!("cnthp_cval_el2") == due);
        msr!("cnthp_ctl_el2", 0);
        pal.discard();
    }
}

pub fn a_pal_that_faults_is_killed_and_shows_only_the_class() {
    let load = |address: u64| (Routine::Copy, [TRAY.0, address, 8], class::LOWER_DATA_ABORT);
    for (routine, arguments, class) in [
        load(0),
        load(STACK.0 - 8),
        load(WORK.0 + 2 * PAGE),
        load(TRAY.0 + PAGE),
        load(1 << 30),
        (Routine::Jump, [WINDOW_BASE.0, 0, 0], class::LOWER_INSTRUCTION_ABORT),
        (Routine::ReadIdRegister, [0; 3], class::SYSTEM_REGISTER),
        (Routine::Undefined, [0; 3], class::LOWER_INSTRUCTION_ABORT),
    ] {
        let pal = Pal::running();
        let exit = pal.attempt(routine, &arguments);
        assert_eq!(exit, (Event::Faulted, class), "{routine:?} {arguments:x?}");
        pal.assert_gone();
        assert_eq!(pal.quote().unwrap().statement.killed, 1);
    }
}

pub fn a_pal_has_its_own_calls_and_nobody_else_does() {
    let (pal, (_realm, mut rec)) = (Pal::running(), Realm::running());
    for function in [rsi::VERSION, psci::SYSTEM_OFF, realm::SEALING_KEY, rmi::VERSION, host::SKILL]
    {
        assert_eq!(pal.obey(Routine::Call, &[function.into()])[0], Status::NOT_SUPPORTED.0);
    }
    for &function in pal::CALLS {
        assert_eq!(status(function, []), Status::NOT_SUPPORTED);
        assert_eq!(rec.call(move || status(function, [])), Status::NOT_SUPPORTED);
    }
    assert_ne!(pal.random().ok().unwrap(), pal.random().ok().unwrap());
    assert_eq!(pal.seal(WORK, 8, SealFlags::empty()).status, ERROR_NO_ROOT_OF_TRUST);
}

pub fn a_pal_reads_only_the_hosts_pages_that_its_block_allows() {
    let (mut pal, pages) = (Pal::new(), memory::pages(5));
    granules(pages, 5).zip(0..).for_each(|(page, seed)| write_pattern(page.0, seed));
    (pal.block.readable, pal.block.readable_pages) = (pages + PAGE, 3);
    let pal = pal.start();
    assert_eq!(pal.initial()[1..3], [pages.0 + PAGE, 3 * PAGE]);
    for index in [1, 3] {
        pal.read_host(WORK, pages + index * PAGE).ok().unwrap();
        assert_eq!(pal.get::<Page>(WORK), pattern(index));
    }

    Smc.granule_delegate(pages + 2 * PAGE).ok().unwrap();
    for src in [0, PAGE + 8, 2 * PAGE, 4 * PAGE].map(|offset| pages + offset) {
        assert_eq!(pal.read_host(WORK, src).status, ERROR_INPUT, "{src:?}");
    }
    for page in [Ipa(0), WORK + 8, WORK + 2 * PAGE, TRAY, Ipa(PAGE.wrapping_neg())] {
        assert_eq!(pal.read_host(page, pages + PAGE).status, ERROR_INPUT, "{page:?}");
    }
    assert_eq!(pal.get::<Page>(WORK), pattern(3));
    assert_eq!(Pal::running().read_host(WORK, patterned_page(1)).status, ERROR_INPUT);
}

/// The same pages and VMID serve each time, so one that was not given back fails the next launch.
pub fn ten_thousand_launches_leak_nothing() {
    let mut pal = Pal::new();
    for launch in 0..10_000 {
        pal = pal.start();
        match launch % 3 {
            0 => pal.end(launch),
            1 => Smc.skill(pal.base).ok().unwrap(),
            _ => assert_eq!(pal.attempt(Routine::Undefined, &[]).0, Event::Faulted),
        }
        Smc.sepcr_free(pal.sepcr).ok().unwrap();
    }
    pal.assert_gone();
    assert_eq!(Smc.granule_delegate_range(pal.base, pal.block.pages).ok(), Ok(pal.block.pages));
    (0..SEPCRS).for_each(|_| drop(Pal::running()));
}
