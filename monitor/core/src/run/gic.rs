//! Checks the virtual interrupts that the host passes in. The hardware's behaviour on others is
//! unpredictable.

use redoubt_abi::rmi::GicEntry;
use redoubt_hal::vcpu::Capabilities;

/// `ICH_HCR_EL2`: the maintenance interrupts, and the trap on deactivation.
const HCR_HOST: u64 = 0xfe | 1 << 14;

const LR_STATE: u64 = 0b11 << 62;
/// Links the interrupt to a physical one, which the monitor cannot check.
const LR_HARDWARE: u64 = 1 << 61;
const LR_GROUP: u64 = 1 << 60;
const LR_PRIORITY: u64 = 0xf8 << 48;
const LR_NOTIFY_EOI: u64 = 1 << 41;
const LR_INTERRUPT: u64 = 0xffff_ffff;
const LR_FIELDS: u64 = LR_STATE | LR_GROUP | LR_PRIORITY | LR_NOTIFY_EOI | LR_INTERRUPT;

#[inline]
pub fn is_valid(gic: &GicEntry, cpu: &Capabilities) -> bool {
    let lrs = &gic.lrs[..cpu.list_registers.into()];
    let in_use = |lr: u64| lr & LR_STATE != 0;
    let is_valid_lr = |(index, &lr): (usize, &u64)| {
        if !in_use(lr) {
            return lr & LR_HARDWARE == 0;
        }
        let interrupt = lr & LR_INTERRUPT;
        let is_same = |&other: &u64| in_use(other) && other & LR_INTERRUPT == interrupt;
        lr & !LR_FIELDS == 0
            && interrupt >> cpu.interrupt_id_bits == 0
            && !(1020..8192).contains(&interrupt)
            && !lrs[..index].iter().any(is_same)
    };
    gic.hcr & !HCR_HOST == 0 && lrs.iter().enumerate().all(is_valid_lr)
}
