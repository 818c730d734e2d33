//! A static arm64 BusyBox: Debian's, or elsewhere one built from source.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::cache::Cache;
use crate::files;
use crate::source::{Project, Source, debian, upstream};
use crate::tree::Tree;

/// BusyBox 1.37.
pub const PROJECT: Project = Project {
    variable: "REDOUBT_BUSYBOX_SOURCE",
    debian: debian::Package {
        name: "busybox",
        suite: "trixie",
        kind: debian::Kind::Binary("^busybox-static$"),
    },
    upstream: upstream::Release {
        name: "busybox",
        tarball: "https://busybox.net/downloads/busybox-1.37.0.tar.bz2",
        signature: "https://busybox.net/downloads/busybox-1.37.0.tar.bz2.sig",
        signed_uncompressed: false,
        signer: "C9E9416F76E610DBD09D040F47B70C55ACC9965B",
        key_server: upstream::KEY_SERVER,
    },
};

/// Changes to the default configuration. The last two do not compile for today's arm64 Linux.
const CHANGES: &[[&str; 2]] = &[
    ["# CONFIG_STATIC is not set", "CONFIG_STATIC=y"],
    ["CONFIG_SHA1_HWACCEL=y", "# CONFIG_SHA1_HWACCEL is not set"],
    ["CONFIG_TC=y", "# CONFIG_TC is not set"],
];

/// The program, from the cache or newly fetched.
pub fn get(cache: &Cache) -> Result<PathBuf> {
    let source = Source::of(&PROJECT)?;
    if let Source::Debian(package) = source {
        return Ok(package.fetch(cache)?.join("usr/bin/busybox"));
    }
    let key = source.key()?.with_all(CHANGES.as_flattened());
    let result = cache.result("busybox", &key, "building BusyBox", |step, out| {
        let tree = Tree::open(cache, step, "busybox", &source)?;
        let make = |target| {
            let mut make = tree.command("make");
            make.env("KCONFIG_NOTIMESTAMP", "1").current_dir(tree.source());
            step.run(make.args([&crate::jobs()?, "CROSS_COMPILE=aarch64-linux-gnu-", target]))
        };
        make("defconfig")?;
        let config = tree.source().join(".config");
        let change = |text: String, [from, to]: &[&str; 2]| text.replace(from, to);
        files::write(&config, CHANGES.iter().fold(files::read_text(&config)?, change))?;
        make("busybox")?;
        files::copy(&tree.source().join("busybox"), &out.join("busybox"))
    })?;
    Ok(result.join("busybox"))
}

/// The names of a BusyBox's applets. It cannot run here to be asked, so they are read from its
/// table: sorted strings that start with `[` and `[[`, and end with an empty one.
pub fn applets(program: &[u8]) -> Result<Vec<String>> {
    let text = String::from_utf8_lossy(program);
    let start = text.find("[\0[[\0").context("BusyBox has no table of applets")?;
    let names = text[start..].split('\0').take_while(|name| !name.is_empty());
    Ok(names.filter(|name| *name != "busybox").map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn applets_are_read_from_the_programs_table() {
        let program = b"\x7fELF\xff[\0[\0[[\0busybox\0sh\0\0usage\0";
        assert_eq!(applets(program).unwrap(), ["[", "[[", "sh"]);
        assert!(applets(b"\x7fELF").is_err());
    }
}
