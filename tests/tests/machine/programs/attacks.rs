//! A provider against a program.

use std::fs;
use std::sync::Arc;

use redoubt_program::Block;
use redoubt_program::package::Header;
use zerocopy::FromBytes;

use super::{User, sandbox};
use crate::hostile_host::{Conduct, HostileHost, MACHINE, ProgramUpload};
use crate::sandbox::{figure, noise, wait_until};

const ECHO: &str = "busybox echo unchanged";

/// The header, and the blocks of the program's memory. The first of those are code.
fn parts(package: &mut [u8]) -> (Header, &mut [[u8; size_of::<Block>()]]) {
    let header = Header::read_from_prefix(package).unwrap().0;
    let blocks = package[size_of::<Header>()..].as_chunks_mut().0;
    let cargo = header.cargo_blocks as usize;
    (header, &mut blocks[cargo..])
}

#[test]
fn changed_moved_or_reordered_code_another_runtime_and_a_replay_are_refused() {
    let user = User::new("");
    let host = HostileHost::of(&user.sandbox);
    let attack = |change: fn(&mut ProgramUpload)| {
        host.behave(Conduct::StartProgram(Arc::new(change)));
        user.run(ECHO)
    };
    assert_eq!(attack(|_| {}).success(), "unchanged\n");
    user.sandbox.redoubt("program run package", &[]).fails_naming(&["runs once"]);
    assert!(!host.has_seen("unchanged") && !host.has_seen("BusyBox") && host.has_seen("RDBTPROG"));

    let changes: [fn(&mut ProgramUpload); 6] = [
        |upload| parts(&mut upload.package).1[3][100] ^= 1,
        // To the next page.
        |upload| parts(&mut upload.package).1[2][1] += 0x10,
        |upload| parts(&mut upload.package).1.swap(2, 3),
        // Each keeps its address, and gets the other's text and tag.
        |upload| {
            let [one, other] = parts(&mut upload.package).1.get_disjoint_mut([2, 3]).unwrap();
            one[8..].swap_with_slice(&mut other[8..]);
        },
        |upload| upload.package.truncate(upload.package.len() - 8192),
        |upload| upload.package[std::mem::offset_of!(Header, program_blocks)] ^= 1,
    ];
    for change in changes {
        let outcome = attack(change);
        outcome.fails_naming(&["changed, moved, reordered or cut off"]);
        assert_eq!(outcome.stdout, b"");
    }
    attack(|upload| upload.runtime.push(1))
        .fails_naming(&["another processor, session or runtime"]);
    attack(|upload| upload.spec.memory *= 2)
        .fails_naming(&["another processor, session or runtime"]);

    // A package that has run, in the session of one that has not.
    host.behave(Conduct::Honest);
    user.run(ECHO).success();
    let used = fs::read(user.sandbox.path("package")).unwrap();
    host.behave(Conduct::StartProgram(Arc::new(move |upload| upload.package = used.clone())));
    user.run(ECHO).fails_naming(&["another processor, session or runtime"]);
}

#[test]
fn a_package_runs_on_no_other_processor() {
    let sandbox = sandbox();
    sandbox
        .redoubt(&format!("program seal --machine other --memory 32M --out foreign {ECHO}"), &[])
        .success();
    let user = User::in_sandbox(sandbox, "");
    user.sandbox.redoubt("program run foreign", &[]).fails_naming(&["another processor"]);

    // The host skips that check. Both are their machine's first session, so only the keys differ.
    let mut foreign = fs::read(user.sandbox.path("foreign")).unwrap();
    let session = parts(&mut foreign).0.session().personalization();
    HostileHost::of(&user.sandbox).behave(Conduct::StartProgram(Arc::new(move |upload| {
        assert_eq!(upload.spec.personalization, session);
        upload.package = foreign.clone();
    })));
    user.run(ECHO).fails_naming(&["another processor, session or runtime"]);
    let control = user.sandbox.redoubt("program run foreign --machine other", &[]);
    assert_eq!(control.success(), "unchanged\n");
}

#[test]
fn root_on_the_host_finds_a_programs_memory_and_registers_only_in_an_ordinary_vm() {
    let user = User::new("");
    let sandbox = &user.sandbox;
    let search = |secret: &[u8]| {
        let line = format!("run --machine {MACHINE} --on-host -- redoubt-host search-memory");
        sandbox.redoubt(&line, &[&hex::encode(secret)]).success()
    };
    let finds = |secret: &[u8]| figure(&search(secret), "matches:") > 0;
    let secret = noise(32);
    let in_registers: Vec<u8> = secret.iter().map(|byte| !byte).collect();
    sandbox.write("secret", &secret);

    user.seal("--stdin secret program hold");
    let mut program = sandbox.spawn("program run package", &[]);
    let mut before = 0;
    wait_until("it has filled 8 MiB, and takes no more", || {
        let now = figure(&search(&secret), "pages refused:");
        (now > 2048 && now == std::mem::replace(&mut before, now)) || program.has_ended()
    });
    assert!(!finds(&secret) && !finds(&in_registers) && !program.has_ended());

    let line = format!("run --machine {MACHINE} --normal --memory 64M --add program");
    let mut ordinary = sandbox.spawn(&line, &["--", "/program", "hold"]).feed(&secret);
    wait_until("the host has the registers", || finds(&in_registers) || ordinary.has_ended());
    assert!(finds(&secret) && !ordinary.has_ended());
}
