//! Which memory a PAL may be given, what it then reaches, and what it leaves.

use redoubt_abi::Pa;
use redoubt_abi::pal::{self, ControlBlock, Event, Header, IMAGE_BASE, SEPCRS, WINDOW_BASE};
use redoubt_abi::rmi::{Client as _, ERROR_INPUT};
use redoubt_abi::ultra::host::{Client as _, Handler};
use redoubt_hal::granule::Bytes;
use redoubt_hal::vcpu::Trap;
use zerocopy::transmute;

use crate::harness::{Host, PAGE, condition, granule, state};
use crate::loaded_pal::{HEADER, LoadedPal, VMID, WORK_PAGE, block, file};

/// The condition of a launch. A PAL that starts is ended again.
fn try_launch(host: &Host, base: Pa, block: &ControlBlock) -> &'static str {
    let pal = LoadedPal::at(host, base, block, &file(&HEADER, 0));
    condition(host.rmm().slaunch(base).inspect(|_| pal.end()))
}

#[test]
fn a_control_block_is_taken_up_to_each_of_its_limits() {
    const END: u64 = 1 << 48;
    let (host, base) = (Host::new(), granule(600));
    let window = |window, window_pages| ControlBlock { window, window_pages, ..block() };
    let readable = |readable, readable_pages| ControlBlock { readable, readable_pages, ..block() };
    for (block, expected) in [
        (block(), "success"),
        (ControlBlock { magic: [0; 8], ..block() }, "block_magic"),
        (ControlBlock { format: 2, ..block() }, "block_format"),
        (ControlBlock { reserved: 1, ..block() }, "block_format"),
        (ControlBlock { pages: 5, ..block() }, "pages_bound"),
        (ControlBlock { pages: 6, ..block() }, "pages_count"),
        (ControlBlock { pages: 1024 - 600, ..block() }, "pages_count"),
        (ControlBlock { pages: 1024 - 599, ..block() }, "pages_bound"),
        (window(granule(0), 512), "success"),
        (window(granule(0), 513), "window_bound"),
        (window(granule(0), 599), "window_bound"),
        (window(granule(0) + 8, 1), "window_bound"),
        (window(Pa(END - PAGE), 1), "success"),
        (window(Pa(END - PAGE), 2), "window_bound"),
        (window(granule(597), 3), "success"),
        (window(granule(597), 4), "window_alias"),
        (window(granule(607), 3), "window_alias"),
        (window(granule(608), 3), "success"),
        (readable(Pa(0), END / PAGE), "success"),
        (readable(Pa(PAGE), u64::MAX), "readable_bound"),
    ] {
        assert_eq!(try_launch(&host, base, &block), expected, "{block:x?}");
    }
}

#[test]
fn a_launch_that_cannot_have_all_of_its_pages_keeps_nothing() {
    let (host, last) = (Host::new(), granule(block().pages - 1));
    let refuse = || {
        // More often than there are sePCRs to lose.
        (0..=SEPCRS)
            .for_each(|_| assert_eq!(try_launch(&host, granule(0), &block()), "pages_state"));
        (0..block().pages - 1).for_each(|index| assert!(host.write(granule(index), &0)));
    };
    host.granule_delegate(last).ok().unwrap();
    refuse();
    host.granule_undelegate(last).ok().unwrap();

    // As for the monitor's own memory: the granule is not delegated, and yet not the host's.
    let lock = || host.cpu.lock_range(last, 1, state::UNDELEGATED).unwrap();
    host.cpu.claim(&lock());
    refuse();
    host.cpu.release(&lock());
    assert_eq!(try_launch(&host, granule(0), &block()), "success");
}

#[test]
fn a_pal_shares_its_vmid_with_nobody() {
    let host = Host::new();
    let first = LoadedPal::new(&host, 0);
    first.run();
    assert_eq!(try_launch(&host, granule(100), &block()), "vmid_valid");
    assert_eq!(
        try_launch(&host, granule(100), &ControlBlock { vmid: VMID + 1, ..block() }),
        "success"
    );
    first.end();
    assert_eq!(try_launch(&host, granule(100), &block()), "success");
}

