//! The source's side of a move: suspending a realm, and migrating one.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use redoubt_abi::movable::transfer::permit_message;
use redoubt_identity::Vendor;
use redoubt_protocol::{
    host,
    transfer::{
        Closing, Header, Papers, Part, Purpose, Signed,
        export::{Export, is_worth_another_pass},
    },
};

use super::{
    Arrived, Belongings, Manifest, Step, Transfer, Watch,
    arrival::Arriving,
    describe,
    file::{self, Store},
    identity_in, require_room,
};
use crate::{
    Machine, MachineFolder, NamedGuest, Needs, Owner,
    disk::Disk,
    forward::Port,
    host::HOST_PATIENCE,
    machine::SUPERVISOR_PATIENCE,
    patience::{limited, within},
    trust::quoted,
    wire::{self, Farewell, Request},
};

/// How long the process that held a realm gets to end, so that an idle machine is off after a move.
const HOLDER_PATIENCE: Duration = Duration::from_secs(2);

/// A running realm that can be suspended or migrated. This keeps its machine up.
///
/// ```no_run
/// # use redoubt_launcher::*;
/// # fn example(folder: MachineFolder, machine: Machine, owner: Owner) -> anyhow::Result<()> {
/// let file = std::path::Path::new("web.realm");
/// folder.guest("web")?.depart()?.suspend(file, |_| Ok(()))?;
///
/// let stored = StoredRealm::open(file, &folder)?;
/// let guest = stored.resume(&machine, &ResumeOptions::default(), &owner, |_| Ok(()))?.guest;
/// # Ok(()) }
/// ```
pub struct Departure {
    guest: NamedGuest,
    machine: Machine,
    belongings: Belongings,
}

impl NamedGuest {
    /// Refuses a guest that cannot move. It changes nothing yet.
    pub fn depart(self) -> Result<Departure> {
        ensure!(self.record.realm, "it is an ordinary VM, and only a --movable realm can move");
        let mut socket = self.folder.connect()?.context("the machine has powered off")?;
        let request = Request::Belongings(self.record.name.clone());
        let belongings: Option<Belongings> =
            within(SUPERVISOR_PATIENCE, &mut socket, |socket| wire::open(socket, &request))?;
        let belongings = belongings
            .context("the realm did not consent to being moved: start it with --movable")?;
        belongings.disks.iter().try_for_each(|disk| disk.check_in_place())?;
        let machine = Machine::join_running(&self.folder)?;
        machine.lasting_identity()?;
        self.request(host::check_link)?;
        Ok(Departure { guest: self, machine, belongings })
    }
}

impl Departure {
    /// What the realm asks of its next host.
    pub fn needs(&self) -> Needs {
        Needs::of_guest(self.guest.record.cpus, self.guest.record.memory.bytes(), 0)
    }

    /// Whether its memory is encrypted, so that the next monitor takes it only where that is so too.
    pub fn needs_encrypted_memory(&self) -> bool {
        self.machine.hardware().dram.encrypted
    }

    /// The folder of its machine's vendor, who must have made the next one too.
    pub fn vendor(&self) -> Result<&Path> {
        Ok(&self.machine.lasting_identity()?.vendor)
    }

    /// Writes the realm to the file at `path`, and ends it. Only its machine can resume it.
    ///
    /// The file is durable when this returns. It may replace only one that can never be resumed.
    pub fn suspend(
        self,
        path: &Path,
        mut watch: impl FnMut(Step) -> Result<()>,
    ) -> Result<Transfer> {
        let route = Route { source: &self, to: &self.machine, path };
        let Left { export, store, closing, mut transfer, started, paused, .. } =
            route.leave(None, &mut watch)?;
        let stored = watch(Step::Store).and_then(|()| store.finish(&closing));
        transfer.bytes = stored.map_err(|error| route.stranded(error))?;
        (transfer.total, transfer.pause) = (started.elapsed(), paused.elapsed());
        // A source that has gone needs no word.
        let _ = export.release();
        await_farewell(&self.guest).context("the realm is suspended, but may not be whole")?;
        self.guest.record.holder.wait(HOLDER_PATIENCE);
        Ok(transfer)
    }

