//! A running realm or ordinary VM.

use std::{
    io::{self, ErrorKind, PipeWriter, Write},
    os::unix::net::UnixStream,
    sync::{Arc, Condvar, Mutex},
    thread,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use redoubt_abi::ultra::OwnerKey;
use redoubt_channel::Purpose;
use redoubt_protocol::{
    host::{self, Ending, Event, GuestId},
    stream::Duplex,
};

use crate::{
    Agent, GuestRecord, Machine, Owner, PreparedGuest, Size, Visit,
    channel::{Caller, KnownAgent, was_cut},
    disk::{Disk, ServedDisk},
    forward::Port,
    log::Log,
    moving::Belongings,
    named::Holder,
    wire::{Farewell, MemberRequest},
};

/// How long a guest may take to boot, beside the time for its kernel and initrd.
pub(crate) const GUEST_PATIENCE: Duration = Duration::from_secs(180);
const PATIENCE_PER_MIB: Duration = Duration::from_secs(4);
/// How long the news of a guest's end may lag behind the failure that it caused. The host first
/// takes back all the guest's memory.
pub(crate) const ENDING_PATIENCE: Duration = Duration::from_secs(60);
/// How long a guest gets to write its disks out.
const GRACE: Duration = Duration::from_secs(60);
/// Linux prints this and boots on, with files missing or cut short.
const UNPACKING_FAILED: &str = "Initramfs unpacking failed";

/// A running guest. It ends with [`Self::stop`], when it is dropped, or with this process.
pub struct Guest {
    machine: Machine,
    record: Mutex<GuestRecord>,
    owner: Owner,
    /// The owner of its sealed image, if that is someone else.
    real_owner: Option<OwnerKey>,
    id: GuestId,
    /// The host kills the guest when this stream ends.
    lifeline: UnixStream,
    patience: Duration,
    console: Log,
    ending: Arc<(Mutex<Option<io::Result<Ending>>>, Condvar)>,
    /// `None` once the guest has been stopped, or has moved.
    holdings: Arc<Mutex<Option<Holdings>>>,
}

/// What a guest has of this computer.
pub(crate) struct Holdings {
    pub ports: Vec<Arc<Port>>,
    pub disks: Vec<ServedDisk>,
}

/// A guest that the host has started.
pub(crate) struct Launched {
    pub record: GuestRecord,
    /// Its owner's key, whoever has started it.
    pub owner: OwnerKey,
    pub id: GuestId,
    pub lifeline: UnixStream,
    pub holdings: Holdings,
    /// How long its agent may take to answer.
    pub patience: Duration,
}

impl PreparedGuest {
    /// Starts the guest for `owner`, once the host is up, and does not wait for its boot.
    ///
    /// Its console goes to `console`, which is closed when the guest has ended.
    pub fn start(
        self,
        machine: &Machine,
        name: &str,
        owner: &Owner,
        console: Option<PipeWriter>,
    ) -> Result<Guest> {
        GuestRecord::check_name(name)?;
        let record = GuestRecord {
            name: name.to_owned(),
            realm: self.rim.is_some(),
            cpus: self.boot.cpus(),
            memory: Size::from_bytes(self.boot.memory()),
            forwards: self.forwards.clone(),
            started: SystemTime::now(),
            agent: self.has_agent().then(|| KnownAgent::new(self.rim)).transpose()?,
            id: None,
            holder: Holder::this_process(),
        };
        machine.tell_supervisor(&MemberRequest::Announce(record.clone()))?;
        self.launch(machine, record, owner, console)
            .inspect_err(|error| retire(machine, name, error, false))
    }

    fn launch(
        self,
        machine: &Machine,
        record: GuestRecord,
        owner: &Owner,
        console: Option<PipeWriter>,
    ) -> Result<Guest> {
        let key = self.image().map_or_else(|| owner.public_key(), |image| image.owner());
        if self.rim.is_some() && self.is_movable() {
            let disks = self.disks.iter().map(Disk::note).collect::<io::Result<_>>()?;
            let belongings = Belongings { owner: key, disks };
            let name = record.name.clone();
            machine.tell_supervisor(&MemberRequest::Describe { name, belongings })?;
        }
        let Self { boot, disks, ports, .. } = self;
        let attached = disks.into_iter().map(|disk| disk.attach(machine));
        let (disk_ids, disks): (_, Vec<_>) = attached.collect::<Result<_>>()?;
        let mebibytes = (boot.size() >> 20) as u32;
        let (lifeline, id) = boot.start(machine, owner, disk_ids)?;
        let holdings = Holdings { ports, disks };
        let patience = GUEST_PATIENCE + PATIENCE_PER_MIB * mebibytes;
        let launched = Launched { record, owner: key, id, lifeline, holdings, patience };
        launched.hold(machine, owner, console)
    }
}

impl Launched {
    /// Serves the guest for `user`, and lets other processes reach it.
    pub fn hold(
        self,
        machine: &Machine,
        user: &Owner,
        console: Option<PipeWriter>,
    ) -> Result<Guest> {
        let Self { mut record, owner, id, lifeline, holdings, patience } = self;
        record.id = Some(id);
        holdings.ports.iter().for_each(|port| port.serve(machine, id));
        let attached = machine.attached();
        // A console that goes to the caller is a command's output, which no log may keep.
        let logs = attached.logs.as_ref().filter(|_| console.is_none());
        let file = logs.and_then(|logs| logs.open_guest(&record.name).ok());
        let guest = Guest {
            machine: machine.clone(),
            record: Mutex::new(record.clone()),
            owner: user.clone(),
            real_owner: Some(owner).filter(|&key| key != user.public_key()),
            id,
            lifeline,
            patience: attached.patience(patience),
            console: Log::new("guest", UNPACKING_FAILED).copied_to(file),
            ending: Arc::default(),
            holdings: Arc::new(Mutex::new(Some(holdings))),
        };
        guest.follow(console)?;
        machine.tell_supervisor(&MemberRequest::Announce(record))?;
        Ok(guest)
    }
}

impl Guest {
    /// Takes the host's news of the guest, in the background.
    fn follow(&self, mut console: Option<PipeWriter>) -> io::Result<()> {
        let mut events = self.lifeline.try_clone()?;
        let (log, ending) = (self.console.clone(), Arc::clone(&self.ending));
        // With no agent, the console is the image's output, which is not for a stranger or their logs.
        let is_withheld = self.real_owner.is_some() && self.record().agent.is_none();
        let (machine, name) = (self.machine.clone(), self.record().name);
        let holdings = Arc::clone(&self.holdings);
        thread::spawn(move || {
            let end = loop {
                match host::next_event(&mut events) {
                    Ok(Event::Console(_)) if is_withheld => {}
                    Ok(Event::Console(bytes)) => {
                        log.push(&bytes);
                        console.take_if(|console| console.write_all(&bytes).is_err());
                    }
                    Ok(Event::Ended(ending)) => break Ok(ending),
                    Err(error) => break Err(error),
                }
            };
            log.finish();
            // The realm's next holder waits for these. Whoever has the lock is freeing them already.
            if matches!(end, Ok(Ending::Moved))
                && let Some(holdings) = holdings.try_lock().ok().and_then(|mut held| held.take())
            {
                holdings.ports.iter().for_each(|port| port.free());
                let _ = holdings.give_back(&machine, &name, &anyhow!("{}", Ending::Moved), Ok(()));
            }
            drop(machine);
            *ending.0.lock().unwrap() = Some(end);
            ending.1.notify_all();
        });
        Ok(())
    }

    /// Waits for the guest to boot, attests it, and opens its owner's channel.
    pub fn connect_agent(&self) -> Result<Agent> {
        self.require_owner()?;
        self.connect(Caller::Owner(&self.owner, Purpose::Command))
    }

    fn require_owner(&self) -> Result<()> {
        ensure!(self.real_owner.is_none(), "this key is not the image's owner's");
        Ok(())
    }

    /// Waits for a sealed guest to boot, attests it, and has its own command run. This takes no
    /// key, but works only once, and only before the owner has connected.
    pub fn visit(&self) -> Result<Visit> {
        self.connect(Caller::Visitor(self.owner_key())).map(Visit)
    }

    fn owner_key(&self) -> OwnerKey {
        self.real_owner.unwrap_or_else(|| self.owner.public_key())
    }

    /// Verifies the token of a realm that has arrived, if it has an agent. This takes no key.
    pub(crate) fn attest(&self) -> Result<()> {
        let Some(known) = self.record().agent else { return Ok(()) };
        let mut stream = self.reach_agent(self.patience).map_err(|error| self.explain(error))?;
        let (anchor, attached) = (self.machine.anchor(), self.machine.attached());
        known.attest(&mut stream, anchor, attached, &self.owner_key(), self.patience).map(drop)
    }

    fn connect(&self, caller: Caller) -> Result<Agent> {
        let stream = self.reach_agent(self.patience).map_err(|error| {
            let error = match error.downcast_ref().map(io::Error::kind) {
                Some(ErrorKind::TimedOut) => error.context("the guest's agent did not start"),
                _ => match self.ending_within(ENDING_PATIENCE) {
                    Some(Ok(ending)) => anyhow!("{ending} (while it was booting)"),
                    Some(Err(failure)) => return failure,
                    None => error,
                },
            };
            anyhow!("{error:#}{}", self.console.quote())
        })?;
        if let Some(line) = self.console.alarm() {
            bail!("the guest has too little memory for its files: {line}");
        }
        let agent = self
            .open_channel(stream, caller, self.patience)
            .map_err(|error| if was_cut(&error) { self.explain(error) } else { error })?;
        self.machine.tell_supervisor(&MemberRequest::Announce(self.record()))?;
        Ok(agent)
    }

    /// A stream that the host says leads to the agent.
    fn reach_agent(&self, patience: Duration) -> Result<UnixStream> {
        let connect = |stream: &mut _| host::connect_agent(stream, self.id);
        Ok(self.machine.request_within(patience, connect)?.0)
    }

    fn open_channel(
        &self,
        stream: UnixStream,
        caller: Caller,
        patience: Duration,
    ) -> Result<Agent> {
        let mut known = self.record().agent.context("the guest has no agent")?;
        let (anchor, attached) = (self.machine.anchor(), self.machine.attached());
        let agent = known.open(stream, anchor, attached, caller, patience)?;
        self.record.lock().unwrap().agent = Some(known);
        Ok(agent)
    }

    fn record(&self) -> GuestRecord {
        self.record.lock().unwrap().clone()
    }

    /// Returns a stream whose bytes are typed on the guest's console.
    pub fn connect_console(&self) -> Result<UnixStream> {
        self.require_owner()?;
        Ok(self.machine.request(|stream| host::connect_console(stream, self.id))?.0)
    }

    /// Waits for the guest to end. Anything but a power-off is an error.
    pub fn wait(&self) -> Result<()> {
        match self.ending_within(Duration::MAX).transpose()? {
            None | Some(Ending::PoweredOff) => Ok(()),
            Some(ending) => bail!("{ending}"),
        }
    }

    /// Returns how the guest or its machine ended if one has, which then caused `error`.
    pub fn explain(&self, error: Error) -> Error {
        if self.reach_agent(ENDING_PATIENCE).is_ok() {
            return error;
        }
        match self.ending_within(ENDING_PATIENCE) {
            Some(Ok(ending)) => anyhow!("{ending}"),
            Some(Err(failure)) => failure,
            None => self.machine.explain(error),
        }
    }

    /// An error is the failure of the machine.
    fn ending_within(&self, patience: Duration) -> Option<Result<Ending>> {
        let (ending, changed) = &*self.ending;
        let ending = changed.wait_timeout_while(ending.lock().unwrap(), patience, |e| e.is_none());
        let lost = match ending.unwrap().0.as_ref()? {
            Ok(ending) => return Some(Ok(ending.clone())),
            Err(error) => anyhow!("the host lost the guest: {error}"),
        };
        Some(Err(self.machine.explain(lost)))
    }

    /// Ends the guest, and frees its name, ports and disks. A guest with disks first unmounts
    /// them; it is an error if writes may have been lost.
    pub fn stop(&self) -> Result<()> {
        let mut held = self.holdings.lock().unwrap();
        let Some(holdings) = held.take() else { return Ok(()) };
        holdings.ports.iter().for_each(|port| port.close());

        let answers = self.record().agent.is_some_and(|agent| agent.has_answered());
        let writes = holdings.disks.iter().any(|disk| !disk.read_only);
        let orderly = answers && self.real_owner.is_none() && writes;
        let (ending, written_out) = match self.ending_within(Duration::ZERO) {
            Some(ending) => {
                let is_whole = !orderly || matches!(ending, Ok(Ending::PoweredOff));
                let ending = ending.map_or_else(|error| error, |ending| anyhow!("{ending}"));
                let loss = anyhow!("the guest's disks may lack its last writes: {ending:#}");
                (ending, if is_whole { Ok(()) } else { Err(loss) })
            }
            None => {
                let written_out = if orderly { self.power_off() } else { Ok(()) };
                self.kill();
                (anyhow!("{}", Ending::Killed), written_out)
            }
        };
        holdings.give_back(&self.machine, &self.record().name, &ending, written_out)
    }

    /// Only the owner may ask for this: commands get `SIGTERM`, and can act on it.
    fn power_off(&self) -> Result<()> {
        let stream = self.reach_agent(GRACE);
        let caller = Caller::Owner(&self.owner, Purpose::PowerOff);
        let asked = stream.and_then(|stream| self.open_channel(stream, caller, GRACE));
        // The guest may be off before its answer is out.
        let grace = if asked.is_ok() { GRACE } else { Duration::ZERO };
        match self.ending_within(grace + ENDING_PATIENCE).transpose()? {
            Some(Ending::PoweredOff) => Ok(()),
            _ => {
                bail!("the guest did not power off in order, so its disks may lack its last writes")
            }
        }
    }

    fn kill(&self) {
        self.lifeline.close();
        // A machine that stays up should have the guest's memory back before we go on.
        if self.machine.is_shared() {
            let stop = |stream: &mut _| host::stop(stream, self.id);
            let _ = self.machine.request_within(ENDING_PATIENCE, stop);
        }
    }
}

impl Holdings {
    /// Frees the disks, and then the guest's name. It fails unless they were `written_out`.
    fn give_back(
        mut self,
        machine: &Machine,
        name: &str,
        ending: &Error,
        written_out: Result<()>,
    ) -> Result<()> {
        let stopped = self.disks.iter_mut().map(ServedDisk::detach).fold(written_out, Result::and);
        retire(machine, name, stopped.as_ref().err().unwrap_or(ending), stopped.is_err());
        stopped
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

/// Takes a guest off its machine's list. A supervisor that cannot be told has no list any more.
pub(crate) fn retire(machine: &Machine, name: &str, ending: &Error, unclean: bool) {
    let farewell = Farewell { ending: format!("{ending:#}"), unclean };
    let _ = machine.tell_supervisor(&MemberRequest::Retire { name: name.to_owned(), farewell });
}
