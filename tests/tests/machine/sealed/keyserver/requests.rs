//! Who may ask a key server what, and how much.

use std::fs;

use redoubt_image::Image;

use super::server::{MESSAGES, Server, key, now, signed};
use crate::sandbox::Sandbox;
use crate::sealed::{IMAGE, seal, user};

const ROUTES: [&str; 11] = [
    "trust",
    "distrust",
    "allow",
    "challenge",
    "enrol",
    "revoke",
    "machines",
    "log",
    "deposit",
    "withdraw",
    "lockbox",
];
const LIST: &str = "/v1/machines";

#[test]
fn an_unsigned_altered_or_replayed_request_is_refused() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, "");
    for route in ROUTES {
        server.assert_answers(&format!("POST /v1/{route} HTTP/1.1\r\n\r\n"), 401, "not signed");
    }
    server.ask("machines --key stranger.key").fails_naming(&["is unknown here"]);

    let request = server.request(LIST, "{ }");
    for altered in [
        request.replace(LIST, "/v1/log"),
        request.replace("{ }", "{} "),
        signed(&sandbox, "another server", now(), LIST, "{}"),
    ] {
        server.assert_answers(&altered, 401, "the signature is wrong");
    }
    for time in [0, now() - 3600, now() + 3600, i64::MAX as u64] {
        let untimely = signed(&sandbox, server.address(), time, LIST, "{}");
        server.assert_answers(&untimely, 401, "from the server's");
    }
    server.assert_answers(&request, 200, "[]");
    server.assert_answers(&request, 401, "replay");
    assert!(server.ask("log").success().contains("- /v1/machines 401 the request is a replay"));
}

#[test]
fn a_malformed_oversized_or_too_frequent_request_is_refused() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, "");
    let with = |headers: &str| format!("POST {LIST} HTTP/1.1\r\n{headers}\r\n\r\n");
    let padded = |size: usize| server.request(LIST, &format!("{{}}{}", " ".repeat(size - 2)));
    let seed = "5eed".repeat(16);
    for (request, status, cause) in [
        (padded(16 << 10), 200, "[]"),
        (padded((16 << 10) + 1), 413, "over 16384 bytes"),
        (with(&format!("Content-Length: {}", "9".repeat(30))), 413, "over 16384 bytes"),
        (with(&format!("A: {}", "a".repeat(8 << 10))), 431, "over 8192 bytes"),
        (with(&["A: a"; 33].join("\r\n")), 431, "over 32 headers"),
        (with("Content-Length: -1"), 400, "not a number"),
        (with("Content-Length: 0\r\nContent-Length: 0"), 400, "repeated"),
        (with("Transfer-Encoding: chunked"), 411, "Content-Length"),
        ("\u{16}\u{3}\u{1}".to_owned(), 400, "not HTTP"),
        (server.request(LIST, "{}").replacen("POST", "PUT", 1), 405, "POST"),
        (server.request("/v2/machines", "{}"), 404, "no such route"),
        (server.request(LIST, &"[".repeat(10_000)), 400, "malformed"),
        (server.request("/v1/revoke", r#"{"machine": "' OR 1 --"}"#), 400, "malformed"),
        (server.request("/v1/deposit", &format!(r#"{{"launchers": "{seed}"}}"#)), 400, "malformed"),
    ] {
        server.assert_answers(&request, status, cause);
    }
    assert!(!fs::read_to_string(sandbox.path(MESSAGES)).unwrap().contains(&seed));
    drop(server);

    let server = Server::start(&sandbox, "--rate 2");
    server.ask("machines").success();
    // A new minute may begin between any two.
    let refused = (0..100).map(|_| server.ask("machines")).find(|it| !it.status.success());
    refused.unwrap().fails_naming(&["too many requests"]);
}

#[test]
fn neither_a_launcher_nor_an_owner_gains_anothers_powers() {
    let sandbox = user();
    seal(&sandbox, "--key owner.key", "true");
    let server = Server::start(&sandbox, "");
    let [owner, rival, launcher] =
        ["owner.key", "rival.key", "launcher.key"].map(|file| key(&sandbox, file));
    let deposit = format!("deposit {IMAGE} --key owner.key --launcher {launcher}");
    server.ask(&deposit).fails_naming(&["is unknown here"]);
    server.ask(&format!("allow {owner}")).success();
    server.ask(&format!("allow {rival}")).success();
    server.ask(&deposit).success();

    let (allow, revoke) = (format!("allow {launcher}"), format!("revoke --serial {:032}", 0));
    for key in ["owner.key", "launcher.key"] {
        for verb in ["trust", "trust --remove", "enrol", "machines", "log", &allow, &revoke] {
            server.ask(&format!("{verb} --key {key}")).fails_naming(&["only the administrator"]);
        }
    }
    let withdraw = |key: &str| server.ask(&format!("deposit {IMAGE} --remove --key {key}"));
    withdraw("launcher.key").fails_naming(&["only an owner"]);
    withdraw("rival.key").fails_naming(&["deposited no image"]);

    // The administrator can neither launch the image, nor get at it by depositing under its ID.
    let image = hex::encode(Image::read(&sandbox.path(IMAGE)).unwrap().id());
    let own =
        format!(r#"{{"image": "{image}", "seed": "{:064}", "launchers": [], "pcr6": []}}"#, 0);
    server.assert_answers(&server.request("/v1/deposit", &own), 200, "");
    let lockbox = format!(r#"{{"owner": "{owner}", "image": "{image}", "machine": "{:032}"}}"#, 0);
    server.assert_answers(&server.request("/v1/lockbox", &lockbox), 403, "may not launch");

    withdraw("owner.key").success();
    server.ask("log --key launcher.key").fails_naming(&["is unknown here"]);
    server.ask(&deposit).success();
    server.ask(&format!("allow {owner} --remove")).success();
    for key in ["owner.key", "launcher.key"] {
        withdraw(key).fails_naming(&["is unknown here"]);
    }
}

#[test]
fn the_seeds_of_a_former_administrator_can_be_removed() {
    let sandbox = user();
    seal(&sandbox, "", "true");
    let [old, new] = ["redoubt/owner.key", "new.key"].map(|file| key(&sandbox, file));
    let deposit = format!("deposit {IMAGE} --launcher {}", key(&sandbox, "launcher.key"));
    Server::start(&sandbox, "").ask(&deposit).success();

    let server = Server::start(&sandbox, &format!("--administrator {new}"));
    let remove = format!("allow {old} --remove --key new.key");
    server.ask("log --key launcher.key").fails_naming(&["only the administrator"]);
    server.ask(&remove).success();
    server.ask("log --key launcher.key").fails_naming(&["is unknown here"]);
    server.ask(&remove).fails_naming(&["has no seeds"]);
}
