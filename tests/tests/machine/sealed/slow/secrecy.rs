//! Where a sealed image's secrets must never be, and the demo.

use std::fs;
use std::path::{Path, PathBuf};

use redoubt_image::Image;
use redoubt_launcher::Owner;

use crate::hostile_host::MACHINE;
use crate::sandbox::{Sandbox, figure, wait_until};
use crate::sealed::{IMAGE, REVEAL, SECRET, Scene, authorize, holds, seal, user};

/// The files under `path` that hold `bytes`.
fn files_holding(path: &Path, bytes: &[u8]) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(folder) => folder.flat_map(|it| files_holding(&it.unwrap().path(), bytes)).collect(),
        Err(_) if fs::read(path).is_ok_and(|file| holds(&file, bytes)) => vec![path.to_owned()],
        Err(_) => Vec::new(),
    }
}

#[test]
fn no_sealed_secret_is_in_the_image_the_logs_or_the_hosts_memory() {
    let scene = Scene::new(user());
    let sandbox = &scene.sandbox;
    seal(sandbox, "", REVEAL);
    authorize(sandbox, "");
    fs::remove_file(sandbox.path("secret")).unwrap();
    let owner = Owner::open(Some(&sandbox.path("redoubt/owner.key"))).unwrap();
    let seed = Image::read(&sandbox.path(IMAGE)).unwrap().seed(&owner).unwrap();
    let in_memory = |bytes: &[u8]| {
        let search = format!("run --machine {MACHINE} --on-host -- redoubt-host search-memory");
        figure(&sandbox.redoubt(&search, &[&hex::encode(bytes)]).success(), "matches:")
    };

    sandbox.redoubt("start sealed --image", &[IMAGE]).success();
    assert_eq!(sandbox.script("exec sealed", REVEAL), SECRET);
    for bytes in [SECRET.as_bytes(), &seed[..]] {
        assert_eq!(in_memory(bytes), 0);
        assert_eq!(files_holding(&sandbox.path(""), bytes), [] as [PathBuf; 0]);
    }
    assert!(!scene.host.has_seen(SECRET));

    // The control: the guest gives it away, and each of the searches finds it.
    sandbox.script("exec sealed", &format!("({REVEAL}; echo) >/dev/console"));
    wait_until("the logs have it", || {
        !files_holding(&sandbox.path(""), SECRET.as_bytes()).is_empty()
    });
    assert!(scene.host.has_seen(SECRET) && in_memory(SECRET.as_bytes()) > 0);
}

#[test]
fn the_lockbox_demo_is_listed_and_tells_its_story() {
    let sandbox = Sandbox::new();
    assert!(sandbox.redoubt("demo", &[]).success().contains("lockbox"));
    let story = sandbox.redoubt("demo lockbox", &[]).success();
    let outcomes = story.split_whitespace().filter(|word| ["OPENED.", "REFUSED:"].contains(word));
    assert_eq!(
        Vec::from_iter(outcomes),
        ["REFUSED:", "OPENED.", "REFUSED:", "REFUSED:"],
        "{story}"
    );
    assert!(story.contains("another machine") && story.contains("PCR 6 has no value"), "{story}");
    sandbox.assert_nothing_is_left_running();
}
