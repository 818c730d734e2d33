//! The system packages that building and linting need.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail};

use crate::cache::Cache;

/// A package by its name in Debian, and a program that shows it is there on any system.
pub struct Package(&'static str, Option<&'static str>);

/// For building QEMU, Linux and the Rust programs, and for running a machine.
pub const BUILD: &[Package] = &[
    Package("bc", Some("bc")),
    Package("binutils-aarch64-linux-gnu", Some("aarch64-linux-gnu-objcopy")),
    Package("bison", Some("bison")),
    Package("debian-archive-keyring", None),
    Package("dpkg-dev", None),
    Package("flex", Some("flex")),
    Package("gcc", Some("gcc")),
    Package("gcc-aarch64-linux-gnu", Some("aarch64-linux-gnu-gcc")),
    Package("git", Some("git")),
    Package("libc6-dev", None),
    Package("libc6-dev-arm64-cross", None),
    Package("libfdt-dev", None),
    Package("libglib2.0-dev", None),
    Package("libssl-dev", None),
    Package("make", Some("make")),
    Package("ninja-build", Some("ninja")),
    Package("perl", Some("perl")),
    Package("pkg-config", Some("pkg-config")),
    Package("python3", Some("python3")),
    Package("python3-venv", None),
    Package("swtpm", Some("swtpm")),
    Package("tpm2-tools", Some("tpm2_eventlog")),
    Package("xz-utils", Some("xz")),
    Package("zlib1g-dev", None),
];

/// For `lint`, besides those for building.
pub const LINT: &[Package] =
    &[Package("clang-format", Some("clang-format")), Package("shellcheck", Some("shellcheck"))];

/// For fetching and verifying the projects' own releases.
pub const UPSTREAM: &[Package] = &[
    Package("bzip2", Some("bzip2")),
    Package("curl", Some("curl")),
    Package("gnupg", Some("gpg")),
];

/// Installs the missing packages where it may, and otherwise fails and names them.
pub fn require(cache: &Cache, lists: &[&[Package]]) -> Result<()> {
    let packages: Vec<&Package> = lists.iter().copied().flatten().collect();
    let names = missing(&packages);
    if names.is_empty() {
        return Ok(());
    }
    let list = names.join(" ");
    if !is_on_path("apt-get") {
        let libraries: Vec<_> = packages.iter().filter(|p| p.1.is_none()).map(|p| p.0).collect();
        bail!(
            "install your system's equivalents of these Debian packages: {list}\n\
             These could not be checked: {}",
            libraries.join(" ")
        );
    }
    if Path::new("/proc/self").metadata()?.uid() != 0 {
        bail!(
            "some system packages are missing. Install them with:\n\n    \
             sudo apt-get update && sudo apt-get install --no-install-recommends {list}\n"
        );
    }
    let step = cache.step("packages", &format!("installing {list}"))?;
    let quietly = |program| {
        let mut command = Command::new(program);
        command.env("DEBIAN_FRONTEND", "noninteractive");
        command
    };
    // One unreachable source makes this fail. Whether that matters shows when installing.
    let _ = step.run(quietly("apt-get").arg("update"));
    // Finishes an interrupted installation, if there is one and nobody else is installing.
    let _ = step.run(quietly("dpkg").args(["--configure", "--pending"]));
    step.run(
        quietly("apt-get")
            .args(["install", "--yes", "--no-install-recommends"])
            .args(["-o", "DPkg::Lock::Timeout=600"])
            .args(names),
    )
}

fn missing(packages: &[&Package]) -> Vec<&'static str> {
    // Without dpkg only programs can be checked, and a build reports a missing library itself.
    let report = Command::new("dpkg-query")
        .args(["--show", "--showformat=${Package} ${db:Status-Status}\n"])
        .args(packages.iter().map(|package| package.0))
        .output()
        .map(|output| String::from_utf8_lossy(&output.stdout).into_owned());
    let is_present = |Package(name, program): &Package| match (program, &report) {
        (Some(program), _) => is_on_path(program),
        (None, Ok(report)) => report.lines().any(|line| line == format!("{name} installed")),
        (None, Err(_)) => true,
    };
    packages.iter().filter(|p| !is_present(p)).map(|p| p.0).collect()
}

/// Whether a program can be run by its name.
pub fn is_on_path(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_absent_packages_are_named() {
        let packages = [&Package("shell", Some("sh")), &Package("absent", Some("no such program"))];
        assert_eq!(missing(&packages), ["absent"]);
    }
}
