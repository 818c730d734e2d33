//! QEMU: one target, and only the devices that the machine has.

use std::path::PathBuf;

use anyhow::Result;

use crate::cache::Key;
use crate::checkout::Checkout;
use crate::patches::Patch;
use crate::source::{Project, Source, debian, upstream};
use crate::tree::Tree;
use crate::{files, patches};

/// The emulator's file name.
pub const PROGRAM: &str = "qemu-system-aarch64";
/// That of the emulator of single programs.
pub const USER_PROGRAM: &str = "qemu-aarch64";
/// The folders of QEMU's patches.
pub const PATCHES: &[&str] = &["qemu-patches"];

/// QEMU 10.0.
pub const PROJECT: Project = Project {
    variable: "REDOUBT_QEMU_SOURCE",
    debian: debian::Package { name: "qemu", suite: "trixie", kind: debian::Kind::Source("qemu") },
    upstream: upstream::Release {
        name: "qemu",
        tarball: "https://download.qemu.org/qemu-10.0.13.tar.xz",
        signature: "https://download.qemu.org/qemu-10.0.13.tar.xz.sig",
        signed_uncompressed: false,
        signer: "CEACC9E15534EBABB82D3FA03353C9CEF108B584",
        key_server: upstream::KEY_SERVER,
    },
};

/// QEMU needs Meson 1.5. Its releases bundle one, Debian takes that out, and Debian 12's is older.
const MESON: debian::Package =
    debian::Package { name: "meson", suite: "trixie", kind: debian::Kind::Binary("^meson$") };

const COMMON: &[&str] = &[
    "--without-default-features",
    "--enable-tcg",
    "--disable-debug-info",
    "--disable-docs",
    "--disable-download",
    "--disable-install-blobs",
    "--disable-qom-cast-debug",
    "--disable-werror",
];

/// One configuration, which has a source tree of its own.
struct Flavour {
    name: &'static str,
    program: &'static str,
    options: &'static [&'static str],
}

const MACHINE: Flavour = Flavour {
    name: "qemu",
    program: PROGRAM,
    options: &[
        "--target-list=aarch64-softmmu",
        "--without-default-devices",
        "--with-devices-aarch64=redoubt",
        "--enable-system",
        "--enable-tpm",
        "--enable-fdt=system",
        "--enable-gcrypt",
    ],
};

/// The hooks of plugins would slow the machine down.
const USER: Flavour = Flavour {
    name: "user-qemu",
    program: USER_PROGRAM,
    options: &["--target-list=aarch64-linux-user", "--enable-linux-user", "--enable-plugins"],
};

/// The emulator, from the cache or newly built.
pub fn build(checkout: &Checkout) -> Result<PathBuf> {
    build_with(checkout, &MACHINE, &patches::series(&checkout.root, PATCHES)?)
}

/// The same without any patch, to compare with.
pub fn build_unpatched(checkout: &Checkout) -> Result<PathBuf> {
    build_with(checkout, &MACHINE, &[])
}

/// One that runs a single Linux program, and loads plugins.
pub fn build_for_plugins(checkout: &Checkout) -> Result<PathBuf> {
    build_with(checkout, &USER, &[])
}

fn build_with(checkout: &Checkout, flavour: &Flavour, series: &[Patch]) -> Result<PathBuf> {
    let (cache, &Flavour { name, program, .. }) = (&checkout.cache, flavour);
    let options = [flavour.options, COMMON].concat();
    let source = Source::of(&PROJECT)?;
    let devices = files::read(&checkout.root.join("qemu-patches/devices.mak"))?;
    let key = source.key()?.with_all(&options).with_all(series).with(&devices);
    let result = cache.result(name, &key, "building QEMU", |step, out| {
        let tree = Tree::open(cache, step, name, &source)?;
        tree.patch(step, series)?;
        let list = tree.source().join("configs/devices/aarch64-softmmu/redoubt.mak");
        files::write(&list, &devices)?;

        let (mut configure, mut ninja) =
            (tree.command("../source/configure"), tree.command("ninja"));
        if debian::is_available() {
            let modules = MESON.fetch(cache)?.join("usr/lib/python3/dist-packages");
            configure.env("PYTHONPATH", &modules).arg("--python=/usr/bin/python3");
            ninja.env("PYTHONPATH", &modules);
        }
        tree.once("configured", &Key::default().with_all(&options), || {
            files::make_empty_folder(&tree.build())?;
            step.run(configure.args(&options))
        })?;
        step.run(ninja.arg(crate::jobs()?).arg(program))?;
        files::copy(&tree.build().join(program), &out.join(program))
    })?;
    Ok(result.join(program))
}
