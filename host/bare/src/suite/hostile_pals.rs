//! The host against a PAL.

use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::SeqCst};

use redoubt_abi::call::Status;
use redoubt_abi::pal::quote::{self, KILLED, Quote};
use redoubt_abi::pal::{ControlBlock, ERROR_CONTROL_BLOCK, ERROR_PAL_FILE, ERROR_RUNNING};
use redoubt_abi::pal::{ERROR_SEPCR_STATE, ERROR_VMID_TAKEN, Event, Header, IMAGE_BASE};
use redoubt_abi::rmi::{Client as _, ERROR_INPUT};
use redoubt_abi::ultra::host::{Client as _, SLAUNCH};
use redoubt_abi::{Ipa, Pa};

use crate::arch::{Gprs, Smc};
use crate::check::registers::{EL1, set_simd, simd, simd_pattern};
use crate::check::{OK, assert_out_of_reach, is_signed, noise, pattern, patterned_page};
use crate::cpus::Cpus;
use crate::devices::fw_cfg;
use crate::memory::{self, BLOCK, PAGE, Page, delegated, page_with, read, read32, write};
use crate::pal::{IDLE, NONCE, Pal, Routine, TRAY, WORK};
use crate::realm::{self, FREE, Realm};

/// Has the host `attack` a PAL that is suspended, and again while it runs.
fn suspended_and_running(cpus: &Cpus<2>, pal: &Pal, attack: impl Fn() + Sync) {
    attack();
    pal.during(cpus, &attack);
}

fn is_genuine(quote: &Quote) -> bool {
    is_signed(&quote.evidence, &quote.statement.digest(), &quote.signature)
}

pub fn no_cpu_of_the_hosts_reaches_a_pal_that_is_suspended_or_running(cpus: Cpus<2>) {
    let pal = Pal::running();
    pal.put::<Page>(WORK, &pattern(1));
    suspended_and_running(&cpus, &pal, || pal.pages().for_each(assert_out_of_reach));
    assert_eq!(pal.get::<Page>(WORK), pattern(1));

    // The control: the same accesses succeed once the PAL has ended.
    pal.end(0);
    pal.assert_gone();
}

pub fn no_device_reaches_a_pal_that_is_suspended_or_running(cpus: Cpus<2>) {
    let (pal, target) = (Pal::running(), patterned_page(1));
    // A device that could read this request would write to the target.
    let request: Page = read(fw_cfg::request(target.0, 4).0);
    pal.put(WORK, &request);
    let is_read_by_dma = |page| {
        fw_cfg::submit(page);
        read32(target.0) == fw_cfg::SIGNATURE
    };
    suspended_and_running(&cpus, &pal, || {
        assert!(!is_read_by_dma(pal.work_page()));
        assert!(!pal.pages().any(|page| fw_cfg::fill(page.0, PAGE)));
    });
    assert_eq!(pal.get::<Page>(WORK), request);

    // The control: the window has the same request now.
    let tray = pal.block.window + PAGE;
    assert!(is_read_by_dma(tray) && fw_cfg::fill(tray.0, PAGE));
}

pub fn no_command_takes_a_pals_granules(cpus: Cpus<2>) {
    let (pal, realm, run) = (Pal::running(), Realm::new(), memory::pages(1));
    realm.add_tables(FREE, 3);
    suspended_and_running(&cpus, &pal, || {
        for page in pal.pages() {
            let statuses = [
                Smc.granule_delegate(page).status,
                Smc.granule_undelegate(page).status,
                Smc.data_create_unknown(realm.rd, page, FREE).status,
                Smc.rtt_read_entry(page, Ipa(0), 3).status,
                Smc.realm_destroy(page).status,
                Smc.rec_enter(page, run).status,
                Smc.rec_destroy(page).status,
            ];
            assert_eq!(statuses, [ERROR_INPUT; 7], "{page:?}");
        }
        for page in pal.pages().skip(1) {
            assert_eq!([Smc.slaunch(page).status, Smc.skill(page).status], [ERROR_INPUT; 2]);
        }
    });
    assert_eq!(Smc.data_create_unknown(realm.rd, delegated(1), FREE).status, OK);
    pal.end(0);
}

