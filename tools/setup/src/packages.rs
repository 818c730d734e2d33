//! The system packages, by what needs them. There is no other list.

use std::cell::LazyCell;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use self::Sign::{Headers, Installed, Library, Program};

/// A package by its name in Debian 12, and how to tell that it is there.
pub struct Package(&'static str, Sign);

/// All but the last work on any distribution.
enum Sign {
    Program(&'static str),
    /// A shared library, by the name that the dynamic linker knows.
    Library(&'static str),
    /// A module of `pkg-config`.
    Headers(&'static str),
    /// Only dpkg knows.
    Installed,
}

/// For running a machine.
pub const RUN: &[Package] = &[Package("swtpm", Program("swtpm"))];

/// What `redoubt` and QEMU load. The packages for compiling them bring these along.
pub const LIBRARIES: &[Package] = &[
    Package("libfdt1", Library("libfdt.so.1")),
    Package("libgcrypt20", Library("libgcrypt.so.20")),
    Package("libglib2.0-0", Library("libglib-2.0.so.0")),
    Package("libsqlite3-0", Library("libsqlite3.so.0")),
    Package("libssl3", Library("libssl.so.3")),
    Package("libtss2-esys-3.0.2-0", Library("libtss2-esys.so.0")),
    Package("libtss2-tcti-swtpm0", Library("libtss2-tcti-swtpm.so.0")),
    Package("libtss2-tctildr0", Library("libtss2-tctildr.so.0")),
    Package("zlib1g", Library("libz.so.1")),
];

/// For `seal --root`.
pub const ROOT_DISKS: &[Package] = &[Package("e2fsprogs", Program("mke2fs"))];

/// For `keyserver`.
pub const KEY_SERVER: &[Package] = &[Package("softhsm2", Program("softhsm2-util"))];

/// For attaching to `--gdb`.
pub const DEBUGGER: &[Package] = &[Package("gdb-multiarch", Program("gdb-multiarch"))];

/// For compiling `redoubt`.
pub const PROGRAM: &[Package] = &[
    Package("gcc", Program("gcc")),
    Package("libc6-dev", Installed),
    Package("libsqlite3-dev", Headers("sqlite3")),
    Package("libssl-dev", Headers("openssl")),
    Package("libtss2-dev", Headers("tss2-esys")),
    Package("pkg-config", Program("pkg-config")),
];

/// For building the images, besides those for compiling `redoubt`.
pub const BUILD: &[Package] = &[
    Package("bc", Program("bc")),
    Package("binutils-aarch64-linux-gnu", Program("aarch64-linux-gnu-objcopy")),
    Package("bison", Program("bison")),
    Package("debian-archive-keyring", Installed),
    Package("dpkg-dev", Installed),
    Package("flex", Program("flex")),
    Package("gcc-aarch64-linux-gnu", Program("aarch64-linux-gnu-gcc")),
    Package("git", Program("git")),
    Package("libc6-dev-arm64-cross", Installed),
    Package("libfdt-dev", Installed),
    Package("libgcrypt20-dev", Headers("libgcrypt")),
    Package("libglib2.0-dev", Headers("glib-2.0")),
    Package("make", Program("make")),
    Package("ninja-build", Program("ninja")),
    Package("perl", Program("perl")),
    Package("python3", Program("python3")),
    Package("python3-venv", Installed),
    Package("xz-utils", Program("xz")),
    Package("zlib1g-dev", Headers("zlib")),
];

/// For the tests, besides all of the above.
pub const TEST: &[Package] = &[
    Package("cryptsetup-bin", Program("cryptsetup")),
    Package("fish", Program("fish")),
    Package("openssl", Program("openssl")),
    Package("tpm2-tools", Program("tpm2_eventlog")),
    Package("zsh", Program("zsh")),
    Package("zstd", Program("zstd")),
];

/// For `lint`, besides those for building.
pub const LINT: &[Package] = &[
    Package("clang-format", Program("clang-format")),
    Package("ocp-indent", Program("ocp-indent")),
    Package("shellcheck", Program("shellcheck")),
];

/// For `prove`, and for the tests of the model. Coq brings OCaml along.
pub const PROOF: &[Package] = &[
    Package("coq", Program("coqc")),
    Package("gcc", Program("gcc")),
    Package("libzarith-ocaml-dev", Installed),
    Package("make", Program("make")),
];

/// For `fuzz`, which compiles libFuzzer.
pub const FUZZ: &[Package] = &[Package("g++", Program("g++"))];

/// For fetching and verifying the projects' own releases.
pub const UPSTREAM: &[Package] = &[
    Package("bzip2", Program("bzip2")),
    Package("curl", Program("curl")),
    Package("gnupg", Program("gpg")),
];

/// The names of all packages in these lists.
pub fn names(lists: &[&[Package]]) -> Vec<&'static str> {
    lists.iter().copied().flatten().map(|package| package.0).collect()
}

/// The names of those that this computer lacks. One that cannot be checked counts as present: a
/// build or the dynamic linker then reports it.
pub fn missing(lists: &[&[Package]]) -> Vec<&'static str> {
    let libraries = LazyCell::new(|| ask("ldconfig", &["-p"]));
    let installed = LazyCell::new(|| {
        let format = ["--show", "--showformat=${Package} ${db:Status-Status}\n"];
        ask("dpkg-query", &[&format[..], &names(lists)[..]].concat())
    });
    let lists_it = |report: &Option<String>, start: String| {
        report.as_ref().is_none_or(|text| text.lines().any(|line| line.starts_with(&start)))
    };
    let is_present = |Package(name, sign): &Package| match sign {
        Program(program) => find_program(program).is_some(),
        Library(library) => lists_it(&libraries, format!("\t{library} ")),
        Headers(module) => {
            ask("pkg-config", &["--modversion", module]).is_some_and(|found| !found.is_empty())
        }
        Installed => lists_it(&installed, format!("{name} installed")),
    };
    let packages = lists.iter().copied().flatten();
    packages.filter(|package| !is_present(package)).map(|package| package.0).collect()
}

/// What to tell a user whose swtpm does not start.
pub fn cannot_start_swtpm() -> String {
    format!("cannot start swtpm (to get it: {})", how_to_install(&names(&[RUN])))
}

/// The command that installs these packages, or elsewhere than on Debian what to do.
pub fn how_to_install(names: &[&str]) -> String {
    let names = names.join(" ");
    if Path::new("/etc/debian_version").exists() {
        format!("sudo apt-get update && sudo apt-get install --no-install-recommends {names}")
    } else {
        format!("install your system's equivalents of these Debian packages: {names}")
    }
}

/// Finds a program in `PATH`, or in the folders that Debian puts only in root's.
pub fn find_program(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(PathBuf::from));
    folders.map(|folder| folder.join(name)).find(|program| program.is_file())
}

/// What a program prints, if there is such a program.
fn ask(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(find_program(program)?).args(arguments).output().ok()?;
    Some(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_absent_packages_are_named() {
        let packages = [
            Package("shell", Program("sh")),
            Package("no-program", Program("no such program")),
            Package("libc", Library("libc.so.6")),
            Package("no-library", Library("libc.so")),
            Package("zlib", Headers("zlib")),
            Package("no-headers", Headers("no-such-module")),
        ];
        assert_eq!(missing(&[&packages]), ["no-program", "no-library", "no-headers"]);
    }

    #[test]
    fn the_manual_has_each_list() {
        let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/installing.md");
        let manual = std::fs::read_to_string(manual).unwrap();
        let for_users = [RUN, LIBRARIES, ROOT_DISKS, KEY_SERVER, DEBUGGER, PROGRAM, BUILD];
        for list in for_users.into_iter().chain([TEST, LINT, PROOF, FUZZ, UPSTREAM]) {
            let cell = format!("| `{}` |", names(&[list]).join(" "));
            assert!(manual.contains(&cell), "docs/installing.md lacks {cell}");
        }
    }
}
