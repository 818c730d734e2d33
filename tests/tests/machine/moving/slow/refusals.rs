//! Who may move, and where to.

use std::fs;
use std::sync::Arc;

use redoubt_abi::movable::Name;
use redoubt_abi::movable::transfer::permit_message;
use redoubt_identity::{Machine, Owner, Vendor};
use redoubt_protocol::host::GuestId;
use redoubt_protocol::transfer::export::Export;
use redoubt_protocol::transfer::{Papers, Part, Purpose, Signed};

use crate::hostile_host::{Conduct, HostileHost, MACHINE};
use crate::moving::{PRIVATE, SHARED, SMALL, Site, file_holds, owner};
use crate::sandbox::Sandbox;

#[test]
fn a_realm_that_did_not_consent_is_neither_suspended_nor_migrated() {
    let sandbox = Sandbox::new();
    let site = Site::boot(&sandbox, "a");
    site.redoubt("start fixed --memory 64M").success();
    site.redoubt("suspend fixed file").fails_naming(&["did not consent", "--movable"]);
    site.redoubt("migrate fixed --to b").fails_naming(&["did not consent", "--movable"]);
    assert!(!sandbox.path("file").exists() && !sandbox.path("b").exists());

    let control = site.folder.guest("fixed").unwrap().connect_vmm().unwrap();
    let refusal = Export::begin(control, Purpose::Suspend { ticket: 1 }).err().unwrap().to_string();
    assert!(refusal.contains("consent"), "{refusal}");
    site.script("fixed", "true");
}

/// What `migrate` refuses at once, the source's monitor refuses too.
#[test]
fn the_monitor_wants_its_vendors_certificate_and_the_owners_permit_and_gives_only_ciphertext() {
    let sandbox = &Sandbox::new();
    let site = Site::boot(sandbox, "a");
    sandbox.write("disk", [0; 512]);
    sandbox.write("disk2", [0; 512]);
    site.start("web", "--disk disk");
    site.script("web", &format!("echo '{SHARED}' | dd of=/dev/vda conv=sync,fsync"));
    sandbox.redoubt("machine create kin", &[]).success();
    sandbox.redoubt("machine create foreign --vendor other", &[]).success();
    let machine = |name| Machine::open(&sandbox.path(name)).unwrap().unwrap();
    site.start("twin", "--disk disk2");
    let name = site.script("web", "redoubt-guest name");
    let name: Name = hex::FromHex::from_hex(name.trim()).unwrap();
    let source = machine(site.name).transfer_key().unwrap();

    let begin = |guest, to, vendor: &str, permitted, owner: &Owner| {
        let vendor = Vendor::open(Some(&sandbox.path(vendor))).unwrap();
        let signature = vendor.vouch_for(&machine(to)).unwrap();
        let word = permit_message(&name, [&source, &machine(permitted).transfer_key().unwrap()], 1);
        let papers = Box::new(Papers {
            certificate: Signed { signer: vendor.public_key().0, signature },
            permit: Signed { signer: owner.public_key(), signature: owner.sign(&word) },
        });
        let destination = machine(to).transfer_key().unwrap();
        let control = site.folder.guest(guest).unwrap().connect_vmm().unwrap();
        Export::begin(control, Purpose::Migrate { ticket: 1, destination, papers })
    };
    let (owner, stranger) = (owner(sandbox), Owner::open(Some(&sandbox.path("stranger"))).unwrap());
    for (refused, cause) in [
        (begin("web", "foreign", "other", "foreign", &owner), "another vendor"),
        (begin("web", "kin", "redoubt/vendor", "kin", &stranger), "owner"),
        (begin("web", "kin", "redoubt/vendor", "foreign", &owner), "owner"),
        // It has the same measurement and owner.
        (begin("twin", "kin", "redoubt/vendor", "kin", &owner), "owner"),
    ] {
        let refusal = refused.err().unwrap().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }

    // With the right papers, the host sees what the realm has shared with it, and no more.
    let (mut export, _) = begin("web", "kin", "redoubt/vendor", "kin", &owner).unwrap();
    let mut seen = Vec::new();
    let keep = |part| {
        seen.push(match part {
            Part::Records(records) => records.ciphertext,
            Part::Host(bytes) => bytes,
        });
        Ok(())
    };
    export.pause(keep).unwrap();
    export.abort().unwrap();
    fs::write(sandbox.path("seen"), seen.concat()).unwrap();
    assert!(file_holds(sandbox, "seen", SHARED) && !file_holds(sandbox, "seen", PRIVATE));
    site.assert_runs("web");
}

#[test]
fn a_realm_that_has_moved_does_not_pass_for_a_new_one() {
    let sandbox = Sandbox::new();
    let site = Site::boot(&sandbox, MACHINE);
    site.start("used", "");
    site.redoubt("suspend used file").success();

    // The host keeps the owner's challenge from it, so that it still has a token to give.
    let host = HostileHost::of(&sandbox);
    host.behave(Conduct::Meddle(Arc::new(|_, _| Ok(()))));
    site.redoubt("resume file").fails_naming(&["has arrived, but", "channel"]);
    assert_eq!(site.guests(), ["used"]);

    host.behave(Conduct::Divert(GuestId(2)));
    let mark = hex::encode("redoubt: the realm has moved");
    site.redoubt(&format!("run {SMALL}")).fails_naming(&["challenge check failed", &mark]);
    host.behave(Conduct::Honest);
    site.redoubt(&format!("run {SMALL}")).success();
}
