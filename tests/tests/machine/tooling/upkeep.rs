//! `redoubt doctor`, and what `redoubt clean` does to a cache of the test's own.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use super::{cargo, exits, finding, json, success};
use crate::sandbox::{Sandbox, images, noise};

#[test]
fn doctor_names_what_is_missing_and_how_to_get_it() {
    let sandbox = Sandbox::new();
    let healthy = json(&sandbox.redoubt("doctor --json", &[]).success());
    assert_eq!(healthy["ready"], true);
    assert!(finding(&healthy, "QEMU")["detail"].as_str().unwrap().contains("version 10."));

    let (report, _) = exits(125, sandbox.command("doctor", &[]).env("PATH", sandbox.path("")));
    let mut lines = report.lines().skip_while(|line| !line.starts_with("missing"));
    assert!(lines.next().unwrap().ends_with("needs swtpm"), "{report}");
    let remedy = lines.next().unwrap();
    assert!(remedy.contains("install") && remedy.ends_with(" swtpm"), "{report}");
    assert!(report.contains("optional  --gdb"), "{report}");

    // With no images, it also looks at what building them takes.
    let mut doctor = sandbox.with_images(&sandbox.path("none")).command("doctor --json", &[]);
    let report = json(&exits(125, doctor.env("PKG_CONFIG_LIBDIR", sandbox.path(""))).0);
    let says = |name, field: &str, text| finding(&report, name)[field].to_string().contains(text);
    assert!(says("images", "detail", "flash.bin") && says("images", "remedy", "xtask build"));
    assert!(says("building", "remedy", "libglib2.0-dev"), "{report}");

    // The dynamic linker stops at a library that is an empty file.
    sandbox.write("broken/libfdt.so.1", "");
    let mut doctor = sandbox.command("doctor --json", &[]);
    let report = json(&exits(125, doctor.env("LD_LIBRARY_PATH", sandbox.path("broken"))).0);
    assert!(finding(&report, "QEMU")["detail"].to_string().contains("libfdt.so.1"), "{report}");
}

/// xtask is what installs the libraries, and the launcher's users should not need them.
#[test]
fn xtask_and_the_launcher_compile_without_system_libraries() {
    let tree = |packages| success(&mut cargo(&format!("tree --edges=no-dev {packages}")));
    let finds_libraries = |tree: String| tree.contains(" pkg-config v");
    assert!(!finds_libraries(tree("-p xtask -p redoubt-launcher")));
    assert!(finds_libraries(tree("-p redoubt")));
}

#[test]
fn clean_frees_the_cache_but_nothing_that_a_machine_or_its_user_needs() {
    let sandbox = Sandbox::new();
    let redoubt = |line: &str| -> Command {
        let mut command = sandbox.command(line, &[]);
        // The worst choice: the folder that also has the vendor, the machine and the key.
        command.env("REDOUBT_CACHE", sandbox.path("redoubt"));
        command.env("REDOUBT_IMAGES", sandbox.path("redoubt/v1/results/images-1"));
        command
    };
    let clean = |options| json(&success(&mut redoubt(&format!("clean --json {options}"))));
    assert_eq!(clean("")["freed_bytes"], 0);

    const MIB: u64 = 1 << 20;
    sandbox.write("redoubt/v1/work/linux/object", noise(2 << 20));
    sandbox.write("redoubt/v1/results/images-1/large", noise(1 << 20));
    sandbox.write("precious/file", "kept");
    symlink(sandbox.path("precious"), sandbox.path("redoubt/v1/work/link")).unwrap();
    for entry in fs::read_dir(images().folder()).unwrap().map(Result::unwrap) {
        let link = sandbox.path("redoubt/v1/results/images-1").join(entry.file_name());
        symlink(entry.path(), link).unwrap();
    }
    let mib = |report: &serde_json::Value, field: &str| report[field].as_u64().unwrap() / MIB;
    assert_eq!(mib(&clean("--dry-run"), "freed_bytes"), 3);
    assert!(sandbox.path("redoubt/v1/work/linux/object").exists());

    success(&mut redoubt("start web"));
    let anchors = success(&mut redoubt("anchors"));
    let beside = clean("");
    assert_eq!((mib(&beside, "freed_bytes"), mib(&beside, "kept_bytes")), (2, 1));
    assert_eq!(beside["in_use_by"], "machine");
    assert_eq!(success(&mut redoubt("exec web -- echo alive")), "alive\n");
    success(&mut redoubt("stop web"));
    sandbox.assert_nothing_is_left_running();

    assert!(success(&mut redoubt("clean")).starts_with("Freed 1.0 MiB in "));
    assert_eq!(fs::read_dir(sandbox.path("redoubt/v1/results")).unwrap().count(), 0);
    assert_eq!(success(&mut redoubt("anchors")), anchors);
    assert!(sandbox.path("redoubt/owner.key").exists() && sandbox.path("precious/file").exists());
}
