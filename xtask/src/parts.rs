//! The parts of a machine: which a verb needs, and how each gets into the folder of images.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result, ensure};
use redoubt_abi::boot::{Firmware, ROM_SIZE};
use zerocopy::IntoBytes;

use crate::checkout::Checkout;
use crate::step::Step;
use crate::{
    busybox, extensions, files, guest_c, linux, pals, qemu, reference, rootfs, rust, spelling,
    system, traced, update, workloads,
};

/// The programs in the flash, in order.
pub const STAGES: [&str; 3] = ["redoubt-boot", "redoubt-root", "redoubt-rmm"];
/// Their ELF files among the images, where the launcher looks for symbols.
pub const STAGE_SYMBOLS: [&str; 3] = ["symbols/rom.elf", "symbols/el3.elf", "symbols/rmm.elf"];

/// Something that `build` can build.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    /// The emulator.
    Qemu,
    /// The kernel of the host and the guest.
    Linux,
    /// The flash image.
    Monitor,
    /// The flash image for `--trace`.
    TracedMonitor,
    /// The C header and the page of the docs that list the calls.
    Reference,
    /// The root file systems of the host and the guest, and a sealed guest's loader.
    Rootfs,
    /// The runtime of encrypted programs.
    Runtime,
    /// The `redoubt` program.
    Redoubt,
    /// The PALs that come with Redoubt.
    Pals,
    /// The source of the SDK for PALs.
    PalSdk,
    /// The bare host.
    Bare,
    /// The benchmark payload.
    RmiBench,
    /// The C headers of the guest's drivers.
    GuestHeaders,
    /// The program that moves data between realms, for the benchmarks.
    GrantBench,
    /// The programs that the benchmarks run in guests.
    Workloads,
    /// Debian's own kernel, for the tests.
    DebianKernel,
    /// A firmware update, for the tests.
    UpdatedMonitor,
    /// The monitor with no extension, for the tests.
    StandardMonitor,
    /// Debian's Python and `cryptsetup`, each as a root file system, for tests and benchmarks.
    DebianRoots,
    /// Rust's library for arm64 Linux if the toolchain lacks it, for the tests.
    Sysroot,
    /// The program that holds the monitor's extracted model, for the tests.
    Model,
    /// The emulator without our patches, to compare with.
    UnpatchedQemu,
    /// BusyBox on its own, for tests and benchmarks.
    Busybox,
    /// The plugin that models EDAP's costs, and its QEMU.
    CostModel,
}

const NAMES: &[(&str, Part)] = &[
    ("qemu", Part::Qemu),
    ("linux", Part::Linux),
    ("monitor", Part::Monitor),
    ("traced-monitor", Part::TracedMonitor),
    ("reference", Part::Reference),
    ("rootfs", Part::Rootfs),
    ("runtime", Part::Runtime),
    ("redoubt", Part::Redoubt),
    ("pals", Part::Pals),
    ("pal-sdk", Part::PalSdk),
    ("bare", Part::Bare),
    ("rmi-bench", Part::RmiBench),
    ("guest-headers", Part::GuestHeaders),
    ("grant-bench", Part::GrantBench),
    ("workloads", Part::Workloads),
    ("debian-kernel", Part::DebianKernel),
    ("updated-monitor", Part::UpdatedMonitor),
    ("standard-monitor", Part::StandardMonitor),
    ("debian-roots", Part::DebianRoots),
    ("sysroot", Part::Sysroot),
    ("model", Part::Model),
    ("unpatched-qemu", Part::UnpatchedQemu),
    ("busybox", Part::Busybox),
    ("cost-model", Part::CostModel),
];

impl FromStr for Part {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let part = NAMES.iter().find(|entry| entry.0 == name).map(|entry| entry.1);
        let names: Vec<&str> = NAMES.iter().map(|entry| entry.0).collect();
        part.with_context(|| {
            let guess = spelling::suggestion(name, names.iter().copied());
            format!("there is no part `{name}`{guess}\nThe parts are: {}", names.join(", "))
        })
    }
}

impl Part {
    /// All that a machine with a Linux host needs.
    pub const MACHINE: &[Self] =
        &[Self::Qemu, Self::Linux, Self::Monitor, Self::Rootfs, Self::Redoubt];

    /// What only some of `redoubt`'s verbs and options need. An installed program has these too.
    pub const OPTIONAL: &[Self] = &[Self::TracedMonitor, Self::Pals, Self::PalSdk, Self::Runtime];

