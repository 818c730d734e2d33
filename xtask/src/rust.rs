//! Running Cargo for this computer, for Linux on the machine, and for its bare metal.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::checkout::Checkout;
use crate::step::Step;
use crate::sysroot;
use crate::toolchain::{Toolchain, cargo};

/// A kind of program for the emulated machine.
pub struct Target {
    /// Rust's name for it.
    pub triple: &'static str,
    /// The workspace's packages that are made for it.
    pub packages: &'static [&'static str],
    profile: &'static str,
    flags: &'static [&'static str],
    library: &'static [&'static str],
}

/// The monitor, the bare host, the loader and the runtime. These packages build for nothing else.
pub const BARE_METAL: Target = Target {
    triple: sysroot::BARE_METAL,
    packages: &[
        "redoubt-hal",
        "redoubt-boot",
        "redoubt-root",
        "redoubt-rmm",
        "redoubt-bare",
        "redoubt-loader",
        "redoubt-runtime",
    ],
    profile: "firmware",
    // The monitor's own code must leave the SIMD registers alone: they hold the host's or a realm's.
    flags: &["--cfg", "sha2_backend=\"soft\""],
    library: sysroot::BARE_METAL_LIBRARY,
};

/// PALs and their SDK. They are built apart from the monitor, whose crates must not get an allocator.
pub const PALS: Target = Target {
    packages: &["redoubt-pal", "redoubt-pals", "redoubt-pal-probe"],
    profile: "pal",
    ..BARE_METAL
};

/// The monitor without link-time optimization, which takes most of the time after an edit.
const DRAFT: Target = Target { profile: "draft", ..BARE_METAL };

/// How this checkout builds the monitor.
pub fn monitor(checkout: &Checkout) -> Target {
    if checkout.draft { DRAFT } else { BARE_METAL }
}

/// Static programs for the host and the guest. Their unit tests run on this computer.
pub const LINUX: Target = Target {
    triple: "aarch64-unknown-linux-gnu",
    packages: &["redoubt-init", "redoubt-host", "redoubt-vmm", "redoubt-guest"],
    profile: "release",
    flags: &["-C", "target-feature=+crt-static"],
    // As in the official library, all unwinds but the runtime for programs that abort. Tests
    // cannot be checked otherwise.
    library: &[
        "-Zbuild-std=std,panic_abort,test",
        "-Zprofile-rustflags",
        "--config=profile.release.panic='unwind'",
        "--config=profile.release.package.panic_abort.rustflags=['-Cpanic=abort']",
    ],
};

/// The RMM's cryptography, which alone may use SIMD. It has no `std` and calls no system. It takes
/// Linux's target because that allows unaligned loads, without which hashing is 2.5 times as dear.
pub const CRYPTO: Target = Target {
    packages: &["redoubt-crypto"],
    profile: BARE_METAL.profile,
    flags: &["-Ctarget-feature=+aes,+sha2,+sha3", "-Crelocation-model=static", "-Cpanic=abort"],
    ..LINUX
};

/// `cargo VERB` in the checkout, for this computer.
pub fn native(checkout: &Checkout, verb: &str) -> Command {
    let mut command = cargo();
    command.arg(verb).current_dir(&checkout.root).env("CARGO_TARGET_DIR", &checkout.target);
    command
}

/// `cargo VERB` on every package that builds for this computer.
pub fn native_workspace(checkout: &Checkout, verb: &str) -> Command {
    let mut command = native(checkout, verb);
    command.arg("--workspace");
    let excluded = BARE_METAL.packages.iter().chain(CRYPTO.packages).chain(PALS.packages);
    command.args(excluded.map(|name| format!("--exclude={name}")));
    command
}

impl Target {
    /// The sysroot that has its standard library, unless the toolchain has that.
    pub fn sysroot(&self, checkout: &Checkout) -> Result<Option<PathBuf>> {
        sysroot::for_target(&checkout.cache, &Toolchain::current()?, self.triple, self.library)
    }

    /// `cargo VERB` on these packages, for this target.
    pub fn cargo(&self, checkout: &Checkout, verb: &str, packages: &[&str]) -> Result<Command> {
        let toolchain = Toolchain::current()?;
        let mut flags = toolchain.neutral_paths(&toolchain.folder)?;
        flags.extend(self.sysroot(checkout)?.map(|path| format!("--sysroot={}", path.display())));
        flags.extend(self.flags.iter().map(|&flag| flag.to_owned()));
        let mut command = native(checkout, verb);
        command.args(["--target", self.triple]);
        command.args(packages.iter().map(|name| format!("--package={name}")));
        // This overrides the user's own flags, which are meant for this computer.
        command.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        Ok(command)
    }

    /// Builds these packages, and returns the folder that has their programs.
    pub fn build(&self, checkout: &Checkout, step: &Step, packages: &[&str]) -> Result<PathBuf> {
        step.run(&mut self.builder(checkout, packages)?)?;
        Ok(self.output(checkout))
    }

    /// The command that builds these packages.
    pub fn builder(&self, checkout: &Checkout, packages: &[&str]) -> Result<Command> {
        let mut command = self.cargo(checkout, "build", packages)?;
        command.args(["--profile", self.profile]);
        // An incremental build comes out differently, so the user's own choice does not count.
        if self.profile != DRAFT.profile {
            command.env("CARGO_INCREMENTAL", "0");
        }
        Ok(command)
    }

    /// The folder in which that leaves their programs.
    pub fn output(&self, checkout: &Checkout) -> PathBuf {
        checkout.target.join(self.triple).join(self.profile)
    }
}
