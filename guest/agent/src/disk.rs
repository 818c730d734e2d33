//! `redoubt-guest disk`: disks that the monitor encrypts. `docs/monitor-disks.md` has the design.

mod header;

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};

use anyhow::{Context, Result, bail, ensure};
use nix::libc;
use redoubt_abi::movable::disk::{SECTOR_SIZE, WrappedKey};
use redoubt_abi::ultra::realm::{DISK_KEY_CREATE, DISK_KEY_LOAD, DISK_KEY_STORE};
use redoubt_abi::ultra::{Approval, SealingFlags};
use redoubt_disk::Table;
use redoubt_protocol::hex;
use zerocopy::{FromZeros, IntoBytes, transmute};

use self::header::Header;
use crate::approval;
use crate::driver::Driver;
use crate::mapper::{Access, Device};

/// Device-mapper counts in 512 bytes.
const UNITS_PER_SECTOR: u64 = SECTOR_SIZE as u64 / 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Action {
    Format,
    Open,
    Keep,
    Close,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Request {
    action: Action,
    path: String,
    label: Vec<u8>,
    this_guest: bool,
}

impl Request {
    pub fn parse(words: &[String], label: Vec<u8>, this_guest: bool) -> Result<Self> {
        const FORM: &str = "say `disk format`, `open`, `keep` or `close`, and one device";
        let [action, path] = words else { bail!(FORM) };
        let action = match action.as_str() {
            "format" => Action::Format,
            "open" => Action::Open,
            "keep" => Action::Keep,
            "close" if this_guest || !label.is_empty() => bail!("`disk close` takes no options"),
            "close" => Action::Close,
            _ => bail!(FORM),
        };
        Ok(Self { action, path: path.clone(), label, this_guest })
    }

    /// Returns what to print.
    pub fn make(&self) -> Result<String> {
        let act = || {
            let (driver, disk) = (Driver::open()?, Disk::at(&self.path)?);
            let keys = || Keys::new(&driver, self);
            match self.action {
                Action::Format => disk.format(&keys()?)?,
                Action::Open => return Ok(format!("{}\n", disk.open(&keys()?)?.path())),
                Action::Keep => disk.keep(&keys()?)?,
                Action::Close => disk.opened()?.remove().context("cannot close it")?,
            }
            anyhow::Ok(String::new())
        };
        act().with_context(|| self.path.clone())
    }
}

/// The monitor's calls for keys, with what the user chose.
struct Keys<'a> {
    driver: &'a Driver,
    flags: SealingFlags,
    label: [u8; 32],
    approval: Approval,
}

impl<'a> Keys<'a> {
    fn new(driver: &'a Driver, request: &Request) -> Result<Self> {
        let (flags, approval) = if request.this_guest {
            (SealingFlags::THIS_GUEST, Approval::new_zeroed())
        } else {
            (SealingFlags::empty(), approval::load().context(approval::MISSING)?)
        };
        Ok(Self { driver, flags, label: header::monitor_label(&request.label), approval })
    }

    /// `None` if the monitor cannot unwrap `key`.
    fn call(&self, function: u32, key: WrappedKey) -> Result<Option<WrappedKey>> {
        self.driver.disk_key(function, key, self.flags, self.label, self.approval.clone())
    }

    fn store(&self, handle: Option<WrappedKey>) -> Result<WrappedKey> {
        let stored = handle.map(|handle| self.call(DISK_KEY_STORE, handle)).transpose()?;
        stored.flatten().context("the monitor refuses the key's handle")
    }

    /// A handle from the first stored key that fits.
    fn load(&self, header: &Header) -> Result<Option<WrappedKey>> {
        header.stored_keys()?.find_map(|key| self.call(DISK_KEY_LOAD, key).transpose()).transpose()
    }
}

/// A block device that holds ciphertext.
struct Disk<'a> {
    path: &'a str,
    /// `MAJOR:MINOR`.
    number: String,
    /// How many sectors follow the header.
    sectors: u64,
}

impl<'a> Disk<'a> {
    fn at(path: &'a str) -> Result<Self> {
        let metadata = fs::metadata(path)?;
        ensure!(metadata.file_type().is_block_device(), "it is not a block device");
        let sectors = File::open(path)?.seek(SeekFrom::End(0))? / SECTOR_SIZE as u64;
        ensure!(sectors >= 2, "it has less than two sectors of {SECTOR_SIZE} bytes");
        let number = format!("{}:{}", libc::major(metadata.rdev()), libc::minor(metadata.rdev()));
        Ok(Self { path, number, sectors: sectors - 1 })
    }

    fn format(&self, keys: &Keys) -> Result<()> {
        let (file, mut header) = self.read_header(Access::ReadWrite, libc::O_EXCL)?;
        header.format()?;
        header.add(keys.store(keys.call(DISK_KEY_CREATE, WrappedKey::new_zeroed())?)?)?;
        write_header(&file, &header)
    }

    fn open(&self, keys: &Keys) -> Result<Device> {
        let (_, header) = self.read_header(Access::ReadOnly, libc::O_EXCL)?;
        let handle = keys.load(&header)?.context(
            "the key does not fit: the disk was formatted on another machine, for another owner \
            or guest, or with other options, or its header is damaged",
        )?;
        let handle: String = handle.as_bytes().iter().map(|byte| format!("{byte:02x}")).collect();
        let table = Table {
            target: "redoubt",
            sectors: self.sectors * UNITS_PER_SECTOR,
            arguments: format!("{handle} {} {UNITS_PER_SECTOR}", self.number).into(),
        };
        let is_read_only = fs::read(format!("/sys/dev/block/{}/ro", self.number))? == b"1\n";
        let access = if is_read_only { Access::ReadOnly } else { Access::ReadWrite };
        let device = Device::create(&self.name())?;
        device.load(&table, access).inspect_err(|_| drop(device.remove()))?;
        Ok(device)
    }

    /// Stores the key of the open disk, unless one of its stored keys fits already.
    fn keep(&self, keys: &Keys) -> Result<()> {
        let arguments = self.opened()?.arguments()?;
        let handle = arguments.split(' ').next().and_then(|text| hex::decode_array(text).ok());
        let (file, mut header) = self.read_header(Access::ReadWrite, 0)?;
        if keys.load(&header)?.is_none() {
            header.add(keys.store(handle.map(|bytes: [u8; 128]| transmute!(bytes)))?)?;
            write_header(&file, &header)?;
        }
        Ok(())
    }

    fn name(&self) -> String {
        format!("redoubt-{}", self.number)
    }

    fn opened(&self) -> Result<Device> {
        Device::find(&self.name()).context("it is not open")
    }

    /// With `O_EXCL` among the `flags`, refuses a disk that is open or mounted.
    fn read_header(&self, access: Access, flags: i32) -> Result<(File, Header)> {
        let mut options = File::options();
        options.read(true).write(access == Access::ReadWrite).custom_flags(libc::O_DIRECT | flags);
        let file = match options.open(self.path) {
            Err(error) if error.raw_os_error() == Some(libc::EBUSY) => {
                bail!("it is open already, or mounted")
            }
            opened => opened?,
        };
        // Two commands at once would lose one's stored key.
        file.lock()?;
        let mut header = Header::new_zeroed();
        file.read_exact_at(header.as_mut_bytes(), 0).context("cannot read its header")?;
        Ok((file, header))
    }
}

fn write_header(file: &File, header: &Header) -> Result<()> {
    let written = file.write_all_at(header.as_bytes(), 0).and_then(|()| file.sync_all());
    written.context("cannot write its header")
}
