//! A machine whose host has `tests/tpm-tap` in the TPM's place, and whose swtpm logs all traffic.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::{env, fs, thread};

use tempfile::TempDir;

use super::{IMAGE, REVEAL, authorize, seal, user};
use crate::sandbox::{Outcome, Sandbox};

enum Event {
    /// From a VMM.
    Command(Vec<u8>),
    /// From the real TPM.
    Response(Vec<u8>),
    Ended(Outcome),
    TapEnded,
}

/// The image in its sandbox is authorized for it.
pub struct Tap {
    pub sandbox: Sandbox,
    tap: Child,
    events: Receiver<Event>,
    sender: Sender<Event>,
    /// Holds the log. swtpm's options cannot name the sandbox, whose path has a comma.
    folder: TempDir,
}

impl Tap {
    pub fn new() -> Self {
        let (sandbox, folder) = (user(), TempDir::new().unwrap());
        seal(&sandbox, "--memory 64M", "true");
        authorize(&sandbox, "--machine m");
        sandbox.compile("tpm-tap");

        let wrapper = folder.path().join("swtpm");
        let script =
            "#!/bin/sh\nPATH=${PATH#*:} exec swtpm \"$@\" --log file=\"$0.log\",level=20\n";
        fs::write(&wrapper, script).unwrap();
        fs::set_permissions(&wrapper, PermissionsExt::from_mode(0o700)).unwrap();
        let line = "run --on-host --machine m --host-cpus 1 --add tpm-tap -- /tpm-tap";
        let mut command = sandbox.command(line, &[]);
        command.env("PATH", format!("{}:{}", folder.path().display(), env::var("PATH").unwrap()));
        let mut tap = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();

        let (sender, events) = channel();
        let (lines, from_tap) =
            (BufReader::new(tap.stdout.take().unwrap()).lines(), sender.clone());
        thread::spawn(move || {
            let events = lines.map(|line| match line.unwrap().split_once(' ').unwrap() {
                ("command", text) => Event::Command(hex::decode(text).unwrap()),
                (_, text) => Event::Response(hex::decode(text).unwrap()),
            });
            events.chain([Event::TapEnded]).try_for_each(|event| from_tap.send(event).ok())
        });
        let tap = Self { sandbox, tap, events, sender, folder };
        // It answers once it is in place.
        tap.ask(&hex::decode("80010000000c0000017b0001").unwrap());
        tap
    }

    fn order(&self, verb: &str, message: &[u8]) {
        let line = format!("{verb} {}\n", hex::encode(message));
        self.tap.stdin.as_ref().unwrap().write_all(line.as_bytes()).unwrap();
    }

    /// The real TPM's response to `command`.
    pub fn ask(&self, command: &[u8]) -> Vec<u8> {
        self.order("ask", command);
        match self.events.recv().unwrap() {
            Event::Response(response) => response,
            Event::Ended(outcome) => panic!("the VMM did not wait for the TPM: {outcome}"),
            _ => panic!("the tap does not answer"),
        }
    }

    /// Has the image print its secret. `host` gets each TPM command with its place, and answers it.
    pub fn run(&self, mut host: impl FnMut(usize, &[u8]) -> Vec<u8>) -> Outcome {
        self.order("flush", &[]);
        let running =
            self.sandbox.spawn(&format!("run --machine m --image {IMAGE} -- {REVEAL}"), &[]);
        let sender = self.sender.clone();
        thread::spawn(move || sender.send(Event::Ended(running.finish())).ok());
        let mut step = 0;
        loop {
            match self.events.recv().unwrap() {
                Event::Command(command) => self.order("say", &host(step, &command)),
                Event::Ended(outcome) => return outcome,
                _ => panic!("the tap has ended"),
            }
            step += 1;
        }
    }

    /// Each command that swtpm has had since power-on, followed by its response.
    pub fn traffic(&self) -> Vec<Vec<u8>> {
        let log = fs::read_to_string(self.folder.path().join("swtpm.log")).unwrap();
        let bytes = |dump: &str| {
            let rows = dump.lines().skip(1).map_while(|row| hex::decode(row.replace(' ', "")).ok());
            rows.flatten().collect()
        };
        log.split("SWTPM_IO_").skip(1).map(bytes).collect()
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        self.sandbox.kill_everything();
        let _ = self.tap.wait();
    }
}
