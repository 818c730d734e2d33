//! The ioctls that build a realm, as `docs/kvm.md` defines them.

use std::io;

use anyhow::{Context, Result, anyhow, ensure};
use kvm_bindings::KVMIO;
use kvm_ioctls::{Kvm, VmFd};
use redoubt_layout::map::{GRANULE_SIZE, IPA_BITS};
use redoubt_layout::{BootPlan, Realm, Segment};
use vmm_sys_util::ioctl::{ioctl, ioctl_with_ref};
use vmm_sys_util::{ioctl_io_nr, ioctl_iow_nr};

use super::{NO_MEMORY, Source};

const KVM_CAP_ARM_REALM: u64 = 4096;
const KVM_VM_TYPE_ARM_REALM: u64 = 1 << 30;
const KVM_ARM_REALM_CREATE_MOVABLE: u64 = 1 << 0;
const KVM_ARM_REALM_LOAD_UNMEASURED: u64 = 1 << 0;
const KVM_ARM_REALM_LOAD_MOVE: u64 = 1 << 1;

ioctl_iow_nr!(KVM_ARM_REALM_CREATE, KVMIO, 0xf0, Create);
ioctl_iow_nr!(KVM_ARM_REALM_INIT_RAM, KVMIO, 0xf1, InitRam);
ioctl_iow_nr!(KVM_ARM_REALM_LOAD, KVMIO, 0xf2, Load);
ioctl_io_nr!(KVM_ARM_REALM_ACTIVATE, KVMIO, 0xf3);

#[repr(C)]
struct Create {
    flags: u64,
    hash_algo: u8,
    num_bps: u8,
    num_wps: u8,
    reserved: [u8; 5],
    personalization: [u8; 64],
}

#[repr(C)]
struct InitRam {
    flags: u64,
    base: u64,
    size: u64,
}

#[repr(C)]
struct Load {
    flags: u64,
    base: u64,
    size: u64,
    source: *const u8,
}

/// The bit for `KVM_CREATE_VM`, if this host can run our realms.
pub fn vm_type(kvm: &Kvm) -> Result<u64> {
    let widest = kvm.check_extension_raw(KVM_CAP_ARM_REALM);
    ensure!(widest > 0, "the host cannot run realms: its kernel found no realm management monitor");
    ensure!(
        widest >= IPA_BITS.into(),
        "the host's realms have {widest} address bits, and {IPA_BITS} are needed"
    );
    Ok(KVM_VM_TYPE_ARM_REALM)
}

/// Loads and activates a new realm. These steps, in this order, complete its measurement.
pub fn fill(vm: &VmFd, plan: &BootPlan, source: Source) -> Result<()> {
    init_ram(vm, plan).context("cannot give the realm its memory")?;
    for segment in &plan.segments {
        let flags = if plan.is_measured(segment) { 0 } else { KVM_ARM_REALM_LOAD_UNMEASURED };
        match source {
            Source::Plan => load_segment(vm, segment, flags),
            Source::Memory => move_segment(vm, segment, flags),
        }
        .context("cannot load the realm")?;
    }
    // SAFETY: this ioctl has no argument.
    check(unsafe { ioctl(vm, KVM_ARM_REALM_ACTIVATE()) }).context("cannot activate the realm")
}

pub fn create(vm: &VmFd, realm: &Realm, movable: bool) -> Result<()> {
    let request = Create {
        flags: if movable { KVM_ARM_REALM_CREATE_MOVABLE } else { 0 },
        hash_algo: realm.hash as u8,
        num_bps: Realm::BREAKPOINTS,
        num_wps: Realm::WATCHPOINTS,
        reserved: [0; 5],
        personalization: realm.personalization,
    };
    // SAFETY: the request has this ioctl's type, and the kernel only reads it.
    check(unsafe { ioctl_with_ref(vm, KVM_ARM_REALM_CREATE(), &request) }).map_err(explain_refusal)
}

fn explain_refusal(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::InvalidInput => anyhow!(
            "the monitor does not offer its hash algorithm, SVE vector length or PMU counters"
        ),
        _ => error.into(),
    }
}

fn init_ram(vm: &VmFd, plan: &BootPlan) -> io::Result<()> {
    let request = InitRam { flags: 0, base: plan.ram.start, size: plan.ram.end - plan.ram.start };
    // SAFETY: the request has this ioctl's type, and the kernel only reads it.
    check(unsafe { ioctl_with_ref(vm, KVM_ARM_REALM_INIT_RAM(), &request) })
}

type Granule = [u8; GRANULE_SIZE as usize];

fn load_segment(vm: &VmFd, segment: &Segment, flags: u64) -> io::Result<()> {
    let (whole, rest) = segment.bytes.as_chunks();
    if !whole.is_empty() {
        load(vm, segment.address, whole, flags)?;
    }
    if !rest.is_empty() {
        let mut last: Granule = [0; _];
        last[..rest.len()].copy_from_slice(rest);
        load(vm, segment.address + size_of_val(whole) as u64, &[last], flags)?;
    }
    Ok(())
}

fn load(vm: &VmFd, base: u64, granules: &[Granule], flags: u64) -> io::Result<()> {
    let request =
        Load { flags, base, size: size_of_val(granules) as u64, source: granules.as_ptr().cast() };
    // SAFETY: the request has this ioctl's type. The kernel only reads it and `granules`, and
    // uses neither after the call.
    check(unsafe { ioctl_with_ref(vm, KVM_ARM_REALM_LOAD(), &request) })
}

fn move_segment(vm: &VmFd, segment: &Segment, flags: u64) -> io::Result<()> {
    let request = Load {
        flags: flags | KVM_ARM_REALM_LOAD_MOVE,
        base: segment.address,
        size: segment.bytes.len().next_multiple_of(size_of::<Granule>()) as u64,
        source: std::ptr::null(),
    };
    // SAFETY: the request has this ioctl's type. The kernel writes only to the guest's memory.
    check(unsafe { ioctl_with_ref(vm, KVM_ARM_REALM_LOAD(), &request) })
}

fn check(result: i32) -> io::Result<()> {
    match (result < 0).then(io::Error::last_os_error) {
        None => Ok(()),
        Some(error) if error.kind() == io::ErrorKind::OutOfMemory => {
            Err(io::Error::other(NO_MEMORY))
        }
        Some(error) => Err(error),
    }
}
