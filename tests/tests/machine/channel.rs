//! The owner's channel, under a hostile host.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, thread};

use redoubt_channel::agent::{Identity, KeyPair, accept};
use redoubt_channel::owner::{Signer, greet};
use redoubt_channel::{Challenge, Purpose};
use redoubt_launcher::Owner;
use redoubt_protocol::command::{Output, Pipe};
use redoubt_protocol::host::{self, GuestId};
use redoubt_protocol::message::send;

use crate::hostile_host::{Conduct, HostileHost, MACHINE, Towards};
use crate::sandbox::{Outcome, Sandbox};

/// Leaves a trace in the realm, and prints one record.
const TRACED: &str = "echo >>/tmp/trace; echo genuine";
/// In each direction, the handshake and the owner's credentials take the records before this.
const FIRST_OF_COMMAND: usize = 2;

/// A machine with an ordinary VM and a realm, which are named so.
struct Scene {
    sandbox: Sandbox,
    host: Arc<HostileHost>,
    realm: GuestId,
}

impl Scene {
    fn new() -> Self {
        let sandbox = Sandbox::new();
        sandbox.redoubt("start ordinary --normal --memory 64M --host-cpus 1", &[]).success();
        let host = HostileHost::of(&sandbox);
        sandbox.redoubt("start realm", &[]).success();
        Self { realm: host.last_start().1, sandbox, host }
    }

    /// Runs a script with `redoubt LINE`, while the host behaves so.
    fn under(&self, conduct: Conduct, line: &str, script: &str) -> Outcome {
        self.host.behave(conduct);
        let running = self.sandbox.spawn(line, &["--machine", MACHINE, "--", "sh", "-c", script]);
        running.feed(b"input\n").finish()
    }

    /// How often [`TRACED`] has run in the realm since the last call.
    fn runs(&self) -> usize {
        let script = "touch /tmp/trace; cat /tmp/trace; rm /tmp/trace";
        self.under(Conduct::Honest, "exec realm", script).success().len()
    }

    /// Requires that `redoubt LINE` fails for this cause, with nothing run and nothing shown.
    #[track_caller]
    fn is_caught(&self, conduct: Conduct, line: &str, cause: &[&str]) {
        let outcome = self.under(conduct, line, TRACED);
        outcome.fails_naming(cause);
        assert!(outcome.stdout.is_empty(), "{outcome}");
        assert_eq!(self.runs(), 0, "{outcome}");
    }

    fn stream_to(&self, guest: GuestId) -> UnixStream {
        let mut stream = self.host.stream().unwrap();
        host::connect_agent(&mut stream, guest).unwrap();
        stream
    }
}

/// Answers under a key of its own, with the token that the realm gives for the owner's challenge.
struct Impostor<'a> {
    key: KeyPair,
    realm: &'a UnixStream,
}

impl Identity for Impostor<'_> {
    fn key(&self) -> &KeyPair {
        &self.key
    }

    fn token(&self, challenge: &Challenge) -> Result<Vec<u8>, String> {
        greet(self.realm, self.realm, Some(*challenge)).unwrap().token
    }

    fn admit(&self, _: Option<&[u8; 32]>, _: bool) -> Result<(), String> {
        Ok(())
    }
}

fn forged_output() -> [Output; 2] {
    [Output::Data(Pipe::Stdout, b"forged\n".to_vec()), Output::Exited(0)]
}

fn impostor() -> Conduct {
    Conduct::Meddle(Arc::new(|owner, realm| {
        let mut session = accept(owner, owner, &Impostor { key: KeyPair::generate()?, realm })?;
        forged_output().iter().try_for_each(|output| send(&mut session.writer, output))?;
        io::copy(&mut session.reader, &mut io::sink()).map(drop)
    }))
}

