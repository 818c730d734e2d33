//! Machines.

use std::{fs, path::PathBuf, thread};

use redoubt_abi::boot::ROM_SIZE;
use redoubt_identity::{Anchor, Machine, Vendor};
use tempfile::TempDir;

use crate::{assert_refused, build, is_private, set_mode, tree};

struct Factory {
    home: TempDir,
    vendor: Vendor,
    /// Where the machine goes.
    path: PathBuf,
}

impl Factory {
    fn new() -> Self {
        let home = TempDir::new().unwrap();
        let vendor = Vendor::open(Some(&home.path().join("vendor"))).unwrap();
        Self { path: home.path().join("a, b/machine"), vendor, home }
    }

    fn machine(&self) -> anyhow::Result<Machine> {
        Machine::open_or_create(&self.path, &self.vendor, &build("first"))
    }

    fn boot(&self) -> anyhow::Result<Anchor> {
        Ok(self.machine()?.power_on(&self.vendor, &build("first"))?.anchor)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path.join(name).parent().unwrap()).unwrap();
        fs::write(self.path.join(name), content).unwrap();
    }
}

#[test]
fn racing_first_uses_get_one_machine_that_stays_private() {
    let factory = Factory::new();
    assert!(Machine::open(&factory.path).unwrap().is_none());
    let anchors = thread::scope(|scope| {
        let racers = [(); 4].map(|()| scope.spawn(|| factory.boot().unwrap()));
        racers.map(|racer| racer.join().unwrap())
    });
    assert!(is_private(&factory.path));
    tree(&factory.path).keys().for_each(|path| set_mode(path, 0o755));
    let again = factory.boot().unwrap();
    assert!(anchors.iter().all(|anchor| *anchor == again));
    assert!(is_private(&factory.path));
    assert_ne!(Factory::new().boot().unwrap(), again);
}

#[test]
fn a_blank_or_half_made_machine_is_completed_in_place() {
    for files in [
        &[("version.new", "redou")][..],
        &[("version", "redoubt machine 1\n"), ("lock", "")],
        &[("version", "redoubt machine 1\n"), ("tpm/tpm2-00.permall", "?"), ("fuses.new", "RD")],
    ] {
        let factory = Factory::new();
        files.iter().for_each(|(name, content)| factory.write(name, content));
        assert!(Machine::open(&factory.path).unwrap().is_none());
        let anchor = factory.boot().unwrap();
        // With fuses, only the version is left to write.
        factory.write("version", "redoubt machine 1\n");
        assert_eq!(factory.boot().unwrap(), anchor);
    }
}

#[test]
fn a_newer_machine_and_a_folder_of_other_files_are_refused_untouched() {
    for (name, cause) in [("version", "redoubt machine 3"), ("notes", "not empty")] {
        let factory = Factory::new();
        factory.write(name, "redoubt machine 3\n");
        set_mode(&factory.path, 0o755);
        assert_refused(&factory.path, cause, || factory.boot());
    }
}

#[test]
fn a_damaged_machine_is_refused_and_never_made_again() {
    let factory = Factory::new();
    let (anchor, machine) = (factory.boot().unwrap(), factory.machine().unwrap());
    let refuse = |cause| {
        assert_refused(&factory.path, cause, || factory.boot());
        assert_refused(&factory.path, cause, || machine.snapshot(&factory.vendor, &build("next")));
    };
    for (name, changes) in [
        (
            "fuses",
            &[(0, "damaged"), (8, "format 3"), (12, "damaged"), (24, "damaged"), (56, "damaged")][..],
        ),
        ("rom", &[(0, "damaged")]),
        ("rom.sha256", &[]),
        ("attestation.pem", &[]),
        ("tpm/tpm2-00.permall", &[]),
    ] {
        let (path, aside) = (factory.path.join(name), factory.home.path().join("aside"));
        let whole = fs::read(&path).unwrap();
        for length in [0, whole.len() / 2] {
            factory.write(name, &whole[..length]);
            refuse(name);
        }
        for &(at, cause) in changes {
            let mut changed = whole.clone();
            changed[at] ^= 2;
            factory.write(name, changed);
            refuse(cause);
        }
        factory.write(name, whole);
        fs::rename(&path, &aside).unwrap();
        refuse("is missing");
        fs::rename(aside, path).unwrap();
    }
    assert_eq!(factory.boot().unwrap(), anchor);
}

#[test]
fn only_another_build_or_vendor_is_installed_and_never_the_rom() {
    let Factory { vendor, home, .. } = &Factory::new();
    let other = &Vendor::open(Some(&home.path().join("other"))).unwrap();
    let path = home.path().join("machine");
    let machine = Machine::create(&path, vendor, &build("first"), true).unwrap();
    let firmware = |vendor, text| {
        let before = tree(&path);
        let copy = machine.snapshot(vendor, &build(text)).unwrap().flash;
        assert!(tree(&path) == before, "a copy changed the machine");
        let flash = machine.power_on(vendor, &build(text)).unwrap().flash;
        assert!(flash == copy && flash.starts_with(b"first"));
        flash[ROM_SIZE..].to_vec()
    };
    machine.write_flash(b"tampered").unwrap();
    assert_eq!(firmware(vendor, "first"), b"tampered");
    for (vendor, text) in [(vendor, "second"), (other, "second"), (vendor, "second")] {
        assert_eq!(firmware(vendor, text), vendor.sign(&build(text)));
    }

    assert_refused(&path, "another vendor", || machine.reflash(other, &build("first")));
    assert_refused(&path, "already", || Machine::create(&path, vendor, &build("first"), false));
}
