//! The process that runs a machine for as long as another process has a use for it.
//!
//! It owns QEMU and the link, hands out streams, and keeps the list of guests. The guests
//! themselves, with their disks and ports, belong to the *members*: the processes that joined. A
//! member's connection ends with it, however it dies, and the last one takes the machine along.

use std::{
    collections::BTreeMap,
    env,
    os::unix::net::{UnixListener, UnixStream},
    sync::{Arc, Condvar, Mutex, MutexGuard, mpsc},
    thread,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use redoubt_protocol::{
    message::{receive, receive_first, send},
    stream::relay,
};

use crate::{
    Claim, GuestRecord, Hardware, MachineFolder,
    host::Host,
    moving::Belongings,
    named::no_such_guest,
    patience::wait_readable,
    wire::{Boot, BootId, Farewell, MemberRequest, Request, Welcome, reply},
};

/// How often to look whether the folder has been deleted, which leaves no way to stop the guests.
const FOLDER_CHECK_PERIOD: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// Is the supervisor that [`Machine::join`](crate::Machine::join) asked for. `founder` is this
/// process's standard input. The process must exit when this returns.
pub fn supervise(founder: UnixStream) -> Result<()> {
    let (report_done, done) = mpsc::channel();
    let (supervisor, listener) = match Supervisor::boot(receive_first(&mut &founder)?, report_done)
    {
        Ok(Some(booted)) => booted,
        not_booted => return Ok(reply(&founder, not_booted.map(|_| None::<Welcome>))?),
    };
    env::set_current_dir("/")?;

    // The founder is counted before anyone else can come and go.
    let member = supervisor.admit();
    supervisor.spawn(move |this| this.serve_member(founder, member));
    supervisor.spawn(move |this| {
        loop {
            match listener.accept() {
                Ok((client, _)) => this.spawn(|this| drop(this.serve(client))),
                Err(_) => thread::sleep(RETRY_PAUSE),
            }
        }
    });
    supervisor.spawn(|this| {
        this.host.wait();
        this.power_off(&mut this.state());
    });
    loop {
        if let Ok(last_member) = done.recv_timeout(FOLDER_CHECK_PERIOD) {
            // It takes the end of its connection for the end of this process.
            std::mem::forget::<UnixStream>(last_member);
            return Ok(());
        }
        if !supervisor.folder.has_socket() {
            supervisor.power_off(&mut supervisor.state());
        }
    }
}

type MemberId = u64;

struct Supervisor {
    folder: MachineFolder,
    boot: BootId,
    hardware: Hardware,
    host: Host,
    state: Mutex<State>,
    guests_changed: Condvar,
    report_done: mpsc::Sender<UnixStream>,
}

#[derive(Default)]
struct State {
    /// `None` once the machine is off, when the folder may already have another supervisor.
    claim: Option<Claim>,
    members: usize,
    last_member: MemberId,
    guests: BTreeMap<String, Listed>,
}

struct Listed {
    member: MemberId,
    record: GuestRecord,
    belongings: Option<Belongings>,
    watchers: Vec<UnixStream>,
}

impl Supervisor {
    /// Returns `None` if another process runs the machine.
    fn boot(
        Boot { folder, hardware, images, probes, swap, dram }: Boot,
        report_done: mpsc::Sender<UnixStream>,
    ) -> Result<Option<(Arc<Self>, UnixListener)>> {
        let hardware = Hardware { swap, dram, ..hardware };
        let folder = MachineFolder::create(&folder)?;
        let Some(claim) = folder.claim()? else { return Ok(None) };
        let listener = claim.listen()?;
        let supervisor = Self {
            folder,
            boot: BootId(SystemTime::UNIX_EPOCH.elapsed()?.as_nanos()),
            host: Host::boot(&hardware, &images, &probes)?,
            hardware,
            state: Mutex::new(State { claim: Some(claim), ..State::default() }),
            guests_changed: Condvar::new(),
            report_done,
        };
        Ok(Some((Arc::new(supervisor), listener)))
    }

    fn spawn(self: &Arc<Self>, job: impl FnOnce(&Arc<Self>) + Send + 'static) {
        let this = Arc::clone(self);
        thread::spawn(move || job(&this));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn power_off(&self, state: &mut State) {
        self.host.kill();
        state.claim = None;
    }

    fn serve(&self, client: UnixStream) -> Result<()> {
        match receive_first(&mut &client) {
            Ok(Request::Join) => self.serve_member(client, self.admit()),
            Ok(Request::Stream(boot)) if boot == self.boot => match self.host.open() {
                Ok(stream) => {
                    reply(&client, Ok(()))?;
                    relay(&client, &stream);
                }
                Err(error) => reply::<()>(&client, Err(error))?,
            },
            Ok(Request::Stream(_)) => {
                reply::<()>(&client, Err(anyhow!("the machine has powered off")))?;
            }
            Ok(Request::List) => {
                let records: Vec<_> =
                    self.state().guests.values().map(|guest| guest.record.clone()).collect();
                reply(&client, Ok(records))?;
            }
            Ok(Request::Watch(name)) => self.watch(client, &name)?,
            Ok(Request::Attached) => reply(&client, Ok(self.host.attached()))?,
            Ok(Request::Belongings(name)) => {
                let belongings = self.state().guests.get(&name).and_then(|g| g.belongings.clone());
                reply(&client, Ok(belongings))?;
            }
            Ok(Request::Swap) => reply(&client, Ok(self.hardware.swap))?,
            Ok(Request::Dram) => reply(&client, Ok(&self.hardware.dram))?,
            Err(error) => reply::<()>(&client, Err(error.into()))?,
        }
        Ok(())
    }

    fn watch(&self, client: UnixStream, name: &str) -> Result<()> {
        let starting =
            |state: &mut State| state.guests.get(name).is_some_and(|g| !g.record.is_up());
        let mut state = self.guests_changed.wait_while(self.state(), starting).unwrap();
        let guest = state.guests.get_mut(name).with_context(|| no_such_guest(name, &self.folder));
        match guest {
            Ok(guest) => {
                reply(&client, Ok((self.boot, self.host.anchor(), &guest.record)))?;
                // Watchers send nothing, so one that can be read from has gone.
                guest.watchers.retain(|watcher| wait_readable(watcher, Duration::ZERO).is_err());
                guest.watchers.push(client);
            }
            Err(error) => reply::<()>(&client, Err(error))?,
        }
        Ok(())
    }

    fn admit(&self) -> Option<MemberId> {
        let mut state = self.state();
        state.claim.as_ref()?;
        state.members += 1;
        state.last_member += 1;
        Some(state.last_member)
    }

    fn serve_member(&self, client: UnixStream, member: Option<MemberId>) {
        let welcome = member.map(|_| Welcome {
            boot: self.boot,
            hardware: self.hardware.clone(),
            anchor: self.host.anchor(),
        });
        // A member that has gone is noticed below.
        let _ = reply(&client, Ok(welcome));
        let Some(member) = member else { return };
        loop {
            let answer = match receive(&mut &client) {
                Ok(MemberRequest::Announce(record)) => self.announce(member, record),
                Ok(MemberRequest::Retire { name, farewell }) => {
                    self.retire(&farewell, |guest| {
                        guest.member == member && guest.record.name == name
                    });
                    Ok(())
                }
                Ok(MemberRequest::Describe { name, belongings }) => {
                    let mut state = self.state();
                    let guest = state.guests.get_mut(&name).filter(|guest| guest.member == member);
                    guest.map(|guest| guest.belongings = Some(belongings)).context("it has ended")
                }
                Ok(MemberRequest::Check) => self.host.check(),
                Ok(MemberRequest::Leave) | Err(_) => break,
            };
            let _ = reply(&client, answer);
        }
        let ending = "the process that held the guest has ended".to_owned();
        self.retire(&Farewell { ending, unclean: false }, |guest| guest.member == member);

        let mut state = self.state();
        state.members -= 1;
        if state.members == 0 {
            self.power_off(&mut state);
            let _ = self.report_done.send(client);
        }
    }

    fn announce(&self, member: MemberId, record: GuestRecord) -> Result<()> {
        let mut state = self.state();
        match state.guests.get_mut(&record.name) {
            Some(guest) if guest.member == member && record.id.is_some() => guest.record = record,
            Some(_) => bail!("a guest named {} is already running", record.name),
            None => {
                ensure!(record.id.is_none(), "the guest {} has ended", record.name);
                let listed = Listed { member, record, belongings: None, watchers: Vec::new() };
                state.guests.insert(listed.record.name.clone(), listed);
            }
        }
        self.guests_changed.notify_all();
        Ok(())
    }

    fn retire(&self, farewell: &Farewell, ended: impl Fn(&Listed) -> bool) {
        for (_, guest) in self.state().guests.extract_if(.., |_, guest| ended(guest)) {
            for mut watcher in guest.watchers {
                let _ = send(&mut watcher, farewell);
            }
        }
        self.guests_changed.notify_all();
    }
}