/// Changes only the record with this number.
fn at(towards: Towards, number: usize, change: fn(Vec<u8>) -> Option<Vec<u8>>) -> Conduct {
    Conduct::editing(
        towards,
        move |index, record| {
            if index == number { change(record) } else { Some(record) }
        },
    )
}

fn flipped(mut record: Vec<u8>) -> Option<Vec<u8>> {
    record[2] ^= 1;
    Some(record)
}

/// Puts a record before this one that holds what the agent would have sent, had it no key.
fn injected(record: Vec<u8>) -> Option<Vec<u8>> {
    let mut forged = Vec::new();
    forged_output().iter().for_each(|output| send(&mut forged, output).unwrap());
    Some([&(forged.len() as u16).to_le_bytes(), &forged[..], &record].concat())
}

#[test]
fn a_host_that_starts_or_answers_as_another_guest_is_caught_before_any_command() {
    let scene = Scene::new();
    let (upload, _) = scene.host.last_start();
    let honest = scene.under(Conduct::Start(|_| {}), "run", TRACED);
    assert_eq!((&*honest.success(), &*honest.stderr), ("genuine\n", &[][..]));

    let changed_kernel = Conduct::Start(|upload| {
        let banner = upload.kernel.windows(13).position(|bytes| bytes == b"Linux version");
        upload.kernel[banner.unwrap()] = b'l';
    });
    scene.is_caught(changed_kernel, "run", &["measurement check"]);
    let own_name =
        Conduct::Start(|upload| upload.spec.realm.as_mut().unwrap().personalization[0] ^= 1);
    scene.is_caught(own_name, "run", &["owner check"]);
    scene.is_caught(Conduct::Start(|upload| upload.spec.realm = None), "run", &["not a realm"]);

    // The impostor does fool a channel that the user has left unattested.
    assert_eq!(scene.under(impostor(), "run --normal", TRACED).success(), "forged\n");
    scene.is_caught(impostor(), "run", &["channel key check"]);
    scene.is_caught(impostor(), "exec realm", &["channel key check"]);

    // Both of these have the right measurement and the right owner.
    scene.is_caught(Conduct::Divert(scene.realm), "run", &["challenge check"]);
    // What was meant for an ordinary VM does not run in the owner's realm.
    scene.is_caught(Conduct::Divert(scene.realm), "run --normal", &["not the realm's owner"]);
    let (_lifeline, twin) = scene.host.start(&upload).unwrap();
    scene.is_caught(Conduct::Divert(twin), "exec realm", &["another like it"]);
}

#[test]
fn the_host_can_neither_read_nor_change_nor_open_the_channel() {
    let scene = Scene::new();
    a_capture_holds_no_command_input_or_output(&scene);
    nothing_but_the_owners_own_messages_runs_a_command(&scene);
    no_forged_output_or_status_is_shown(&scene);
    cut_input_does_not_end_like_whole_input(&scene);
    no_other_key_is_obeyed(&scene);
    strangers_get_only_so_many_streams(&scene);

    // A command cannot spoil the agent's token.
    scene.under(Conduct::Honest, "exec realm", "umount /sys/kernel/config").success();
    assert_eq!(scene.runs(), 0);
}

fn a_capture_holds_no_command_input_or_output(scene: &Scene) {
    let script = "read line; echo $line-as-output # the-command";
    let seen =
        || ["the-command", "input\n", "input-as-output"].map(|text| scene.host.has_seen(text));
    for (line, cause) in [("exec realm", None), ("exec ordinary", Some("--normal"))] {
        let outcome = scene.under(Conduct::Honest, line, script);
        assert_eq!(outcome.success(), "input-as-output\n");
        assert_unattested(&outcome, cause);
        assert_eq!(seen(), [false; 3], "{line}");
    }
    let in_the_clear = scene.under(Conduct::Honest, "run --on-host", script);
    assert_unattested(&in_the_clear, Some("--on-host"));
    assert_eq!(seen(), [true; 3]);
}

