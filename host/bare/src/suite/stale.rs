//! Our QEMU keeps translations over a world switch, and forgets them by physical address. Each test
//! warms a translation, changes what it stands for, and uses it again, as data and as code.

use core::arch::asm;
use core::sync::atomic::{AtomicU64, Ordering::SeqCst};

use redoubt_abi::rmi::{Client, DataFlags};
use redoubt_abi::ultra::host::Client as _;
use redoubt_abi::{Ipa, Pa};

use crate::arch::{Smc, wait_until};
use crate::check::{assert_missing_page, vm};
use crate::cpus::Cpus;
use crate::fault::{Access, EXPECTED, Fault, load, store};
use crate::memory::{BLOCK, GIB, PAGE, granules, page_with, pages, read64, write64};
use crate::platform;
use crate::realm::{FREE, Realm};

/// More than QEMU keeps TLBs for.
const MANY: usize = 6;
const PROTECTION_FAULT: u64 = 0x28;

/// Where each [`Tables`] map a page of their own.
const WINDOW: u64 = 3 * GIB;
const TABLE: u64 = 0b11;
/// Blocks of write-back memory that allow everything. That of stage 1 belongs to one ASID.
const STAGE_1: u64 = 1 << 11 | 1 << 10 | 1;
const STAGE_2: u64 = 1 << 10 | 0b11 << 6 | 0b1111 << 2 | 1;

const ACCESSES: [Access; 3] = [load, |address| store(address + 16, 0).map(|()| 0), jump];

/// Calls the code at `address`. After a `BLR`, QEMU would ask the TLB if the page is guarded, and
/// so hide a stale entry of its jump cache.
fn jump(address: u64) -> Result<u64, Fault> {
    attempt!("adr x30, 3f\n ret x1\n 3:", 0, address)
}

/// Writes code that returns `number`, and then the number.
fn write_number(address: u64, number: u64) {
    const MOV_X0_AND_RET: u64 = 0xd65f_03c0_d280_0000;
    write64(address, MOV_X0_AND_RET | number << 5);
    write64(address + 8, number);
    // SAFETY: these change no memory.
    unsafe { asm!("dc cvau, {0}", "dsb ish", "ic ivau, {0}", "dsb ish", "isb", in(reg) address) };
}

fn numbered_page(number: u64) -> Pa {
    let page = pages(1);
    write_number(page.0, number);
    page
}

/// A page's number, as its code and as its data have it.
fn number_at(address: u64) -> [u64; 2] {
    [jump(address).unwrap(), read64(address + 8)]
}

fn in_vm<R>(work: impl FnMut() -> R) -> R {
    vm::run(work).unwrap()
}

fn delegate(page: Pa) {
    Smc.granule_delegate(page).ok().unwrap();
}

/// Tables for either stage, which map the program where it is, and one page at [`WINDOW`].
struct Tables([Pa; 3]);

impl Tables {
    fn new(attributes: u64, page: Pa) -> Self {
        let level_3 = page_with(&(page.0 | attributes | TABLE));
        let level_2 = page_with(&(level_3.0 | TABLE));
        Self([page_with(&[0, GIB | attributes, 0, level_2.0 | TABLE]), level_2, level_3])
    }

    fn use_as_stage_2(&self, vmid: usize) {
        vm::translate_with(self.0[0].0, vmid as u16);
    }

    fn use_as_stage_1(&self, asid: usize) {
        msr!("ttbr0_el1", (asid as u64) << 48 | self.0[0].0);
    }
}

/// Turns the VM's stage 1 on, with 32-bit addresses, over a stage 2 of blocks.
fn turn_stage_1_on() {
    const STAGE_1_OFF: u64 = 1 << 12;
    vm::translate_identically(0);
    msr!("hcr_el2", mrs!("hcr_el2") & !STAGE_1_OFF);
    msr!("mair_el1", 0xff);
    msr!("tcr_el1", 0b101 << 32 | 1 << 23 | 32);
    msr!("sctlr_el1", mrs!("sctlr_el1") | 1);
}

