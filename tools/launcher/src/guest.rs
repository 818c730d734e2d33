//! A running realm or ordinary VM.

use std::{
    io::{self, ErrorKind, PipeWriter, Write},
    os::unix::net::UnixStream,
    sync::{
        Arc, Condvar, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, SystemTime},
};

use anyhow::{Error, Result, anyhow, bail};
use redoubt_protocol::{
    host::{self, Ending, Event, GuestId},
    stream::Duplex,
};

use crate::{
    GuestRecord, Machine, PreparedGuest, Size,
    disk::ServedDisk,
    forward::Port,
    log::Log,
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
    name: String,
    id: GuestId,
    /// The host kills the guest when this stream ends.
    lifeline: UnixStream,
    patience: Duration,
    agent_is_up: AtomicBool,
    console: Log,
    ending: Arc<(Mutex<Option<io::Result<Ending>>>, Condvar)>,
    ports: Vec<Arc<Port>>,
    /// `None` once the guest has been stopped.
    disks: Mutex<Option<Vec<ServedDisk>>>,
}

impl PreparedGuest {
    /// Starts the guest, once the host is up, and does not wait for its boot.
    ///
    /// Its console goes to `console`, which is closed when the guest has ended.
    pub fn start(
        self,
        machine: &Machine,
        name: &str,
        console: Option<PipeWriter>,
    ) -> Result<Guest> {
        GuestRecord::check_name(name)?;
        let record = GuestRecord {
            name: name.to_owned(),
            realm: self.spec.realm.is_some(),
            cpus: self.spec.cpus,
            memory: Size::from_bytes(self.spec.memory),
            forwards: self.forwards.clone(),
            started: SystemTime::now(),
            has_agent: self.has_agent,
            id: None,
            holder: Holder::this_process(),
        };
        machine.tell_supervisor(&MemberRequest::Announce(record.clone()))?;
        self.launch(machine, record, console)
            .inspect_err(|error| retire(machine, name, error, false))
    }

    fn launch(
        self,
        machine: &Machine,
        mut record: GuestRecord,
        console: Option<PipeWriter>,
    ) -> Result<Guest> {
        let Self { mut spec, kernel, initrd, disks, ports, .. } = self;
        let attached = disks.into_iter().map(|disk| disk.attach(machine));
        let (disk_ids, disks): (_, Vec<_>) = attached.collect::<Result<_>>()?;
        spec.disks = disk_ids;
        let (lifeline, id) =
            machine.request(|stream| host::start(stream, spec, kernel.image(), &initrd))?;

        let mebibytes = ((kernel.image().len() + initrd.len()) >> 20) as u32;
        let guest = Guest {
            machine: machine.clone(),
            name: record.name.clone(),
            id,
            lifeline,
            patience: GUEST_PATIENCE + PATIENCE_PER_MIB * mebibytes,
            agent_is_up: AtomicBool::new(false),
            console: Log::new("guest", UNPACKING_FAILED),
            ending: Arc::default(),
            ports,
            disks: Mutex::new(Some(disks)),
        };
        guest.follow(console)?;
        guest.ports.iter().for_each(|port| port.serve(machine, id));
        record.id = Some(id);
        machine.tell_supervisor(&MemberRequest::Announce(record))?;
        Ok(guest)
    }
}

impl Guest {
    /// Takes the host's news of the guest, in the background.
    fn follow(&self, mut console: Option<PipeWriter>) -> io::Result<()> {
        let mut events = self.lifeline.try_clone()?;
        let (log, ending) = (self.console.clone(), Arc::clone(&self.ending));
        thread::spawn(move || {
            let end = loop {
                match host::next_event(&mut events) {
                    Ok(Event::Console(bytes)) => {
                        log.push(&bytes);
                        console.take_if(|console| console.write_all(&bytes).is_err());
                    }
                    Ok(Event::Ended(ending)) => break Ok(ending),
                    Err(error) => break Err(error),
                }
            };
            *ending.0.lock().unwrap() = Some(end);
            ending.1.notify_all();
        });
        Ok(())
    }

    /// Waits for the guest to boot, and returns a stream on which
    /// [`redoubt_protocol::command::start`] runs a command in it.
    pub fn connect_agent(&self) -> Result<UnixStream> {
        let connect = |stream: &mut _| host::connect_agent(stream, self.id);
        let (stream, ()) =
            self.machine.request_within(self.patience, connect).map_err(|error| {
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
        self.agent_is_up.store(true, Ordering::Relaxed);
        Ok(stream)
    }

    /// Returns a stream whose bytes are typed on the guest's console.
    pub fn connect_console(&self) -> Result<UnixStream> {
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
        let mut disks = self.disks.lock().unwrap();
        let Some(mut disks) = disks.take() else { return Ok(()) };
        self.ports.iter().for_each(|port| port.close());

        let (ending, written_out) = match self.ending_within(Duration::ZERO) {
            Some(ending) => {
                (ending.map_or_else(|error| error, |ending| anyhow!("{ending}")), Ok(()))
            }
            None => {
                let orderly = !disks.is_empty() && self.agent_is_up.load(Ordering::Relaxed);
                let written_out = if orderly { self.power_off() } else { Ok(()) };
                self.kill();
                (anyhow!("{}", Ending::Killed), written_out)
            }
        };
        let stopped = disks.iter_mut().map(ServedDisk::detach).fold(written_out, Result::and);
        let ending = stopped.as_ref().err().unwrap_or(&ending);
        retire(&self.machine, &self.name, ending, stopped.is_err());
        stopped
    }

    fn power_off(&self) -> Result<()> {
        let stop = |stream: &mut _| host::stop(stream, self.id, GRACE);
        self.machine.request_within(GRACE + ENDING_PATIENCE, stop)?;
        match self.ending_within(ENDING_PATIENCE).transpose()? {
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
            let stop = |stream: &mut _| host::stop(stream, self.id, Duration::ZERO);
            let _ = self.machine.request_within(ENDING_PATIENCE, stop);
        }
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

/// Takes a guest off its machine's list. A supervisor that cannot be told has no list any more.
fn retire(machine: &Machine, name: &str, ending: &Error, unclean: bool) {
    let farewell = Farewell { ending: format!("{ending:#}"), unclean };
    let _ = machine.tell_supervisor(&MemberRequest::Retire { name: name.to_owned(), farewell });
}
