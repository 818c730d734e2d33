//! Disk encryption for a realm: sectors pass between its private and its shared pages through the
//! monitor's stack, so the host sees neither plaintext nor half-done work, and can change nothing
//! that has been read.

use redoubt_abi::Ipa;
use redoubt_abi::call::{Outcome, Refusal, Stop};
use redoubt_abi::movable::disk::{Batch, Key, MAX_SECTORS, Pages, SECTOR_SIZE, WrappedKey};
use redoubt_abi::ultra::ERROR_INPUT;
use zerocopy::{IntoBytes, transmute};
use zeroize::Zeroizing;

use super::Session;
use super::exit::Exit;
use super::memory::Unreachable;
use super::ultra::Sealing;
use crate::granule::Guard;
use crate::movable::disk::{Wrapper, new_key};
use crate::realm::Extended;

/// Keeps the keys that wrap stored keys apart from all that `SEALING_KEY` gives.
const STORED_KEYS: &[u8] = b"redoubt: stores a disk's key, v1";

/// In words, as those are wiped eight times as fast.
type Sector = [u64; SECTOR_SIZE / 8];

#[derive(Clone, Copy)]
pub enum Direction {
    Encrypt,
    Decrypt,
}

impl Session<'_, '_> {
    /// `DISK_KEY_CREATE`.
    #[inline(never)]
    pub(super) fn create_disk_key(&self, key: Ipa) -> Outcome<(), Exit> {
        let handle = self.handles()?.wrap(self.cpu, &*new_key(self.cpu)?)?;
        self.place::<WrappedKey>(key)?.write(0, handle.as_bytes());
        Ok(())
    }

    /// `DISK_KEY_STORE`.
    #[inline(never)]
    pub(super) fn store_disk_key(&self, sealing: Sealing, key: Ipa) -> Outcome<(), Exit> {
        let (handles, stored) = (self.handles()?, self.stored_keys(sealing)?);
        Ok(self.rewrap(key, &handles, &stored)?)
    }

    /// `DISK_KEY_LOAD`.
    #[inline(never)]
    pub(super) fn load_disk_key(&self, sealing: Sealing, key: Ipa) -> Outcome<(), Exit> {
        let (handles, stored) = (self.handles()?, self.stored_keys(sealing)?);
        Ok(self.rewrap(key, &stored, &handles)?)
    }

    /// `DISK_ENCRYPT` and `DISK_DECRYPT`.
    #[inline(never)]
    pub(super) fn convert_sectors(
        &self,
        direction: Direction,
        (key, batch): (Ipa, Ipa),
        first: u64,
        count: u64,
    ) -> Outcome<u64, Exit> {
        let handles = self.handles()?;
        ERROR_INPUT.when("count_bound", !(1..=MAX_SECTORS as u64).contains(&count))?;
        ERROR_INPUT.when("sector_bound", first.checked_add(count).is_none())?;
        let handle: WrappedKey = self.place(key)?.read();
        let key = handles.open(self.cpu, &handle)?;
        let batch: Batch = self.place(batch)?.read();

        let mut sector: Zeroizing<Sector> = Zeroizing::new([0; _]);
        for (done, &pages) in (0..count).zip(&batch) {
            let converted = match direction {
                Direction::Encrypt => self.encrypt_sector(&key, first + done, pages, &mut sector),
                Direction::Decrypt => self.decrypt_sector(&key, first + done, pages, &mut sector),
            };
            match converted {
                Ok(()) => {}
                // The next call starts here, and says what is in the way.
                Err(_) if done > 0 => return Ok(done),
                Err(Stop::Refused(refusal, ())) => return Err(refusal.into()),
                Err(Stop::Deferred(exit)) => return Err(Stop::Deferred(exit)),
            }
        }
        Ok(count)
    }

    fn encrypt_sector(
        &self,
        key: &Key,
        number: u64,
        pages: Pages,
        sector: &mut Sector,
    ) -> Outcome<(), Exit> {
        self.place(pages.private)?.read_into(sector);
        self.cpu.encrypt_sector(key, number, sector.as_mut_bytes());
        self.write_shared(pages.shared, sector)
    }

    fn decrypt_sector(
        &self,
        key: &Key,
        number: u64,
        pages: Pages,
        sector: &mut Sector,
    ) -> Outcome<(), Exit> {
        self.read_shared(pages.shared, sector)?;
        self.cpu.decrypt_sector(key, number, sector.as_mut_bytes());
        self.place::<Sector>(pages.private)?.write(0, sector.as_bytes());
        Ok(())
    }

    fn handles(&self) -> Result<Wrapper, Refusal> {
        Wrapper::of_handles(self.cpu, &mut Guard::<Extended>::follow(self.cpu, self.rec.owner))
    }

    fn stored_keys(&self, sealing: Sealing) -> Result<Wrapper, Unreachable> {
        Ok(Wrapper(Zeroizing::new(transmute!(self.derive_key(STORED_KEYS, sealing)?))))
    }

    fn rewrap(&self, key: Ipa, from: &Wrapper, to: &Wrapper) -> Result<(), Unreachable> {
        let mut place = self.place::<WrappedKey>(key)?;
        let wrapped = to.wrap(self.cpu, &*from.open(self.cpu, &place.read())?)?;
        place.write(0, wrapped.as_bytes());
        Ok(())
    }
}