pub fn another_pal_does_not_read_a_pal_through_its_window() {
    let peek = |page: Pa| {
        // The mailbox is the host's page before it.
        let mut spy = Pal::new();
        spy.block.window = Pa(page.0 - PAGE);
        spy.start().attempt(Routine::Copy, &[WORK.0, TRAY.0, 8]).0
    };
    assert_eq!(peek(memory::pages(2) + PAGE), Event::Yielded);
    let mut victim = Pal::new();
    victim.base = memory::pages(16) + PAGE;
    let victim = victim.start();
    assert_eq!(peek(victim.base), Event::Faulted);
    victim.end(0);
}

pub fn no_register_crosses_between_a_pal_and_the_host() {
    const SECRET: u64 = 0x5ec2_e75e_c2e7;
    let (pal, other) = (Pal::running(), Pal::running());
    let system: Vec<u64> =
        EL1.iter().zip(0..).map(|(it, index)| it.fill(noise(1, index)).unwrap()).collect();
    set_simd(&simd_pattern(2));
    let mut before: Gprs = pattern(3);
    before[..2].copy_from_slice(&[SLAUNCH.into(), pal.base.0]);

    pal.order(Routine::Keep, &[SECRET], 1);
    let after = with_gprs!("smc #0", before);
    assert_eq!(after[..4], [OK.0, Event::Yielded as u64, IDLE, pal.sepcr]);
    assert_eq!(after[4..], before[4..]);
    assert_eq!(simd(), simd_pattern(2));
    assert!(EL1.iter().map(|it| (it.read)().unwrap()).eq(system));
    assert_eq!(other.obey(Routine::Recall, &[])[..4], [0; 4]);
    assert_eq!(pal.obey(Routine::Recall, &[])[..4], [SECRET; 4]);
}

pub fn a_running_pal_is_neither_resumed_again_nor_killed(cpus: Cpus<2>) {
    let pal = Pal::running();
    pal.during(&cpus, || {
        assert_eq!([Smc.slaunch(pal.base).status, Smc.skill(pal.base).status], [ERROR_RUNNING; 2]);
    });
    pal.obey(Routine::Recall, &[]);
    pal.discard();
    assert_eq!(Smc.slaunch(pal.base).status, ERROR_CONTROL_BLOCK, "it has ended");
}

pub fn cpus_that_race_to_launch_resume_and_kill_a_pal_lose_nothing(cpus: Cpus<4>) {
    const YIELD: u64 = redoubt_abi::pal::SYIELD as u64;
    let pal = Pal::new();
    for _ in 0..20 {
        let (sepcr, kills) = (AtomicU64::new(0), AtomicU64::new(0));
        pal.load();
        pal.order(Routine::Call, &[YIELD], u64::MAX);
        let run = |_| {
            for (.., handle) in (0..20).filter_map(|_| Smc.slaunch(pal.base).ok().ok()) {
                assert!([0, handle].contains(&sepcr.swap(handle, SeqCst)), "it was launched twice");
            }
        };
        cpus.each(run);
        cpus.each(|cpu| {
            run(cpu);
            kills.fetch_add((Smc.skill(pal.base).status == OK).into(), SeqCst);
        });
        assert_eq!(kills.into_inner(), 1);
        pal.assert_gone();
        Smc.sepcr_free(sepcr.into_inner()).ok().unwrap();
    }
}

pub fn the_host_cannot_skip_or_choose_the_measurement() {
    // The host fills the block's page with what the monitor might take for a measured PAL's record.
    let (honest, mut forged) = (Pal::running(), Pal::new());
    *forged.body.last_mut().unwrap() ^= 1;
    write(forged.base.0, &[honest.identity(); 128]);
    let forged = forged.start();
    forged.end(0);
    let statement = forged.quote().unwrap().statement;
    assert_ne!(statement.identity, honest.identity());
    assert_eq!(statement.sepcr, quote::sepcr(&forged.identity(), &[]));

    // Nor does a granule of a realm's, or a delegated one, pass for a PAL that is to be resumed.
    let (realm, rec) = Realm::running();
    let prepared = Pal::new();
    prepared.load();
    Smc.granule_delegate(prepared.base).ok().unwrap();
    for block in [prepared.base, realm.rd, rec.granule, rec.aux[0], realm.params.rtt_base] {
        assert_eq!([Smc.slaunch(block).status, Smc.skill(block).status], [ERROR_INPUT; 2]);
    }
}

