//! The driver in `guest-kernel-patches`, driven in a realm by the program in `tests/guest-driver`.

use std::fs;
use std::path::Path;
use std::process::Command;

use redoubt_launcher::Owner;

use crate::sandbox::Sandbox;

/// Compiles the program against the header that the patches make, and the ultracalls'.
fn compile(sandbox: &Sandbox) {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    let patches = fs::read_dir(tests.join("../guest-kernel-patches")).unwrap();
    let mut patches: Vec<_> = patches.map(|entry| entry.unwrap().path()).collect();
    patches.sort();
    let mut apply = Command::new("git");
    apply.args(["--git-dir=none", "apply", "--include=include/uapi/*"]).args(patches);
    let mut compile = Command::new("aarch64-linux-gnu-gcc");
    compile.args(["-static", "-Wall", "-Wextra", "-Werror", "-Iinclude/uapi", "-o", "cases"]);
    compile.arg("-I").arg(tests.join("../abi/include")).arg(tests.join("guest-driver/cases.c"));
    for mut step in [apply, compile] {
        assert!(step.current_dir(sandbox.path("")).status().unwrap().success(), "{step:?}");
    }
}

#[test]
fn the_guests_driver_serves_only_root_and_its_use_does_not_disturb_exec() {
    let sandbox = Sandbox::new();
    compile(&sandbox);
    sandbox.redoubt("start realm --hash sha512 --host-cpus 1 --add cases", &[]).success();
    let owner = Owner::open(Some(&sandbox.path("redoubt/owner.key"))).unwrap();
    assert_eq!(sandbox.script("exec realm", "/cases"), hex::encode(owner.personalization()));
    // Every REM has been extended by now, the agent's too.
    assert_eq!(sandbox.script("exec realm", "echo attested"), "attested\n");
}
