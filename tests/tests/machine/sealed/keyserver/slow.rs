//! TLS, false storage keys, other tokens, slow clients, and `kill -9`.

use std::io::{self, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use redoubt_abi::esm::{Failure, StorageKey};
use redoubt_identity::Enrolment;
use rustix::process::Signal;

use super::server::{FOLDER, Server, has_status, now, send, signed};
use crate::sandbox::{Sandbox, wait_until};
use crate::sealed::lockboxes::export;
use crate::sealed::{IMAGE, assert_opens, assert_refused, seal, user};

fn run_tool(sandbox: &Sandbox, line: &str) {
    let mut words = line.split_whitespace();
    let mut tool = Command::new(words.next().unwrap());
    tool.args(words).current_dir(sandbox.path("")).env("SOFTHSM2_CONF", "softhsm2.conf");
    let output = tool.output().unwrap();
    assert!(output.status.success(), "{line}: {output:?}");
}

/// Makes `NAME.pem`, which signs itself, and `NAME.key`.
fn certify(sandbox: &Sandbox, name: &str, subject: &str) {
    let files = format!("-out {name}.pem -keyout {name}.key");
    let subject = format!("-subj /CN={name} -addext subjectAltName={subject}");
    run_tool(sandbox, &format!("openssl req -x509 -newkey ed25519 -nodes {files} {subject}"));
}

#[test]
fn an_image_opens_through_a_key_server_over_tls_that_the_client_trusts() {
    let sandbox = user();
    seal(&sandbox, "", "true");
    certify(&sandbox, "right", "IP:127.0.0.1");
    certify(&sandbox, "misnamed", "DNS:keys.invalid");
    let tls = |name: &str| format!("--tls-certificate {name}.pem --tls-key {name}.key");
    let mixed = Server::line("--tls-certificate right.pem --tls-key misnamed.key");
    sandbox.redoubt(&mixed, &[]).fails_naming(&["misnamed.key"]);
    let server = Server::start(&sandbox, &tls("misnamed"));
    server.ask("log --keyserver-ca misnamed.pem").fails_naming(&["not trusted", "mismatch"]);
    drop(server);

    let server = Server::start(&sandbox, &tls("right"));
    server.ask("log").fails_naming(&["TLS certificate is not trusted"]);
    server.ask("log --keyserver-ca misnamed.pem").fails_naming(&["TLS certificate is not trusted"]);
    let plain = format!("keyserver log --keyserver http://{}", server.address());
    sandbox.redoubt(&plain, &[]).fails_naming(&["no reply"]);

    // These enrol one throwaway copy of the default machine, and launch on another.
    for line in ["trust", "enrol", &format!("deposit {IMAGE}")] {
        server.ask(&format!("{line} --keyserver-ca right.pem")).success();
    }
    assert_opens(&sandbox, &format!("{} --keyserver-ca right.pem", server.option()));
}

#[test]
fn only_the_storage_key_that_the_firmware_has_now_is_enrolled() {
    let sandbox = user();
    seal(&sandbox, "", "true");
    let server = Server::start(&sandbox, "");
    let launch = format!("--machine m {}", server.option());
    let enrol = |file: &str| server.ask(&format!("enrol --machine m --enrolment {file}"));
    server.ask("trust").success();
    server.ask(&format!("deposit {IMAGE}")).success();
    server.ask("enrol --machine m").success();
    export(&sandbox, "m", "retired.json");
    export(&sandbox, "sibling", "sibling.json");
    sandbox.redoubt("retire --machine m", &[]).success();
    sandbox.redoubt("start keeper --machine m --normal --memory 64M --host-cpus 1", &[]).success();
    assert_refused(&sandbox, &launch, &[Failure::OtherMachine.text()]);
    for file in ["retired.json", "sibling.json"] {
        enrol(file).fails_naming(&["TPM cannot answer the challenge"]);
    }

    // Root on the host makes a key like the firmware's, in the endorsement hierarchy.
    let template = hex::encode(StorageKey { x: [0; 32], y: [0; 32] }.public_area());
    let body = format!("4000000b00000009400000090000000000000400000000007a{template}000000000000");
    let create = format!("8002{:08x}00000131{body}", 10 + body.len() / 2);
    let script = format!(
        "exec 3<>/dev/tpmrm0; echo {create} | xxd -r -p >&3; dd bs=4096 count=1 <&3 | xxd -p"
    );
    let response = sandbox.script("run --on-host --machine m", &script).replace('\n', "");
    let storage_key = hex::decode(response).unwrap()[20..][..StorageKey::PUBLIC_AREA_SIZE].to_vec();
    assert!(StorageKey::from_public_area(&storage_key).is_some());
    let real = export(&sandbox, "m", "m.json");
    sandbox.write("hosts.json", Enrolment { storage_key, ..real }.to_json());
    enrol("hosts.json").fails_naming(&["has not signed this storage key"]);

    enrol("m.json").success();
    assert_opens(&sandbox, &launch);
    server.ask(&format!("deposit {IMAGE} --pcr6 {:064}", 0)).success();
    assert_refused(&sandbox, &launch, &[Failure::Pcr.text()]);
}

#[test]
fn the_key_server_loses_nothing_that_it_has_confirmed_when_it_is_killed() {
    let sandbox = user();
    seal(&sandbox, "", "true");
    let started = Instant::now();
    drop(Server::start(&sandbox, ""));
    let set_up = started.elapsed();
    for moment in 0..20 {
        fs::remove_dir_all(sandbox.path(FOLDER)).unwrap();
        let first = sandbox.spawn(&Server::line(""), &[]);
        thread::sleep(set_up * moment / 20);
        first.signal(Signal::KILL);
        first.finish();
        drop(Server::start(&sandbox, ""));
    }

    let start = || Server::start(&sandbox, "--rate 1000000");
    let server = start();
    for line in ["trust", "enrol", &format!("deposit {IMAGE}")] {
        server.ask(line).success();
    }
    // The same port each time, so that only the server's memory of it stops a replay.
    let (address, taken) = (server.address().to_owned(), server.request("/v1/machines", "{}"));
    server.assert_answers(&taken, 200, "\"revoked\":false");
    drop(server);
    let server = Server::start(&sandbox, &format!("--listen {address}"));
    server.assert_answers(&taken, 401, "replay");
    drop(server);

    let (mut serials, mut confirmed) = ((0..).map(|n: u32| format!("{n:032}")), Vec::new());
    for moment in 0..20 {
        let server = start();
        let address = server.address().to_owned();
        thread::scope(|scope| {
            scope.spawn(|| {
                confirmed.extend(serials.by_ref().take_while(|serial| {
                    let body = format!(r#"{{"machine": "{serial}"}}"#);
                    let reply =
                        send(&address, &signed(&sandbox, &address, now(), "/v1/revoke", &body));
                    reply.is_ok_and(|reply| has_status(&reply, 200))
                }));
            });
            server.ask("machines").success();
            thread::sleep(Duration::from_millis(7) * moment);
            drop(server);
        });
    }
    let server = start();
    let (machines, log) = (server.ask("machines").success(), server.ask("log").success());
    assert!(!confirmed.is_empty());
    for serial in confirmed {
        assert!(machines.contains(&format!("{serial} revoked")), "{serial}");
    }
    assert_eq!(machines.matches(" revoked").count(), log.matches("200 revoked machine").count());
    assert_opens(&sandbox, &server.option());
}

#[test]
fn slow_clients_get_only_so_many_connections_for_so_long() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, "--rate 1000000");
    let connect = |_| TcpStream::connect(server.address()).unwrap();
    let mut idle: Vec<_> = (0..40).map(connect).collect();
    // One keeps sending, more often than any time-out for a read would notice.
    let mut dripping = idle.remove(0);
    wait_until("the server hangs up", || dripping.write_all(b"A").is_err());
    let replies: Vec<_> = idle.into_iter().map(|it| io::read_to_string(it).unwrap()).collect();
    assert_eq!(replies.iter().filter(|reply| has_status(reply, 408)).count(), 31);
    assert_eq!(replies.iter().filter(|reply| reply.is_empty()).count(), 8);
    assert_eq!(server.ask("log").success().matches(" 408 ").count(), 32);
}

