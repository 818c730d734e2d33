//! Linux realms against someone who holds the machine's DRAM.

mod slow;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::process::Command;

use redoubt_abi::esm::Failure;
use serde_json::Value;

use crate::sandbox::{Running, Sandbox, wait_until};
use crate::sealed::{self, IMAGE};

const PAGE: u64 = 4096;
const SIZE: u64 = 768 << 20;
/// The machine whose DRAM is the file `dram`.
const MACHINE: &str = "--machine m --host-memory 768M --dram-file dram";
/// What each of a filler's pages starts with.
const SECRET: &str = "only the realm knows 4c1d9e";

fn user() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile("filler");
    sandbox
}

/// Returns when a realm has filled that much of its memory with the secret.
fn fill(sandbox: &Sandbox, options: &str, mebibytes: u32) -> Running {
    let line = format!("run {MACHINE} {options} --add filler -- /filler hold {mebibytes}");
    let realm = sandbox.spawn(&line, &[SECRET]);
    realm.wait_for("filled");
    realm
}

struct Dram(File);

impl Dram {
    fn of(sandbox: &Sandbox) -> Self {
        let file = File::options().read(true).write(true).open(sandbox.path("dram")).unwrap();
        assert_eq!(file.metadata().unwrap().len(), SIZE);
        Self(file)
    }

    /// The offsets of the pages whose start is `wanted`.
    fn pages(&self, wanted: impl Fn(&[u8; 128]) -> bool) -> BTreeSet<u64> {
        let is_wanted = |&offset: &u64| {
            let mut start = [0; 128];
            self.0.read_exact_at(&mut start, offset).unwrap();
            start != [0; 128] && wanted(&start)
        };
        (0..SIZE).step_by(PAGE as usize).filter(is_wanted).collect()
    }

    fn secret_pages(&self) -> u64 {
        self.pages(|start| start.starts_with(SECRET.as_bytes())).len() as u64
    }

    /// Those with about as many different bytes as random ones would have. Programs have far fewer.
    fn ciphertext(&self) -> BTreeSet<u64> {
        self.pages(|start| BTreeSet::from_iter(start).len() > 80)
    }

    fn word(&self, offset: u64) -> [u8; 8] {
        let mut word = [0; 8];
        self.0.read_exact_at(&mut word, offset).unwrap();
        word
    }

    fn flip(&self, offset: u64) {
        self.0.write_all_at(&[self.word(offset)[0] ^ 1], offset).unwrap();
    }
}

/// Whether the secret is anywhere in the DRAM, aligned or not.
fn shows_secret(sandbox: &Sandbox) -> bool {
    let mut grep = Command::new("grep");
    let status = grep.env("LC_ALL", "C").args(["-qF", SECRET]).arg(sandbox.path("dram")).status();
    let code = status.unwrap().code();
    assert!(matches!(code, Some(0 | 1)), "cannot search the DRAM");
    code == Some(0)
}

fn cut_power(sandbox: &Sandbox, realm: Running) {
    sandbox.kill_everything();
    realm.finish();
    sandbox.assert_nothing_is_left_running();
}

#[test]
fn a_secret_of_64_mib_is_in_the_dram_without_the_engine_and_not_with_it() {
    const PAGES: u64 = (64 << 20) / PAGE;
    let sandbox = user();
    let realm = fill(&sandbox, "", 64);
    let dram = Dram::of(&sandbox);
    assert!(dram.secret_pages() >= PAGES && shows_secret(&sandbox));
    cut_power(&sandbox, realm);
    assert!(dram.secret_pages() >= PAGES);

    // The same file, so this also shows that it is zeroed.
    let mut realm = fill(&sandbox, "--encrypt-memory", 64);
    assert!(!shows_secret(&sandbox));
    let beyond_the_cache = PAGES - (16 << 20) / PAGE;
    assert!(dram.ciphertext().len() as u64 >= beyond_the_cache);
    realm.type_in("\n");
    realm.wait_for("read back: intact");
    cut_power(&sandbox, realm);
    assert!(!shows_secret(&sandbox));
}

