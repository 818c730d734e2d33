//! The test that the images do not depend on where they are built.

mod slow {
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;
    use std::process::Command;
    use std::{env, fs, thread};

    use redoubt_setup::IMAGES_VARIABLE;

    use crate::cache::Cache;
    use crate::checkout::Checkout;
    use crate::parts::{self, Part};
    use crate::toolchain::{Toolchain, cargo_home};
    use crate::{files, rust};

    const PARTS: [Part; 4] = [Part::Linux, Part::Monitor, Part::Rootfs, Part::Runtime];
    const IMAGES: [&str; 6] =
        ["flash.bin", "loader.bin", "runtime.bin", "host.cpio", "guest.cpio", "Image"];
    /// Downloads, and Linux, which takes a quarter of an hour. Rust's library is built again.
    const SHARED_RESULTS: [&str; 4] = ["debian-", "busybox", "rust-src-", "linux-"];
    /// Tells the test, when it runs itself, to make the second build in this folder.
    const ELSEWHERE: &str = "XTASK_TEST_ELSEWHERE";

    #[test]
    fn two_builds_in_different_folders_give_the_same_firmware_and_measurement() {
        if let Some(folder) = env::var_os(ELSEWHERE) {
            return parts::build(&elsewhere(folder.as_ref()), &PARTS).unwrap();
        }
        let here = Checkout::open().unwrap();
        parts::build(&here, &[&PARTS[..], &[Part::Redoubt]].concat()).unwrap();

        let folder = tempfile::tempdir().unwrap();
        let (there, home) = (elsewhere(folder.path()), folder.path().join("another Cargo home"));
        copy_source(&here.root, &there.root);
        let cache = redoubt_setup::cache::of_user().unwrap();
        link_all(
            &cache.join("v1/results"),
            &folder.path().join("cache/v1/results"),
            &SHARED_RESULTS,
        );
        link_all(&cargo_home().unwrap(), &home, &["registry", "config", "credentials"]);
        // A process of its own, as Cargo's home is in the environment.
        let mut second = Command::new(env::current_exe().unwrap());
        second.args(["--exact", thread::current().name().unwrap()]).env(ELSEWHERE, folder.path());
        second.env("CARGO_HOME", &home).env_remove("CARGO_BUILD_BUILD_DIR");
        assert!(second.status().unwrap().success());

        let toolchain = Toolchain::current().unwrap().folder;
        let folders = [&here.root, &here.target, &cache, &cargo_home().unwrap(), &toolchain];
        for name in IMAGES {
            let [ours, theirs] =
                [&here, &there].map(|at| files::read(&at.images().join(name)).unwrap());
            for folder in folders {
                assert!(!names(&ours, folder), "{name} has the path {}", folder.display());
            }
            assert!(ours == theirs, "{name} differs");
        }
        assert_eq!(measurement(&here, &here), measurement(&here, &there));

        // The controls: a path can be found, and the second build is not the first.
        let symbols =
            |at: &Checkout| files::read(&at.images().join(parts::STAGE_SYMBOLS[2])).unwrap();
        assert!(names(&symbols(&here), &here.root) && names(&symbols(&there), &there.root));
        assert!(rust::LINUX.output(&there).join("deps").exists());
    }

    fn elsewhere(folder: &Path) -> Checkout {
        Checkout {
            root: folder.join("a deeper/checkout"),
            target: folder.join("built"),
            cache: Cache::new(&folder.join("cache")),
            export: None,
            draft: false,
        }
    }

    fn copy_source(from: &Path, to: &Path) {
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            let (from, to) = (entry.path(), to.join(entry.file_name()));
            if !from.is_dir() {
                files::copy(&from, &to).unwrap();
            } else if !from.ends_with(".git") && !from.join("CACHEDIR.TAG").exists() {
                copy_source(&from, &to);
            }
        }
    }

    /// Gives new paths to the entries whose names start with one of `starts`.
    fn link_all(from: &Path, to: &Path, starts: &[&str]) {
        for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
            if starts.iter().any(|start| entry.file_name().as_bytes().starts_with(start.as_bytes()))
            {
                files::link(&entry.path(), &to.join(entry.file_name())).unwrap();
            }
        }
    }

    fn names(image: &[u8], folder: &Path) -> bool {
        String::from_utf8_lossy(image).contains(&*folder.to_string_lossy())
    }

    fn measurement(program: &Checkout, images: &Checkout) -> String {
        let mut measure = Command::new(program.redoubt());
        let output = measure.arg("measure").env(IMAGES_VARIABLE, images.images()).output().unwrap();
        assert_eq!(output.stdout.len(), 65, "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}
