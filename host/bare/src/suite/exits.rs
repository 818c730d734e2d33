//! Synchronous exceptions in a realm: which exit, what each exit shows, and how the realm goes on.

use redoubt_abi::Ipa;
use redoubt_abi::rmi::{Client, DataFlags, EnterFlags, ExitReason, RecExit};

use crate::arch::Smc;
use crate::check::{
    OK, assert_abort, assert_exit, assert_external_abort, assert_missing_page, holds_pattern,
    noise, patterned_page, translation_fault,
};
use crate::fault::{Fault, class, jump, load, store};
use crate::gic;
use crate::memory::{BLOCK, GIB, PAGE, page_with};
use crate::realm::{FREE, READ_ONLY, READ_WRITE, Realm, UNPROTECTED, WIDTH, shaped, span};

/// An unprotected address that nothing maps, so that walks end at level 0.
const DEVICE: Ipa = Ipa(UNPROTECTED.0 + 0x1234_5678);
const AT_DEVICE: u64 = translation_fault(class::LOWER_DATA_ABORT, 0);

// Fields of a data abort's syndrome.
const ISV: u64 = 1 << 24;
const SF: u64 = 1 << 15;
const WNR: u64 = 1 << 6;

const fn size(bytes: u64) -> u64 {
    (bytes.ilog2() as u64) << 22
}

type Access = fn() -> Result<u64, Fault>;

/// Every byte has its sign bit set.
const VALUE: u64 = 0xf1e2_d3c4_b5a6_9788;
/// `mov x0, #42`, then `ret`.
const RETURN_42: [u32; 2] = [0xd280_0540, 0xd65f_03c0];

macro_rules! at_device {
    ($instruction:literal) => {
        (|| attempt!($instruction, VALUE, DEVICE.0)) as Access
    };
}

#[track_caller]
fn assert_emulatable(exit: &RecExit, esr: u64, ipa: Ipa, stored: u64) {
    assert_exit(exit, ExitReason::Sync, |exit| {
        (exit.esr, exit.far, exit.hpfar) = (esr | ISV, ipa.0 % PAGE, ipa.0 >> 12 << 4);
        exit.gprs[0] = stored;
    });
}

pub fn an_emulated_load_is_cut_to_size_and_extended_by_the_monitor() {
    let (_, mut rec) = Realm::running();
    let positive = VALUE ^ 0x8000_8080;
    for (access, details, answer, expected) in [
        (at_device!("ldrb w0, [x1]"), size(1), VALUE, 0x88),
        (at_device!("ldrh w0, [x1]"), size(2), VALUE, 0x9788),
        (at_device!("ldr w0, [x1]"), size(4), VALUE, 0xb5a6_9788),
        (at_device!("ldr x0, [x1]"), size(8) | SF, !VALUE, !VALUE),
        (at_device!("ldar x0, [x1]"), size(8) | SF, 5, 5),
        (at_device!("ldrsb w0, [x1]"), size(1), VALUE, 0xffff_ff88),
        (at_device!("ldrsh w0, [x1]"), size(2), VALUE, 0xffff_9788),
        (at_device!("ldrsb x0, [x1]"), size(1) | SF, VALUE, 0xffff_ffff_ffff_ff88),
        (at_device!("ldrsh x0, [x1]"), size(2) | SF, VALUE, 0xffff_ffff_ffff_9788),
        (at_device!("ldrsw x0, [x1]"), size(4) | SF, VALUE, 0xffff_ffff_b5a6_9788),
        (at_device!("ldrsb x0, [x1]"), size(1) | SF, positive, 0x08),
        (at_device!("ldrsh w0, [x1]"), size(2), positive, 0x1708),
        (at_device!("ldrsw x0, [x1]"), size(4) | SF, positive, 0x35a6_1708),
        (at_device!("ldr xzr, [x1]"), size(8) | SF, 5, VALUE),
    ] {
        let (job, exit) = rec.until_exit(access);
        assert_emulatable(&exit, AT_DEVICE | details, DEVICE, 0);
        rec.next.gprs[0] = answer;
        assert_eq!(rec.with(EnterFlags::EMULATED_MMIO).finish(job), Ok(expected));
    }
}

pub fn an_emulated_store_shows_only_the_bytes_stored() {
    let (_, mut rec) = Realm::running();
    for (access, details, stored) in [
        (at_device!("strb w0, [x1]"), size(1), 0x88),
        (at_device!("strh w0, [x1]"), size(2), 0x9788),
        (at_device!("str w0, [x1]"), size(4), 0xb5a6_9788),
        (at_device!("str x0, [x1]"), size(8) | SF, VALUE),
        (at_device!("str x1, [x1]"), size(8) | SF, DEVICE.0),
        (at_device!("str xzr, [x1]"), size(8) | SF, 0),
    ] {
        let (job, exit) = rec.until_exit(access);
        assert_emulatable(&exit, AT_DEVICE | WNR | details, DEVICE, stored);
        // Until the host says that it has emulated the store, it happens again.
        assert_emulatable(&rec.enter(), AT_DEVICE | WNR | details, DEVICE, stored);
        rec.next.gprs[0] = 5;
        assert_eq!(rec.with(EnterFlags::EMULATED_MMIO).finish(job), Ok(VALUE));
    }
}