#[test]
fn a_pals_tables_map_its_stack_its_image_and_its_window_and_nothing_else() {
    const PRIVATE: u64 = 0x7db;
    const SHARED: u64 = 0b11 << 54 | PRIVATE;
    const NO_SHARED_PAGE: u64 = 8;
    let (host, header) = (Host::new(), Header { work_pages: 2, stack_pages: 3, ..HEADER });
    let (window, readable) = (granule(100), granule(200));
    let block = ControlBlock {
        window,
        window_pages: 2,
        readable,
        readable_pages: 3,
        ..ControlBlock::new(&header, VMID)
    };
    host.script(move |pal| {
        assert_eq!(pal.context.x[..4], [2 * PAGE, readable.0, 3 * PAGE, 0]);
        assert_eq!(pal.context.pc, IMAGE_BASE.0 + 32);
        Trap::Irq
    });
    LoadedPal::at(&host, granule(0), &block, &file(&header, 0)).run();
    let table =
        |index| -> [u64; 512] { host.inside(granule(index), state::RTT, |it| transmute!(*it)) };

    let (mut root, mut own, mut shared) = ([0; 512], [0; 512], [NO_SHARED_PAGE; 512]);
    root[256..].fill(NO_SHARED_PAGE);
    (root[0], root[256]) = (granule(3).0 | 0b11, granule(4).0 | 0b11);
    own[253..259].copy_from_slice(&[8, 9, 10, 5, 6, 7].map(|index| granule(index).0 | PRIVATE));
    shared[..2].copy_from_slice(&[100, 101].map(|index| granule(index).0 | SHARED));
    assert_eq!([2, 3, 4].map(table), [root, own, shared]);
}

#[test]
fn a_pal_starts_with_its_file_and_zeros_and_leaves_only_zeros() {
    let (host, pages) = (Host::new(), (0..block().pages).map(granule));
    pages.clone().for_each(|pa| assert!(host.write(pa, &[0xaa_u8; 4096])));
    let pal = LoadedPal::new(&host, 7);
    pal.work(|bytes| assert_eq!(std::mem::replace(bytes, [0x5e; _]), [0; _]));
    let image = host.inside(pal.granule(IMAGE_BASE), state::DATA, |bytes| *bytes);
    assert_eq!(image.split_at(40), (&file(&HEADER, 7)[..], &[0; 4056][..]));
    assert!(pages.clone().all(|pa| !host.write(pa, &0)));

    host.skill(pal.base).ok().unwrap();
    assert!(pages.clone().all(|pa| host.read::<Bytes>(pa) == [0; _]));
}

#[test]
fn a_pal_reads_only_the_hosts_pages_that_its_block_allows_and_only_into_its_own() {
    let host = Host::new();
    let block = ControlBlock { readable: granule(100), readable_pages: 3, ..block() };
    let pal = LoadedPal::at(&host, granule(0), &block, &file(&HEADER, 0));
    (99..105).for_each(|index| assert!(host.write(granule(index), &index)));
    host.granule_delegate(granule(101)).ok().unwrap();
    let read = |page, index| {
        pal.call(pal::READ_HOST, &[page, granule(index).0]).map(|_| pal.work(|bytes| bytes[0]))
    };
    let refused = Err(ERROR_INPUT);
    let found = [99, 100, 101, 102, 103, 104].map(|index| read(WORK_PAGE.0, index));
    assert_eq!(found, [refused, Ok(100), refused, Ok(102), refused, refused]);
    for page in [WORK_PAGE.0 + 8, WORK_PAGE.0 + PAGE, WINDOW_BASE.0] {
        assert_eq!(read(page, 100), refused);
    }
}

#[test]
fn a_pal_has_simd_and_is_killed_at_any_other_trap() {
    let host = Host::new();
    for (traps, expected) in [
        (&[0x07][..], (Event::Interrupted, 0)),
        (&[0x07, 0x07], (Event::Faulted, 0x07)),
        (&[0x24], (Event::Faulted, 0x24)),
    ] {
        let pal = LoadedPal::new(&host, 0);
        traps.iter().for_each(|&class| host.script(move |_| Trap::Sync(class << 26)));
        let (event, code, _) = pal.run();
        assert_eq!((event, code), expected);
        assert_eq!(host.skill(pal.base).ok().is_ok(), event == Event::Interrupted);
    }
}