/// Requires the one line on stderr that names `cause`, or with none an empty stderr.
#[track_caller]
pub fn assert_unattested(outcome: &Outcome, cause: Option<&str>) {
    let stderr = String::from_utf8_lossy(&outcome.stderr);
    let names_it = |cause| stderr.contains("unattested") && stderr.contains(cause);
    assert_eq!(stderr.lines().count(), cause.iter().len(), "{outcome}");
    assert!(cause.is_none_or(names_it), "{outcome}");
}

fn nothing_but_the_owners_own_messages_runs_a_command(scene: &Scene) {
    let session = Arc::new(Mutex::new(Vec::new()));
    let recording = session.clone();
    let recorder = Conduct::editing(Towards::Agent, move |_, record| {
        recording.lock().unwrap().extend(&record);
        Some(record)
    });
    assert_eq!(scene.under(recorder, "exec realm", TRACED).success(), "genuine\n");
    assert_eq!(scene.runs(), 1);

    let mut stream = scene.stream_to(scene.realm);
    stream.write_all(&session.lock().unwrap()).unwrap();
    let _ = io::copy(&mut stream, &mut io::sink());
    assert_eq!(scene.runs(), 0, "a replayed session ran");

    for number in 0..=FIRST_OF_COMMAND {
        scene.is_caught(at(Towards::Agent, number, flipped), "exec realm", &[]);
    }
    scene.is_caught(at(Towards::Agent, FIRST_OF_COMMAND, injected), "exec realm", &["tampered"]);
    for number in 0..FIRST_OF_COMMAND {
        scene.is_caught(at(Towards::Owner, number, flipped), "exec realm", &["tampered"]);
    }
}

fn no_forged_output_or_status_is_shown(scene: &Scene) {
    let shown = |conduct, cause| {
        // With no input, the agent's records are the output and then the status.
        scene.host.behave(conduct);
        let outcome = scene.sandbox.redoubt("exec realm -- echo genuine", &[]);
        outcome.fails_naming(&[cause]);
        outcome.exits(125)
    };
    let output = |change| at(Towards::Owner, FIRST_OF_COMMAND, change);
    assert_eq!(shown(output(flipped), "tampered"), "");
    assert_eq!(shown(output(injected), "tampered"), "");
    assert_eq!(shown(output(|_| Some(Vec::new())), "tampered"), "");
    assert_eq!(shown(output(|record| Some(record.repeat(2))), "tampered"), "genuine\n");
    let no_status = at(Towards::Owner, FIRST_OF_COMMAND + 1, |_| None);
    assert_eq!(shown(no_status, "before the command ended"), "genuine\n");
}

fn cut_input_does_not_end_like_whole_input(scene: &Scene) {
    // The agent kills the command's own process group, and this reader is in another.
    let script = format!("setsid sh -c 'cat >/dev/null && {TRACED}'; exit");
    let end_of_input = |change| at(Towards::Agent, FIRST_OF_COMMAND + 2, change);
    scene.under(end_of_input(Some), "exec realm", &script).success();
    assert_eq!(scene.runs(), 1);
    let cut_once_it_reads = |_| {
        thread::sleep(Duration::from_secs(3));
        None
    };
    scene.under(end_of_input(cut_once_it_reads), "exec realm", &script).exits(125);
    assert_eq!(scene.runs(), 0);
}

fn strangers_get_only_so_many_streams(scene: &Scene) {
    let held: Vec<_> = (0..70).map(|_| scene.stream_to(scene.realm)).collect();
    let answered = held.iter().filter(|&stream| greet(stream, stream, None).is_ok()).count();
    assert!((1..=64).contains(&answered), "{answered}");
}

