//! `cargo xtask dist`.

use std::fs;
use std::path::Path;

use super::user::User;
use crate::sandbox::Sandbox;
use crate::tooling::{cargo, exits, finding, json, success};

#[test]
fn the_archive_runs_anywhere_with_no_compiler_and_has_its_licences() {
    let archive = success(cargo("xtask dist --contact").arg("the tester"));
    let folder = tempfile::tempdir().unwrap();
    let user = User::new(folder.path());
    fs::copy(Path::new(archive.trim_end()), user.given.join("archive")).unwrap();
    user.run(
        r#"tar -xzf "$GIVEN/archive"; mv redoubt-* 'moved, elsewhere'
        mkdir bin; ln -s "$(command -v swtpm)" "$PWD/moved, elsewhere/bin/redoubt" bin"#,
    );
    assert_eq!(user.run("find moved* -lname '/*' -o -xtype l"), "", "links that lead outside");

    // There is no program but those two.
    let redoubt = |line: &str| user.shell(&format!("cd /; PATH=$HOME/bin; redoubt {line}"));
    assert_eq!(success(&mut redoubt("run -- uname -m")), "aarch64\n");
    success(&mut redoubt("start web"));
    assert_eq!(success(&mut redoubt("exec web -- echo 'a  b'; redoubt stop web")), "a  b\n");
    let measurement = Sandbox::new().redoubt("measure", &[]).success();
    assert_eq!(success(&mut redoubt("measure")), measurement);
    let report = json(&success(&mut redoubt("doctor --json")));
    assert!(finding(&report, "images")["detail"].to_string().contains("moved, elsewhere"));
    assert!(!user.home.join(".cache").exists());

    // The dynamic linker stops at a library that is an empty file.
    fs::write(user.given.join("libgcc_s.so.1"), "").unwrap();
    let (_, message) = exits(125, redoubt("doctor").env("LD_LIBRARY_PATH", &user.given));
    assert!(message.contains("apt-get install") && message.contains("libtss2-esys"), "{message}");

    for (file, texts) in [
        (
            "SOURCE-OFFER.md",
            &["three years", "Ask the tester", "`qemu` 1:10.0.", "`linux` 7.3"][..],
        ),
        ("SOURCE-OFFER.md", &["`busybox` 1:1.", "`glibc` 2."]),
        ("licences/qemu/COPYING", &["GNU GENERAL PUBLIC LICENSE"]),
        ("licences/qemu/copyright", &["Fabrice Bellard"]),
        ("licences/linux/LICENSES/preferred/GPL-2.0", &["GNU GENERAL PUBLIC LICENSE"]),
        ("licences/busybox/copyright", &["GPL-2"]),
        ("licences/glibc/copyright", &["Lesser General Public"]),
        ("licences/common-licenses/LGPL-2.1", &["GNU LESSER GENERAL PUBLIC LICENSE"]),
        ("licences/redoubt/LICENSE-MIT", &["Permission is hereby granted"]),
        ("licences/crates.md", &["| kvm-ioctls-", "| arm-gic-", "| clap-"]),
        ("licences/crates/subtle-*/LICENSE", &["Redistributions in binary form"]),
        ("source/host-kernel-patches/redoubt.config", &["CONFIG_KVM=y"]),
        ("source/qemu-patches/0001-*", &["diff --git"]),
    ] {
        let content = user.run(&format!("cat moved*/{file}"));
        texts.iter().for_each(|text| assert!(content.contains(text), "no {text:?} in {file}"));
    }
}