    /// The parts that `redoubt` needs for these arguments.
    pub fn needed_by(arguments: &[&str]) -> Vec<Self> {
        let own: Vec<&str> = arguments.iter().copied().take_while(|word| *word != "--").collect();
        let has = |option| own.iter().any(|word| word.split('=').next() == Some(option));
        if own == ["images"] {
            return [Self::MACHINE, Self::OPTIONAL].concat();
        }
        match own[..] {
            _ if has("--help") || has("-h") => {}
            ["pal", "new", ..] => return vec![Self::PalSdk, Self::Redoubt],
            ["program", "seal", ..] if has("--offer") => return vec![Self::Runtime, Self::Redoubt],
            ["program", "offer" | "seal" | "run", ..] => {
                return [Self::MACHINE, &[Self::Runtime]].concat();
            }
            ["pal", "verify", ..] => return vec![Self::Pals, Self::Redoubt],
            ["pal", "run" | "password" | "slots", ..] | ["demo", "pal"] => {
                let run = [&["run"], &own[2..]].concat();
                return [Self::needed_by(&run), vec![Self::Pals]].concat();
            }
            _ => {}
        }
        let boots = matches!(own[..], ["run" | "runner" | "start", ..] | ["demo", _, ..]);
        let enrols = matches!(own[..], ["keyserver", "enrol" | "enroll", ..]);
        let boots = (boots || enrols) && own != ["demo", "--json"];
        let measures = matches!(own[..], ["measure" | "seal", ..]);
        let makes_machine = matches!(own[..], ["anchors" | "authorize", ..] | ["machine", _, ..]);
        if !(boots || measures || makes_machine) || has("--help") || has("-h") {
            return vec![Self::Redoubt];
        }
        if makes_machine {
            return vec![Self::Monitor, Self::Redoubt];
        }
        if measures {
            let kernel = (!has("--kernel")).then_some(Self::Linux);
            // The loader is built with it.
            let initrd = (!has("--initrd") || own[0] == "seal").then_some(Self::Rootfs);
            return [kernel, initrd, Some(Self::Redoubt)].into_iter().flatten().collect();
        }
        let is_replaced = |part: &Self| match part {
            Self::Qemu => has("--qemu"),
            Self::Monitor => has("--firmware"),
            Self::Linux | Self::Rootfs => has("--payload"),
            _ => false,
        };
        let parts = Self::MACHINE.iter().copied().filter(|part| !is_replaced(part));
        let traced = |part| if part == Self::Monitor { Self::TracedMonitor } else { part };
        if has("--trace") { parts.map(traced).collect() } else { parts.collect() }
    }

    fn build(self, checkout: &Checkout) -> Result<()> {
        let image = |name| checkout.images().join(name);
        match self {
            Self::Qemu => files::link(&qemu::build(checkout)?, &image(qemu::PROGRAM)),
            Self::UnpatchedQemu => {
                files::link(&qemu::build_unpatched(checkout)?, &image("unpatched-qemu"))
            }
            Self::Busybox => files::link(&crate::busybox::get(&checkout.cache)?, &image("busybox")),
            Self::CostModel => crate::cost_model::build(checkout),
            Self::Linux => {
                let kernel = linux::build(checkout)?;
                files::link(&kernel.with_file_name(linux::SYMBOLS), &image("symbols/linux.elf"))?;
                files::link(&kernel, &image("Image"))
            }
            Self::DebianKernel => {
                files::link(&linux::debian_kernel(checkout)?, &image("debian-kernel"))
            }
            Self::GuestHeaders => guest_c::build_headers(checkout),
            Self::GrantBench => guest_c::build_grant_bench(checkout),
            Self::Workloads => files::link(&workloads::get(&checkout.cache)?, &image("workloads")),
            Self::DebianRoots => workloads::ROOTS
                .iter()
                .try_for_each(|root| files::link(&root.fetch(&checkout.cache)?, &image(root.name))),
            Self::Sysroot => match rust::LINUX.sysroot(checkout)? {
                Some(sysroot) => files::link(&sysroot, &image("sysroot")),
                None => files::remove(&image("sysroot")),
            },
            Self::Model => files::copy(&crate::prove::checker(checkout)?, &image("model")),
            Self::Monitor => monitor(checkout),
            Self::TracedMonitor => traced::build(checkout),
            Self::Reference => reference::build(checkout),
            Self::UpdatedMonitor => update::build(checkout),
            Self::StandardMonitor => extensions::build_standard(checkout),
            Self::Rootfs => root_file_systems(checkout).and_then(|()| loader(checkout)),
            Self::Runtime => crate::runtime::build(checkout),
            Self::Redoubt => {
                let step = checkout.step("redoubt", "building redoubt")?;
                let mut cargo = rust::native(checkout, "build");
                cargo.args(["--release", "--package=redoubt"]);
                step.run(cargo.arg("--features=redoubt-setup/without-source"))
            }
            Self::Pals => pals::build(checkout),
            Self::PalSdk => pals::copy_sdk(checkout),
            Self::Bare => {
                let step = checkout.step("bare", "building the bare host")?;
                let built = rust::BARE_METAL.build(checkout, &step, &["redoubt-bare"])?;
                files::write(
                    &image("symbols/bare.elf"),
                    files::read(&built.join("redoubt-bare"))?,
                )?;
                files::write(&image("bare.bin"), flatten(&step, &built.join("redoubt-bare"))?)
            }
            Self::RmiBench => {
                let step = checkout.step("rmi-bench", "building rmi-bench")?;
                let program = checkout.target.join("rmi-bench.elf");
                step.run(compile_rmi_bench(checkout).arg("-o").arg(&program))?;
                files::write(&image("rmi-bench.bin"), flatten(&step, &program)?)
            }
        }
    }
}