fn no_other_key_is_obeyed(scene: &Scene) {
    scene.is_caught(Conduct::Honest, "exec realm --key other.key", &["owner check"]);
    // The host need not use `redoubt`, so the agent has to refuse too.
    let open = |guest, key: &str, attested: bool, purpose| {
        let owner = Owner::open(Some(&scene.sandbox.path(key))).unwrap();
        let approval = attested.then(|| owner.approve(&Default::default()));
        let signer = Signer { key: owner.public_key(), sign: &|text| owner.sign(text), approval };
        let stream = scene.stream_to(guest);
        let opened = greet(&stream, &stream, None).unwrap().open(Some(signer), purpose);
        opened.map_or_else(|refusal| refusal.to_string(), |_| "obeyed".to_owned())
    };
    // Two realms that cannot vouch for themselves.
    let (upload, _) = scene.host.last_start();
    let (mut no_driver, mut broken_files) = (upload.clone(), upload);
    no_driver.spec.append += " initcall_blacklist=redoubt_guest_init";
    broken_files.initrd.extend(b"no archive");
    let [no_driver, broken_files] =
        [no_driver, broken_files].map(|upload| scene.host.start(&upload).unwrap());

    const OWNER: &str = "redoubt/owner.key";
    for (answer, expected) in [
        (open(scene.realm, OWNER, true, Purpose::Command), "obeyed"),
        (open(scene.realm, "other.key", true, Purpose::Command), "not the realm's owner"),
        (open(scene.realm, "other.key", true, Purpose::PowerOff), "not the realm's owner"),
        // As if led here from a machine with no root of trust.
        (open(scene.realm, OWNER, false, Purpose::Command), "its owner has attested"),
        (open(no_driver.1, "other.key", true, Purpose::Command), "obeys nobody"),
        (open(broken_files.1, OWNER, true, Purpose::Command), "not all its files"),
    ] {
        assert!(answer.contains(expected), "{answer}");
    }
}

#[test]
fn only_the_owners_power_off_sends_sigterm_and_a_panic_reports_lost_writes() {
    let sandbox = Sandbox::new();
    sandbox.redoubt("start ordinary --normal --memory 64M --host-cpus 1", &[]).success();
    // Returns how a run with a disk ended, and whether a daemon wrote to it on `SIGTERM`.
    let ending_with = |last: &str| {
        sandbox.write("disk", [0; 4096]);
        let script = format!(
            "setsid sh -c 'trap \"echo TERM >/dev/vda; exit\" TERM; touch /up; sleep 999 & wait' &
            until test -e /up; do sleep 0.1; done; {last}"
        );
        let outcome =
            sandbox.redoubt("run --disk disk --machine", &[MACHINE, "--", "sh", "-c", &script]);
        (outcome, fs::read(sandbox.path("disk")).unwrap().starts_with(b"TERM"))
    };
    let (by_the_owner, signalled) = ending_with("true");
    assert!(by_the_owner.status.success() && signalled, "{by_the_owner}");

    // To the agent, this is the host ending its link.
    let unplug = "cd /sys/bus/virtio/drivers/*vsock*; echo virtio* >unbind; sleep 999";
    let (by_the_link, signalled) = ending_with(unplug);
    by_the_link.fails_naming(&["powered off"]);
    assert!(!signalled);

    let (panicked, _) = ending_with("echo 1 >/proc/sys/vm/panic_on_oom; exec tail /dev/zero");
    panicked.fails_naming(&["panic", "last writes"]);
}

#[test]
fn stderr_says_when_secure_boot_is_off() {
    let sandbox = Sandbox::new();
    sandbox.redoubt("machine create open --no-secure-boot", &[]).success();
    let outcome = sandbox.redoubt("run --machine open --host-cpus 1 -- true", &[]);
    outcome.success();
    assert_unattested(&outcome, Some("secure boot off"));
}

#[test]
fn the_attestation_demo_verifies_one_token_and_refuses_three() {
    let story = Sandbox::new().redoubt("demo attestation", &[]).success();
    let count = |verdict| story.matches(verdict).count();
    assert_eq!((count("VERIFIED"), count("REFUSED")), (1, 3), "{story}");
}
