//! The guests of a machine, as a process that did not start them sees them.

use std::{
    fs, io,
    os::unix::{fs::MetadataExt, net::UnixStream},
    process,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Error, Result, anyhow, ensure};
use redoubt_abi::movable::Name;
use redoubt_channel::Purpose;
use redoubt_protocol::{
    host::{self, GuestId},
    message::receive,
};
use rustix::{
    io::Errno,
    process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal},
};
use serde::{Deserialize, Serialize};

use crate::{
    Agent, Anchor, Forward, MachineFolder, Owner, Size,
    channel::{Caller, KnownAgent, was_cut},
    guest::{ENDING_PATIENCE, GUEST_PATIENCE},
    host::HOST_PATIENCE,
    machine::{SUPERVISOR_PATIENCE, ask_or_default, attached_to, open_stream},
    patience::{limited, wait_readable, within},
    probes::Attached,
    wire::{self, BootId, Farewell, Request},
};

const LONGEST_NAME: usize = 64;

/// What a machine knows of one of its guests.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GuestRecord {
    /// Its name, which no other guest of the machine has.
    pub name: String,
    /// Whether it is a realm, and not an ordinary VM.
    pub realm: bool,
    /// How many CPUs it has.
    pub cpus: u32,
    /// The size of its RAM.
    pub memory: Size,
    /// Its forwarded ports.
    pub forwards: Vec<Forward>,
    /// When it was started.
    pub started: SystemTime,
    /// `None` if it has its own initrd.
    pub(crate) agent: Option<KnownAgent>,
    /// `None` until the host has started it.
    pub(crate) id: Option<GuestId>,
    pub(crate) holder: Holder,
}

impl GuestRecord {
    /// Refuses a name that would be awkward in a command or a table.
    pub fn check_name(name: &str) -> Result<()> {
        ensure!(
            name.len() <= LONGEST_NAME
                && name.starts_with(|c: char| c.is_alphanumeric())
                && name.chars().all(|c| c.is_alphanumeric() || "_.-".contains(c)),
            "a name starts with a letter or a digit, may also hold `_`, `.` and `-`, and has at most {LONGEST_NAME} bytes"
        );
        Ok(())
    }

    /// Whether another process has all that it needs to reach the guest.
    pub(crate) fn is_up(&self) -> bool {
        self.id.is_some() && self.agent.as_ref().is_none_or(KnownAgent::has_answered)
    }

    /// Its name in the monitor's eyes, if it is `owner`'s realm and its agent has answered.
    pub(crate) fn realm_name(&self, owner: &Owner) -> Option<Name> {
        self.agent.as_ref()?.realm_name(&owner.personalization())
    }

    /// How long the guest has been running.
    pub fn age(&self) -> Duration {
        self.started.elapsed().unwrap_or_default()
    }
}

/// The process that holds a guest.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Holder {
    pid: u32,
    /// In another container, the same number is another process.
    namespace: u64,
}

impl Holder {
    pub fn this_process() -> Self {
        let namespace = fs::metadata("/proc/self/ns/pid").map_or(0, |metadata| metadata.ino());
        Self { pid: process::id(), namespace }
    }

    fn pid(self) -> Option<Pid> {
        let visible = self.namespace == Self::this_process().namespace;
        Pid::from_raw(self.pid.try_into().ok()?).filter(|_| visible)
    }

    /// Gives another process this long to end.
    pub fn wait(self, patience: Duration) {
        let other = self.pid().filter(|_| self.pid != process::id());
        if let Some(Ok(process)) = other.map(|pid| pidfd_open(pid, PidfdFlags::empty())) {
            let _ = wait_readable(process, patience);
        }
    }

    fn terminate(self) -> Result<()> {
        let pid = self.pid().context("it was started in another container")?;
        let signal = || {
            let process = pidfd_open(pid, PidfdFlags::empty())?;
            pidfd_send_signal(&process, Signal::TERM)?;
            // It may have been suspended with Ctrl-Z.
            pidfd_send_signal(&process, Signal::CONT)?;
            Ok(process)
        };
        match signal() {
            Err(Errno::SRCH) => Ok(()),
            process => Ok(wait_readable(process?, HOST_PATIENCE)?),
        }
    }
}

impl MachineFolder {
    /// The machine's guests, by name. A machine that is off has none.
    pub fn guests(&self) -> Result<Vec<GuestRecord>> {
        let Some(mut socket) = self.connect()? else { return Ok(Vec::new()) };
        match within(SUPERVISOR_PATIENCE, &mut socket, |socket| wire::open(socket, &Request::List))
        {
            Err(error) if wire::has_gone(&error) => Ok(Vec::new()),
            guests => guests.context("cannot list the machine's guests"),
        }
    }

    /// How much of one of its `guests` is in the host's swap. `None` if the host does not say so
    /// at once, as when it is stopped in a debugger.
    pub fn swapped(&self, guest: &GuestRecord) -> Option<Size> {
        const PATIENCE: Duration = Duration::from_secs(5);
        if ask_or_default::<Size>(self, &Request::Swap).bytes() == 0 {
            return Some(Size::default());
        }
        let guest = self.guest(&Some(guest).filter(|guest| guest.is_up())?.name).ok()?;
        let (id, mut stream) = (guest.record.id?, open_stream(self, guest.boot).ok()?);
        within(PATIENCE, &mut stream, |stream| host::swapped(stream, id)).ok().map(Size::from_bytes)
    }

