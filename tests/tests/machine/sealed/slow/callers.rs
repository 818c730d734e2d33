//! Whom the agent of a sealed image obeys, also when `redoubt` is not there to refuse.

use std::io::{self, Write};
use std::sync::Arc;

use redoubt_channel::owner::{Signer, greet};
use redoubt_channel::{Purpose, new_challenge};
use redoubt_launcher::Owner;
use redoubt_protocol::command::{self, ByteBuf, Command, Event};
use redoubt_protocol::host::{self, GuestId};
use redoubt_protocol::stream::relay;

use crate::hostile_host::{Conduct, Towards, record};
use crate::kernels::initrd;
use crate::sandbox::wait_until;
use crate::sealed::{IMAGE, REVEAL, SECRET, Scene, VISIT_NOTE, authorize, holds, seal, user};

/// The image's own command: it notes each run, and ends with their number.
const COUNT: &str = "redoubt-guest secret secret; echo >>/tmp/runs; exit $(wc -l </tmp/runs)";

/// Asks an agent for the secret, as the host would. Returns the first that comes back.
fn ask(scene: &Scene, guest: GuestId, key: Option<&Owner>, purpose: Purpose) -> io::Result<Event> {
    let mut stream = scene.host.stream()?;
    host::connect_agent(&mut stream, guest)?;
    let peer = greet(stream.try_clone()?, stream, Some(new_challenge()?))?;
    let sign = key.map(|key| |statement: &[u8]| key.sign(statement));
    let signer = key.zip(sign.as_ref()).map(|(key, sign)| Signer {
        key: key.public_key(),
        sign,
        approval: Some(key.approve(&Default::default())),
    });
    let (reader, writer) = peer.open(signer, purpose)?;
    let argv = REVEAL.split(' ').map(ByteBuf::from).collect();
    command::start(reader, writer, &Command { argv, ..Command::default() })?.1.wait()
}

#[test]
fn the_agent_of_a_sealed_image_runs_only_its_own_command_for_a_stranger_and_only_once() {
    let scene = Scene::new(user());
    let sandbox = &scene.sandbox;
    seal(sandbox, "", &format!("sleep 1; {COUNT}"));
    authorize(sandbox, "");
    let key = |name: &str| Owner::open(Some(&sandbox.path(name))).unwrap();
    let (owner, stranger) = (key("redoubt/owner.key"), key("other.key"));
    let refusal = |guest, key, purpose| ask(&scene, guest, key, purpose).unwrap_err().to_string();
    let has_run_once = |name: &str| {
        let count = || sandbox.redoubt(&format!("exec {name} -- cat /tmp/runs"), &[]).stdout;
        wait_until("the command has run", || !count().is_empty());
        assert_eq!(count(), b"\n");
    };

    // `start` leaves the command running, for the owner and for anyone.
    for (name, options) in [("owners", ""), ("anyones", "--key other.key")] {
        sandbox.redoubt(&format!("start {name} --image {IMAGE} {options}"), &[]).success();
        let guest = scene.host.last_sealed_start().1;
        assert!(refusal(guest, None, Purpose::Visit).contains("has been used"));
        let outcome = sandbox.redoubt(&format!("exec {name} --key other.key -- {REVEAL}"), &[]);
        outcome.fails_naming(&["owner check"]);
        assert!(outcome.stdout.is_empty());
        has_run_once(name);
        sandbox.redoubt("stop", &[name]).success();
    }

    let (_lifeline, guest) = scene.host.start_sealed(&scene.host.last_sealed_start().0).unwrap();
    for key in [None, Some(&stranger)] {
        for purpose in [Purpose::Command, Purpose::PowerOff] {
            assert!(refusal(guest, key, purpose).contains("not the realm's owner's"));
        }
    }
    assert_eq!(ask(&scene, guest, Some(&stranger), Purpose::Visit).unwrap(), Event::Exited(1));
    assert!(refusal(guest, None, Purpose::Visit).contains("has been used"));
    let owners = ask(&scene, guest, Some(&owner), Purpose::Command).unwrap();
    assert!(matches!(owners, Event::Data(_, bytes) if bytes == SECRET.as_bytes()));

    // A stranger's status is as safe from the host as the owner's.
    scene.host.behave(Conduct::editing(Towards::Owner, |index, mut record| {
        record[2] ^= u8::from(index == 2);
        Some(record)
    }));
    sandbox.redoubt(&Scene::run(), &["--key", "other.key"]).fails_naming(&["gave the command up"]);
}

