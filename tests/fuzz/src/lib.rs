//! What `cargo xtask fuzz` runs. `cargo xtask test` gives each target its seeds, and changes of them.
//!
//! A target fails by a panic or a hang. Where a signature, a checksum or encryption would stop every
//! changed input at the door, the target makes that anew, as an attacker who has the key would.

mod input;
mod targets {
    pub mod calls;
    pub mod manifests;
    pub mod moving;
    pub mod operands;
    pub mod pals;
    pub mod programs;
    pub mod tokens;
    pub mod tpm;
}

// What the tests of other packages have for making good inputs.
#[allow(dead_code, reason = "those tests use the rest")]
#[path = "../../../tools/verifier/tests/verifier/draft.rs"]
mod draft;
#[allow(dead_code, reason = "those tests use the rest")]
#[path = "../../../monitor/core/tests/fake_machine/guest.rs"]
mod guest;
#[allow(dead_code, reason = "those tests use the rest")]
#[path = "../../../monitor/core/tests/fake_machine/harness.rs"]
mod harness;
#[allow(dead_code, reason = "those tests use the rest")]
#[path = "../../../monitor/core/tests/fake_machine/loaded_pal.rs"]
mod loaded_pal;
#[allow(dead_code, reason = "those tests use the rest")]
#[path = "../../../monitor/tpm/tests/swtpm"]
mod swtpm {
    pub mod chip;
    pub mod machine;
    pub mod message;
}

use self::targets::*;

/// Something to fuzz.
pub struct Target {
    /// As `cargo xtask fuzz` takes it.
    pub name: &'static str,
    /// Inputs that are accepted.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Tells whether an input was accepted.
    pub run: fn(&[u8]) -> bool,
}

macro_rules! targets {
    ($($test:ident: $name:literal, $seeds:path, $run:path;)*) => {
        /// All of them.
        pub const TARGETS: &[Target] = &[$(Target { name: $name, seeds: $seeds, run: $run }),*];

        #[cfg(test)]
        mod changed_seeds {
            $(#[test]
            fn $test() {
                super::try_changes($name);
            })*
        }
    };
}

targets! {
    of_calls: "calls", calls::seeds, calls::run;
    of_manifests: "manifests", manifests::seeds, manifests::run;
    of_operands: "operands", operands::seeds, operands::run;
    of_tpm_replies: "tpm-replies", tpm::seeds, tpm::run;
    of_tokens: "tokens", tokens::seeds, tokens::run;
    of_suspended_realms: "suspended-realms", moving::files, moving::resume;
    of_migration_streams: "migration-streams", moving::plaintexts, moving::migrate;
    of_pals: "pals", pals::seeds, pals::run;
    of_programs: "programs", programs::seeds, programs::run;
}

/// Every seed must be accepted, and some of its changes refused.
#[cfg(test)]
fn try_changes(name: &str) {
    let target = TARGETS.iter().find(|target| target.name == name).unwrap();
    let (seeds, mut rng) = ((target.seeds)(), fastrand::Rng::with_seed(1));
    for (index, seed) in seeds.iter().enumerate() {
        assert!((target.run)(seed), "seed {index} is refused");
    }
    let is_refused = |seed: &&Vec<u8>| {
        let mut changed = seed.to_vec();
        for _ in 0..rng.u8(1..4) {
            // Headers come first, so the start is changed most.
            let reach = rng.usize(1..=seed.len());
            changed[rng.usize(..reach)] =
                rng.choice([0, 1, 0x7f, 0xff, rng.clone().u8(..)]).unwrap();
        }
        changed.truncate(rng.usize(..8 * seed.len()));
        !(target.run)(&changed)
    };
    assert!(seeds.iter().cycle().take(100).filter(is_refused).count() > 0);
}
