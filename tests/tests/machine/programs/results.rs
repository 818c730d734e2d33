//! What goes between an owner and a provider who are two people.

use std::fs;

use serde_json::Value;

use super::User;

#[test]
fn a_provider_handles_only_ciphertext_and_can_neither_change_the_results_nor_the_bill() {
    const SECRET: &str = "the owner's figures";
    let user = User::new("");
    let sandbox = &user.sandbox;
    let redoubt = |line: &str| sandbox.redoubt(&format!("program {line}"), &[]);
    sandbox.write("offer", redoubt("offer").success());
    sandbox.write("figures", SECRET);
    user.seal("--offer offer --key owner.key --add figures busybox cat figures");

    redoubt("run package").fails_naming(&["only the package's owner", "--out"]);
    let bill = redoubt("run package --out results").success();
    assert!(bill.contains("cycles") && redoubt("bill results").success() == bill, "{bill}");
    for file in ["package", "results"] {
        let content = fs::read(sandbox.path(file)).unwrap();
        let content = String::from_utf8_lossy(&content);
        assert!(!content.contains("figures") && !content.contains("BusyBox"), "{file}");
    }
    redoubt("open results").fails_naming(&["not their owner's"]);
    assert_eq!(redoubt("open results --key owner.key --package package").success(), SECRET);

    let whole = fs::read(sandbox.path("results")).unwrap();
    let receipt = whole.windows(18).position(|text| text == b"redoubt: a receipt").unwrap();
    let end = whole.windows(8).position(|word| word == [0xff; 8]).unwrap();
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat();
    sandbox.write("forged", flipped(receipt + 24 + 3));
    redoubt("bill forged").fails_naming(&["signature"]);
    for (forged, cause) in [
        (flipped(end - 100), "changed"),
        (flipped(50), "has not signed"),
        (flipped(0), "not from `redoubt program run`"),
        (whole[..end - 1].to_vec(), "cut off"),
    ] {
        sandbox.write("forged", forged);
        redoubt("bill forged").fails_naming(&[cause]);
        redoubt("open forged --key owner.key").fails_naming(&[cause]);
    }

    user.seal("--key owner.key busybox true");
    redoubt("open results --key owner.key --package package").fails_naming(&["another package"]);

    // Only the vendor that the owner trusts can vouch for a processor.
    sandbox.write("foreign", redoubt("offer --machine other --vendor stranger").success());
    redoubt("seal --offer foreign --out unmade busybox true").fails_naming(&["cannot be trusted"]);
    redoubt("bill results --vendor stranger").fails_naming(&["certificate"]);
    let [mut spliced, foreign] = ["offer", "foreign"].map(|file| {
        serde_json::from_slice::<Value>(&fs::read(sandbox.path(file)).unwrap()).unwrap()
    });
    spliced["processor_certificate"] = foreign["processor_certificate"].clone();
    sandbox.write("spliced", spliced.to_string());
    redoubt("seal --offer spliced --out unmade busybox true")
        .fails_naming(&["processor's certificate"]);
    assert!(!sandbox.path("unmade").exists());
}

/// Under `--icount`, a cycle is an instruction.
#[test]
fn the_bill_counts_a_programs_work_and_not_its_sleep() {
    let user = User::new("--icount");
    let [idle, busy, sleepy] = ["1 0", "50000000 0", "1 1"].map(|amounts| {
        user.seal(&format!("program work {amounts}"));
        user.sandbox.redoubt("program run package --out results", &[]).success();
        let bill = user.sandbox.redoubt("program bill results --json", &[]).success();
        serde_json::from_str::<Value>(&bill).unwrap()["cycles"].as_i64().unwrap()
    });
    assert!((busy - idle - 100_000_000).abs() < 1_000_000, "{busy} against {idle}");
    assert!((sleepy - idle).abs() < 1_000_000, "{sleepy} against {idle}");
}