    /// Refuses what the monitors would, before the machine in `folder` boots or is even made.
    pub fn check_destination(&self, folder: &Path, owner: &Owner) -> Result<()> {
        ensure!(
            owner.public_key() == self.belongings.owner,
            "the destination is not authorized: this key is not the realm's owner's"
        );
        let source = identity_in(&self.guest.folder)?;
        let is_vouched_for = source.anchor()?.secure_boot() && self.machine.trace().is_none();
        ensure!(
            is_vouched_for,
            "no vendor vouches for a source that is traced, or lacks secure boot"
        );
        let Some(destination) = redoubt_identity::Machine::open(folder)? else { return Ok(()) };
        ensure!(destination.serial()? != source.serial()?, "it is on that machine already");
        ensure!(
            destination.signer()? == source.signer()?,
            "the destination comes from another vendor"
        );
        ensure!(
            destination.anchor()?.secure_boot(),
            "the destination is not authorized: no vendor vouches for a machine without secure boot"
        );
        Ok(())
    }

    /// Moves the realm to another machine while it runs, with its disks and ports, and attests it
    /// there. The signature of its `owner` permits this one move.
    ///
    /// The stream is stored too, and after [`Step::HandOver`] a [`StoredRealm`](crate::StoredRealm)
    /// completes a move that failed. Without a `stream` to keep, it is `NAME.realm` in the
    /// destination's folder, until the commit.
    pub fn migrate(
        self,
        to: &Machine,
        owner: &Owner,
        stream: Option<&Path>,
        mut watch: impl FnMut(Step) -> Result<()>,
    ) -> Result<(Arrived, Transfer)> {
        let folder = to.folder()?;
        self.check_destination(folder.path(), owner)?;
        ensure!(to.trace().is_none(), "no vendor vouches for a destination that is traced");
        let passing = folder.path().join(format!("{}.realm", self.guest.record.name));
        let route = Route { source: &self, to, path: stream.unwrap_or(&passing) };
        let reopen = self.belongings.disks.iter().map(|note| note.reopen(&note.path));
        let disks = reopen.collect::<Result<Vec<_>>>()?;

        let Left { export, store, closing, arriving, mut transfer, started, paused } =
            route.leave(Some(Live { owner, disks: &disks }), &mut watch)?;
        watch(Step::Store).map_err(|error| route.stranded(error))?;
        // If this fails, the source is not released before the commit, and keeps the closing.
        let stored = store.finish(&closing);
        let commit = || {
            watch(Step::Commit)?;
            arriving.context("no destination has the stream")?.commit(closing)
        };
        let berth = commit();
        (transfer.total, transfer.pause) = (started.elapsed(), paused.elapsed());
        let mut troubles = Vec::new();
        if berth.is_ok() || stored.is_ok() {
            let _ = export.release();
            let gone = await_farewell(&self.guest);
            // A source that has failed by now holds nothing any more, and has lost nothing.
            troubles.extend(gone.err().filter(|_| !disks.is_empty()));
        }
        let berth = berth.map_err(|error| route.stranded(error))?;

        transfer.bytes = stored.unwrap_or(transfer.bytes);
        if stream.is_none() {
            let _ = fs::remove_file(&passing);
        }
        troubles.extend(disks.into_iter().filter_map(|disk| disk.lock().err()));
        let mut ports = Vec::new();
        for &forward in &self.guest.record.forwards {
            match Port::bind(forward) {
                Ok(port) => ports.push(port),
                Err(error) => troubles.push(error),
            }
        }
        let arrived = berth.settle(owner, ports, troubles)?;
        self.guest.record.holder.wait(HOLDER_PATIENCE);
        Ok((arrived, transfer))
    }

