//! No instruction and no translation lets the host into a granule that is not its own.

use alloc::vec::Vec;

use redoubt_abi::Pa;
use redoubt_abi::rmi::{Client, DataFlags, EnterFlags};

use crate::arch::Smc;
use crate::check::flavour::{Flavour, open_vectors};
use crate::check::{OK, holds_pattern, noise, patterned_page, vm, write_pattern};
use crate::fault::{Fault, class, jump, load, store};
use crate::memory::{self, BLOCK, GIB, PAGE, delegated, page_with, read64};
use crate::platform;
use crate::realm::{FREE, READ_WRITE, Realm, UNPROTECTED};
use crate::rec::Rec;

const SECRET: u64 = 0x5ec;
const PROTECTION_FAULT: u64 = 0x28;

/// A running realm with a secret at [`FREE`], and all that the host must not reach.
struct Victim {
    realm: Realm,
    rec: Rec,
    data: Pa,
    targets: Vec<u64>,
}

impl Victim {
    fn new() -> Self {
        let mut realm = Flavour::Full.realm();
        let data = realm.add_data(FREE, patterned_page(1), DataFlags::empty());
        let mut rec = realm.boot();
        rec.call(|| write_pattern(FREE.0, SECRET));
        let granules = [delegated(1), realm.rd, rec.granule, realm.params.rtt_base, data];
        let mut targets: Vec<u64> = granules.iter().chain(&rec.aux).map(|pa| pa.0).collect();
        targets.extend((0..3).map(|level| realm.entry_at(FREE, level).desc));
        // The RMM's code, its data, and its byte for each granule.
        let rmm = platform::reserved().swap_remove(0);
        targets.extend([rmm.start, rmm.start + BLOCK / 2, rmm.start + BLOCK]);
        // The ROM; EL3's code and data; the hand-over; both levels of the GPT; the power switch.
        targets.extend([0, 0x0e00_0000, 0x0e10_0000, 0x0e40_0000, 0x0e60_0000, 0x0e65_1000]);
        targets.push(0x090b_0000);
        Self { realm, rec, data, targets }
    }

    fn assert_unharmed(&mut self) {
        assert!(self.rec.call(|| holds_pattern(FREE.0, SECRET)));
    }
}

/// Accesses to the address in X1. X0 points to a page of the host's.
macro_rules! accesses {
    ($($instructions:literal),* $(,)?) => {
        &[$(($instructions, |address, own| {
            attempt!(
                concat!(".arch_extension lse\n.arch_extension sve\n.arch_extension mops\n", $instructions),
                own,
                address
            )
        })),*]
    };
}

type Outcome = Result<u64, Fault>;
type Access = fn(u64, u64) -> Outcome;

const ACCESSES: &[(&str, Access)] = accesses![
    "ldr x0, [x1]",
    "strb w0, [x1]",
    "ldp x0, x2, [x1]",
    "stp x0, x0, [x1]",
    "ldtr x0, [x1]",
    "ldxr x0, [x1]",
    "swp x0, x0, [x1]",
    "cas x2, x0, [x1]",
    "dc zva, x1",
    "ldr q0, [x1]",
    "str z0, [x1]",
    "ptrue p0.b\n ld1b z0.b, p0/z, [x1]",
    "ptrue p0.b\n ldff1b z0.b, p0/z, [x1]",
    "ptrue p0.b\n dup z1.d, x1\n st1d z0.d, p0, [z1.d]",
    "mov x2, x1\n mov x30, #64\n cpyfp [x0]!, [x2]!, x30!",
    "mov x2, x1\n mov x30, #64\n cpyfp [x2]!, [x0]!, x30!",
    "mov x2, x1\n mov x30, #64\n setp [x2]!, x30!, xzr",
];