/// Builds the parts side by side, so that one's serial phases leave no core idle. Returns at the
/// first failure, and the other builds then end with xtask.
pub fn build(checkout: &Checkout, parts: &[Part]) -> Result<()> {
    let mut packages = vec![system::PROGRAM];
    if parts != [Part::Redoubt] {
        packages.extend([system::BUILD, system::RUN]);
    }
    if parts.contains(&Part::Redoubt) {
        packages.extend([system::ROOT_DISKS, system::KEY_SERVER]);
    }
    system::require(&checkout.cache, &packages)?;
    let (sender, outcomes) = mpsc::channel();
    for &part in parts {
        let (sender, checkout) = (sender.clone(), checkout.clone());
        thread::spawn(move || sender.send(part.build(&checkout)));
    }
    drop(sender);
    parts.iter().try_for_each(|_| outcomes.recv().context("a build panicked")?)
}

fn monitor(checkout: &Checkout) -> Result<()> {
    let step = checkout.step("monitor", "building the monitor")?;
    step.run(stages_builder(checkout, checkout, &step)?.args(extensions::chosen()?))?;
    place_firmware(&step, &rust::monitor(checkout).output(checkout), &checkout.images())
}

/// The command that builds the [`STAGES`] of `source`, with `checkout`'s cryptography.
pub fn stages_builder(source: &Checkout, checkout: &Checkout, step: &Step) -> Result<Command> {
    let mut cargo = rust::monitor(checkout).builder(source, &STAGES)?;
    link_crypto(checkout, step, &mut cargo)?;
    Ok(cargo)
}

/// Builds the [`STAGES`] with these `options` of Cargo's. Returns their folder, below one of this
/// `name`. What the options do not concern is compiled only once.
pub fn build_variant(
    checkout: &Checkout,
    step: &Step,
    name: &str,
    options: &[String],
) -> Result<PathBuf> {
    let apart = Checkout { target: checkout.target.join(name), ..checkout.clone() };
    let mut cargo = stages_builder(&apart, checkout, step)?;
    if std::env::var_os("CARGO_BUILD_BUILD_DIR").is_none() {
        cargo.env("CARGO_BUILD_BUILD_DIR", &checkout.target);
    }
    step.run(cargo.args(options))?;
    Ok(rust::monitor(checkout).output(&apart))
}

/// Makes a folder of images with this `name`: the firmware in `built`, and links to the others.
pub fn place_machine(checkout: &Checkout, step: &Step, built: &Path, name: &str) -> Result<()> {
    let images = checkout.images().join(name);
    for other in [qemu::PROGRAM, "Image", "host.cpio", "guest.cpio", "bare.bin"] {
        files::link(&Path::new("..").join(other), &images.join(other))?;
    }
    place_firmware(step, built, &images)
}

/// Builds the cryptography, and tells `cargo` where it is.
pub fn link_crypto<'a>(
    checkout: &Checkout,
    step: &Step,
    cargo: &'a mut Command,
) -> Result<&'a mut Command> {
    let crypto = rust::CRYPTO.build(checkout, step, rust::CRYPTO.packages)?;
    Ok(cargo.env("REDOUBT_CRYPTO_LIBRARY", crypto.join("libredoubt_crypto.a")))
}

/// Gives the folder `images` the flash image and the symbols of the [`STAGES`] in `built`.
pub fn place_firmware(step: &Step, built: &Path, images: &Path) -> Result<()> {
    for (stage, file) in STAGES.into_iter().zip(STAGE_SYMBOLS) {
        files::write(&images.join(file), files::read(&built.join(stage))?)?;
    }
    files::write(&images.join("flash.bin"), flash(step, built)?)
}