pub fn a_store_to_a_read_only_shared_page_can_be_emulated() {
    let ((realm, mut rec), page) = (Realm::running(), patterned_page(1));
    realm.share(UNPROTECTED, page, READ_ONLY);
    assert_eq!(rec.call(|| load(UNPROTECTED.0)), Ok(noise(1, 0)));
    let permission_fault = class::LOWER_DATA_ABORT << 26 | 0b1111;
    let (job, exit) = rec.until_exit(|| store(UNPROTECTED.0 + 8, VALUE));
    assert_emulatable(&exit, permission_fault | size(8) | SF | WNR, UNPROTECTED + 8, VALUE);
    assert_eq!(rec.with(EnterFlags::EMULATED_MMIO).finish(job), Ok(()));
    let (_, exit) = rec.until_exit(|| attempt!("stp x0, x0, [x1]", VALUE, UNPROTECTED.0));
    assert_abort(&exit, permission_fault, UNPROTECTED);
    assert!(holds_pattern(page.0, 1));
}

/// Not even the length of the instruction, on which Arm's compliance suite insists.
pub fn an_access_that_cannot_be_emulated_shows_no_details() {
    let (_, mut rec) = Realm::running();
    for access in [
        at_device!("ldp x0, x2, [x1]"),
        at_device!("stp x0, x0, [x1]"),
        at_device!("ldxr x0, [x1]"),
        at_device!("ldr x0, [x1], #0"),
        at_device!(".arch_extension lse\n ldadd x0, x0, [x1]"),
        at_device!(".arch_extension fp\n str d0, [x1]"),
    ] {
        let (job, exit) = rec.until_exit(access);
        assert_abort(&exit, AT_DEVICE, DEVICE);
        let outcome = rec.with(EnterFlags::INJECT_SEA).finish(job);
        assert_external_abort(outcome, class::DATA_ABORT, DEVICE);
    }
}

pub fn an_abort_on_private_memory_shows_only_the_page() {
    for (level, ipa) in [(3, FREE), (2, Ipa(BLOCK)), (1, Ipa(2 * GIB)), (0, Ipa(span(0)))] {
        let mut realm = Realm::new();
        realm.add_tables(ipa, level);
        assert_eq!(Smc.rtt_init_ripas(realm.rd, ipa, ipa + span(level)).status, OK);
        let (mut rec, inside) = (realm.boot(), ipa + (span(level) - 8));
        let (job, exit) = rec.until_exit(move || store(inside.0, VALUE).and(load(inside.0)));
        assert_abort(&exit, translation_fault(class::LOWER_DATA_ABORT, level as u64), inside);
        realm.back(inside.align_down(PAGE));
        assert_eq!(rec.finish(job), Ok(VALUE));
    }
}

pub fn the_host_can_inject_an_abort_only_at_an_unprotected_address() {
    let mut realm = Realm::new();
    realm.declare_ram(FREE, 1);
    let mut rec = realm.boot();
    for flags in [EnterFlags::INJECT_SEA, EnterFlags::INJECT_SEA | EnterFlags::EMULATED_MMIO] {
        for access in [at_device!("ldr x0, [x1]"), at_device!("strb w0, [x1]")] {
            let (job, _) = rec.until_exit(access);
            assert_external_abort(rec.with(flags).finish(job), class::DATA_ABORT, DEVICE);
        }
    }
    let (job, _) = rec.with(EnterFlags::INJECT_SEA).until_exit(|| load(FREE.0));
    assert_missing_page(&rec.with(EnterFlags::INJECT_SEA).enter(), FREE);
    realm.back(FREE);
    assert_eq!(rec.with(EnterFlags::INJECT_SEA).finish(job), Ok(0));
}

pub fn a_fetch_from_missing_or_destroyed_ram_exits() {
    for destroyed in [false, true] {
        let mut realm = Realm::new();
        realm.add_data(FREE, page_with(&RETURN_42), DataFlags::empty());
        realm.declare_ram(FREE + PAGE, 1);
        let mut rec = realm.boot();
        assert_eq!(rec.call(|| jump(FREE.0)), Ok(42));
        assert_eq!(Smc.data_destroy(realm.rd, FREE).status, OK);
        let ipa = if destroyed { FREE } else { FREE + PAGE };
        let esr = translation_fault(class::LOWER_INSTRUCTION_ABORT, 3);
        assert_abort(&rec.until_exit(move || jump(ipa.0 + 4)).1, esr, ipa);
        assert_abort(&rec.with(EnterFlags::INJECT_SEA).enter(), esr, ipa);
    }
}

