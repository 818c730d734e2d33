//! KVM's and the VMM's half of a transfer. The test plays the launcher, so it can stop at any word,
//! copy ahead to the same machine, and forge what the launcher would have refused first.

use std::fs::{self, File};
use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use redoubt_launcher::{Anchor, Hardware};
use redoubt_protocol::disk;
use redoubt_protocol::host::{self, Ending, Event, GuestId};
use redoubt_protocol::message::{receive_reply, send_first};
use redoubt_protocol::transfer::export::{Export, is_worth_another_pass};
use redoubt_protocol::transfer::import::{Arrival, Import};
use redoubt_protocol::transfer::{Closing, Header, Label, Part, Purpose, Records};

use crate::hostile_host::{MACHINE, STREAM_REQUEST};
use crate::sandbox::{Sandbox, figure};

/// How the supervisor's request to keep its machine up is encoded.
const JOIN_REQUEST: u8 = 0;
const FIRST_GUEST: GuestId = GuestId(1);
const PATIENCE: Duration = Duration::from_secs(300);

/// Each round uses the CPUs' optional parts, the timer, the disk, old memory and the console.
const WORK: &str = "
head -c 1000000 /dev/urandom >/tmp/old; md5sum /tmp/old >/tmp/sum
work() {
    for round in $(seq 10000); do
        /exercise sve pauth pmu >/dev/null
        echo $round | dd of=/dev/vda bs=512 conv=sync oflag=direct status=none
        taskset -c 1 md5sum -cs /tmp/sum
        sleep 0.05
        echo round $(dd if=/dev/vda bs=512 count=1 iflag=direct status=none | tr -d '\\0') \
            $(cut -d. -f1 /proc/uptime)
    done
}
(trap 'echo FAILED' EXIT; work) >/dev/console 2>&1 </dev/null &";

/// A machine that stays up, with its first guest at work.
struct Machine {
    sandbox: Sandbox,
    boot: u128,
    _membership: UnixStream,
}

/// A guest that this test has started.
struct Guest {
    id: GuestId,
    events: UnixStream,
}

#[derive(Clone)]
struct Stream {
    header: Header,
    parts: Vec<Part>,
}

impl Machine {
    fn start() -> Self {
        let sandbox = Sandbox::new();
        sandbox.compile("exercise");
        sandbox.write("disk", [0; 4096]);
        // The third CPU stays off.
        let options =
            "--movable --cpus 3 --append nr_cpus=2 --sve 256 --pmu --add exercise --disk disk";
        sandbox.redoubt(&format!("start busy {options}"), &[]).success();
        sandbox.script("exec busy", WORK);
        // The socket's own path may be too long for an address.
        fs::hard_link(sandbox.path(MACHINE).join("socket"), sandbox.path("s")).unwrap();
        let mut membership = connect(sandbox.path("s"));
        send_first(&mut membership, &JOIN_REQUEST).unwrap();
        let welcome: Option<(_, Hardware, Option<Anchor>)> =
            receive_reply(&mut membership).unwrap();
        Self { sandbox, boot: welcome.unwrap().0, _membership: membership }
    }

    fn open(&self) -> UnixStream {
        let mut stream = connect(self.sandbox.path("s"));
        send_first(&mut stream, &(STREAM_REQUEST, self.boot)).unwrap();
        receive_reply::<()>(&mut stream).unwrap();
        stream
    }

    fn control(&self, guest: GuestId) -> UnixStream {
        let mut control = self.open();
        host::connect_vmm(&mut control, guest).unwrap();
        control
    }

    fn export(&self, guest: GuestId, ticket: u64) -> (Export<UnixStream>, Header) {
        Export::begin(self.control(guest), Purpose::Suspend { ticket }).unwrap()
    }

    fn ticket(&self) -> u64 {
        host::issue_ticket(&mut self.open()).unwrap()
    }

    fn import(&self, header: &Header) -> io::Result<(Guest, Import<UnixStream>)> {
        let (mut server, mut events, mut stream) = (self.open(), self.open(), self.open());
        let disk = host::attach_disk(&mut server)?;
        let file = File::options().read(true).write(true).open(self.sandbox.path("disk"))?;
        thread::spawn(move || disk::serve(&mut server, &file, false));
        let id = host::start_arriving(&mut events, header.shape.memory, vec![disk])?;
        host::connect_import(&mut stream, id)?;
        let import = Import::begin(stream, &Arrival { header: header.clone(), papers: None })?;
        Ok((Guest { id, events }, import))
    }

    fn resume(&self, stream: Stream, closing: Closing) -> io::Result<Guest> {
        let (guest, mut import) = self.import(&stream.header)?;
        stream.parts.into_iter().try_for_each(|part| import.part(part))?;
        import.prepare()?;
        import.commit(closing).map(|()| guest)
    }

    /// Moves a realm to another VMM, as a migration does.
    fn move_live(&self, source: GuestId) -> Guest {
        let (mut export, header) = self.export(source, self.ticket());
        let (guest, mut import) = self.import(&header).unwrap();
        let (start, mut passes) = (Instant::now(), Vec::new());
        while is_worth_another_pass(&passes) {
            passes.push(export.pass(|part| import.part(part)).unwrap());
            import.catch_up().unwrap();
        }
        let pause = Instant::now();
        let last = export.pause(|part| import.part(part)).unwrap();
        import.prepare().unwrap();
        import.commit(export.hand_over().unwrap()).unwrap();
        println!("{passes:?} and {last} pages: {:?} of {:?}", pause.elapsed(), start.elapsed());
        assert!(last < passes[0] / 4, "{passes:?} and {last} pages");
        export.release().unwrap();
        guest
    }
}

