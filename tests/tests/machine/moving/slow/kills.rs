//! Failures at each step of a move. There are never two copies, and where one could last, it does.

use std::fs;

use anyhow::{Result, bail};
use redoubt_launcher::{Arrived, ResumeOptions, Step, StoredRealm};
use rustix::process::Signal;

use crate::moving::{Site, owner};
use crate::sandbox::{Sandbox, wait_until};

/// Stands for the first part of the stream that comes after this much.
const MIDWAY: Step = Step::Copy { bytes: 4 << 20 };

/// Does `act` when a move comes to the step `at`.
fn when(at: Step, act: impl FnOnce() -> Result<()>) -> impl FnMut(Step) -> Result<()> {
    let mut act = Some(act);
    move |step| {
        let is_due = match (step, at) {
            (Step::Copy { bytes }, Step::Copy { bytes: wanted }) => bytes >= wanted,
            _ => step == at,
        };
        act.take_if(|_| is_due).map_or(Ok(()), |act| act())
    }
}

fn kill_at<'a>(at: Step, victim: &'a Site) -> impl FnMut(Step) -> Result<()> + 'a {
    when(at, || {
        victim.kill();
        Ok(())
    })
}

fn migrate(from: &Site, to: &Site, watch: impl FnMut(Step) -> Result<()>) -> Result<Arrived> {
    let (owner, stream) = (owner(from.sandbox), from.sandbox.path("stream"));
    let departure = from.folder.guest("web")?.depart()?;
    Ok(departure.migrate(&to.machine, &owner, Some(&stream), watch)?.0)
}

#[test]
fn killing_the_destination_leaves_the_source_or_the_stored_stream() {
    let sandbox = Sandbox::new();
    let (mut a, mut b) = (Site::boot(&sandbox, "a"), Site::boot(&sandbox, "b"));
    a.start("web", "");
    for step in [Step::Begin, MIDWAY, Step::Pause] {
        let error = format!("{:#}", migrate(&a, &b, kill_at(step, &b)).err().unwrap());
        a.assert_runs("web");
        assert!(!sandbox.path("stream").exists());
        b.reboot();
        let [ticket] = b.tickets()[..] else { panic!("{step:?}: {error}") };
        assert!(error.contains(&format!("tickets --cancel {ticket}")), "{error}");
        b.redoubt(&format!("tickets --cancel {ticket}")).success();
    }
    for step in [Step::HandOver, Step::Store, Step::Commit] {
        let error = format!("{:#}", migrate(&a, &b, kill_at(step, &b)).err().unwrap());
        assert!(error.contains("redoubt resume") && a.guests().is_empty(), "{step:?}: {error}");
        b.reboot();
        b.redoubt("resume stream").success();
        b.assert_runs("web");
        (a, b) = (b, a);
        fs::rename(sandbox.path("stream"), sandbox.path("spent")).unwrap();
    }
    // After the commit it is a power cut.
    a.kill();
    a.reboot();
    a.redoubt("resume spent").fails_naming(&["already been resumed"]);
    assert!(a.guests().is_empty() && b.guests().is_empty());
}

#[test]
fn killing_the_source_is_a_power_cut_until_it_has_handed_over() {
    let sandbox = Sandbox::new();
    let b = Site::boot(&sandbox, "b");
    for step in [Step::Begin, MIDWAY, Step::Pause, Step::HandOver, Step::Store, Step::Commit] {
        let a = Site::boot(&sandbox, "a");
        a.start("web", "");
        let arrived = migrate(&a, &b, kill_at(step, &a));
        if matches!(step, Step::Store | Step::Commit) {
            let _running = arrived.unwrap();
            b.assert_runs("web");
        } else {
            assert!(arrived.is_err() && !sandbox.path("stream").exists(), "{step:?}");
        }
        assert!(b.guests().is_empty() && b.tickets().is_empty(), "{step:?}");
    }
}

#[test]
fn killing_a_machine_during_a_resume_leaves_the_file_until_the_commit() {
    let sandbox = Sandbox::new();
    let mut site = Site::boot(&sandbox, "a");
    site.start("web", "");
    site.redoubt("suspend web file").success();
    for step in [Step::Begin, MIDWAY, Step::Commit] {
        let stored = StoredRealm::open(&sandbox.path("file"), &site.folder).unwrap();
        let (options, watch) = (ResumeOptions::default(), kill_at(step, &site));
        assert!(stored.resume(&site.machine, &options, &owner(&sandbox), watch).is_err());
        site.reboot();
    }
    site.redoubt("resume file").success();
    site.assert_runs("web");
    site.kill();
    site.reboot();
    site.redoubt("resume file").fails_naming(&["already been resumed"]);
}

#[test]
fn a_move_that_is_cut_short_on_this_computer_is_undone_or_can_be_completed() {
    let sandbox = Sandbox::new();
    let (a, b) = (Site::boot(&sandbox, "a"), Site::boot(&sandbox, "b"));
    a.start("web", "");
    let assert_undone = || {
        let is_clean = || b.guests().is_empty() && !sandbox.path("stream").exists();
        wait_until("the move is undone", || is_clean() && b.tickets().is_empty());
        a.assert_runs("web");
    };
    let message = a.with_full_disk("migrate web --to b --stream stream", 1 << 20);
    assert!(message.contains("cannot write stream"), "{message}");
    assert_undone();
    for signal in [Signal::INT, Signal::KILL] {
        let migrating = sandbox.spawn(&a.line("migrate web --to b --stream stream"), &[]);
        let length = || sandbox.path("stream").metadata().map_or(0, |file| file.len());
        wait_until("the stream has begun", || length() > 0);
        migrating.signal(signal);
        assert_eq!(migrating.finish().status.code(), None);
        assert_undone();
    }

    // The source keeps the last record until that is stored.
    let fail = when(Step::Store, || bail!("the launcher has died"));
    let error = format!("{:#}", migrate(&a, &b, fail).err().unwrap());
    assert!(error.contains("redoubt resume"), "{error}");
    b.redoubt("resume stream").success();
    b.assert_runs("web");
    assert!(a.guests().is_empty());
}