pub fn a_header_that_changes_during_the_launch_is_measured_as_it_was_used(cpus: Cpus<2>) {
    let mut pal = Pal::new();
    let stack_pages = pal.base.0 + ControlBlock::FILE_OFFSET + 24;
    let (good, bad) = (u64::from(pal.header.stack_pages), u64::MAX);
    for _ in 0..30 {
        pal.load();
        let sepcr = AtomicU64::new(0);
        let launch = || {
            let mut handles = core::iter::repeat_with(|| Smc.slaunch(pal.base).results.2);
            sepcr.store(handles.find(|&handle| handle != 0).unwrap(), SeqCst);
        };
        let mut values = [bad, good].into_iter().cycle();
        let meddle = || while crate::fault::store(stack_pages, values.next().unwrap()).is_ok() {};
        cpus.both(launch, meddle);
        pal.sepcr = sepcr.into_inner();
        assert_eq!(pal.get::<Header>(IMAGE_BASE), pal.header);
        pal.discard();
    }
}

pub fn a_pal_has_no_quote_before_its_end_and_no_good_one_if_it_is_killed(cpus: Cpus<2>) {
    let (pal, input) = (Pal::running(), [1; 32]);
    pal.extend_with(input);
    suspended_and_running(&cpus, &pal, || {
        assert_eq!(pal.quote().err(), Some(ERROR_SEPCR_STATE));
        assert_eq!(Smc.sepcr_free(pal.sepcr).status, ERROR_SEPCR_STATE);
    });
    Smc.skill(pal.base).ok().unwrap();
    pal.assert_gone();

    let mut quote = pal.quote().unwrap();
    assert_eq!(quote.statement.sepcr, quote::sepcr(&pal.identity(), &[input, KILLED]));
    assert!(quote.statement.killed == 1 && is_genuine(&quote));
    (quote.statement.killed, quote.statement.sepcr) = (0, quote::sepcr(&pal.identity(), &[input]));
    assert!(!is_genuine(&quote));
}

pub fn a_quote_fits_no_other_input_output_or_nonce() {
    let (pal, other, [input, output, wrong]) =
        (Pal::running(), Pal::running(), [[1; 32], [2; 32], [3; 32]]);
    pal.extend_with(input);
    other.extend_with(wrong);
    pal.extend_with(output);
    pal.end(0);
    for handle in [0, other.sepcr, pal.sepcr + 64, u64::MAX] {
        assert_eq!(Smc.sepcr_quote(handle, memory::pages(1), NONCE).status, ERROR_SEPCR_STATE);
    }

    let mut quote = pal.quote().unwrap();
    for (digests, fits) in
        [([wrong, output], false), ([input, wrong], false), ([input, output], true)]
    {
        quote.statement.sepcr = quote::sepcr(&pal.identity(), &digests);
        assert_eq!(is_genuine(&quote), fits);
    }
    quote.statement.nonce[0] ^= 1;
    assert!(!is_genuine(&quote));
}

