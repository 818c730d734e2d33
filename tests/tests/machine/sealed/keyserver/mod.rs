//! `redoubt keyserver`, with real SoftHSM2, SQLite and TLS.

mod requests;
mod server;
mod slow;

use std::fs;
use std::path::Path;

use base64ct::{Base64Unpadded, Encoding};
use redoubt_abi::esm::Failure;
use redoubt_identity::{FirmwareKeys, Owner, Vendor};
use redoubt_image::Image;

use self::server::{FOLDER, MESSAGES, Server, key};
use super::lockboxes::{export, forgeries};
use super::{IMAGE, SECRET, assert_opens, assert_refused, holds, seal, user};

/// The content of a file, or of all files in a folder.
fn contents(path: &Path) -> Vec<u8> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| contents(&entry.unwrap().path())).collect(),
        Err(_) => fs::read(path).unwrap(),
    }
}

#[test]
fn an_image_opens_through_the_key_server_until_its_machine_is_revoked() {
    let sandbox = user();
    seal(
        &sandbox,
        "--key owner.key",
        &format!("[ \"$(redoubt-guest secret secret)\" = '{SECRET}' ] && exit 7"),
    );
    let image = fs::read(sandbox.path(IMAGE)).unwrap();
    sandbox.redoubt("start keeper --machine m --normal --memory 64M --host-cpus 1", &[]).success();
    let server = Server::start(&sandbox, "");
    let as_owner = format!("--machine m --key owner.key {}", server.option());
    let launch = || {
        let line =
            format!("run --image {IMAGE} --machine m --key launcher.key {}", server.option());
        sandbox.redoubt(&line, &[])
    };

    server.ask(&format!("allow {}", key(&sandbox, "owner.key"))).success();
    assert_refused(&sandbox, &as_owner, &["has not been deposited"]);
    let launcher = key(&sandbox, "launcher.key");
    server.ask(&format!("deposit {IMAGE} --key owner.key --launcher {launcher}")).success();
    assert_refused(&sandbox, &as_owner, &["is not enrolled"]);
    server.ask("trust").success();
    server.ask("enrol --machine m").success();
    assert_opens(&sandbox, &as_owner);
    launch().exits(7);
    assert!(fs::read(sandbox.path(IMAGE)).unwrap() == image);
    assert_refused(&sandbox, "--machine m --key owner.key", &[Failure::NoLockbox.text()]);

    // A later list of the vendor's lacks the machine's firmware key, and the next has it again.
    sandbox.write("list", sandbox.redoubt(&format!("firmware-keys {:064}", 0), &[]).success());
    server.ask("trust list").success();
    launch().fails_naming(&["firmware key", "not on its vendor's list"]);
    server.ask("trust").success();

    let serial = export(&sandbox, "m", "m.json").serial().unwrap();
    server.ask("revoke").fails_naming(&["required", "--machine", "--serial"]);
    assert_eq!(server.ask("machines").success(), format!("{serial} enrolled\n"));
    let revoked = server.ask("revoke --machine m.json");
    assert_eq!(revoked.success(), "");
    assert!(holds(&revoked.stderr, format!("revoked the machine {serial}")), "{revoked}");
    assert_eq!(server.ask("machines").success(), format!("{serial} revoked\n"));
    assert_refused(&sandbox, &as_owner, &["has been revoked"]);
    server.ask("enrol --machine m").fails_naming(&["has been revoked"]);

    let log = server.ask("log").success();
    for decision in [
        format!("/v1/lockbox 403 machine {serial} is not enrolled"),
        format!("/v1/enrol 200 enrolled machine {serial}"),
        format!("{launcher} /v1/lockbox 200 made a lockbox"),
        format!("/v1/revoke 200 revoked machine {serial}"),
        format!("/v1/lockbox 403 machine {serial} has been revoked"),
    ] {
        assert!(log.contains(&decision), "no {decision:?} in\n{log}");
    }

    let later = server.ask("log --after 2").success();
    assert_eq!(later.lines().next(), log.lines().nth(2));

    let owner = Owner::open(Some(&sandbox.path("owner.key"))).unwrap();
    let image = Image::read(&sandbox.path(IMAGE)).unwrap();
    let kept = [FOLDER, MESSAGES].map(|name| contents(&sandbox.path(name))).concat();
    let is_kept = |bytes: &[u8]| {
        let texts = [hex::encode(bytes), Base64Unpadded::encode_string(&bytes[..15])];
        holds(&kept, bytes) || texts.iter().any(|text| holds(&kept, text))
    };
    assert!(is_kept(&image.id()) && !is_kept(&*image.seed(&owner).unwrap()));
}

#[test]
fn the_key_server_enrols_no_machine_that_its_vendors_do_not_vouch_for() {
    let sandbox = user();
    let (forgeries, server) = (forgeries(&sandbox), Server::start(&sandbox, ""));
    let refused = |file: &str, cause| {
        server.ask(&format!("enrol --machine m --enrolment {file}")).fails_naming(&[cause]);
    };
    refused("m.json", "is not trusted");
    let unlisted = sandbox.redoubt(&format!("firmware-keys {:064}", 0), &[]).success();
    sandbox.write("list", &unlisted);
    server.ask("trust list").success();
    refused("m.json", "not on its vendor's list");

    let real = export(&sandbox, "m", "m.json");
    let listed = format!("\"{}\"", hex::encode(real.firmware_key));
    sandbox.write("list", unlisted.replace(&format!("\"{:064}\"", 0), &listed));
    server.ask("trust list").fails_naming(&["the vendor has not signed this list"]);
    let vendor = Vendor::open(Some(&sandbox.path("redoubt/vendor"))).unwrap();
    let old = FirmwareKeys::issue(&vendor, 1, &[real.firmware_key]).unwrap();
    sandbox.write("list", old.to_json());
    server.ask("trust list").fails_naming(&["a later list"]);

    server.ask("trust").success();
    refused("foreign.json", "is not trusted");
    for (forged, cause) in forgeries {
        sandbox.write("forged.json", forged.to_json());
        refused("forged.json", cause);
    }

    // The control: the real data gets a challenge. But public data alone cannot answer it.
    let challenge = server.request("/v1/challenge", &real.to_json());
    server.assert_answers(&challenge, 200, "credential");
    let guess = format!(r#"{{"machine": "{}", "answer": "{:064}"}}"#, real.serial().unwrap(), 0);
    server.assert_answers(&server.request("/v1/enrol", &guess), 403, "has not answered");
    assert!(server.ask("machines --json").success().contains("\"machines\": []"));

    server.ask("trust --remove").success();
    refused("m.json", "is not trusted");
}