#[test]
fn run_and_start_fail_if_the_images_own_command_never_ran_for_them() {
    let scene = Scene::new(user());
    let sandbox = &scene.sandbox;
    let (run, start) = (Scene::run(), format!("start a --image {IMAGE}"));
    let stranger = ["--key", "other.key"];
    let seal_with = |program: &str| {
        sandbox.redoubt(&format!("seal --memory 96M --out {IMAGE} -- {program}"), &[]).success();
        authorize(sandbox, "");
    };

    seal_with("no-such-program");
    sandbox.redoubt(&run, &[]).exits(127);
    sandbox.redoubt(&start, &[]).fails_naming(&["did not start", "no-such-program", "127"]);
    seal_with("/etc/passwd");
    let anyones = sandbox.redoubt(&start, &stranger);
    anyones.fails_naming(&["did not start", "cannot be run", "126"]);
    assert!(!holds(&anyones.stderr, "passwd"), "{anyones}");

    // The host visits first, with the challenge that ends the first record.
    seal_with("true");
    let host = scene.host.clone();
    scene.host.behave(Conduct::Meddle(Arc::new(move |mut user, mut agent| {
        let (first, mut own) = (record(&mut user)?, host.stream()?);
        host::connect_agent(&mut own, host.last_sealed_start().1)?;
        greet(own.try_clone()?, own, first.last_chunk().copied())?.open(None, Purpose::Visit)?;
        agent.write_all(&first).map(|()| relay(user, agent))
    })));
    for line in [&run, &start] {
        sandbox.redoubt(line, &[]).fails_naming(&["someone else has had it run"]);
    }
    sandbox.redoubt(&start, &stranger).fails_naming(&["has been used"]);
    assert_eq!(sandbox.guests(), ["keeper"]);
}

#[test]
fn a_sealed_image_needs_neither_a_command_nor_an_agent() {
    let scene = Scene::new(user());
    let sandbox = &scene.sandbox;
    let seal_with = |options: &str| {
        let line = format!("seal --secret secret=/dev/stdin --out {IMAGE} {options}");
        sandbox.spawn(&line, &[]).feed(SECRET.as_bytes()).finish().success();
        authorize(sandbox, "");
    };

    sandbox.write("disk", format!("{:512}", "on the disk"));
    seal_with("--cpus 2 --hash sha512 --sve 256 --pmu --disk disk");
    let run = format!("{} --disk disk", Scene::run());
    let shell = format!("{REVEAL}; nproc; head -c 11 /dev/vda");
    let output = sandbox.spawn(&run, &[]).feed(shell.as_bytes()).finish().success();
    assert_eq!(output, format!("{SECRET}2\non the disk"));
    sandbox.redoubt(&run, &["--key", "other.key"]).fails_naming(&["no command of its own"]);

    sandbox.write("initrd", initrd(&format!("{REVEAL}; echo; poweroff -f")));
    seal_with("--initrd initrd --append quiet");
    assert!(sandbox.redoubt(&Scene::run(), &[]).success().contains(SECRET));
    let anyones = sandbox.redoubt(&Scene::run(), &["--key", "other.key"]);
    assert!(anyones.success().is_empty() && holds(&anyones.stderr, VISIT_NOTE), "{anyones}");
    assert!(!sandbox.redoubt("logs", &[]).success().contains(SECRET));

    // A realm that is not sealed has nothing for a visitor, and no secrets.
    sandbox.redoubt("start unsealed", &[]).success();
    let visit = ask(&scene, scene.host.last_start().1, None, Purpose::Visit);
    assert!(visit.unwrap_err().to_string().contains("no command of its own"));
    let unsealed = sandbox.redoubt(&format!("exec unsealed -- {REVEAL}"), &[]);
    unsealed.exits(1);
    assert!(String::from_utf8_lossy(&unsealed.stderr).contains("not started from a sealed image"));
}
