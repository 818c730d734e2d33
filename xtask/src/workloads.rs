//! The programs that benchmarks and tests run in guests: Debian's own, with their libraries.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cache::Cache;
use crate::files;
use crate::source::debian;
use crate::step::Step;

const PACKAGES: debian::Package = debian::Package {
    name: "workloads",
    suite: "trixie",
    kind: debian::Kind::WithDependencies(&[
        "fio",
        "iperf3",
        "mbw",
        "redis-server",
        "rt-tests",
        "xz-utils",
    ]),
};

/// Whole packages with all that they depend on, which the tests use as root file systems.
pub const ROOTS: [debian::Package; 2] = [
    debian::Package {
        name: "python",
        kind: debian::Kind::WithDependencies(&["python3"]),
        ..PACKAGES
    },
    debian::Package {
        name: "cryptsetup",
        kind: debian::Kind::WithDependencies(&["cryptsetup-bin"]),
        ..PACKAGES
    },
];

/// Each set is a folder to add to a guest's root. They are apart because fio's libraries are large.
const SETS: &[(&str, &[&str])] = &[
    ("compute", &["hackbench", "mbw", "xz"]),
    ("block", &["fio"]),
    ("network", &["iperf3", "redis-benchmark", "redis-server"]),
];

const LIBRARY_FOLDERS: &[&str] = &["usr/lib/aarch64-linux-gnu", "usr/lib/aarch64-linux-gnu/ceph"];

/// The folder of the sets, from the cache or newly fetched.
pub fn get(cache: &Cache) -> Result<PathBuf> {
    ensure!(
        debian::is_available(),
        "the benchmarks' programs come from Debian: install apt, and set {}",
        debian::MIRROR_VARIABLE
    );
    let key = PACKAGES.key().with(format!("{SETS:?}"));
    cache.result("workloads", &key, "gathering the benchmarks' programs", |step, out| {
        let debian = PACKAGES.fetch(cache)?;
        for (set, programs) in SETS {
            for program in *programs {
                let (root, path) = (out.join(set), Path::new("usr/bin").join(program));
                files::copy(&debian.join(&path), &root.join(&path))?;
                add_libraries(step, &debian, &root.join(path), &root.join("lib"))?;
            }
        }
        Ok(())
    })
}

/// Copies all that the ELF file `user` loads, and all that that loads, to the folder `to`.
fn add_libraries(step: &Step, debian: &Path, user: &Path, to: &Path) -> Result<()> {
    let mut readelf = Command::new("aarch64-linux-gnu-readelf");
    for name in needed(&step.read(readelf.env("LC_ALL", "C").arg("--dynamic").arg(user))?) {
        let copy = to.join(name);
        if !copy.exists() {
            let mut places = LIBRARY_FOLDERS.iter().map(|folder| debian.join(folder).join(name));
            let library = places.find(|path| path.exists());
            files::copy(&library.with_context(|| format!("no package has {name}"))?, &copy)?;
            add_libraries(step, debian, &copy, to)?;
        }
    }
    Ok(())
}

fn needed(dynamic_section: &str) -> impl Iterator<Item = &str> {
    let entries = dynamic_section.lines().filter(|line| line.contains("(NEEDED)"));
    entries.filter_map(|line| line.split_once('[')?.1.strip_suffix(']'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_needed_libraries_are_taken_from_a_dynamic_section() {
        let section = " 0x01 (NEEDED)   Shared library: [libz.so.1]\n\
                       0x0e (SONAME)   Library soname: [libself.so.2]\n\
                       0x01 (NEEDED)   Shared library: [libc.so.6]\n";
        assert_eq!(needed(section).collect::<Vec<_>>(), ["libz.so.1", "libc.so.6"]);
    }
}
