//! The optional parts of a vCPU. A realm asks for them as an ordinary VM does.

use anyhow::{Context, Result, ensure};
use kvm_bindings::*;
use kvm_ioctls::{Cap, VcpuFd, VmFd};
use redoubt_layout::{CpuFeatures, map};

/// The pseudo-register that has a bit for each vector length, from 128 bits up.
const VECTOR_LENGTHS: u64 = KVM_REG_ARM64 | KVM_REG_SIZE_U512 | KVM_REG_ARM64_SVE as u64 | 0xffff;
const KVM_ARM_VCPU_PMU_V3_SET_NR_COUNTERS: u32 = 4;
const FIRST_PPI: u32 = 16;

/// The feature bits for `KVM_ARM_VCPU_INIT`.
pub fn request(vm: &VmFd, features: CpuFeatures) -> Result<u32> {
    let mut bits = 1 << KVM_ARM_VCPU_PSCI_0_2;
    if vm.check_extension(Cap::ArmPtrAuthAddress) && vm.check_extension(Cap::ArmPtrAuthGeneric) {
        bits |= 1 << KVM_ARM_VCPU_PTRAUTH_ADDRESS | 1 << KVM_ARM_VCPU_PTRAUTH_GENERIC;
    }
    if features.sve.is_some() {
        ensure!(vm.check_extension(Cap::ArmSve), "the host offers this guest no SVE");
        bits |= 1 << KVM_ARM_VCPU_SVE;
    }
    if features.pmu {
        ensure!(vm.check_extension(Cap::ArmPmuV3), "the host offers this guest no PMU");
        bits |= 1 << KVM_ARM_VCPU_PMU_V3;
    }
    Ok(bits)
}

/// Makes `bits` the vCPU's longest vector.
pub fn limit_vectors(vcpu: &VcpuFd, bits: u32) -> Result<()> {
    let mut register = [0; 64];
    vcpu.get_one_reg(VECTOR_LENGTHS, &mut register)?;
    let offered = u16::from_le_bytes([register[0], register[1]]);
    let longest = 1 << (bits / CpuFeatures::SVE_STEP - 1);
    ensure!(offered & longest != 0, "the host has no SVE vectors of {bits} bits");

    register = [0; 64];
    register[..2].copy_from_slice(&(offered & (longest | (longest - 1))).to_le_bytes());
    vcpu.set_one_reg(VECTOR_LENGTHS, &register)?;
    Ok(vcpu.vcpu_finalize(&(KVM_ARM_VCPU_SVE as i32))?)
}

pub fn start_pmu(vcpu: &VcpuFd) -> Result<()> {
    let set = |attribute: u32, value: u32| {
        vcpu.set_device_attr(&kvm_device_attr {
            group: KVM_ARM_VCPU_PMU_V3_CTRL,
            attr: attribute.into(),
            addr: &raw const value as u64,
            flags: 0,
        })
    };
    let counters = CpuFeatures::PMU_COUNTERS;
    set(KVM_ARM_VCPU_PMU_V3_SET_NR_COUNTERS, counters.into())
        .with_context(|| format!("the host has fewer than {counters} counters"))?;
    set(KVM_ARM_VCPU_PMU_V3_IRQ, FIRST_PPI + map::PMU_PPI)?;
    Ok(set(KVM_ARM_VCPU_PMU_V3_INIT, 0)?)
}
