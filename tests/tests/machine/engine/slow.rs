//! What works without the engine works with it.

use crate::sandbox::Sandbox;
use crate::{grants, isolation, moving, swap};

#[test]
fn root_on_the_host_finds_no_secret_of_an_encrypted_realm() {
    isolation::search_for_secrets(&Sandbox::encrypting());
}

#[test]
fn an_encrypted_realm_is_paged_out_and_in() {
    swap::page_out_and_tamper(Sandbox::encrypting());
}

#[test]
fn encrypted_realms_share_pages() {
    grants::share_and_revoke(Sandbox::encrypting());
}

#[test]
fn an_encrypted_realm_migrates() {
    moving::migration::migrate(&Sandbox::encrypting());
}

#[test]
fn an_encrypted_realm_moves_only_to_where_it_is_encrypted_again() {
    let sandbox = Sandbox::new();
    let redoubt = |line: &str| sandbox.redoubt(&format!("{line} --host-memory 768M"), &[]);
    let keep_up = |machine| {
        let line = format!("run --machine {machine} --on-host --host-memory 768M -- sh -c");
        let holder = sandbox.spawn(&line, &["echo began; cat"]);
        holder.wait_for("began");
        holder
    };
    redoubt("start web --movable --memory 64M --machine a --encrypt-memory").success();
    sandbox.script("exec web --machine a", "echo kept >/tmp/memory");

    let holder = keep_up("b");
    redoubt("migrate web --machine a --to b").fails_naming(&["without --encrypt-memory"]);
    holder.finish().success();
    redoubt("migrate web --machine a --to b").success();

    sandbox.redoubt("suspend web file --machine b", &[]).success();
    sandbox.assert_nothing_is_left_running();
    let holder = keep_up("b");
    redoubt("resume file --machine b").fails_naming(&["without --encrypt-memory"]);
    // A host that skips the launcher's check meets the monitor's.
    let refusal = moving::resume_unchecked(&sandbox, "b", "file").unwrap_err();
    assert!(format!("{refusal:#}").contains("does not fit"), "{refusal:#}");
    holder.finish().success();
    redoubt("resume file --machine b").success();
    assert_eq!(sandbox.script("exec web --machine b", "cat /tmp/memory"), "kept\n");
}

#[test]
fn a_realm_with_four_cpus_reads_back_four_times_the_cache() {
    let sandbox = super::user();
    let realm = super::fill(&sandbox, "--encrypt-memory --cpus 4 --host-cpus 4", 64);
    let intact = "read back: intact\n".repeat(3);
    assert_eq!(realm.feed(b"\n\n\n").finish().success(), format!("filled\n{intact}"));
}

#[test]
fn the_engine_works_under_icount() {
    let script = "head -c 24m /dev/zero >/tmp/zeros; md5sum </tmp/zeros";
    let sum = Sandbox::encrypting().script("run --icount", script);
    assert_eq!(sum, "77377273b0a4b61febdbf7bbf52b9db9  -\n");
}

#[test]
fn the_cold_boot_demo_is_listed_and_shows_both_outcomes() {
    let sandbox = Sandbox::new();
    assert!(sandbox.redoubt("demo", &[]).success().contains("cold-boot"));
    let story = sandbox.redoubt("demo cold-boot", &[]).success();
    let (plain, encrypted) = story.split_once("\n2. ").expect(&story);
    assert!(plain.contains("Secret FOUND") && encrypted.contains("Secret NOT FOUND"), "{story}");
    sandbox.assert_nothing_is_left_running();
}
