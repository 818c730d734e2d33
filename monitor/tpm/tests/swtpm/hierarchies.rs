use redoubt_abi::keys::{FirmwareSecret, Purpose};
use redoubt_tpm::{Error, take_hierarchies};

use crate::chip::Chip;

const ON: bool = true;
const OFF: bool = false;

fn secret(secure_boot: bool) -> FirmwareSecret {
    FirmwareSecret::new(&[1; 32], &[2; 32], secure_boot)
}

/// The password of the hierarchy with `handle`, as the tools take it.
fn password(secure_boot: bool, handle: u32) -> String {
    let bytes = secret(secure_boot).derive(Purpose::TpmAuthorization, &handle.to_be_bytes());
    format!("hex:{}", hex::encode(*bytes))
}

fn owner(secure_boot: bool) -> String {
    password(secure_boot, 0x4000_0001)
}

fn boot_for(chip: &mut Chip, secure_boot: bool, commands: usize) -> Result<(), Error> {
    chip.restart();
    take_hierarchies(&mut chip.tpm_for(commands), &secret(secure_boot), secure_boot)
}

fn boot(chip: &mut Chip, secure_boot: bool) {
    boot_for(chip, secure_boot, usize::MAX).unwrap();
}

fn started() -> Chip {
    let chip = Chip::new();
    chip.run("startup -c");
    chip
}

/// A public key that only the storage seed decides.
fn storage_key(chip: &Chip, password: &str) -> String {
    let key = chip.run(&format!("createprimary -C o -G ecc -P {password}"));
    chip.run("flushcontext -t");
    key
}

/// Whether each of the platform, owner and lockout hierarchies works without a password.
fn open_hierarchies(chip: &Chip) -> [bool; 3] {
    ["p", "o", "l"].map(|hierarchy| chip.allows(&format!("changeauth -c {hierarchy}")))
}

#[test]
fn the_host_gets_none_of_the_three_hierarchies_and_cannot_clear() {
    for secure_boot in [ON, OFF] {
        let mut chip = started();
        assert_eq!(open_hierarchies(&chip), [true; 3]);
        chip.run("clear -c l");

        boot(&mut chip, secure_boot);
        // Not even the right passwords clear it.
        for (hierarchy, handle) in [("p", 0x4000_000c), ("l", 0x4000_000a)] {
            let password = password(secure_boot, handle);
            chip.run(&format!("changeauth -c {hierarchy} -p {password} {password}"));
            assert!(!chip.allows(&format!("clear -c {hierarchy} {password}")));
        }
        assert_eq!(open_hierarchies(&chip), [false; 3]);
        chip.run("changeauth -c e");
    }
}

#[test]
fn the_storage_seed_outlasts_reboots_wrong_guesses_and_secure_boot_being_off() {
    let mut chip = started();
    let key = storage_key(&chip, "hex:");
    for secure_boot in [ON, ON, OFF, OFF, ON] {
        boot(&mut chip, secure_boot);
        assert_eq!(open_hierarchies(&chip), [false; 3]);
        assert!(!chip.allows(&format!("changeauth -c o -p {}", owner(OFF))));
        assert_eq!(storage_key(&chip, &owner(ON)), key);
    }
}

#[test]
fn a_power_cut_after_any_command_loses_nothing() {
    for commands in 0.. {
        let mut chip = started();
        let key = storage_key(&chip, "hex:");
        let first = boot_for(&mut chip, ON, commands);
        boot(&mut chip, ON);
        assert_eq!(open_hierarchies(&chip), [false; 3]);
        assert_eq!(storage_key(&chip, &owner(ON)), key, "after {commands} commands");
        if first.is_ok() {
            return assert!(commands > 0);
        }
        assert_eq!(first, Err(Error::Bus("has lost power")));
    }
}

#[test]
fn secure_boot_takes_over_from_unverified_firmware_whenever_power_fails() {
    for commands in 0.. {
        let mut chip = Chip::new();
        boot(&mut chip, OFF);
        let key = storage_key(&chip, &owner(OFF));
        let first = boot_for(&mut chip, ON, commands);
        boot(&mut chip, ON);
        assert_ne!(storage_key(&chip, &owner(ON)), key, "after {commands} commands");
        chip.run(&format!("changeauth -c l -p {0} {0}", password(ON, 0x4000_000a)));
        if first.is_ok() {
            return assert!(commands > 0);
        }
        assert_eq!(first, Err(Error::Bus("has lost power")));
    }
}

#[test]
fn a_policy_that_unverified_firmware_left_is_removed() {
    let mut chip = started();
    // Any new policy session meets this policy.
    std::fs::write(chip.path("policy"), [0; 32]).unwrap();
    let works = |chip: &Chip, hierarchy: &str| {
        chip.run("startauthsession --policy-session -S session");
        chip.allows(&format!(
            "setprimarypolicy -C {hierarchy} -L policy -g sha256 -P session:session"
        ))
    };
    for hierarchy in ["o", "l"] {
        chip.run(&format!("setprimarypolicy -C {hierarchy} -L policy -g sha256"));
        assert!(works(&chip, hierarchy));
    }
    boot(&mut chip, ON);
    assert!(!works(&chip, "o") && !works(&chip, "l"));
}
