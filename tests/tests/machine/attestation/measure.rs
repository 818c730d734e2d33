//! What enters the RIM. That `measure` agrees with real tokens is tested beside them.

use std::collections::BTreeSet;
use std::fs;

use crate::sandbox::{Sandbox, images, noise};

fn measure(sandbox: &Sandbox, options: &str) -> String {
    sandbox.redoubt(&format!("measure {options}"), &[]).success()
}

#[test]
fn one_changed_byte_of_the_kernel_the_command_line_or_an_added_file_changes_the_rim() {
    let sandbox = Sandbox::new();
    let (kernel, file) = (fs::read(images().kernel()).unwrap(), noise(5000));
    let rim = |kernel: &[u8], word: &str, file: &[u8]| {
        sandbox.write("kernel", kernel);
        sandbox.write("file", file);
        measure(&sandbox, &format!("--kernel kernel --append {word} --add file"))
    };
    let changed = |bytes: &[u8], at: usize| {
        let mut bytes = bytes.to_vec();
        bytes[at] ^= 1;
        bytes
    };
    let rims = [
        rim(&kernel, "word", &file),
        rim(&changed(&kernel, kernel.len() / 2), "word", &file),
        rim(&changed(&kernel, kernel.len() - 1), "word", &file),
        rim(&kernel, "ward", &file),
        rim(&kernel, "word", &changed(&file, 4999)),
    ];
    assert_eq!(BTreeSet::from_iter(&rims).len(), rims.len(), "{rims:?}");
    assert_eq!(rim(&kernel, "word", &file), rims[0]);
}

#[test]
fn the_command_the_owner_and_the_machine_do_not_change_the_rim() {
    let sandbox = Sandbox::new();
    let rim = measure(&sandbox, "");
    assert_eq!(hex::decode(rim.trim_end()).unwrap().len(), 32);
    for options in [
        "-- echo hello",
        "--key key --vendor vendor --machine machine",
        "--qemu none --firmware none --host-cpus 4 --host-memory 1G --icount",
        "--forward 80 --timeout 600 --hash sha256",
    ] {
        assert_eq!(measure(&sandbox, options), rim, "{options}");
    }
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 0, "measure made files");
}

#[test]
fn what_is_no_realm_has_no_measurement() {
    let sandbox = Sandbox::new();
    for options in ["--normal", "--on-host", "--payload file"] {
        sandbox.redoubt(&format!("measure {options}"), &[]).fails_naming(&["only a realm"]);
    }
    sandbox.redoubt("measure --hash md5", &[]).fails_naming(&["sha256 or sha512"]);
    sandbox.redoubt("measure --cpus 9", &[]).fails_naming(&["1 to 8"]);
}
