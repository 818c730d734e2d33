//! The monitor that is built with none of its extensions.

use crate::sandbox::{Sandbox, image};

#[test]
fn the_standard_monitor_runs_an_attested_realm_and_has_no_extension() {
    let discover = "redoubt-guest call discover 0 2>&1 || true";
    let full = Sandbox::new();
    assert!(full.script("run", discover).contains("signature="));

    let standard = full.with_images(&image("standard"));
    let answer = standard.script("run --cpus 2", discover);
    assert!(answer.contains("has no such ultracall"), "{answer}");
    standard.redoubt("run --movable -- true", &[]).fails_naming(&["not supported"]);
    standard.redoubt("run --encrypt-memory -- true", &[]).fails_naming(&["without `engine`"]);
}