#[test]
fn a_changed_page_ends_its_realm_alone_and_one_of_the_monitors_halts_the_machine() {
    let sandbox = user();
    let line = format!("run {MACHINE} --encrypt-memory --on-host -- sh -c");
    let holder = sandbox.spawn(&line, &["echo began; cat"]);
    holder.wait_for("began");
    let mut bystander = fill(&sandbox, "--memory 128M", 24);
    let dram = Dram::of(&sandbox);
    let bystanders_and_monitors = dram.ciphertext();
    let mut victim = fill(&sandbox, "--memory 128M", 32);
    let mut passes = 0;
    let mut pass = |realm: &mut Running| {
        passes += 1;
        realm.type_in("\n");
        realm.wait_for_repeats("read back: intact", passes);
    };

    // What a realm reads is encrypted anew. Its tables lie scattered, and its memory in long runs.
    pass(&mut victim);
    let earlier: Vec<_> = dram.ciphertext().into_iter().map(|at| (at, dram.word(at))).collect();
    pass(&mut victim);
    let read = earlier.iter().filter(|&&(at, word)| dram.word(at) != word).map(|page| page.0);
    let read: Vec<u64> = read.collect();
    let run = read.chunk_by(|one, next| one + PAGE == *next).max_by_key(|run| run.len()).unwrap();
    // This pushes the victim's pages out of the cache.
    bystander.type_in("\n");
    bystander.wait_for("read back: intact");
    dram.flip(run[run.len() / 2] + 100);

    let outcome = victim.feed(b"\n").finish();
    outcome.fails_naming(&["ended the realm", "integrity", "tampered"]);
    assert_eq!(outcome.stdout, b"filled\nread back: intact\nread back: intact\n");
    bystander.type_in("\n");
    bystander.wait_for_repeats("read back: intact", 2);

    // Among these are tables that have left the cache, and that the realm's end needs.
    bystanders_and_monitors.iter().for_each(|&page| dram.flip(page));
    bystander.feed(b"\n").finish().fails_naming(&["integrity"]);
    holder.wait_for_message("the machine has halted");
    holder.finish().fails_naming(&["monitor's memory", "integrity"]);
    wait_until("the machine is off", || sandbox.emulators().is_empty());
}

#[test]
fn the_token_tells_of_the_engine_and_a_sealed_image_can_require_it() {
    let (sandbox, challenge) = (sealed::user(), "5a".repeat(64));
    sealed::seal(&sandbox, "--encrypt-memory", "true");
    sealed::authorize(&sandbox, "");
    let report = sandbox.redoubt("inspect", &[IMAGE]).success();
    assert!(report.contains("requires     encrypted memory"), "{report}");
    sealed::assert_refused(&sandbox, "", &[Failure::MemoryInClear.text()]);

    sandbox.write("anchors", sandbox.redoubt("anchors", &[]).success());
    let token = format!("redoubt-guest token {challenge}");
    let opens = format!("{} | grep -q '{}' && {token}", sealed::REVEAL, sealed::SECRET);
    for (options, script, is_on) in
        [("", &token, false), (&*format!("--encrypt-memory --image {IMAGE}"), &opens, true)]
    {
        let outcome = sandbox.redoubt(&format!("run {options} -- sh -c"), &[script]);
        outcome.success();
        sandbox.write("token", outcome.stdout);
        let verify = |form| {
            let line = format!("verify token {form} --anchors anchors --challenge {challenge}");
            sandbox.redoubt(&line, &[]).success()
        };
        let claims: Value = serde_json::from_str(&verify("--json")).unwrap();
        assert_eq!(claims["platform"]["encrypted_memory"], is_on);
        assert_eq!(verify("").contains("memory            encrypted"), is_on);
    }
}

#[test]
fn a_dram_or_an_engine_that_the_machine_cannot_have_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("folder/file", "kept");
    assert!(Command::new("mkfifo").arg(sandbox.path("fifo")).status().unwrap().success());
    for (options, cause) in [
        ("--dram-file folder", "cannot use"),
        ("--dram-file missing/dram", "cannot use"),
        ("--dram-file fifo", "not a regular file"),
        ("--dram-file /dev/null", "not a regular file"),
        ("--dram-file folder/file --firmware folder/file --encrypt-memory", "own firmware"),
    ] {
        sandbox.redoubt(&format!("run {options} -- true"), &[]).fails_naming(&[cause]);
    }
    assert_eq!(fs::read(sandbox.path("folder/file")).unwrap(), b"kept");

    let holder = sandbox.spawn(&format!("run {MACHINE} --on-host -- sh -c"), &["echo began; cat"]);
    holder.wait_for("began");
    assert_eq!(fs::metadata(sandbox.path("dram")).unwrap().permissions().mode() & 0o777, 0o600);
    for (options, cause) in [
        ("--dram-file dram", "a machine that is up"),
        ("--machine m --dram-file other", "its DRAM is in"),
        ("--machine m --encrypt-memory", "without --encrypt-memory"),
    ] {
        sandbox.redoubt(&format!("run {options} --on-host -- true"), &[]).fails_naming(&[cause]);
    }
    sandbox.script("run --machine m --dram-file ./dram --on-host", "true");

    File::create(sandbox.path("dram")).unwrap();
    holder.feed(b"\n").finish().fails_naming(&["lost its DRAM", "cut short"]);
}