#[test]
fn the_key_server_starts_only_on_its_own_records_and_under_their_key() {
    let sandbox = Sandbox::new();
    let refused = |cause| sandbox.redoubt(&Server::line(""), &[]).fails_naming(&[cause]);
    sandbox.write(&format!("{FOLDER}/letter"), "");
    refused("not empty");
    fs::remove_dir_all(sandbox.path(FOLDER)).unwrap();

    sandbox.write("softhsm2.conf", "directories.tokendir = tokens\n");
    sandbox.write("pin", "123456\n");
    sandbox.write("wrong", "654321\n");
    fs::create_dir(sandbox.path("tokens")).unwrap();
    let with_token = |label: &str, pin: &str| {
        let options =
            format!("--pkcs11 /usr/lib/softhsm/libsofthsm2.so --token {label} --pin-file {pin}");
        let mut command = sandbox.command(&Server::line(&options), &[]);
        command.env("SOFTHSM2_CONF", "softhsm2.conf");
        command
    };
    for label in ["a", "b"] {
        run_tool(
            &sandbox,
            &format!(
                "softhsm2-util --init-token --free --label {label} --pin 123456 --so-pin 123456"
            ),
        );
    }
    let server = Server::start_as(&sandbox, with_token("a", "pin"));
    let deposit =
        format!(r#"{{"image": "{:032}", "seed": "{:064}", "launchers": [], "pcr6": []}}"#, 0, 0);
    server.assert_answers(&server.request("/v1/deposit", &deposit), 200, "");
    refused("another key server");
    drop(server);
    refused("its token is missing");
    for (label, pin, cause) in
        [("a", "wrong", "PIN"), ("b", "pin", "lacks the key"), ("c", "pin", "no token")]
    {
        let output = with_token(label, pin).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(125) && message.contains(cause), "{output:?}");
    }
    drop(Server::start_as(&sandbox, with_token("a", "pin")));

    // SQLite's header has the schema's version in bytes 60 to 63.
    let records = format!("{FOLDER}/records.sqlite");
    let mut newer = fs::read(sandbox.path(&records)).unwrap();
    newer[63] = 2;
    sandbox.write(&records, newer);
    refused("version 2");
    sandbox.write(&records, [7; 4096]);
    refused("not a database");
    fs::remove_dir_all(sandbox.path(FOLDER)).unwrap();
    drop(Server::start(&sandbox, ""));
    sandbox.write(&records, "");
    refused("has been emptied");
}