/// Back and forth between two, and then through all.
fn turns() -> impl Iterator<Item = usize> {
    [0, 1, 0, 1].into_iter().chain(0..MANY).chain(0..MANY).chain((0..MANY).rev())
}

pub fn a_vm_and_a_realm_that_differ_only_in_their_world_see_their_own_pages() {
    /// `HCR_EL2`: AArch64, and stage 2 with forced write-back.
    const AS_FOR_A_REALM: u64 = 1 << 46 | 1 << 31 | 1;
    let (mut realm, page) = (Realm::new(), numbered_page(1));
    realm.add_data(Ipa(page.0), numbered_page(2), DataFlags::empty());
    let mut rec = realm.boot();
    vm::translate_identically(realm.params.vmid);
    msr!("hcr_el2", AS_FOR_A_REALM);
    msr!("sctlr_el1", rec.call(|| mrs!("sctlr_el1")));
    msr!("tcr_el1", rec.call(|| mrs!("tcr_el1")));
    for _ in 0..3 {
        assert_eq!(in_vm(|| number_at(page.0)), [1; 2]);
        assert_eq!(rec.call(move || number_at(page.0)), [2; 2]);
    }
}

pub fn a_host_that_translates_like_the_rmm_does_not_get_the_rmms_entries() {
    /// The RMM's values. With them, what can be written cannot be run.
    const TCR: u64 = 0x8082_3519;
    const SCTLR: u64 = 0x30cd_183d;
    const READ_ONLY_BLOCK: u64 = 1 << 10 | 0b11 << 6 | 1;
    msr!("mair_el2", 0xff);
    msr!("tcr_el2", TCR);
    msr!("ttbr0_el2", page_with(&[0, GIB | READ_ONLY_BLOCK]).0);
    let off = mrs!("sctlr_el2");
    let fault_code_at = |address: u64| {
        let esr: u64;
        // SAFETY: nothing is written while the MMU is on. The vectors change only these registers.
        unsafe {
            asm!(
                "adr x16, 2f", "msr sctlr_el2, {on}", "isb", "ldr xzr, [{address}]", "mov x17, #0",
                "2: msr sctlr_el2, {off}", "isb",
                on = in(reg) SCTLR, off = in(reg) off, address = in(reg) address,
                inout("x17") EXPECTED => esr,
                out("x13") _, out("x14") _, out("x15") _, out("x16") _,
            );
        }
        esr & 0x3f
    };
    let rmm = platform::reserved().swap_remove(0).start;
    assert_eq!(fault_code_at(pages(1).0), 0);
    Realm::running();
    for page in granules(Pa(rmm), 64) {
        assert_eq!(fault_code_at(page.0), PROTECTION_FAULT, "{page:?}");
    }
}

pub fn realms_that_take_turns_see_their_own_pages() {
    let mut recs: [_; MANY] = core::array::from_fn(|index| {
        let mut realm = Realm::new();
        realm.add_data(FREE, numbered_page(index as u64), DataFlags::empty());
        realm.boot()
    });
    for index in turns() {
        assert_eq!(recs[index].call(|| number_at(FREE.0)), [index as u64; 2]);
    }
}

pub fn vms_that_take_turns_see_their_own_pages() {
    let vms: [_; MANY] = core::array::from_fn(|n| Tables::new(STAGE_2, numbered_page(n as u64)));
    for index in turns() {
        vms[index].use_as_stage_2(index);
        assert_eq!(in_vm(|| number_at(WINDOW)), [index as u64; 2]);
    }
}

pub fn address_spaces_that_take_turns_see_their_own_pages() {
    let all: [_; MANY] = core::array::from_fn(|n| Tables::new(STAGE_1, numbered_page(n as u64)));
    turn_stage_1_on();
    for index in turns() {
        all[index].use_as_stage_1(index);
        assert_eq!(in_vm(|| number_at(WINDOW)), [index as u64; 2], "switched by the host");
    }
    for index in turns() {
        let switch_and_look = || (all[index].use_as_stage_1(index), number_at(WINDOW)).1;
        assert_eq!(in_vm(switch_and_look), [index as u64; 2], "switched by the VM");
    }
}

