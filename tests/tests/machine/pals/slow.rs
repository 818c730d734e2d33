//! What takes a compiler, or many launches.

use std::fs;

use super::{assert_fails, driver};
use crate::sandbox::Sandbox;

#[test]
fn after_ten_thousand_launches_nothing_has_leaked() {
    driver::run_cases("leaks");
}

#[test]
fn a_new_project_builds_and_runs_and_has_the_same_identity_in_any_folder() {
    let sandbox = Sandbox::new();
    let build = |folder: &str| {
        // One target folder spares the second build the macros' crates.
        let mut command = sandbox.command("pal build", &[folder]);
        command.env("CARGO_TARGET_DIR", sandbox.path("target")).output().unwrap()
    };
    sandbox.redoubt("pal new mine", &[]).success();
    sandbox.redoubt("pal run mine", &[]).fails_naming(&["not built"]);
    let source = fs::read_to_string(sandbox.path("mine/src/main.rs")).unwrap();
    sandbox.write("mine/src/main.rs", source.replace("Hello", "Howdy"));
    let built = build("mine");
    assert_eq!(built.stdout, b"mine/mine.pal\n", "{}", String::from_utf8_lossy(&built.stderr));
    let greeting = sandbox.redoubt("pal run mine -- wide world", &[]).success();
    assert!(greeting.starts_with("Howdy, wide world. You have thrown a "), "{greeting}");

    let first = fs::read(sandbox.path("mine/mine.pal")).unwrap();
    fs::rename(sandbox.path("mine"), sandbox.path("moved")).unwrap();
    fs::remove_dir_all(sandbox.path("target/aarch64-unknown-none-softfloat")).unwrap();
    assert!(build("moved").status.success());
    assert!(fs::read(sandbox.path("moved/moved.pal")).unwrap() == first);

    sandbox.write("moved/src/main.rs", source.replace("Status::Success", "42"));
    let refused = build("moved");
    assert_eq!(refused.status.code(), Some(125));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("mismatched types"));
}

#[test]
fn with_no_state_file_slices_go_on_by_themselves_and_fresh_state_is_refused() {
    let sandbox = Sandbox::new();
    let factors = sandbox.redoubt("pal run factor -- 3600001440000143", &[]);
    assert_eq!((&*factors.success(), &*factors.stderr), ("60000011 60000013\n", &[][..]));
    assert_fails(sandbox.redoubt("pal run counter", &[]), "give --state");
}

#[test]
fn the_pal_demo_is_listed_and_tells_its_story() {
    let sandbox = Sandbox::new();
    assert!(sandbox.redoubt("demo", &[]).success().contains("\npal "));
    let story = sandbox.redoubt("demo pal", &[]).success();
    let mut rest = &*story;
    for part in
        ["83 97", "another output", "was killed", "rejected", "accepted", "verdict: changed"]
    {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in turn:\n{story}")).1;
    }
    sandbox.assert_nothing_is_left_running();
}