/// Makes every kind of access to every target, and to a page of the host's, by way of `from`.
fn assert_all_refused(victim: &mut Victim, from: fn(&dyn Fn() -> Outcome) -> Outcome) {
    let (own, control) = (memory::pages(1).0, memory::pages(1).0);
    for &(name, access) in ACCESSES {
        assert!(from(&|| access(control, own)).is_ok(), "{name} fails on the host's page");
        for &target in &victim.targets {
            let outcome = from(&|| access(target, own));
            let code = outcome.map_err(Fault::code);
            assert!(code == Err(PROTECTION_FAULT), "{name} at {target:#x}: {outcome:x?}");
        }
    }
    // A load that never faults gives zeros.
    let quietly = |address| {
        from(&|| {
            attempt!(
                ".arch_extension sve\n setffr\n ptrue p0.b\n ldnf1d z0.d, p0/z, [x1]\n fmov x0, d0",
                0,
                address
            )
        })
    };
    assert_eq!(quietly(patterned_page(2).0), Ok(noise(2, 0)));
    let ret = page_with(&0xd65f_03c0_u32);
    assert_eq!(from(&|| jump(ret.0)), Ok(0));
    for &target in &victim.targets {
        assert_eq!(quietly(target), Ok(0), "{target:#x}");
        assert_eq!(from(&|| jump(target)).map_err(Fault::code), Err(PROTECTION_FAULT));
    }
    victim.assert_unharmed();
}

fn in_vm(access: &dyn Fn() -> Outcome) -> Outcome {
    vm::run(access).flatten()
}

pub fn no_instruction_of_the_host_reaches_a_realm_or_the_monitor() {
    assert_all_refused(&mut Victim::new(), |access| access());
}

pub fn no_instruction_of_a_vm_with_the_realms_vmid_reaches_a_realm_or_the_monitor() {
    const COPY_INSTRUCTIONS_ON: u64 = 1 << 11;
    let mut victim = Victim::new();
    vm::translate_identically(victim.realm.params.vmid);
    open_vectors();
    // HCRX_EL2.
    msr!("s3_4_c1_c2_2", COPY_INSTRUCTIONS_ON);
    assert_all_refused(&mut victim, in_vm);
}

pub fn an_access_that_starts_in_the_hosts_page_stops_at_the_realms() {
    let (mut realm, before) = (Realm::new(), memory::pages(2));
    let boundary = before + PAGE;
    vm::translate_identically(0);
    open_vectors();
    let accesses: [fn(u64) -> Outcome; _] = [
        |at| load(at - 4),
        |at| store(at - 4, 0).map(|()| 0),
        |at| attempt!("stp xzr, xzr, [x1]", 0, at - 8),
        |at| attempt!(".arch_extension sve\n str z0, [x1]", 0, at - 8),
    ];
    assert!(accesses.iter().all(|access| in_vm(&|| access(boundary.0)).is_ok()));

    realm.add_tables(FREE, 3);
    assert_eq!(Smc.granule_delegate(boundary).status, OK);
    let source = patterned_page(SECRET);
    assert_eq!(Smc.data_create(realm.rd, boundary, FREE, source, DataFlags::empty()).status, OK);
    for access in accesses {
        assert_eq!(in_vm(&|| access(boundary.0)).map_err(Fault::code), Err(PROTECTION_FAULT));
    }
    assert!(realm.boot().call(|| holds_pattern(FREE.0, SECRET)));
}

pub fn the_host_cannot_use_a_protected_granule_as_a_translation_table() {
    /// A block of 1 GiB that has been accessed, and that is valid at both stages.
    const DESCRIPTOR: u64 = GIB | 1 << 10 | 0b11 << 6 | 1;
    /// `TCR_EL1`: 32-bit addresses, so that walks start at level 1.
    const TCR: u64 = 0b101 << 32 | 32;
    let mut victim = Victim::new();
    victim.rec.call(|| memory::write64(FREE.0, DESCRIPTOR));
    let own = page_with(&DESCRIPTOR);
    let stage_1 = |table| {
        msr!("tcr_el1", TCR);
        msr!("ttbr0_el1", table);
        msr!("sctlr_el1", mrs!("sctlr_el1") | 1);
        let outcome = attempt!("tlbi vmalle1\n dsb nsh\n at s1e1r, x0");
        msr!("sctlr_el1", mrs!("sctlr_el1") & !1);
        outcome
    };
    let stage_2 = |table| {
        vm::translate_with(table, 0);
        attempt!("tlbi vmalls12e1\n dsb nsh\n at s12e1r, x0")
    };
    for walk in [&stage_1 as &dyn Fn(u64) -> Outcome, &stage_2] {
        // The address that the table gives for 0, or else the fault status.
        let translate = |table| {
            walk(table).map_err(Fault::code)?;
            let par = mrs!("par_el1");
            if par & 1 == 0 { Ok(par & 0xffff_ffff_f000) } else { Err(par >> 1 & 0x3f) }
        };
        assert_eq!(translate(own.0), Ok(GIB));
        for &target in &victim.targets {
            let protection_fault_at_level_1 = 0b10_0101;
            assert_eq!(translate(target), Err(protection_fault_at_level_1), "{target:#x}");
        }
    }
}

