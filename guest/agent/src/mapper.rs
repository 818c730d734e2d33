//! Device-mapper devices, through the calls of `<linux/dm-ioctl.h>`.

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::{libc, request_code_readwrite};
use redoubt_disk::Table;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};
use zeroize::Zeroizing;

const CONTROL: &str = "/dev/mapper/control";
const IOCTL_TYPE: u8 = 0xfd;
const VERSION: [u32; 3] = [4, 0, 0];

const DEV_CREATE: u8 = 3;
const DEV_REMOVE: u8 = 4;
/// Without the flag that suspends, it makes the loaded table live.
const DEV_SUSPEND: u8 = 6;
const DEV_STATUS: u8 = 7;
const TABLE_LOAD: u8 = 9;
const TABLE_STATUS: u8 = 12;

const READ_ONLY: u32 = 1;
/// Asks for a table's arguments, and not its state.
const STATUS_TABLE: u32 = 1 << 4;
/// The kernel wipes its copy of the request.
const SECURE_DATA: u32 = 1 << 15;

/// `struct dm_ioctl`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Request {
    version: [u32; 3],
    data_size: u32,
    data_start: u32,
    target_count: u32,
    open_count: i32,
    flags: u32,
    event: u32,
    padding: u32,
    device: u64,
    name: [u8; 128],
    uuid: [u8; 136],
}

/// `struct dm_target_spec`, which the target's arguments follow.
#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
struct Target {
    start: u64,
    sectors: u64,
    status: i32,
    next: u32,
    driver: [u8; 16],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    ReadOnly,
    ReadWrite,
}

pub struct Device {
    name: String,
    path: String,
}

impl Device {
    /// A device that has no table yet.
    pub fn create(name: &str) -> Result<Self> {
        Self::from_reply(DEV_CREATE, name)
    }

    pub fn find(name: &str) -> Result<Self> {
        Self::from_reply(DEV_STATUS, name)
    }

    fn from_reply(command: u8, name: &str) -> Result<Self> {
        let (reply, _) = call(command, name, 0, &[])?;
        Ok(Self { name: name.into(), path: format!("/dev/dm-{}", libc::minor(reply.device)) })
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn load(&self, table: &Table, access: Access) -> Result<()> {
        let mut target = Target { sectors: table.sectors, ..Target::new_zeroed() };
        target.driver[..table.target.len()].copy_from_slice(table.target.as_bytes());
        let flags = if access == Access::ReadOnly { READ_ONLY } else { 0 };
        call(
            TABLE_LOAD,
            &self.name,
            flags,
            &[target.as_bytes(), table.arguments.as_bytes(), b"\0"],
        )
        .and_then(|_| call(DEV_SUSPEND, &self.name, 0, &[]))
        .with_context(|| format!("the kernel cannot set up dm-{}", table.target))?;
        Ok(())
    }

    /// Those of the first line of its table.
    pub fn arguments(&self) -> Result<String> {
        let (reply, bytes) = call(TABLE_STATUS, &self.name, STATUS_TABLE, &[&[0; 1024]])?;
        let text = bytes.get(reply.data_start as usize + size_of::<Target>()..).unwrap_or_default();
        Ok(CStr::from_bytes_until_nul(text)?.to_str()?.to_owned())
    }

    pub fn remove(&self) -> Result<()> {
        call(DEV_REMOVE, &self.name, 0, &[]).map(drop)
    }
}

/// `data` is nothing, the parts of one line of a table, or room for one. Returns the start of the
/// reply, and all its bytes.
fn call(
    command: u8,
    name: &str,
    flags: u32,
    data: &[&[u8]],
) -> Result<(Request, Zeroizing<Vec<u8>>)> {
    let control = File::open(CONTROL).context("the kernel lacks device-mapper")?;
    let size = size_of::<Request>() + data.iter().map(|part| part.len()).sum::<usize>();
    let mut request = Request {
        version: VERSION,
        data_size: size.try_into()?,
        data_start: size_of::<Request>() as u32,
        target_count: (!data.is_empty()).into(),
        flags: flags | SECURE_DATA,
        ..Request::new_zeroed()
    };
    request.name[..name.len()].copy_from_slice(name.as_bytes());
    let mut buffer = Zeroizing::new([&[request.as_bytes()], data].concat().concat());
    let code = request_code_readwrite!(IOCTL_TYPE, command, size_of::<Request>());
    // SAFETY: the kernel reads and writes at most `data_size` bytes, which is the buffer's length.
    Errno::result(unsafe { libc::ioctl(control.as_raw_fd(), code, buffer.as_mut_ptr()) })?;
    let (reply, _) = Request::read_from_prefix(&buffer).ok().context("the reply is short")?;
    Ok((reply, buffer))
}
