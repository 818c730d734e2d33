//! `--json`.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

#[test]
fn json_says_what_the_plain_output_says() {
    let sandbox = Sandbox::new();
    let plain = |line: &str| sandbox.redoubt(line, &[]).success();
    let ask = |line: &str| super::json(&plain(line));

    let measured = ask("measure --hash sha512 --json");
    assert_eq!(measured["measurement"], plain("measure --hash sha512").trim());
    assert_eq!(measured["hash"], "sha-512");

    let (demos, list) = (ask("demo --json"), plain("demo"));
    let names = demos["demos"].as_array().unwrap().iter().map(|demo| demo["name"].as_str());
    assert!(names.eq(list.lines().map(|line| line.split(' ').next())), "{demos}");

    let made = ask("machine create m --json");
    let anchors: Value = serde_json::from_str(&plain("anchors --machine m")).unwrap();
    assert_eq!(made["instance_id"], anchors[0]["instance-id"]);
    assert_eq!(made["secure_boot"], true);
    assert_eq!(ask("machine reflash m --json"), made);

    assert_eq!(ask("ps --machine m --json")["guests"], json!([]));
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    plain(&format!("start website --machine m --memory 128M --forward {port}:80"));
    let mut guests = ask("ps --machine m --json")["guests"].take();
    assert!(guests[0]["up_seconds"].take().is_u64());
    let expected = json!([{
        "name": "website", "kind": "realm", "cpus": 1, "memory_bytes": 128 << 20,
        "swapped_bytes": 0, "up_seconds": null, "forwards": [{ "port": port, "guest_port": 80 }],
    }]);
    assert_eq!(guests, expected);

    for verb in ["exec", "stop"] {
        sandbox.redoubt(verb, &["webiste", "--machine=m"]).fails_naming(&["mean `website`?"]);
    }
    plain("stop website --machine m");
}