    /// Sends `SIGTERM` to the process that holds a guest, and waits for it to end.
    pub fn stop(&self, name: &str) -> Result<()> {
        let guest = self.guests()?.into_iter().find(|guest| guest.name == name);
        let guest = guest.with_context(|| no_such_guest(name, self))?;
        let watched = guest.is_up().then(|| self.guest(name).ok()).flatten();
        guest.holder.terminate().with_context(|| format!("cannot stop {name}"))?;
        match watched.and_then(|guest| guest.farewell()) {
            Some(Farewell { ending, unclean: true }) => Err(anyhow!(ending)),
            _ => Ok(()),
        }
    }

    /// Finds a guest. If it is being started, this waits.
    pub fn guest(&self, name: &str) -> Result<NamedGuest> {
        let watch = self.connect()?.with_context(|| no_such_guest(name, self))?;
        let (boot, anchor, record) = match wire::open(&watch, &Request::Watch(name.to_owned())) {
            Err(error) if wire::has_gone(&error) => return Err(anyhow!(no_such_guest(name, self))),
            found => found?,
        };
        let attached = attached_to(self);
        let patience = attached.patience(GUEST_PATIENCE);
        Ok(NamedGuest { folder: self.clone(), boot, anchor, record, watch, patience, attached })
    }
}

/// A guest that another process holds. This does not keep it, or its machine, running.
pub struct NamedGuest {
    pub(crate) folder: MachineFolder,
    boot: BootId,
    anchor: Option<Anchor>,
    pub(crate) record: GuestRecord,
    watch: UnixStream,
    patience: Duration,
    pub(crate) attached: Attached,
}

impl NamedGuest {
    /// The anchor of the guest's machine, as [`Machine::anchor`](crate::Machine::anchor) gives it.
    pub fn anchor(&self) -> Option<&Anchor> {
        self.anchor.as_ref()
    }

    /// Attests the guest, and opens the channel of its `owner`.
    pub fn connect_agent(&self, owner: &Owner) -> Result<Agent> {
        let GuestRecord { name, agent, .. } = &self.record;
        let mut agent = agent.clone().with_context(|| {
            format!("{name} was started with its own initrd, so it has no agent to run a command")
        })?;
        let stream = self.reach_agent().map_err(|error| self.explain(error))?;
        agent
            .open(
                stream,
                self.anchor(),
                &self.attached,
                Caller::Owner(owner, Purpose::Command),
                self.patience,
            )
            .map_err(|error| if was_cut(&error) { self.explain(error) } else { error })
    }

    /// A connection to the control socket of a realm's VMM, for one request of
    /// [`redoubt_protocol::transfer`]. Reads and writes fail if the host stays silent for minutes.
    pub fn connect_vmm(&self) -> Result<UnixStream> {
        let stream = self.request(host::connect_vmm).map_err(|error| self.explain(error))?;
        Ok(limited(stream, self.attached.patience(HOST_PATIENCE))?)
    }

    /// Returns how the guest ended if it has, which then caused `error`.
    pub fn explain(&self, error: Error) -> Error {
        if self.reach_agent().is_ok() {
            return error;
        }
        self.farewell().map_or(error, |farewell| anyhow!(farewell.ending))
    }

    /// A stream that the host says leads to the agent.
    fn reach_agent(&self) -> Result<UnixStream> {
        self.request(host::connect_agent)
    }

    /// Makes a request about the guest of the host's agent, on a new stream.
    pub(crate) fn request(
        &self,
        request: impl FnOnce(&mut UnixStream, GuestId) -> io::Result<()>,
    ) -> Result<UnixStream> {
        let id = self.record.id.context("the guest has not started")?;
        let mut stream = open_stream(&self.folder, self.boot)?;
        within(self.patience, &mut stream, |stream| request(stream, id))?;
        Ok(stream)
    }

    pub(crate) fn farewell(&self) -> Option<Farewell> {
        wait_readable(&self.watch, ENDING_PATIENCE).ok()?;
        Some(receive(&mut &self.watch).unwrap_or_else(|_| Farewell {
            ending: "the machine's supervisor was killed".to_owned(),
            unclean: true,
        }))
    }
}

pub(crate) fn no_such_guest(name: &str, folder: &MachineFolder) -> String {
    format!("no guest named {name} is running on the machine {}", folder.path().display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_one_plain_word() {
        for name in ["a", "web-1", "db_2.old", "9", "café"] {
            assert!(GuestRecord::check_name(name).is_ok(), "{name}");
        }
        for name in ["", "-a", ".", "a b", "a/b", "a\n", "\x1b[2J", &"a".repeat(65)] {
            assert!(GuestRecord::check_name(name).is_err(), "{name}");
        }
    }

    #[test]
    fn a_holder_in_another_container_is_not_signalled() {
        let holder = Holder { namespace: 1, ..Holder::this_process() };
        assert!(holder.terminate().unwrap_err().to_string().contains("another container"));
    }
}
