//! `cargo xtask test NAME`. `xtask/edit-loop.sh` measures how long it takes.

use std::fs;

use super::{assert_in_order, shipped, xtask};

#[test]
fn a_test_that_is_named_runs_alone_on_a_draft_that_nothing_else_boots() {
    xtask(&["build", "monitor"]);
    let flash = || fs::read(shipped().join("flash.bin")).unwrap();
    let before = flash();
    let name = "rmi_granule::version_agrees_on_1_0_only";
    let printed = xtask(&["test", name]);
    assert_in_order(&printed, &["running 1 test\n", name, "ok. 1 passed"]);
    assert_eq!(printed.matches("running ").count(), 1, "{printed}");
    assert!(flash() == before);
    assert!(fs::read(shipped().join("../draft/images/flash.bin")).unwrap() != before);
}
