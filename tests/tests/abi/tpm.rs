//! The firmware's use of the TPM, where the host's Linux is not needed.

use redoubt_launcher::{Hardware, Identity};
use tempfile::TempDir;

/// Runs a test of the bare host on a new machine, with a root of trust and a TPM.
pub fn pass(name: &str, change: impl FnOnce(&mut Hardware)) -> String {
    let folder = TempDir::new().unwrap();
    let (machine, vendor) = (folder.path().join("machine"), folder.path().join("vendor"));
    crate::pass(name, |hardware| {
        change(hardware);
        hardware.identity = Some(Identity { machine, vendor, copy: false });
    })
}

#[test]
fn a_machine_with_a_tpm_boots_again_after_a_reset() {
    pass("isolation::a_reset_wipes_a_live_realm_and_keeps_the_hosts_memory", |hardware| {
        hardware.cpus = 2
    });
}
