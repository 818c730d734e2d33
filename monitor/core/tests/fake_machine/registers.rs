//! The features that a realm may have, and the system registers that the monitor emulates for it.

use redoubt_abi::call::Status;
use redoubt_abi::psci;
use redoubt_abi::rmi::{Client as _, ExitReason, Features, Handler, RealmFlags, RealmParams};
use redoubt_hal::vcpu::Trap;

use crate::guest::Guest;
use crate::harness::{Host, condition, realm_params, state};

/// Op0, Op1, CRn, CRm and Op2.
type Register = [u64; 5];

const IL: u64 = 1 << 25;
const READ: u64 = 1;
const UNDEFINED: Option<(u64, u64)> = Some((IL, 0));

/// The syndrome of a write from X7.
fn syndrome([op0, op1, crn, crm, op2]: Register) -> u64 {
    0x18 << 26 | IL | op0 << 20 | op2 << 17 | op1 << 14 | crn << 10 | 7 << 5 | crm << 1
}

/// What X7 holds afterwards, or `None` if the instruction is undefined.
#[track_caller]
fn access(guest: &Guest, esr: u64, x7: u64) -> Option<u64> {
    let after = guest.after(move |realm| {
        realm.context.x[7] = x7;
        Trap::Sync(esr)
    });
    assert!([(None, 4), (UNDEFINED, 0)].contains(&(after.injected, after.skipped)));
    after.injected.is_none().then_some(after.x[7])
}

#[track_caller]
fn read(guest: &Guest, register: Register) -> Option<u64> {
    access(guest, syndrome(register) | READ, 0x5a5a)
}

/// False if the instruction is undefined.
#[track_caller]
fn write(guest: &Guest, register: Register, value: u64) -> bool {
    access(guest, syndrome(register), value).inspect(|&x7| assert_eq!(x7, value)).is_some()
}

/// With 3 breakpoints and 5 watchpoints.
fn guest(host: &Host, flags: RealmFlags) -> Guest<'_> {
    Guest::running_with(host, |params| {
        (params.flags, params.num_bps, params.num_wps) = (flags, 2, 4)
    })
}

#[test]
fn the_host_may_ask_for_exactly_the_features_that_it_is_offered() {
    let host = Host::new();
    let offer = Features {
        ipa_width: 52,
        sve_length: Some(15),
        pmu_counters: Some(31),
        breakpoints: 16,
        watchpoints: 16,
        list_registers: 4,
        max_recs_order: 10,
    };
    assert_eq!([0, 1].map(|index| host.rmm().features(index)), [Ok(offer.encode()), Ok(0)]);

    type Request = fn(&mut RealmParams, u8);
    let requests: [(Request, u8); 4] = [
        (|params, length| (params.flags, params.sve_vl) = (RealmFlags::SVE, length), 15),
        (|params, count| (params.flags, params.pmu_num_ctrs) = (RealmFlags::PMU, count), 31),
        (|params, count| params.num_bps = count, 15),
        (|params, count| params.num_wps = count, 15),
    ];
    for (vmid, (ask, most)) in (0..).zip(requests) {
        let conditions = [most + 2, most + 1, most].map(|amount| {
            let mut params = realm_params(host.delegated(), vmid);
            ask(&mut params, amount);
            condition(host.rmm().realm_create(host.delegated(), host.holding(&params)))
        });
        assert_eq!(conditions, ["params_supp", "params_supp", "success"]);
    }
    // Without their flags, these two mean nothing.
    Guest::new(&host, |params| (params.sve_vl, params.pmu_num_ctrs) = (99, 99));
}

#[test]
fn id_registers_show_what_the_monitor_protects_and_the_host_chose() {
    let host = Host::new();
    let [plain, full] = [RealmFlags::empty(), RealmFlags::all()].map(|flags| guest(&host, flags));
    for (crm, op2, always, with_every_option) in [
        (4, 0, 0x1101_0000_01ff_1111, 0x1101_0001_01ff_1111),
        (4, 1, 0x21, 0x21),
        (4, 4, 0, 0x0110_1101_0021_0021),
        (4, 5, 0, 0),
        (5, 0, 0xf0_0040_2006, 0xf0_0040_2606),
        (6, 0, u64::MAX, u64::MAX),
        (6, 1, 0x0011_2111_1121_1552, 0x0011_2111_1121_1552),
        (6, 2, 0x0111_5112, 0x0111_5112),
        (7, 0, 0x1000_0000_0010_0025, 0x1000_0000_1020_0026),
        (7, 1, 0x0110_1020_0030_2002, 0x0110_1020_0030_2002),
        (7, 2, 0x1021_0111_1000_0011, 0x1021_0111_1001_0011),
    ] {
        let register = [3, 0, 0, crm, op2];
        let found = [plain, full].map(|guest| read(&guest, register));
        assert_eq!(found, [Some(always), Some(with_every_option)], "{register:?}");
        assert!(!write(&full, register, 0));
    }
}

