//! From the files that the command line names, or from a stream's header, to a guest in KVM.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use redoubt_layout::map::Slot;
use redoubt_layout::{BootPlan, CpuFeatures, Devices, Guest, HashAlgorithm, Kernel};
use redoubt_layout::{MAX_KERNEL_SIZE, MAX_RUNTIME_SIZE, Realm, SealedPlan, VirtioKind};
use redoubt_protocol::host::{self, CpuSpec};
use redoubt_protocol::transfer::Shape;
use redoubt_protocol::transfer::import::Arrival;

use crate::kvm::{Vcpu, Vm};
use crate::memory::{self, Memory};
use crate::options::Options;

/// A guest that lacks only its devices. The files' content has been freed.
pub struct Loaded {
    pub vm: Vm,
    pub vcpus: Vec<Vcpu>,
    pub memory: Memory,
    pub ram: Range<u64>,
    /// `None` for an ordinary VM.
    pub shape: Option<Shape>,
    pub virtio: Vec<(VirtioKind, Slot)>,
}

impl Loaded {
    fn new(plan: BootPlan, memory: Memory, (vm, vcpus): (Vm, Vec<Vcpu>)) -> Self {
        let shape = plan.realm.map(|realm| shape_of(&plan, &realm));
        Self { vm, vcpus, memory, ram: plan.ram, shape, virtio: plan.virtio }
    }
}

fn shape_of(plan: &BootPlan, realm: &Realm) -> Shape {
    let kinds = || plan.virtio.iter().map(|&(kind, _)| kind);
    let has = |wanted| kinds().any(|kind| kind == wanted);
    Shape {
        memory: plan.ram.end - plan.ram.start,
        cpus: plan.cpus,
        cpu: CpuSpec { sve: plan.features.sve, pmu: plan.features.pmu },
        hash: match realm.hash {
            HashAlgorithm::Sha256 => host::HashAlgorithm::Sha256,
            HashAlgorithm::Sha512 => host::HashAlgorithm::Sha512,
        },
        virtio_console: has(VirtioKind::Console),
        vsock: has(VirtioKind::Vsock),
        network: has(VirtioKind::Network),
        disks: kinds().filter(|kind| matches!(kind, VirtioKind::Disk(_))).count() as u32,
    }
}

/// Makes the empty realm that a stream is to fill.
pub fn await_realm(arrival: &Arrival, options: &Options) -> Result<Loaded> {
    let shape = arrival.header.shape;
    let hash = match shape.hash {
        host::HashAlgorithm::Sha256 => HashAlgorithm::Sha256,
        host::HashAlgorithm::Sha512 => HashAlgorithm::Sha512,
    };
    let realm = Realm { hash, personalization: [0; 64] };
    let features = CpuFeatures { sve: shape.cpu.sve, pmu: shape.cpu.pmu };
    let devices = Devices { virtio_console: shape.virtio_console, ..options.devices() };
    let plan = BootPlan::empty(shape.cpus, options.memory, features, devices, realm)?;
    let given = shape_of(&plan, &realm);
    ensure!(given == shape, "the stream is for {shape:?}, not {given:?}");

    let memory = memory::map(&plan.ram)?;
    let built = Vm::await_realm(arrival, &plan, memory)?;
    Ok(Loaded::new(plan, memory, built))
}

pub fn load(options: &Options) -> Result<Loaded> {
    match &options.plan {
        Some(path) => load_sealed(path, options),
        None if options.package.is_some() => load_runtime(options),
        None => load_linux(options),
    }
}

fn load_runtime(options: &Options) -> Result<Loaded> {
    let runtime = read(&options.kernel, MAX_RUNTIME_SIZE)?;
    ensure!((1..=MAX_RUNTIME_SIZE).contains(&(runtime.len() as u64)), "that is no runtime");
    let realm = options.realm.context("a program runs in a realm")?;
    let plan = BootPlan::program(&runtime, options.memory, realm.personalization)?;
    let memory = memory::map(&plan.ram)?;
    let built = Vm::build(&plan, memory, false)?;
    Ok(Loaded::new(plan, memory, built))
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
    let built = Vm::build(&plan, memory, options.movable)?;
    Ok(Loaded::new(plan, memory, built))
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
    let built = match sealed.promotes() {
        true => Vm::promote(&sealed.ordinary_boot_plan(), &plan, memory, options.movable)?,
        false => Vm::build(&plan, memory, options.movable)?,
    };
    Ok(Loaded::new(plan, memory, built))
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