pub fn the_host_translates_a_vms_address_through_that_vms_stage_2() {
    turn_stage_1_on();
    msr!("ttbr0_el1", WINDOW);
    let outputs = [GIB, 2 * GIB];
    let vms = outputs.map(|output| Tables::new(STAGE_2, page_with(&(output | STAGE_1))));
    let hcr = mrs!("hcr_el2");
    for index in [0, 1, 0] {
        vms[index].use_as_stage_2(index + 1);
        msr!("hcr_el2", hcr);
        attempt!("at s1e1r, x0").unwrap();
        assert_eq!(mrs!("par_el1") & 0xffff_ffff_f001, outputs[index]);
    }
}

pub fn each_invalidation_reaches_an_address_space_whether_or_not_it_is_in_use() {
    const ASID: u64 = 1 << 48;
    const OF_4_KIB_PAGES: u64 = 1 << 46;
    let invalidations: [Access; _] = [
        |page| attempt!("tlbi vae1, x0\n dsb ish", ASID | page, 0),
        |page| attempt!("tlbi vaale1is, x0\n dsb ish", page, 0),
        // RVAE1, from the page before.
        |page| attempt!("sys #0, c8, c6, #1, x0\n dsb ish", ASID | OF_4_KIB_PAGES | (page - 1), 0),
        |_| attempt!("tlbi aside1is, x0\n dsb ish", ASID, 0),
        |_| attempt!("tlbi vmalle1\n dsb ish"),
    ];
    let blocks = [pages(512), pages(512)];
    write_number(blocks[0].0, 0);
    write_number(blocks[1].0, 1);
    let [used, other] = [(); 2].map(|()| Tables::new(STAGE_1, blocks[0]));
    turn_stage_1_on();
    // Any address in a block stands for all of it.
    for (table, kind, named) in [(used.0[2], TABLE, WINDOW), (used.0[1], 0, WINDOW + BLOCK / 2)] {
        let map = |number: usize| write64(table.0, blocks[number].0 | STAGE_1 | kind);
        for (index, in_use) in (0..invalidations.len()).flat_map(|n| [(n, true), (n, false)]) {
            map(0);
            attempt!("tlbi vmalle1\n dsb ish").unwrap();
            used.use_as_stage_1(1);
            let seen = in_vm(|| {
                let before = number_at(WINDOW);
                if !in_use {
                    other.use_as_stage_1(2);
                }
                map(1);
                invalidations[index](named / PAGE).unwrap();
                used.use_as_stage_1(1);
                [before, number_at(WINDOW)]
            });
            assert_eq!(
                seen,
                [[0; 2], [1; 2]],
                "invalidation {index} of {named:#x}, in use: {in_use}"
            );
        }
    }
}

pub fn a_page_that_is_destroyed_while_a_vm_has_the_cpu_is_gone() {
    let mut realm = Realm::new();
    realm.add_data(FREE, numbered_page(1), DataFlags::empty());
    let mut rec = realm.boot();
    assert_eq!(rec.call(|| number_at(FREE.0)), [1; 2]);
    in_vm(|| ());
    Smc.data_destroy(realm.rd, FREE).ok().unwrap();
    assert_missing_page(&rec.until_exit(|| read64(FREE.0)).1, FREE);
}

pub fn code_changes_through_a_mapping_that_was_not_in_use_when_it_first_ran() {
    let page = pages(1);
    for number in 1..4 {
        vm::translate_identically(1);
        in_vm(|| write_number(page.0, number));
        vm::translate_identically(2);
        assert_eq!(in_vm(|| number_at(page.0)), [number; 2]);
    }
}

/// Checks that delegation ends each kind of access, made by way of `from`, after `meanwhile`.
#[track_caller]
fn assert_delegation_ends(from: fn(Access, u64) -> Result<u64, Fault>, meanwhile: impl Fn(Pa)) {
    for access in ACCESSES {
        let page = numbered_page(1);
        // Twice, as the first round must not leave the page looking unused.
        for _ in 0..2 {
            from(access, page.0).unwrap();
            meanwhile(page);
            delegate(page);
            assert_eq!(from(access, page.0).map_err(Fault::code), Err(PROTECTION_FAULT));
            Smc.granule_undelegate(page).ok().unwrap();
            write_number(page.0, 1);
        }
    }
}

