//! Resuming a realm from its stored stream.

use std::{
    fs::File,
    io::Seek,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use redoubt_abi::movable::transfer;
use redoubt_protocol::transfer::{Closing, Header, export::Export};
use zerocopy::FromBytes;

use super::{
    Arrived, Manifest, Step,
    arrival::Arriving,
    departure::{await_farewell, closing_again},
    file::{self, Parts},
    identity_in,
};
use crate::{Forward, Machine, MachineFolder, NamedGuest, Needs, Owner, forward::Port};

/// What is to be otherwise than when the realm left.
#[derive(Clone, Debug, Default)]
pub struct ResumeOptions {
    /// Its name.
    pub name: Option<String>,
    /// Where its disks are now: all of them, in order.
    pub disks: Option<Vec<PathBuf>>,
    /// The ports that lead to it.
    pub forwards: Option<Vec<Forward>>,
}

/// A suspended realm, or the stream of a migration that failed after its hand-over.
pub struct StoredRealm {
    file: File,
    manifest: Manifest,
    needs_encrypted_memory: bool,
}

impl StoredRealm {
    /// Checks the whole file, which must be for the machine in `folder`, and boots nothing.
    ///
    /// If the source still holds the realm's last record, this first finishes its departure.
    pub fn open(path: &Path, folder: &MachineFolder) -> Result<Self> {
        let file = file::open(path)?;
        let (mut parts, header, manifest) = Parts::new(&file, &identity_in(folder)?)?;
        parts.skip_all()?;
        let whole = parts.closing().map(drop);
        match waiting_source(&manifest, &header) {
            None => whole?,
            Some((guest, export, closing)) => {
                // A file that reads as whole may not have reached the disk.
                file::complete(path, &file, &closing).context("cannot complete the file")?;
                export.release()?;
                await_farewell(&guest)?;
            }
        }
        let needs_encrypted_memory = transfer::Header::read_from_bytes(&header.monitor)
            .is_ok_and(|header| header.shape.encrypted_memory != 0);
        Ok(Self { file, manifest, needs_encrypted_memory })
    }

    /// The ticket that the file at `path` needs of the machine in `folder`. Only its start is read.
    pub fn ticket_of(path: &Path, folder: &MachineFolder) -> Result<u64> {
        Ok(Parts::new(&file::open(path)?, &identity_in(folder)?)?.2.ticket)
    }

    /// Whether the file at `path` holds a realm, and so may be its only copy. A dump does not.
    pub fn is_at(path: &Path) -> bool {
        file::has_manifest(path)
    }

    /// The name that the realm had.
    pub fn name(&self) -> &str {
        &self.manifest.name
    }

    /// What it asks of its host.
    pub fn needs(&self) -> Needs {
        Needs::of_guest(self.manifest.cpus, self.manifest.memory.bytes(), 0)
    }

    /// Whether its memory was encrypted, so that the monitor takes it only where that is so again.
    pub fn needs_encrypted_memory(&self) -> bool {
        self.needs_encrypted_memory
    }

    /// Runs the realm on `machine`, and attests it. Of a file and its copies, only the first to get
    /// past [`Step::Commit`] does. `user` need not be its owner, who alone can run commands.
    pub fn resume(
        self,
        machine: &Machine,
        options: &ResumeOptions,
        user: &Owner,
        mut watch: impl FnMut(Step) -> Result<()>,
    ) -> Result<Arrived> {
        let Self { file, mut manifest, .. } = self;
        // The monitor would refuse it too, but only after a name, a port or a disk in use has.
        ensure!(
            machine.tickets()?.contains(&manifest.ticket),
            "its ticket is spent: this file or a copy has already been resumed, or was cancelled"
        );
        manifest.name = options.name.clone().unwrap_or(manifest.name);
        manifest.forwards = options.forwards.clone().unwrap_or(manifest.forwards);
        let notes = &manifest.belongings.disks;
        let last_paths = || notes.iter().map(|note| note.path.clone()).collect();
        let paths: Vec<PathBuf> = options.disks.clone().unwrap_or_else(last_paths);
        let (had, given) = (notes.len(), paths.len());
        ensure!(had == given, "the realm has {had} disks, and is given {given}");
        let mut disks = Vec::new();
        for (note, path) in notes.iter().zip(&paths) {
            let disk = note.reopen(path)?;
            disk.lock()?;
            disks.push(disk);
        }
        let ports = manifest.forwards.iter().copied().map(Port::bind).collect::<Result<_>>()?;

        watch(Step::Begin)?;
        let (mut parts, header, _) = Parts::new(&file, &identity_in(&machine.folder()?)?)?;
        let mut arriving = Arriving::begin(machine, header, &manifest, disks)?;
        while let Some(part) = parts.next_part()? {
            watch(Step::Copy { bytes: (&file).stream_position()? })?;
            arriving.add(part)?;
        }
        let closing = parts.closing()?;
        arriving.prepare()?;
        watch(Step::Commit)?;
        arriving.commit(closing)?.settle(user, ports, Vec::new())
    }
}

/// The source of this stream, if it has handed the realm over and was never told that it is stored.
fn waiting_source(
    manifest: &Manifest,
    header: &Header,
) -> Option<(NamedGuest, Export<UnixStream>, Closing)> {
    let guest = MachineFolder::open(&manifest.source).ok()??.guest(&manifest.name).ok()?;
    let (export, closing) = closing_again(&guest, header).ok()??;
    Some((guest, export, closing))
}
