//! From the files that the command line names to a guest that is ready to run.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use redoubt_layout::map::Slot;
use redoubt_layout::{BootPlan, Devices, Guest, Kernel, MAX_KERNEL_SIZE, SealedPlan, VirtioKind};

use crate::kvm::{Vcpu, Vm};
use crate::memory::{self, Memory};
use crate::options::Options;

/// A guest that lacks only its devices. The files' content has been freed.
pub struct Loaded {
    pub vm: Vm,
    pub vcpus: Vec<Vcpu>,
    pub memory: Memory,
    pub virtio: Vec<(VirtioKind, Slot)>,
}

pub fn load(options: &Options) -> Result<Loaded> {
    match &options.plan {
        Some(path) => load_sealed(path, options),
        None => load_linux(options),
    }
}

fn load_linux(options: &Options) -> Result<Loaded> {
    let kernel = Kernel::unpack(read(&options.kernel, MAX_KERNEL_SIZE)?)
        .with_context(|| options.kernel.display().to_string())?;
    let initrd = options.initrd.as_ref().map(|path| read(path, options.memory)).transpose()?;
    let guest = Guest {
        kernel: &kernel,
        initrd: initrd.as_deref(),
        append: &options.append,
        cpus: options.cpus,
        memory: options.memory,
        devices: options.devices(),
        realm: options.realm,
    };
    let plan = BootPlan::with_features(&guest, options.features)?;
    let memory = memory::map(&plan.ram)?;
    let (vm, vcpus) = Vm::build(&plan, memory)?;
    Ok(Loaded { vm, vcpus, memory, virtio: plan.virtio })
}

fn load_sealed(path: &Path, options: &Options) -> Result<Loaded> {
    let sealed = SealedPlan::from_bytes(read(path, options.memory)?)?;
    let (needed, memory) = (sealed.memory(), options.memory);
    ensure!(needed == memory, "the plan is for {needed} bytes of memory, not {memory}");
    let needed = sealed.devices();
    let given = Devices { virtio_console: needed.virtio_console, ..options.devices() };
    ensure!(needed == given, "the plan is for {needed:?}, not {given:?}");

    let plan = sealed.boot_plan(options.realm.context("a plan is a realm's")?.personalization);
    let memory = memory::map(&plan.ram)?;
    let (vm, vcpus) = match sealed.promotes() {
        true => Vm::promote(&sealed.ordinary_boot_plan(), &plan, memory)?,
        false => Vm::build(&plan, memory)?,
    };
    Ok(Loaded { vm, vcpus, memory, virtio: plan.virtio })
}

/// Stops one byte past `limit`, which is enough for the boot plan to refuse the file.
fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let read = || -> io::Result<_> {
        let file = File::open(path)?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(file.metadata()?.len().min(limit) as usize)?;
        file.take(limit.saturating_add(1)).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
