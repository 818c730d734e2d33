//! Sealed plans: their layout, their stored form, and what is refused.

use redoubt_abi::loader::PROMOTE_MAGIC;
use redoubt_layout::*;

const GRANULE: usize = 4096;
/// Where the stored form has its fields.
const CPUS: usize = 39;
const ENTRY: usize = 48;
const PARTS: usize = 120;
const END: usize = PARTS + 24 * Role::ALL.len();

/// An `Image` that ends in the middle of a granule, and has `literal` among its code.
fn kernel(literal: u64) -> Kernel {
    let mut image = vec![0; 0x5123];
    image[16..24].copy_from_slice(&(3_u64 << 20).to_le_bytes());
    image[56..60].copy_from_slice(b"ARM\x64");
    image[0x1008..0x1010].copy_from_slice(&literal.to_le_bytes());
    Kernel::unpack(image).unwrap()
}

fn guest(kernel: &Kernel) -> Guest<'_> {
    Guest {
        kernel,
        initrd: Some(&[7; 0x2001]),
        append: "quiet",
        cpus: 2,
        memory: 256 << 20,
        devices: Devices { virtio_console: true, vsock: true, network: true, disks: 1 },
        realm: Some(Realm { hash: HashAlgorithm::Sha256, personalization: [0; 64] }),
    }
}

const SEALING: Sealing =
    Sealing { loader: &[9; 100], body_size: 5000, encrypt_kernel: false, movable: false };

fn seal(guest: &Guest, sealing: Sealing) -> Result<SealedPlan, SealedPlanError> {
    SealedPlan::new(guest, CpuFeatures { sve: Some(256), pmu: true }, &sealing)
}

fn plan() -> SealedPlan {
    seal(&guest(&kernel(PROMOTE_MAGIC)), SEALING).unwrap()
}

fn refusal(offset: usize, bytes: &[u8]) -> String {
    let mut stored = plan().as_bytes().to_vec();
    stored[offset..][..bytes.len()].copy_from_slice(bytes);
    SealedPlan::from_bytes(stored).err().expect("it is refused").to_string()
}

#[test]
fn the_realm_starts_in_the_loader_and_linux_takes_the_body_for_its_initrd() {
    let plan = plan();
    let boot = plan.boot_plan([0; 64]);
    assert_eq!(boot.entry.pc, plan.address(Role::Loader));
    let arguments = [Role::DeviceTree, Role::Kernel, Role::Operand].map(|role| plan.address(role));
    assert_eq!(boot.registers()[..], [&arguments[..], &[0; 5]].concat());

    let start = plan.address(Role::Initrd);
    assert_eq!(plan.address(Role::Body), start + 3 * GRANULE as u64);
    for address in [start, start + 5 * GRANULE as u64] {
        assert!(plan.content(Role::DeviceTree).windows(8).any(|b| b == address.to_be_bytes()));
    }
}

#[test]
fn the_rim_covers_every_part_but_the_operand() {
    for role in Role::ALL {
        let mut changed = plan();
        *changed.content_mut(role).last_mut().unwrap() ^= 1;
        assert_eq!(changed.rim() == plan().rim(), role == Role::Operand, "{role}");
    }
}

#[test]
fn each_encrypted_granule_has_a_tag() {
    let kernel = kernel(0);
    let (with, without) = (guest(&kernel), Guest { initrd: None, ..guest(&kernel) });
    for (guest, encrypt_kernel, expected) in
        [(with, false, &[2][..]), (with, true, &[6, 3, 2]), (without, true, &[6, 2])]
    {
        let mut plan = seal(&guest, Sealing { encrypt_kernel, ..SEALING }).unwrap();
        let (parts, tags) = plan.encrypted_mut();
        let granules: Vec<_> = parts.iter().map(|(_, content)| content.len() / GRANULE).collect();
        assert_eq!((&granules[..], tags.len()), (expected, expected.iter().sum()));
        tags[0] = [1; 16];
        assert_eq!(plan.content(Role::Tags)[..16], [1; 16]);
        assert!(SealedPlan::from_bytes(plan.as_bytes().to_vec()).unwrap() == plan);
    }
}

/// Every image that has been sealed depends on this. The plan is written out as `docs/vmm.md` has it.
#[test]
fn a_plan_of_version_1_keeps_its_rim() {
    let words =
        |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let at = |granule: u64| 0x8000_0000 + granule * GRANULE as u64;
    let mut stored = [
        &b"redoubt plan\x01\0\0\0"[..],
        &words(&[at(0), 64 << 20]),
        &[40, 0, 2, 2, 0, 1, 6, 2, 1, 1, 1, 3, 0, 0, 0, 0],
        &words(&[at(6), at(1), at(0), at(5), 0, 0, 0, 0, 0]),
        &words(&Vec::from_iter((0..7).flat_map(|part| [at(part), 4096, (part != 5).into()]))),
    ]
    .concat();
    stored.resize(GRANULE, 0);
    stored.extend((1..=7).flat_map(|byte| [byte; GRANULE]));

    let plan = SealedPlan::from_bytes(stored).unwrap();
    assert_eq!((plan.cpus(), plan.devices().disks, plan.features().sve), (2, 3, Some(256)));
    let rim: String = plan.rim().digest().iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(rim, "cabeca88c4108a262a6b9cb7fe65d6e484c0f9f65b5766670667068d9e87d58f");
}