#[test]
fn id_registers_promise_no_more_than_the_cpu_has() {
    let mut host = Host::new();
    host.cpu.capabilities.pfr[1] = 0x10;
    assert_eq!(read(&Guest::running(&host), [3, 0, 0, 4, 1]), Some(0x10));
}

#[test]
fn a_realm_has_its_own_debug_registers_and_only_their_fields() {
    let host = Host::new();
    let guest = guest(&host, RealmFlags::empty());
    for (register, fields) in [
        ([2, 0, 0, 2, 2], 0xb001),
        ([2, 0, 0, 2, 4], u64::MAX),
        ([2, 0, 0, 2, 5], 0x00ff_e1e7),
        ([2, 0, 0, 4, 6], !3),
        ([2, 0, 0, 4, 7], 0x1f1f_ffff),
        // Two for an external debugger, and ACTLR_EL1.
        ([2, 0, 0, 2, 0], 0),
        ([2, 3, 0, 5, 0], 0),
        ([3, 0, 1, 0, 1], 0),
    ] {
        assert_eq!(read(&guest, register), Some(0));
        for value in [u64::MAX, 0x5555_5555_5555_5555] {
            assert!(write(&guest, register, value));
            assert_eq!(read(&guest, register), Some(value & fields), "{register:?}");
        }
    }
    for beyond in
        [[2, 0, 0, 3, 4], [2, 0, 0, 3, 5], [2, 0, 0, 5, 6], [2, 0, 0, 5, 7], [2, 4, 0, 7, 0]]
    {
        assert_eq!((read(&guest, beyond), write(&guest, beyond, 0)), (None, false), "{beyond:?}");
    }

    let (oslar, oslsr) = ([2, 0, 1, 0, 4], [2, 0, 1, 1, 4]);
    assert_eq!(read(&guest, oslsr), Some(0b1010));
    assert!(write(&guest, oslar, !1));
    assert_eq!(read(&guest, oslsr), Some(0b1000));
}

#[test]
fn a_unit_is_lent_at_its_first_use_if_the_realm_has_it() {
    let class = |class: u64| class << 26 | IL;
    let host = Host::new();
    let [plain, full] = [RealmFlags::empty(), RealmFlags::all()].map(|flags| guest(&host, flags));
    for (esr, has_always, has_as_option) in [
        (class(0x07), true, true),
        (class(0x09), true, true),
        (syndrome([3, 0, 2, 1, 0]), true, true),
        (class(0x19), false, true),
        (syndrome([3, 3, 9, 12, 0]), false, true),
        (syndrome([3, 0, 9, 14, 1]), false, true),
        (syndrome([3, 3, 14, 8, 0]), false, true),
        // HVC, and SME.
        (class(0x16), false, false),
        (class(0x1d), false, false),
    ] {
        for (guest, has) in [(plain, has_always), (full, has_as_option)] {
            let first = guest.after(move |_| Trap::Sync(esr));
            assert_eq!(
                (first.injected, first.skipped),
                (UNDEFINED.filter(|_| !has), 0),
                "{esr:#x}"
            );
            host.script(move |_| Trap::Sync(esr));
            assert_eq!(guest.after(move |_| Trap::Sync(esr)).injected, UNDEFINED, "{esr:#x}");
        }
    }
}

#[test]
fn the_register_that_sends_interrupts_can_only_be_written() {
    let (host, sgi1r) = (Host::new(), [3, 0, 12, 11, 5]);
    let guest = Guest::running(&host);
    assert_eq!(read(&guest, sgi1r), None);
    let exit = guest.exit(move |_| Trap::Sync(syndrome(sgi1r)));
    assert_eq!((exit.exit_reason, exit.esr), (ExitReason::Sync as u64, 0x603a_3016));
}

#[test]
fn a_cpu_that_is_started_again_has_none_of_its_old_vectors() {
    let host = Host::new();
    let first = Guest::new(&host, |params| params.flags = RealmFlags::SVE);
    let second = first.with_rec(1);
    let halves = second.vectors();
    halves.into_iter().for_each(|pa| host.inside(pa, state::REC_AUX, |bytes| bytes.fill(0x5e)));
    let vectors = || halves.map(|pa| host.inside(pa, state::REC_AUX, |bytes| *bytes));
    first.start().exit_at_call(psci::CPU_ON, &[1, 0, 0]);
    second.exit_at_call(psci::CPU_OFF, &[]);
    assert_eq!(vectors(), [[0x5e; _]; 2]);
    host.psci_complete(first.rec, second.rec, Status::SUCCESS.0).ok().unwrap();
    assert_eq!(vectors(), [[0; _]; 2]);
}
