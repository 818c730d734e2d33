//! The main path, and the monitor's own refusal.

use redoubt_abi::esm::Failure;
use redoubt_layout::Role;

use super::{IMAGE, SECRET, Scene, VISIT_NOTE, assert_refused, authorize, seal, user};
use crate::sandbox::noise;

#[test]
fn a_sealed_image_opens_for_its_owner_and_gives_anyone_else_only_a_status() {
    let sandbox = user();
    sandbox.write("binary", noise(100_000));
    let script = "redoubt-guest secret secret; redoubt-guest secret binary; cat; echo note >&2
        redoubt-guest secret missing || exit 42";
    seal(&sandbox, "--secret binary=binary", script);
    assert_refused(&sandbox, "", &[Failure::NoLockbox.text(), "redoubt authorize"]);
    authorize(&sandbox, "");
    let scene = Scene::new(sandbox);
    let Scene { sandbox, host } = &scene;

    let owners = sandbox.spawn(&Scene::run(), &[]).feed(b"input").finish();
    owners.exits(42);
    assert!(owners.stdout == [SECRET.as_bytes(), &noise(100_000), b"input"].concat(), "{owners}");
    assert_eq!(owners.stderr, b"note\nredoubt-guest: the image has no secret named missing\n");

    let anyones = sandbox.spawn(&Scene::run(), &["--key", "other.key"]).feed(b"input").finish();
    assert_eq!((&*anyones.exits(42), &*anyones.stderr), ("", VISIT_NOTE.as_bytes()));
    assert_refused(sandbox, "--key other.key", &["not the image's owner", "command is refused"]);
    sandbox.redoubt("authorize --key other.key", &[IMAGE]).fails_naming(&["owner"]);

    scene.assert_monitor_refuses(Failure::Measurement, |upload| upload.flip_last_of(Role::Kernel));
    assert!(host.has_seen("Linux version") && !host.has_seen(SECRET));
}
