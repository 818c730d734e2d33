//! The firmware's use of the TPM, where the host's Linux is not needed.

use redoubt_launcher::Identity;
use tempfile::TempDir;

#[test]
fn a_machine_with_a_tpm_boots_again_after_a_reset() {
    let folder = TempDir::new().unwrap();
    let (machine, vendor) = (folder.path().join("machine"), folder.path().join("vendor"));
    crate::pass("isolation::a_reset_wipes_a_live_realm_and_keeps_the_hosts_memory", |hardware| {
        hardware.cpus = 2;
        hardware.identity = Some(Identity { machine, vendor, copy: false });
    });
}