    /// What the source's monitor wants to see for a migration, and what the destination's does.
    fn papers(&self, to: &MachineFolder, ticket: u64, owner: &Owner) -> Result<(Purpose, Papers)> {
        let vendor = Vendor::open(Some(self.vendor()?))?;
        let (source, to) = (identity_in(&self.guest.folder)?, identity_in(to)?);
        let (origin, destination) = (source.transfer_key()?, to.transfer_key()?);
        // Only the monitor knows the name of a realm that has no agent.
        let known = self.guest.record.realm_name(owner);
        let name = known.map_or_else(|| self.guest.audit(owner).map(|it| it.log.realm), Ok)?;
        let word = permit_message(&name, [&origin, &destination], ticket);
        let permit = Signed { signer: owner.public_key(), signature: owner.sign(&word) };
        let papers_of = |machine| {
            let signature = vendor.vouch_for(machine)?;
            let certificate = Signed { signer: vendor.public_key().0, signature };
            anyhow::Ok(Papers { certificate, permit: permit.clone() })
        };
        let papers = Box::new(papers_of(&to)?);
        Ok((Purpose::Migrate { ticket, destination, papers }, papers_of(&source)?))
    }

    fn manifest(&self, ticket: u64, papers: Option<Papers>) -> Manifest {
        let record = self.guest.record.clone();
        Manifest {
            name: record.name,
            cpus: record.cpus,
            memory: record.memory,
            forwards: record.forwards,
            agent: record.agent,
            belongings: self.belongings.clone(),
            ticket,
            papers,
            source: self.guest.folder.path().to_owned(),
        }
    }

    fn explain(&self, error: io::Error) -> Error {
        describe(error, |error| self.guest.explain(error).context("the source failed"))
    }
}

/// From where to where a realm is going, and where its stream is stored.
struct Route<'a> {
    source: &'a Departure,
    to: &'a Machine,
    path: &'a Path,
}

/// What a migration has, and a suspension has not.
struct Live<'a> {
    owner: &'a Owner,
    /// Not yet locked, since the source has them.
    disks: &'a [Disk],
}

/// A move just after its hand-over.
struct Left {
    export: Export<UnixStream>,
    store: Store,
    closing: Closing,
    arriving: Option<Arriving>,
    transfer: Transfer,
    started: Instant,
    paused: Instant,
}