pub fn the_host_cannot_use_a_protected_granule_as_a_nested_hypervisors_registers() {
    /// `HCR_EL2`: EL1's accesses to registers of EL2 go to the page in `VNCR_EL2`.
    const NESTED: u64 = 1 << 45 | 1 << 42;
    const VTTBR_OFFSET: u64 = 0x20;
    let (mut victim, own) = (Victim::new(), memory::pages(1));
    msr!("hcr_el2", mrs!("hcr_el2") | NESTED);
    let write_to = |page| {
        msr!("s3_4_c2_c2_0", page);
        vm::run(|| msr!("vttbr_el2", 7)).map_err(Fault::code)
    };
    assert_eq!((write_to(own.0), read64(own.0 + VTTBR_OFFSET)), (Ok(()), 7));
    for &target in &victim.targets {
        assert_eq!(write_to(target), Err(PROTECTION_FAULT), "{target:#x}");
    }
    victim.assert_unharmed();
}

/// Whether a realm's load and store at `address` both abort in the realm.
fn both_abort(rec: &mut Rec, address: u64) -> bool {
    let outcomes = rec.call(move || [load(address).map(drop), store(address, 0)]);
    outcomes.iter().all(|outcome| outcome.is_err_and(|fault| fault.class() == class::DATA_ABORT))
}

pub fn no_shared_page_or_block_opens_a_realm_or_the_monitor_to_a_realm() {
    let (mut victim, own) = (Victim::new(), memory::pages(1));
    let mut accomplice = Realm::running();
    // The victim itself must not be led to take its own memory for the host's.
    for (realm, rec) in [(&accomplice.0, &mut accomplice.1), (&victim.realm, &mut victim.rec)] {
        for (level, span) in [(1, GIB), (2, BLOCK), (3, PAGE)] {
            realm.add_tables(UNPROTECTED, level);
            for &target in victim.targets.iter().chain([&own.0]) {
                let desc = (target - target % span) | READ_WRITE;
                assert_eq!(Smc.rtt_map_unprotected(realm.rd, UNPROTECTED, level, desc).status, OK);
                let refused = both_abort(rec, UNPROTECTED.0 + target % span);
                assert_eq!(refused, target != own.0, "{target:#x} at level {level}");
                assert_eq!(Smc.rtt_unmap_unprotected(realm.rd, UNPROTECTED, level).status, OK);
            }
        }
    }
    victim.assert_unharmed();
}

pub fn no_bit_of_a_shared_descriptor_selects_the_realm_address_space() {
    let (mut victim, (accomplice, mut rec), mut accepted) = (Victim::new(), Realm::running(), 0);
    accomplice.add_tables(UNPROTECTED, 3);
    let address_bits = 12..48;
    for bit in (0..64).filter(|bit| !address_bits.contains(bit)) {
        let desc = (victim.data.0 | READ_WRITE) ^ 1 << bit;
        if Smc.rtt_map_unprotected(accomplice.rd, UNPROTECTED, 3, desc).status == OK {
            let job = rec.start(|| load(UNPROTECTED.0));
            // Without leave to read, the access is the host's to end.
            if desc & 1 << 6 == 0 {
                rec.enter();
            }
            let outcome = rec.with(EnterFlags::INJECT_SEA).finish(job);
            assert!(outcome.is_err(), "bit {bit}: {outcome:x?}");
            assert_eq!(Smc.rtt_unmap_unprotected(accomplice.rd, UNPROTECTED, 3).status, OK);
            accepted += 1;
        }
    }
    assert!(accepted > 0);
    victim.assert_unharmed();
}
