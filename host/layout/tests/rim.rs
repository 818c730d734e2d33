//! The predicted RIM, against Veraison's independent model of the RMM.

use cca_realm_measurements::realm::RealmParams;
use cca_realm_measurements::vmm::BlobStorage;
use cca_rmm::{RmiHashAlgorithm, RmiRecCreateFlags, RmiRecParams};
use redoubt_layout::{BootPlan, CpuFeatures, Devices, Guest, HashAlgorithm, Kernel, Realm};

/// An `Image` that ends in the middle of a granule.
fn kernel() -> Kernel {
    let mut image: Vec<u8> = (0..=250).cycle().take(0x5123).collect();
    image[..64].fill(0);
    image[16..24].copy_from_slice(&(3_u64 << 20).to_le_bytes());
    image[56..60].copy_from_slice(b"ARM\x64");
    Kernel::unpack(image).unwrap()
}

fn guest(kernel: &Kernel, hash: HashAlgorithm) -> Guest<'_> {
    Guest {
        kernel,
        initrd: Some(&[7; 0x2001]),
        append: "quiet",
        cpus: 1,
        memory: 256 << 20,
        devices: Devices::default(),
        realm: Some(Realm { hash, personalization: [0; 64] }),
    }
}

fn rim_by_veraison(plan: &BootPlan, hash: RmiHashAlgorithm) -> [u8; 64] {
    let params = RealmParams {
        ipa_bits: Some(40),
        num_bps: Some(2),
        num_wps: Some(2),
        hash_algo: Some(hash),
        sve_vl: plan.features.sve.map(|bits| bits as u16),
        pmu: Some(plan.features.pmu),
        pmu_num_ctrs: plan.features.pmu.then_some(6),
        ..RealmParams::default()
    };
    let mut realm = cca_realm_measurements::Realm::new();
    realm.rim_realm_create(&params).unwrap();
    realm.rim_init_ripas(plan.ram.start, plan.ram.end).unwrap();
    for segment in &plan.segments {
        let mut blob = BlobStorage::Bytes(segment.bytes.to_vec());
        realm.rim_data_create(segment.address, &mut blob).unwrap();
    }
    let registers = [plan.entry.x0, 0, 0, 0, 0, 0, 0, 0];
    let rec = RmiRecParams::new(RmiRecCreateFlags::RUNNABLE, plan.entry.pc, registers);
    realm.rim_rec_create(&rec).unwrap();
    realm.measurements.rim
}

#[test]
fn cca_realm_measurements_computes_the_same_rim() {
    let kernel = kernel();
    for (ours, theirs, size) in [
        (HashAlgorithm::Sha256, RmiHashAlgorithm::RmiHashSha256, 32),
        (HashAlgorithm::Sha512, RmiHashAlgorithm::RmiHashSha512, 64),
    ] {
        for (cpus, mebibytes) in [(1, 256), (3, 33), (2, 1024), (8, 1029), (4, 256 << 10)] {
            let guest = Guest { cpus, memory: mebibytes << 20, ..guest(&kernel, ours) };
            let plan = BootPlan::new(&guest).unwrap();
            let expected = rim_by_veraison(&plan, theirs);
            assert_eq!(plan.rim().unwrap().digest(), &expected[..size], "{mebibytes} MiB");
        }
    }
}

#[test]
fn cca_realm_measurements_agrees_on_sve_and_the_pmu_and_each_changes_the_rim() {
    let kernel = kernel();
    let guest = guest(&kernel, HashAlgorithm::Sha256);
    let mut rims = Vec::new();
    for sve in [None, Some(128), Some(384), Some(2048)] {
        for pmu in [false, true] {
            let plan = BootPlan::with_features(&guest, CpuFeatures { sve, pmu }).unwrap();
            let expected = rim_by_veraison(&plan, RmiHashAlgorithm::RmiHashSha256);
            assert_eq!(plan.rim().unwrap().digest(), &expected[..32], "{:?}", plan.features);
            assert!(!rims.contains(&expected), "{:?}", plan.features);
            rims.push(expected);
        }
    }
}

#[test]
fn the_rim_counts_the_cpus_but_not_the_owner() {
    let (kernel, hash) = (kernel(), HashAlgorithm::Sha256);
    let rim = |guest| BootPlan::new(&guest).unwrap().rim();
    let plain = guest(&kernel, hash);
    let owned = Some(Realm { hash, personalization: [1; 64] });
    assert_eq!(rim(Guest { realm: owned, ..plain }), rim(plain));
    assert_ne!(rim(Guest { cpus: 2, ..plain }), rim(plain));
    assert_eq!(rim(Guest { realm: None, ..plain }), None);
}
