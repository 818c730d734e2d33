//! From an ordinary VM to a realm, when the guest asks for it.

use anyhow::{Context, Result};
use kvm_bindings::*;
use kvm_ioctls::VmFd;
use redoubt_abi::loader::PROMOTE;
use redoubt_layout::BootPlan;

use super::{Source, Vcpu, Vm};
use crate::memory::{self, Memory};

impl Vm {
    /// Runs the `ordinary` VM until it asks, and makes the `realm` of what its memory then holds.
    ///
    /// No register is carried over. The realm's other private pages start wiped, as in any realm.
    pub fn promote(
        ordinary: &BootPlan,
        realm: &BootPlan,
        memory: Memory,
        movable: bool,
    ) -> Result<(Self, Vec<Vcpu>)> {
        run_until_it_asks(ordinary, memory).context("the guest did not become secure")?;
        let built = Self::build_from(Source::Memory, realm, memory, movable)?;
        // What is left of the ordinary VM would be the realm's shared view.
        memory::wipe(memory, &realm.ram).context("cannot wipe the ordinary VM's memory")?;
        Ok(built)
    }
}

/// The VM is closed on return, so it cannot change its memory during the move.
fn run_until_it_asks(plan: &BootPlan, memory: Memory) -> Result<()> {
    let (vm, mut vcpus) = Vm::build(plan, memory, false)?;
    forward_hypercall(&vm.fd, PROMOTE).context("cannot take hypercalls from KVM")?;
    vcpus[0].run_until_hypercall()
}

fn forward_hypercall(vm: &VmFd, function: u32) -> Result<()> {
    let filter = kvm_smccc_filter {
        base: function,
        nr_functions: 1,
        action: kvm_smccc_filter_action_KVM_SMCCC_FILTER_FWD_TO_USER as u8,
        pad: [0; _],
    };
    Ok(vm.set_device_attr(&kvm_device_attr {
        group: KVM_ARM_VM_SMCCC_CTRL,
        attr: KVM_ARM_VM_SMCCC_FILTER.into(),
        addr: &raw const filter as u64,
        flags: 0,
    })?)
}
