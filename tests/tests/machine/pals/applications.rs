//! The PALs that come with Redoubt.

use std::process::{Command, Output};

use super::{Host, NEGATIVE, UNFINISHED, assert_fails, change_a_byte};
use crate::hostile_host::HostileHost;
use crate::sandbox::Sandbox;

fn openssl(sandbox: &Sandbox, line: &str) -> Output {
    Command::new("openssl").args(line.split(' ')).current_dir(sandbox.path("")).output().unwrap()
}

#[test]
fn the_ca_signs_what_its_policy_allows_and_openssl_accepts_the_chain() {
    const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
    const P384: &str = "ec -pkeyopt ec_paramgen_curve:P-384";
    let sandbox = Sandbox::new();
    let host = Host::boot(&sandbox);
    let root = host.run("ca --state ca -- init days=30 example.com Example.org").success();
    sandbox.write("root.pem", &root);
    sandbox.write("other.pem", host.run("ca --state other -- init example.com").success());
    assert_fails(host.run("ca --state ca -- init evil.com"), "has a CA already");
    assert_eq!(host.run("ca --state ca -- root").success(), root);

    let request = |key: &str, rest: &str| {
        let line = format!("req -new -nodes -keyout key -out csr -newkey {key} -subj {rest}");
        assert!(openssl(&sandbox, &line).status.success(), "{line}");
    };
    let sign = || host.run("ca --state ca --input csr -- sign");
    let holds = |line: &str| openssl(&sandbox, line).status.success();
    for (key, rest) in [
        (P256, "/O=Anyone/CN=www.example.com"),
        (P384, "/CN=WWW.example.com -sha384 -outform DER"),
        ("rsa:2048", "/CN=example.org -addext subjectAltName=DNS:www.example.com"),
    ] {
        request(key, rest);
        sandbox.write("leaf.pem", sign().success());
        let verify = "verify -x509_strict -purpose sslserver -verify_hostname www.example.com";
        assert!(holds(&format!("{verify} -CAfile root.pem leaf.pem")), "{key}");
        assert!(!holds(&format!("{verify} -CAfile other.pem leaf.pem")), "{key}");
        let [ours, certified] = ["pkey -in key -pubout", "x509 -in leaf.pem -noout -pubkey"];
        assert_eq!(openssl(&sandbox, ours).stdout, openssl(&sandbox, certified).stdout);
    }
    let lasts = |days: u32| holds(&format!("x509 -in leaf.pem -checkend {}", days * 86400));
    assert!(lasts(29) && !lasts(31));

    for (key, rest, reason) in [
        (P256, "/CN=badexample.com", "does not allow badexample.com"),
        (P256, "/CN=example.com -addext subjectAltName=DNS:evil.com", "does not allow evil.com"),
        (P256, "/CN=example.com -addext subjectAltName=IP:10.0.0.1", "only DNS names"),
        (P256, "/CN=example.com -addext basicConstraints=CA:TRUE", "no other CA"),
        (P256, "/CN=*.example.com", "no host's name"),
        ("rsa:1024", "/CN=example.com", "2048"),
    ] {
        request(key, rest);
        assert_fails(sign(), reason);
    }
    request(P256, "/CN=example.com -outform DER");
    change_a_byte(&sandbox, "csr", "csr", |bytes| bytes.len() - 1);
    assert_fails(sign(), "did not sign it");
    sandbox.write("csr", root);
    assert_fails(sign(), "no certificate request");
}

#[test]
fn a_password_is_checked_against_a_salted_hash_and_never_reaches_the_host() {
    const PASSWORD: &str = "correct horse battery staple";
    let sandbox = Sandbox::new();
    let host = Host::boot(&sandbox);
    let relay = HostileHost::of(&sandbox);
    let submit = |password: &str, record: &str| {
        host.spawn("password", &format!("--state keys {record}")).feed(password.as_bytes()).finish()
    };
    let record = submit(PASSWORD, "").success();
    assert_ne!(submit(PASSWORD, "").success(), record);
    assert_eq!(submit(&format!("{PASSWORD}\n"), &record).success(), "accepted\n");
    assert_eq!(submit(&format!("{PASSWORD}\0"), &record).exits(NEGATIVE), "rejected\n");
    assert!(relay.has_seen(record.trim()) && !relay.has_seen(PASSWORD));

    // The control: a client that does not encrypt. The PAL takes nothing from it.
    sandbox.write("plain", PASSWORD);
    let plain = host.run(&format!("password --state keys --input plain -- check {record} 1"));
    assert_fails(plain, "no password for this key");
    assert!(relay.has_seen(PASSWORD));
}

#[test]
fn the_rootkit_detector_notices_one_changed_byte_of_the_hosts_kernel() {
    let sandbox = Sandbox::new();
    let host = Host::boot(&sandbox);
    let report = host.run("rootkit").success();
    let field = |name| report.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    let (start, size, hash) = (field("address: "), field("bytes: "), field("sha256: "));

    // Linux agrees on what its code is.
    let script = format!(
        "at() {{ echo 0x$(grep -m1 \" $1\\$\" /proc/kallsyms | cut -c9-16); }}
        echo $(($(at _etext) - $(at _stext)))
        dd if=/dev/mem bs=4k skip=$(({start} / 4096)) count=$(({size} / 4096)) | sha256sum"
    );
    assert_eq!(host.script(&script), format!("{size}\n{hash}  -\n"));

    // The last byte is padding, which never runs.
    let flip = format!("at=$(({start} + {size} - 1)); devmem $at 8 $(($(devmem $at 8) ^ 1))");
    host.script(&flip);
    let changed = host.run(&format!("rootkit -- {hash}")).exits(NEGATIVE);
    assert!(changed.ends_with("verdict: changed\n") && !changed.contains(hash), "{changed}");
    host.script(&flip);
    assert!(host.run(&format!("rootkit -- {hash}")).success().ends_with("verdict: clean\n"));
}

#[test]
fn factor_goes_on_from_its_sealed_progress() {
    /// It takes three slices to reach its smaller factor.
    const LARGE: &str = "3600001440000143";
    let sandbox = Sandbox::new();
    let host = Host::boot(&sandbox);
    for (number, factors) in [("8051", "83 97\n"), ("2", "2\n"), ("1800", "2 2 2 3 3 5 5\n")] {
        assert_eq!(host.run(&format!("factor -- {number}")).success(), factors);
    }
    for wrong in ["1", "-7", "18446744073709551616"] {
        assert_fails(host.run(&format!("factor -- {wrong}")), "whole number");
    }
    let slices =
        |count: u32, number| host.run(&format!("factor --state s --slices {count} -- {number}"));
    assert_eq!(slices(2, LARGE).exits(UNFINISHED), "");
    assert_eq!(slices(1, "8051").success(), "83 97\n");
    assert_eq!(slices(1, LARGE).success(), "60000011 60000013\n");
    change_a_byte(&sandbox, "s", "s", |bytes| bytes.len() - 1);
    assert_fails(slices(1, LARGE), "damaged");
}