pub fn a_malformed_control_block_or_file_is_refused_and_changes_nothing() {
    const BLOCKS: Status = ERROR_CONTROL_BLOCK;
    type Spoiler = fn(&mut Pal);
    let rows: &[(&str, Spoiler, Status)] = &[
        ("block_magic", |pal| pal.block.magic[7] ^= 1, BLOCKS),
        ("block_format", |pal| pal.block.format = 2, BLOCKS),
        ("block_format", |pal| pal.block.reserved = 1, BLOCKS),
        ("pages_bound", |pal| pal.block.pages = 0, BLOCKS),
        ("pages_bound", |pal| pal.block.pages = u64::MAX, BLOCKS),
        ("pages_count", |pal| pal.block.pages -= 1, BLOCKS),
        ("pages_count", |pal| pal.block.pages += 1, BLOCKS),
        ("window_bound", |pal| pal.block.window_pages = 513, BLOCKS),
        ("window_bound", |pal| pal.block.window.0 += 8, BLOCKS),
        ("window_bound", |pal| pal.block.window = Pa((1 << 48) - PAGE), BLOCKS),
        ("window_bound", |pal| pal.block.window = Pa(PAGE.wrapping_neg()), BLOCKS),
        ("window_alias", |pal| pal.block.window = pal.work_page(), BLOCKS),
        ("readable_bound", |pal| pal.block.readable = Pa(8), BLOCKS),
        ("readable_bound", |pal| pal.block.readable_pages = u64::MAX, BLOCKS),
        ("file_magic", |pal| pal.header.magic[0] ^= 1, ERROR_PAL_FILE),
        ("file_format", |pal| pal.header.format = 0, ERROR_PAL_FILE),
        ("file_format", |pal| pal.header.reserved = 1, ERROR_PAL_FILE),
        ("file_size", |pal| pal.header.size = u32::MAX, ERROR_PAL_FILE),
        ("file_entry", |pal| pal.header.size = 0, ERROR_PAL_FILE),
        ("file_entry", |pal| pal.header.entry = 0, ERROR_PAL_FILE),
        ("file_entry", |pal| pal.header.entry += 2, ERROR_PAL_FILE),
        ("file_entry", |pal| pal.header.entry = pal.header.size, ERROR_PAL_FILE),
        ("file_work_pages", |pal| pal.header.work_pages = u32::MAX, ERROR_PAL_FILE),
        ("file_stack_pages", |pal| pal.header.stack_pages = 129, ERROR_PAL_FILE),
    ];
    let mut pal = Pal::new();
    let (good, pages): (_, Vec<Pa>) = ((pal.block, pal.header), pal.pages().collect());
    let content = || pages.iter().map(|page| read(page.0)).collect::<Vec<Page>>();
    for &(condition, spoil, expected) in rows {
        spoil(&mut pal);
        pal.load();
        let (before, reply) = (content(), Smc.slaunch(pal.base));
        assert_eq!((reply.status, reply.results), (expected, (0, 0, 0)), "{condition}");
        assert!(content() == before, "{condition}");
        (pal.block, pal.header) = good;
    }
    for block in [pal.base + 8, Pa(0), Pa(PAGE.wrapping_neg())] {
        assert_eq!(Smc.slaunch(block).status, ERROR_INPUT);
    }
    pal.start().end(0);
}

pub fn a_pal_gets_no_page_and_no_vmid_that_is_in_use() {
    let mut pal = Pal::new();
    // More often than there are sePCRs, so that none may stay behind.
    for page in pal.pages().skip(1).collect::<Vec<_>>().repeat(10) {
        pal.load();
        Smc.granule_delegate(page).ok().unwrap();
        assert_eq!(Smc.slaunch(pal.base).status, ERROR_CONTROL_BLOCK, "{page:?}");
        Smc.granule_undelegate(page).ok().unwrap();
    }
    let base = core::mem::replace(&mut pal.base, memory::pages(1024) + (BLOCK - 8 * PAGE));
    pal.load();
    assert_eq!(Smc.slaunch(pal.base).status, ERROR_CONTROL_BLOCK, "it crosses 2 MiB");

    let (vmid, mut params) = (pal.block.vmid, realm::params());
    pal.base = base;
    for taken in [Realm::new().params.vmid, Pal::running().block.vmid] {
        pal.block.vmid = taken;
        pal.load();
        assert_eq!(Smc.slaunch(pal.base).status, ERROR_VMID_TAKEN);
    }
    (pal.block.vmid, params.vmid) = (vmid, vmid);
    let (pal, rd, params) = (pal.start(), delegated(1), page_with(&params));
    assert_eq!(Smc.realm_create(rd, params).status, ERROR_INPUT);
    pal.end(0);
    assert_eq!(Smc.realm_create(rd, params).status, OK);
}