pub fn an_empty_address_aborts_in_the_realm_without_an_exit() {
    let (realm, mut rec) = Realm::running();
    realm.back(FREE);
    for ipa in [FREE + 8, FREE + PAGE, Ipa(BLOCK), Ipa(UNPROTECTED.0 - 8)] {
        assert_external_abort(rec.call(move || load(ipa.0)), class::DATA_ABORT, ipa);
        assert_external_abort(
            rec.call(move || store(ipa.0, 1).map(|()| 0)),
            class::DATA_ABORT,
            ipa,
        );
        assert_external_abort(rec.call(move || jump(ipa.0)), class::INSTRUCTION_ABORT, ipa);
    }
}

pub fn the_host_cannot_open_its_pmu_to_a_realms_el0() {
    const ALL_FOR_EL0: u64 = 0xf;
    let (_, mut rec) = Realm::running();
    msr!("pmuserenr_el0", ALL_FOR_EL0);
    let read_at_el0 = || {
        let masked_el0 = 0xf << 6;
        attempt!(
            "msr spsr_el1, x0\n adr x2, 3f\n msr elr_el1, x2\n eret\n 3: mrs x0, pmccntr_el0",
            masked_el0,
            0
        )
    };
    assert_eq!(rec.call(read_at_el0).map_err(Fault::class), Err(class::SYSTEM_REGISTER));
    assert_eq!(mrs!("pmuserenr_el0"), ALL_FOR_EL0);
}

pub fn an_abort_from_el0_reaches_the_realms_kernel_as_such() {
    fn load_at_el0(address: u64) -> Result<u64, Fault> {
        let masked_el0 = 0xf << 6;
        attempt!(
            "msr spsr_el1, x0\n adr x2, 3f\n msr elr_el1, x2\n eret\n 3: ldr x0, [x1]",
            masked_el0,
            address
        )
    }
    let (_, mut rec) = Realm::running();
    assert_external_abort(rec.call(|| load_at_el0(FREE.0)), class::LOWER_DATA_ABORT, FREE);
    let (job, exit) = rec.until_exit(|| load_at_el0(DEVICE.0));
    assert_emulatable(&exit, AT_DEVICE | size(8) | SF, DEVICE, 0);
    let outcome = rec.with(EnterFlags::INJECT_SEA).finish(job);
    assert_external_abort(outcome, class::LOWER_DATA_ABORT, DEVICE);
}

pub fn a_realm_never_runs_the_hosts_code() {
    let (realm, mut rec) = Realm::running();
    realm.share(UNPROTECTED, page_with(&RETURN_42), READ_WRITE);
    assert_eq!(rec.call(|| attempt!("ldr w0, [x1]", 0, UNPROTECTED.0)), Ok(RETURN_42[0].into()));
    for ipa in [UNPROTECTED, DEVICE] {
        assert_external_abort(rec.call(move || jump(ipa.0)), class::INSTRUCTION_ABORT, ipa);
    }
}

pub fn an_address_beyond_the_ipa_space_is_an_address_size_fault() {
    let mut narrow = Realm::create(shaped(33, 1, 1));
    for (mut rec, address) in [(narrow.boot(), 1 << 33), (Realm::running().1, 1 << WIDTH)] {
        let faults = rec.call(move || [load(address), jump(address)]).map(Result::unwrap_err);
        for (fault, class) in faults.into_iter().zip([class::DATA_ABORT, class::INSTRUCTION_ABORT])
        {
            assert_eq!((fault.class(), fault.code(), fault.far), (class, 0, address));
        }
    }
}

pub fn wfi_exits_only_if_the_host_asks() {
    let (_, mut rec) = Realm::running();
    let (job, exit) = rec.with(EnterFlags::TRAP_WFI).until_exit(|| attempt!("wfi", 7, 0));
    assert_exit(&exit, ExitReason::Sync, |exit| exit.esr = class::WFX << 26);
    assert_eq!(rec.with(EnterFlags::TRAP_WFI).finish(job), Ok(7));
    gic::set_alarm(50);
    let (_, exit) = rec.until_exit(|| {
        loop {
            _ = attempt!("wfi");
        }
    });
    assert_exit(&exit, ExitReason::Irq, |_| {});
}

pub fn hvc_and_what_a_realm_is_not_offered_are_undefined() {
    let (_, mut rec) = Realm::running();
    let attempts: [(&str, Access); _] = [
        ("HVC", || attempt!("hvc #0")),
        ("an implementation's own register", || attempt!("mrs x0, s3_0_c15_c0_0")),
        ("a register of EL2", || attempt!("mrs x0, hcr_el2")),
        ("SVE", || {
            // The realm's own trap would come first.
            msr!("cpacr_el1", 3 << 20 | 3 << 16);
            attempt!(".arch_extension sve\n rdvl x0, #1")
        }),
    ];
    for (what, attempt) in attempts {
        assert_eq!(rec.call(attempt).map_err(Fault::class), Err(class::UNKNOWN), "{what}");
    }
    let sve_and_pmu = || [mrs!("id_aa64pfr0_el1") >> 32 & 0xf, mrs!("id_aa64dfr0_el1") >> 8 & 0xf];
    assert!(!sve_and_pmu().contains(&0));
    assert_eq!(rec.call(sve_and_pmu), [0, 0]);
}
