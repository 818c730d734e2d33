//! Linux: one image for the host and the guest, and Debian's own for the tests.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::checkout::{Checkout, path_from_env};
use crate::patches::Patch;
use crate::source::{Project, Source, debian, upstream};
use crate::tree::Tree;
use crate::{files, patches, reference};

/// The folders of Linux's patches, in the order in which they apply.
pub const PATCHES: &[&str] = &["host-kernel-patches", GUEST_PATCHES];
/// The second of those.
pub const GUEST_PATCHES: &str = "guest-kernel-patches";
const CONFIG: &str = "host-kernel-patches/redoubt.config";

/// Linux 7.3.
pub const PROJECT: Project = Project {
    variable: "REDOUBT_LINUX_SOURCE",
    debian: debian::Package {
        name: "linux",
        suite: "trixie-backports",
        kind: debian::Kind::Binary(r"^linux-source-7\.3$"),
    },
    upstream: upstream::Release {
        name: "linux",
        tarball: "https://cdn.kernel.org/pub/linux/kernel/v7.x/linux-7.3.8.tar.xz",
        signature: "https://cdn.kernel.org/pub/linux/kernel/v7.x/linux-7.3.8.tar.sign",
        signed_uncompressed: true,
        signer: "647F28654894E3BD457199BE38DBBDC86092693E",
        key_server: upstream::KEY_SERVER,
    },
};

const DEBIAN_KERNEL: debian::Package = debian::Package {
    name: "kernel",
    suite: "trixie-backports",
    kind: debian::Kind::Binary(r"^linux-binary-7\.3[.0-9]*\+deb13-arm64$"),
};

/// A realm's measurement covers the image, so it must not depend on who built it, where or when.
const VARIABLES: &[&str] = &[
    "ARCH=arm64",
    "CROSS_COMPILE=aarch64-linux-gnu-",
    "KBUILD_BUILD_TIMESTAMP=1970-01-01",
    "KBUILD_BUILD_USER=redoubt",
    "KBUILD_BUILD_HOST=redoubt",
    "KBUILD_BUILD_VERSION=1",
    "LOCALVERSION=",
];

/// The same kernel as an ELF file, which has its symbols.
pub const SYMBOLS: &str = "vmlinux";

/// The image, from the cache or newly built. [`SYMBOLS`] is beside it.
pub fn build(checkout: &Checkout) -> Result<PathBuf> {
    let cache = &checkout.cache;
    let source = Source::of(&PROJECT)?;
    let series = patches::series(&checkout.root, PATCHES)?;
    let wanted = files::read_text(&checkout.root.join(CONFIG))?;
    let key = source.key()?.with_all(VARIABLES).with_all(&series).with(&wanted).with(SYMBOLS);
    let header = reference::header();
    let key = key.with_all(used_definitions(&header, &series));
    let result = cache.result("linux", &key, "building Linux", |step, out| {
        let tree = Tree::open(cache, step, "linux", &source)?;
        tree.patch(step, &series)?;
        files::write(&tree.source().join(reference::HEADER), &header)?;
        let make = |arguments: &[&str]| {
            let mut make = tree.command("make");
            make.args(["-C", "../source", "O=../build"]).arg(crate::jobs()?);
            // The build reads its timestamp as a local time.
            make.env("TZ", "UTC");
            step.run(make.args(VARIABLES).args(arguments))
        };
        files::write(&tree.build().join("wanted.config"), &wanted)?;
        make(&["KCONFIG_ALLCONFIG=wanted.config", "allnoconfig"])?;
        let actual = files::read_text(&tree.build().join(".config"))?;
        let ignored = ignored_options(&wanted, &actual);
        ensure!(
            ignored.is_empty(),
            "these lines of {CONFIG} did not take effect. Check their names and dependencies:\n{}",
            ignored.join("\n")
        );
        make(&["Image"])?;
        files::copy(&tree.build().join(SYMBOLS), &out.join(SYMBOLS))?;
        files::copy(&tree.build().join("arch/arm64/boot/Image"), &out.join("Image"))
    })?;
    Ok(result.join("Image"))
}

/// The lines of `header` that the patches name. No other changes the image, so a new call needs no
/// new kernel.
fn used_definitions<'a>(header: &'a str, series: &[Patch]) -> Vec<&'a str> {
    let text: String = series.iter().map(|patch| String::from_utf8_lossy(&patch.text)).collect();
    let name = |line: &'a str| line.strip_prefix("#define ")?.split(' ').next();
    header.lines().filter(|line| name(line).is_some_and(|name| text.contains(name))).collect()
}

/// Debian's own arm64 kernel, as Debian ships it.
pub fn debian_kernel(checkout: &Checkout) -> Result<PathBuf> {
    if let Some(kernel) = path_from_env("REDOUBT_DEBIAN_KERNEL")? {
        return Ok(kernel);
    }
    ensure!(
        debian::is_available(),
        "a test boots Debian's arm64 kernel: set REDOUBT_DEBIAN_KERNEL to its vmlinuz"
    );
    let package = DEBIAN_KERNEL.fetch(&checkout.cache)?;
    Ok(files::find(&package.join("usr/lib/modules"), "-arm64")?.join("vmlinuz"))
}

/// The lines of `wanted` that Kconfig dropped or overruled, which it does silently.
fn ignored_options<'a>(wanted: &'a str, actual: &str) -> Vec<&'a str> {
    let value = |name| actual.lines().filter_map(option).find(|found| found.0 == name);
    let is_ignored = |(name, wish)| value(name).map_or("n", |found| found.1) != wish;
    wanted.lines().filter(|line| option(line).is_some_and(is_ignored)).collect()
}

/// The name and value that a line of a configuration sets.
fn option(line: &str) -> Option<(&str, &str)> {
    match line.strip_prefix("# CONFIG_") {
        Some(rest) => Some((rest.strip_suffix(" is not set")?, "n")),
        None => line.strip_prefix("CONFIG_")?.split_once('='),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_depends_on_the_ultracalls_that_it_uses_and_on_no_other() {
        let series = patches::series(&Checkout::open().unwrap().root, PATCHES).unwrap();
        let has_number = |patch: &Patch| String::from_utf8_lossy(&patch.text).contains("0xc700");
        assert!(!series.iter().any(has_number), "a patch has an ultracall's number of its own");

        let header = reference::header();
        let used = used_definitions(&header, &series);
        let grown = format!("{header}#define ULTRA_NEW 0xc70002ff\n");
        assert_eq!(used_definitions(&grown, &series), used);
        for number in ["0xc7000201", "0xc7000210"] {
            assert_ne!(used_definitions(&header.replace(number, "0xc70002ff"), &series), used);
        }
    }

    #[test]
    fn an_option_that_does_not_take_is_reported() {
        let taken = "# A comment\nCONFIG_A=y\nCONFIG_OFF=n\n# CONFIG_HIDDEN is not set\n";
        let ignored = ["CONFIG_TYPO=y", "CONFIG_CPUS=8", "# CONFIG_FORCED is not set"];
        let actual = "CONFIG_A=y\n# CONFIG_OFF is not set\nCONFIG_CPUS=80\nCONFIG_FORCED=y\n";
        let wanted = format!("{taken}{}", ignored.join("\n"));
        assert_eq!(ignored_options(&wanted, actual), ignored);
    }
}