pub fn delegation_ends_the_hosts_access() {
    assert_delegation_ends(|access, address| access(address), |_| ());
}

pub fn delegation_ends_the_access_of_a_vm_with_blocks_whether_or_not_it_ran_last() {
    let from_vm = |access: Access, address| {
        vm::translate_identically(1);
        vm::run(|| access(address)).flatten()
    };
    assert_delegation_ends(from_vm, |_| ());
    assert_delegation_ends(from_vm, |_| (vm::translate_identically(2), in_vm(|| ())).1);
}

pub fn delegation_ends_an_access_however_many_others_came_after_it() {
    /// Pages this far apart compete for one entry of QEMU's TLB.
    const STRIDE: u64 = 8192 * PAGE;
    let touch = |start: Pa, step, count| (1..=count).for_each(|n| _ = read64(start.0 + n * step));
    let directly = |access: Access, address| access(address);
    assert_delegation_ends(directly, |page| touch(page, STRIDE, 1));
    assert_delegation_ends(directly, |page| touch(page, STRIDE, 12));
    assert_delegation_ends(directly, |page| touch(page, PAGE, 300));
    assert_delegation_ends(directly, |page| touch(page, PAGE, 3000));
}

pub fn delegation_ends_the_walks_through_a_table() {
    const PROTECTION_FAULT_AT_LEVEL_3: u64 = 0b10_0111;
    let tables = Tables::new(STAGE_2, pages(1));
    write64(tables.0[2].0 + 8, read64(tables.0[2].0));
    tables.use_as_stage_2(1);
    in_vm(|| read64(WINDOW));
    delegate(tables.0[2]);
    let outcome = vm::run(|| load(WINDOW + PAGE)).flatten();
    assert_eq!(outcome.map_err(Fault::code), Err(PROTECTION_FAULT_AT_LEVEL_3));
}

pub fn delegating_a_range_ends_the_access_to_each_of_its_granules() {
    for count in [2, 16, 17, 512] {
        let base = pages(count);
        granules(base, count).for_each(|page| _ = read64(page.0));
        assert_eq!(Smc.granule_delegate_range(base, count).ok(), Ok(count));
        for page in granules(base, count) {
            assert_eq!(load(page.0).map_err(Fault::code), Err(PROTECTION_FAULT), "{page:?}");
        }
    }
}

pub fn delegation_ends_the_access_of_another_cpu(cpus: Cpus<2>) {
    for access in ACCESSES {
        let (page, step) = (numbered_page(1), AtomicU64::new(0));
        let take = || {
            wait_until(|| step.load(SeqCst) == 1);
            delegate(page);
            step.store(2, SeqCst);
        };
        let use_twice = || {
            access(page.0).unwrap();
            step.store(1, SeqCst);
            wait_until(|| step.load(SeqCst) == 2);
            assert_eq!(access(page.0).map_err(Fault::code), Err(PROTECTION_FAULT));
        };
        cpus.both(take, use_twice);
    }
}

pub fn a_first_access_that_races_with_delegation_does_not_outlast_it(cpus: Cpus<2>) {
    const COUNT: u64 = 4096;
    let (base, delegated) = (pages(COUNT), AtomicU64::new(0));
    let take_each = || {
        for page in granules(base, COUNT) {
            delegate(page);
            delegated.fetch_add(1, SeqCst);
        }
    };
    let chase = || {
        while let next @ ..COUNT = delegated.load(SeqCst) {
            // The pause moves this first access across the other CPU's call.
            (0..next % 64 * 8).for_each(|_| _ = delegated.load(SeqCst));
            _ = load(base.0 + next * PAGE);
            wait_until(|| delegated.load(SeqCst) > next);
            assert!(load(base.0 + next * PAGE).is_err(), "granule {next} is still open");
        }
    };
    cpus.both(take_each, chase);
}
