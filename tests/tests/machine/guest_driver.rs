//! The driver in `guest-kernel-patches`, driven in a realm by the program in `tests/guest-driver`.

use std::process::Command;

use redoubt_launcher::Owner;

use crate::sandbox::{Sandbox, image};

/// Compiles the C file `source` in `tests` against the drivers' headers and the ultracalls'.
pub fn compile(sandbox: &Sandbox, source: &str, program: &str) {
    let mut compile = Command::new("aarch64-linux-gnu-gcc");
    compile.current_dir(env!("CARGO_MANIFEST_DIR"));
    compile.args(["-static", "-Wall", "-Wextra", "-Werror", "-I../abi/include", source]);
    compile.arg("-I").arg(image("include")).arg("-o").arg(sandbox.path(program));
    assert!(compile.status().unwrap().success(), "{compile:?}");
}

#[test]
fn the_guests_driver_serves_only_root_and_its_use_does_not_disturb_exec() {
    let sandbox = Sandbox::new();
    compile(&sandbox, "guest-driver/cases.c", "cases");
    sandbox.redoubt("start realm --hash sha512 --host-cpus 1 --add cases", &[]).success();
    let owner = Owner::open(Some(&sandbox.path("redoubt/owner.key"))).unwrap();
    assert_eq!(sandbox.script("exec realm", "/cases"), hex::encode(owner.personalization()));
    // Every REM has been extended by now, the agent's too.
    assert_eq!(sandbox.script("exec realm", "echo attested"), "attested\n");
}