impl Route<'_> {
    /// Does all up to the hand-over. A failure before that is undone.
    fn leave(&self, live: Option<Live>, watch: Watch) -> Result<Left> {
        let (identity, tickets) = (identity_in(&self.to.folder()?)?, self.to.tickets()?);
        let file = file::create(self.path, &identity, &tickets).map_err(|e| self.unwritable(e))?;
        let ticket = self.to.issue_ticket().inspect_err(|_| self.remove_file())?;
        let mut header = None;
        let left = self.hand_over(file, ticket, live, &mut header, watch);
        left.map_err(|error| self.turn_back(error, ticket, header.as_ref()))
    }

    /// Sets `begun` to the stream's header as soon as there is one.
    fn hand_over(
        &self,
        file: File,
        ticket: u64,
        live: Option<Live>,
        begun: &mut Option<Header>,
        watch: Watch,
    ) -> Result<Left> {
        let (source, folder) = (self.source, self.to.folder()?);
        let (purpose, papers) = match &live {
            Some(live) => source.papers(&folder, ticket, live.owner).map(|(a, b)| (a, Some(b)))?,
            None => (Purpose::Suspend { ticket }, None),
        };
        let manifest = source.manifest(ticket, papers);

        watch(Step::Begin)?;
        let started = Instant::now();
        let (mut export, header) = Export::begin(source.guest.connect_vmm()?, purpose)
            .map_err(|error| source.explain(error))?;
        *begun = Some(header.clone());
        let store = Store::new(file, &identity_in(&folder)?, &header, &manifest);
        let mut store = store.map_err(|error| self.unwritable(error))?;
        let arrive = |live: Live| {
            let disks = live.disks.iter().map(Disk::try_clone).collect::<io::Result<_>>()?;
            Arriving::begin(self.to, header, &manifest, disks)
        };
        let mut arriving = live.map(arrive).transpose()?;

        let mut passes = Vec::new();
        while let Some(arriving) = arriving.as_mut().filter(|_| is_worth_another_pass(&passes)) {
            let pages = export.pass(|part| self.carry(part, &mut store, Some(arriving), watch));
            passes.push(pages.map_err(|error| source.explain(error))?);
            // Whatever is still on its way would lengthen the pause.
            store.sync().map_err(|error| self.unwritable(error))?;
            arriving.catch_up()?;
        }
        watch(Step::Pause)?;
        let paused = Instant::now();
        let pages = export.pause(|part| self.carry(part, &mut store, arriving.as_mut(), watch));
        passes.push(pages.map_err(|error| source.explain(error))?);
        store.prepare().map_err(|error| self.unwritable(error))?;
        arriving.as_mut().map(Arriving::prepare).transpose()?;

        watch(Step::HandOver)?;
        let closing = export.hand_over().map_err(|error| source.explain(error))?;
        let (total, pause) = Default::default();
        let transfer = Transfer { ticket, bytes: store.length(), passes, total, pause };
        Ok(Left { export, store, closing, arriving, transfer, started, paused })
    }

    fn carry(
        &self,
        part: Part,
        store: &mut Store,
        arriving: Option<&mut Arriving>,
        watch: Watch,
    ) -> io::Result<()> {
        let carry = || {
            watch(Step::Copy { bytes: store.length() })?;
            require_room(&self.source.guest.record, store.length())?;
            store.add(&part).map_err(|error| self.unwritable(error))?;
            arriving.map_or(Ok(()), |arriving| arriving.add(part))
        };
        carry().map_err(io::Error::other)
    }

    /// Undoes a move that has failed, unless the realm may have been handed over.
    fn turn_back(&self, error: Error, ticket: u64, header: Option<&Header>) -> Error {
        // This also waits until the realm runs again.
        match header.map(|header| closing_again(&self.source.guest, header)) {
            Some(Ok(Some(_))) => return self.stranded(error),
            Some(Err(silence)) => {
                let doubt =
                    format!("{error:#}\nThe source does not say whether the realm has left");
                return anyhow!("{doubt} ({silence}). If it has: {}", self.resume_command());
            }
            Some(Ok(None)) | None => {}
        }
        self.remove_file();
        match self.to.cancel_ticket(ticket) {
            Ok(()) => error,
            Err(_) => anyhow!(
                "{error:#}\nA ticket is still out. To give it back: redoubt tickets --cancel \
                {ticket} --machine {}",
                self.destination()
            ),
        }
    }

    /// Adds to a failure after the hand-over how to get over it.
    fn stranded(&self, error: Error) -> Error {
        anyhow!("{error:#}\nThe realm has left its source. To run it: {}", self.resume_command())
    }

    fn resume_command(&self) -> String {
        let file = quoted(&self.path.to_string_lossy());
        format!("redoubt resume {file} --machine {}", self.destination())
    }

    fn destination(&self) -> String {
        let folder = self.to.lasting_identity().map_or(PathBuf::new(), |at| at.machine.clone());
        quoted(&folder.to_string_lossy())
    }

    fn unwritable(&self, error: Error) -> Error {
        error.context(format!("cannot write {}", self.path.display()))
    }

    fn remove_file(&self) {
        let _ = fs::remove_file(self.path);
    }
}

/// Asks a source for the closing of the stream with this `header`. It has none if it runs on, or has
/// ended. An error means that nobody knows.
pub fn closing_again(
    guest: &NamedGuest,
    header: &Header,
) -> Result<Option<(Export<UnixStream>, Closing)>> {
    let unless_ended = |error: Error| guest.farewell().map(|_| None).ok_or(error);
    let control = match guest.request(host::connect_vmm) {
        Ok(control) => limited(control, HOST_PATIENCE)?,
        Err(error) => return unless_ended(error),
    };
    match Export::closing_again(control) {
        Ok((export, of, closing)) => Ok((of == *header).then_some((export, closing))),
        // The VMM's own refusal.
        Err(error) if error.kind() == ErrorKind::Other => Ok(None),
        Err(error) => unless_ended(describe(error, |error| error)),
    }
}

/// Waits until a source that has been released has freed its name and its ports, and has written
/// its disks out.
pub fn await_farewell(guest: &NamedGuest) -> Result<()> {
    match guest.farewell().context("the source has not ended")? {
        Farewell { ending, unclean: true } => bail!(ending),
        _ => Ok(()),
    }
}