fn flash(step: &Step, built: &Path) -> Result<Vec<u8>> {
    let [rom, el3, rmm] = STAGES.map(|stage| flatten(step, &built.join(stage)));
    let (mut flash, el3, rmm) = (rom?, el3?, rmm?);
    ensure!(flash.len() <= ROM_SIZE, "the first stage has more than {ROM_SIZE} bytes");
    flash.resize(ROM_SIZE, 0);
    flash.extend([Firmware::describe([&el3, &rmm]).as_bytes(), &el3, &rmm].concat());
    Ok(flash)
}

fn root_file_systems(checkout: &Checkout) -> Result<()> {
    let busybox = files::read(&busybox::get(&checkout.cache)?)?;
    let step = checkout.step("rootfs", "building the VMM and the agents")?;
    let built = rust::LINUX.build(checkout, &step, rust::LINUX.packages)?;
    let pack = |image, names: &[&str]| {
        let programs = names.iter().map(|&name| Ok((name, files::read(&built.join(name))?)));
        let archive = rootfs::archive(&busybox, &programs.collect::<Result<Vec<_>>>()?)?;
        files::write(&checkout.images().join(image), archive)
    };
    pack("host.cpio", &["redoubt-host", "redoubt-vmm"])?;
    pack("guest.cpio", &["redoubt-guest"])
}

fn loader(checkout: &Checkout) -> Result<()> {
    let step = checkout.step("loader", "building the loader")?;
    let built = rust::BARE_METAL.build(checkout, &step, &["redoubt-loader"])?;
    let loader = flatten(&step, &built.join("redoubt-loader"))?;
    files::write(&checkout.images().join("loader.bin"), loader)
}

/// An ELF program as the bytes to load.
pub fn flatten(step: &Step, program: &Path) -> Result<Vec<u8>> {
    let flat = program.with_extension("bin");
    step.run(
        Command::new("aarch64-linux-gnu-objcopy").args(["-O", "binary"]).args([program, &flat]),
    )?;
    files::read(&flat)
}

/// The compiler's command for the benchmark. Its figures compare only under these options.
pub fn compile_rmi_bench(checkout: &Checkout) -> Command {
    let mut gcc = Command::new("aarch64-linux-gnu-gcc");
    gcc.current_dir(checkout.root.join("tests/rmi-bench"))
        .args(["-O2", "-ffreestanding", "-nostdlib", "-static", "-fno-pie", "-no-pie"])
        .args(["-mgeneral-regs-only", "-mstrict-align", "-fno-stack-protector"])
        .args(["-DBASE=0x60000000", "-Wl,--defsym=BASE=0x60000000"])
        .args(["-Wl,-T,link.ld,--build-id=none,--no-warn-rwx-segments", "start.S", "bench.c"]);
    gcc
}

#[cfg(test)]
mod tests {
    use super::Part::{self, *};

    fn needs(line: &str) -> Vec<Part> {
        Part::needed_by(&line.split(' ').collect::<Vec<_>>())
    }

    #[test]
    fn a_verb_builds_only_what_it_needs() {
        for line in ["ps", "stop a", "exec a -- true", "run --help", "demo", "rnu", "--version"] {
            assert_eq!(needs(line), [Redoubt], "{line}");
        }
        for line in ["run", "start a", "demo isolation", "run -- ls --help --payload"] {
            assert_eq!(needs(line), Part::MACHINE, "{line}");
        }
        for line in ["anchors", "machine create m", "machine reflash m"] {
            assert_eq!(needs(line), [Monitor, Redoubt], "{line}");
        }
        assert_eq!(needs("pal run factor -- 8051"), [Part::MACHINE, &[Pals]].concat());
        assert_eq!(needs("pal new p"), [PalSdk, Redoubt]);
        assert_eq!(needs("run --payload p"), [Qemu, Monitor, Redoubt]);
        assert_eq!(needs("run --payload p --trace t"), [Qemu, TracedMonitor, Redoubt]);
        assert_eq!(needs("measure --cpus 2"), [Linux, Rootfs, Redoubt]);
        assert_eq!(needs("program run p"), [Part::MACHINE, &[Runtime]].concat());
        assert_eq!(needs("program seal --offer=o --out p a"), [Runtime, Redoubt]);
        assert_eq!(needs("measure --kernel k --initrd=i"), [Redoubt]);
        assert_eq!(needs("run --payload=p --qemu q --firmware=f"), [Redoubt]);
    }
}
