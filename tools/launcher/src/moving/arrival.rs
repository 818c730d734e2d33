//! The destination's side of a move.

use std::{io, os::unix::net::UnixStream, sync::Arc, time::SystemTime};

use anyhow::{Error, Result, anyhow};
use redoubt_abi::ultra::OwnerKey;
use redoubt_protocol::{
    host::{self, Event, GuestId},
    transfer::{
        Closing, Header, Part,
        import::{Arrival, Import},
    },
};

use super::{Arrived, Manifest, describe};
use crate::{
    GuestRecord, Machine, Owner,
    channel::KnownAgent,
    disk::{Disk, ServedDisk},
    forward::Port,
    guest::{ENDING_PATIENCE, GUEST_PATIENCE, Holdings, Launched, retire},
    host::HOST_PATIENCE,
    named::Holder,
    patience::limited,
    wire::MemberRequest,
};

/// A VMM that is taking a stream. Dropping it ends the VMM, and spends no ticket.
pub struct Arriving {
    import: Import<UnixStream>,
    berth: Berth,
    ticket: u64,
}

/// What a realm has on its destination from the start of its import.
pub struct Berth {
    record: GuestRecord,
    owner: OwnerKey,
    id: GuestId,
    lifeline: UnixStream,
    disks: Vec<ServedDisk>,
    listing: Listing,
}

/// Frees a name, and the host's memory, unless a guest has taken them over.
struct Listing {
    machine: Machine,
    name: Option<String>,
    id: Option<GuestId>,
}

impl Arriving {
    /// Returns when the monitor has accepted the `header`.
    pub fn begin(
        machine: &Machine,
        header: Header,
        manifest: &Manifest,
        disks: Vec<Disk>,
    ) -> Result<Self> {
        let berth = Berth::make(machine, manifest.clone(), disks)?;
        let (stream, ()) = machine.request(|stream| host::connect_import(stream, berth.id))?;
        let stream = limited(stream, machine.attached().patience(HOST_PATIENCE))?;
        let arrival = Arrival { header, papers: manifest.papers.clone() };
        let import = Import::begin(stream, &arrival).map_err(|error| berth.explain(error))?;
        Ok(Self { import, berth, ticket: manifest.ticket })
    }

    pub fn add(&mut self, part: Part) -> Result<()> {
        self.import.part(part).map_err(|error| self.berth.explain(error))
    }

    pub fn catch_up(&mut self) -> Result<()> {
        self.import.catch_up().map_err(|error| self.berth.explain(error))
    }

    /// Returns when the VMM lacks only the closing.
    pub fn prepare(&mut self) -> Result<()> {
        self.import.prepare().map_err(|error| self.berth.explain(error))
    }

    /// The commit point.
    pub fn commit(self, closing: Closing) -> Result<Berth> {
        let Self { import, berth, ticket } = self;
        let is_spent = || berth.listing.machine.tickets().is_ok_and(|out| !out.contains(&ticket));
        match import.commit(closing) {
            Ok(()) => Ok(berth),
            // Only the answer is late. Giving up would end the one copy of the realm.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && is_spent() => Ok(berth),
            Err(error) => Err(berth.explain(error)),
        }
    }
}

impl Berth {
    fn make(machine: &Machine, mut manifest: Manifest, disks: Vec<Disk>) -> Result<Self> {
        GuestRecord::check_name(&manifest.name)?;
        let record = GuestRecord {
            name: manifest.name.clone(),
            realm: true,
            cpus: manifest.cpus,
            memory: manifest.memory,
            forwards: manifest.forwards.clone(),
            started: SystemTime::now(),
            agent: manifest.agent.take().map(KnownAgent::after_move).transpose()?,
            id: None,
            holder: Holder::this_process(),
        };
        machine.tell_supervisor(&MemberRequest::Announce(record.clone()))?;
        let name = record.name.clone();
        let mut listing = Listing { machine: machine.clone(), name: Some(name.clone()), id: None };
        manifest.belongings.disks = disks.iter().map(Disk::note).collect::<io::Result<_>>()?;
        let belongings = manifest.belongings.clone();
        machine.tell_supervisor(&MemberRequest::Describe { name, belongings })?;

        let attached = disks.into_iter().map(|disk| disk.attach(machine));
        let (disk_ids, disks): (_, Vec<_>) = attached.collect::<Result<_>>()?;
        let memory = manifest.memory.bytes();
        let (lifeline, id) =
            machine.request(|stream| host::start_arriving(stream, memory, disk_ids))?;
        listing.id = Some(id);
        Ok(Self { record, owner: manifest.belongings.owner, id, lifeline, disks, listing })
    }

    fn explain(&self, error: io::Error) -> Error {
        let explain = |error| match self.ending() {
            Ok(ending) => ending,
            Err(_) => self.listing.machine.explain(error),
        };
        describe(error, explain).context("the destination failed or refused")
    }

    fn ending(&self) -> io::Result<Error> {
        let mut events = limited(self.lifeline.try_clone()?, ENDING_PATIENCE)?;
        loop {
            if let Event::Ended(ending) = host::next_event(&mut events)? {
                return Ok(anyhow!("{ending}"));
            }
        }
    }

    /// Holds the realm, which runs, for `user`, and attests it.
    pub fn settle(
        self,
        user: &Owner,
        ports: Vec<Arc<Port>>,
        mut troubles: Vec<Error>,
    ) -> Result<Arrived> {
        let Self { record, owner, id, lifeline, disks, mut listing } = self;
        let holdings = Holdings { ports, disks };
        let launched = Launched { record, owner, id, lifeline, holdings, patience: GUEST_PATIENCE };
        let guest = launched.hold(&listing.machine, user, None)?;
        listing.name = None;
        troubles.extend(guest.attest().err());
        Ok(Arrived { guest, troubles })
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        let Some(name) = &self.name else { return };
        if let Some(id) = self.id {
            let _ = self.machine.request_within(ENDING_PATIENCE, |stream| host::stop(stream, id));
        }
        retire(&self.machine, name, &anyhow!("the realm did not arrive"), false);
    }
}
