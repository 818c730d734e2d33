//! libFuzzer on the target that `REDOUBT_FUZZ` names. It adds the seeds to the working folder.

#![cfg_attr(not(test), no_main)]

use std::sync::LazyLock;
use std::{env, fs};

use redoubt_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("REDOUBT_FUZZ").expect("use `cargo xtask fuzz`");
    TARGETS.iter().find(|target| target.name == name).expect("there is such a target")
});

libfuzzer_sys::fuzz_target!(
    init: for (index, seed) in (TARGET.seeds)().iter().enumerate() {
        fs::write(format!("corpus/seed-{index}"), seed).expect("the corpus can be written");
    },
    |bytes: &[u8]| {
        (TARGET.run)(bytes);
    }
);