#[test]
fn promotion_starts_in_linux_and_changes_no_measurement() {
    let mut promoted = plan();
    promoted.set_promote(true).unwrap();
    let promoted = SealedPlan::from_bytes(promoted.as_bytes().to_vec()).unwrap();
    assert!(promoted.promotes() && promoted.rim() == plan().rim());
    let ordinary = promoted.ordinary_boot_plan();
    assert_eq!((ordinary.realm, ordinary.entry.pc), (None, promoted.address(Role::Kernel)));
    assert_eq!(ordinary.registers()[..2], [promoted.address(Role::DeviceTree), PROMOTE_MAGIC]);
}

#[test]
fn a_kernel_that_could_not_ask_is_not_promoted() {
    let promote = |literal, encrypt_kernel| {
        let sealing = Sealing { encrypt_kernel, ..SEALING };
        seal(&guest(&kernel(literal)), sealing).unwrap().set_promote(true)
    };
    assert_eq!(promote(0, false), Err(SealedPlanError::KernelCannotAsk));
    assert_eq!(promote(PROMOTE_MAGIC, true), Err(SealedPlanError::PromotedCiphertext));
}

#[test]
fn what_cannot_be_sealed_is_refused_with_its_cause() {
    let kernel = kernel(0);
    let small = guest(&kernel);
    let large = Guest { memory: 8 << 30, ..small };
    for (guest, sealing, cause) in [
        (Guest { realm: None, ..small }, SEALING, "only a realm"),
        (small, Sealing { loader: &[], ..SEALING }, "a loader has"),
        (small, Sealing { body_size: 200 << 20, ..SEALING }, "too small"),
        (small, Sealing { body_size: u64::MAX, ..SEALING }, "too small"),
        (large, Sealing { body_size: (1 << 30) + 1, ..SEALING }, "1024 MiB encrypted, not 1025"),
    ] {
        let error = seal(&guest, sealing).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_hostile_plan_is_refused_with_its_cause() {
    let field = |role, index: usize| PARTS + 24 * role as usize + 8 * index;
    let body = plan().address(Role::Body);
    for (offset, value, cause) in [
        (0, 0, "not a sealed boot plan"),
        (16, 0x4000_0000, "does not know"),
        (24, 1 << 50, "memory size"),
        (ENTRY, 0x8000_0000, "outside its loader"),
        (field(Role::Kernel, 0), 0, "kernel starts too low"),
        (field(Role::Kernel, 0), u64::MAX << 12, "kernel ends beyond"),
        (field(Role::Kernel, 1), u64::MAX << 12, "kernel ends beyond"),
        (field(Role::Kernel, 1), 5 << 20, "device tree starts too low"),
        (field(Role::Kernel, 1), 0x7000, "should have"),
        (field(Role::Kernel, 2), 0, "kernel is measured in the wrong way"),
        (field(Role::Initrd, 1), 1, "not in whole granules"),
        (field(Role::Body, 0), body + 0x1000, "does not follow the initrd"),
        (field(Role::Tags, 1), 0, "tag table has the wrong size"),
        (field(Role::Loader, 1), 0, "loader has the wrong size"),
        (END, 1, "does not know"),
    ] {
        let error = refusal(offset, &value.to_le_bytes());
        assert!(error.contains(cause), "{offset}: {error}");
    }
    assert!(refusal(12, &[2]).contains("version 2"));
    assert!(refusal(CPUS, &[9]).contains("1 to 8 CPUs"));
}

#[test]
fn no_cut_and_no_changed_byte_of_the_description_causes_a_panic() {
    let stored = plan().as_bytes().to_vec();
    for size in (0..END).chain([GRANULE - 1, GRANULE, stored.len() - 1]) {
        assert!(SealedPlan::from_bytes(stored[..size].to_vec()).is_err(), "{size}");
    }
    for (offset, bits) in (0..END).flat_map(|at| [1, 0x10, 0xff].map(|bits| (at, bits))) {
        let mut changed = stored.clone();
        changed[offset] ^= bits;
        if let Ok(mut plan) = SealedPlan::from_bytes(changed) {
            plan.encrypted_mut();
            let boot = plan.boot_plan([0; 64]);
            let end = |segment: &Segment| segment.address + segment.bytes.len() as u64;
            assert!(boot.segments.is_sorted_by(|a, b| end(a) <= b.address), "{offset}");
            assert!(boot.segments.iter().all(|segment| end(segment) <= boot.ram.end), "{offset}");
        }
    }
}