fn connect(path: PathBuf) -> UnixStream {
    let stream = UnixStream::connect(path).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

impl Guest {
    /// Waits for a whole round of the work. Returns its number, and the guest's uptime.
    #[track_caller]
    fn next_round(&mut self) -> (u64, u64) {
        let mut console = String::new();
        loop {
            let event = host::next_event(&mut self.events);
            let Ok(Event::Console(output)) = event else { panic!("{event:?} after {console}") };
            console += &String::from_utf8_lossy(&output);
            assert!(!console.contains("FAILED"), "{console}");
            let lines = console.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            let rounds = lines.filter_map(|line| line.strip_prefix("round ")?.split_once(' '));
            let rounds: Vec<(u64, u64)> = rounds
                .map(|(round, uptime)| (round.parse().unwrap(), uptime.trim().parse().unwrap()))
                .collect();
            if let [.., before, last] = rounds[..] {
                assert_eq!(last.0, before.0 + 1, "{console}");
                return last;
            }
        }
    }

    fn ending(mut self) -> Ending {
        loop {
            if let Event::Ended(ending) = host::next_event(&mut self.events).unwrap() {
                return ending;
            }
        }
    }
}

impl Stream {
    /// A copy with a change in the first part that has a record which is `wanted`.
    fn forged(&self, wanted: fn(Label) -> bool, change: fn(&mut Records)) -> Self {
        let mut copy = self.clone();
        let records = copy.parts.iter_mut().find_map(|part| match part {
            Part::Records(records) if wanted(records.labels[0].0) => Some(records),
            _ => None,
        });
        change(records.unwrap());
        copy
    }
}

mod slow {
    use super::*;

    #[test]
    fn a_busy_realm_works_on_after_abandoned_exports_and_live_moves() {
        let machine = Machine::start();
        let ticket = machine.ticket();
        let (mut export, _) = machine.export(FIRST_GUEST, ticket);
        assert!(export.hand_over().unwrap_err().to_string().contains("out of order"));
        let (mut export, _) = machine.export(FIRST_GUEST, ticket);
        export.pause(|_| Ok(())).unwrap();
        export.abort().unwrap();
        let (mut export, _) = machine.export(FIRST_GUEST, ticket);
        export.pause(|_| Err(io::ErrorKind::StorageFull.into())).unwrap_err();
        drop(export);
        assert_eq!(machine.sandbox.script("exec busy", "echo alive"), "alive\n");

        let mut first = machine.move_live(FIRST_GUEST);
        let before = first.next_round();
        let mut second = machine.move_live(first.id);
        assert_eq!(first.ending(), Ending::Moved);
        let after = second.next_round();
        assert!(after.0 > before.0 && after.1 >= before.1, "{before:?}, then {after:?}");

        host::stop(&mut machine.open(), second.id).unwrap();
        let memory = machine
            .sandbox
            .script(&format!("run --on-host --machine {MACHINE}"), "cat /proc/meminfo");
        assert_eq!(figure(&memory, "RealmMemory:"), 0);
    }

    #[test]
    fn a_forged_stream_is_refused_and_the_true_one_then_runs_once() {
        let machine = Machine::start();
        let (mut export, header) = machine.export(FIRST_GUEST, machine.ticket());
        let mut stream = Stream { header, parts: Vec::new() };
        let keep = |part| {
            stream.parts.push(part);
            Ok(())
        };
        export.pause(keep).unwrap();
        let closing = export.hand_over().unwrap();
        drop(export);
        let (export, header, again) = Export::closing_again(machine.control(FIRST_GUEST)).unwrap();
        assert_eq!((&header, &again), (&stream.header, &closing));
        export.release().unwrap();

        let is_page = |label| matches!(label, Label::Page(_));
        let is_rec = |label| matches!(label, Label::Rec(_));
        let mut forgeries = vec![
            (stream.forged(is_page, |part| part.ciphertext[9] ^= 1), "monitor refuses"),
            (stream.forged(is_page, |part| part.labels[0].0 = part.labels[1].0), "monitor refuses"),
            (stream.forged(is_page, |part| part.labels[0].0 = Label::Page(!0xfff)), "does not fit"),
            (stream.forged(is_rec, |part| part.labels[0].0 = Label::Rec(1 << 32)), "does not fit"),
            (stream.forged(is_rec, |part| part.ciphertext.truncate(1)), "wrong size"),
        ];
        let (mut other_cpus, mut garbled) = (stream.clone(), stream.clone());
        other_cpus.header.shape.cpus = 1;
        garbled.parts[0] = Part::Host(vec![0xff; 9]);
        forgeries.extend([(other_cpus, "does not fit"), (garbled, "malformed")]);
        for (mut forged, cause) in forgeries {
            // The fault is in one of these, and the VMM would only discard the rest.
            forged.parts.truncate(2);
            let error = machine.resume(forged, closing.clone()).err().unwrap();
            assert!(error.to_string().contains(cause), "no {cause:?} in: {error}");
        }
        let error = machine.resume(stream.clone(), Closing { tag: [0; 16], ..closing.clone() });
        assert!(error.err().unwrap().to_string().contains("monitor refuses"));

        machine.resume(stream.clone(), closing.clone()).unwrap().next_round();
        assert!(machine.resume(stream, closing).err().unwrap().to_string().contains("spent"));
    }
}
