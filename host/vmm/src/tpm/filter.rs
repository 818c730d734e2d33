//! Which TPM commands a guest may send.
//!
//! It gets those that open a lockbox, on the storage key and on what it has made itself. So it
//! cannot change a PCR, a hierarchy or NV memory, nor touch another's session. Nor can it try the
//! password of anything but the storage key, whose failures do not count towards a lockout.

use anyhow::{Context, Result, bail, ensure};
use redoubt_abi::esm::StorageKey;

const POLICY_SECRET: u32 = 0x151;
const IMPORT: u32 = 0x156;
const LOAD: u32 = 0x157;
const UNSEAL: u32 = 0x15e;
const POLICY_OR: u32 = 0x171;
const START_AUTH_SESSION: u32 = 0x176;
const POLICY_PCR: u32 = 0x17f;

const NO_SESSIONS: u16 = 0x8001;
const SESSIONS: u16 = 0x8002;
const NULL_HANDLE: u32 = 0x4000_0007;
/// The first byte of a policy session's handle.
const POLICY_SESSION: u32 = 3;

const MALFORMED: &str = "the guest sent the TPM a malformed command";

/// What may stand in a place of a command's handle area.
#[derive(Clone, Copy)]
enum Place {
    Key,
    KeyOrNull,
    Own,
}

#[derive(Default)]
pub struct Filter {
    /// The sessions and objects that the TPM has given this guest.
    own: Vec<u32>,
}

impl Filter {
    /// Returns the code of a command that may pass.
    pub fn admit(&self, command: &[u8]) -> Result<u32> {
        let mut fields = Fields(command);
        let (tag, size, code) = (fields.u16()?, fields.u32()?, fields.u32()?);
        ensure!(size as usize == command.len() && matches!(tag, NO_SESSIONS | SESSIONS), MALFORMED);
        let places: &[Place] = match code {
            START_AUTH_SESSION => &[Place::KeyOrNull, Place::KeyOrNull],
            IMPORT | LOAD => &[Place::Key],
            POLICY_SECRET => &[Place::Key, Place::Own],
            POLICY_PCR | POLICY_OR | UNSEAL => &[Place::Own],
            _ => bail!("the guest sent the TPM the command {code:#x}, which opens no lockbox"),
        };
        for &place in places {
            self.check(place, fields.u32()?)?;
        }

        let sessions = if tag == SESSIONS { fields.sessions()? } else { Vec::new() };
        sessions.iter().try_for_each(|&session| self.check(Place::Own, session))?;
        // Any other session would try the object's password.
        let has_policy = sessions.first().is_some_and(|session| session >> 24 == POLICY_SESSION);
        ensure!(code != UNSEAL || has_policy, "the guest asked the TPM to unseal without a policy");
        Ok(code)
    }

    /// Notes the handle in the `response` to a command with this `code`.
    pub fn observe(&mut self, code: u32, response: &[u8]) {
        if let (START_AUTH_SESSION | LOAD, Ok(handle)) = (code, new_handle(response)) {
            self.own.push(handle);
        }
    }

    fn check(&self, place: Place, handle: u32) -> Result<()> {
        let is_allowed = match place {
            Place::Key => handle == StorageKey::HANDLE,
            Place::KeyOrNull => matches!(handle, StorageKey::HANDLE | NULL_HANDLE),
            Place::Own => self.own.contains(&handle),
        };
        ensure!(is_allowed, "the guest named the TPM's handle {handle:#x}, which it may not use");
        Ok(())
    }
}

fn new_handle(response: &[u8]) -> Result<u32> {
    let mut fields = Fields(response);
    let (_tag, _size, status) = (fields.u16()?, fields.u32()?, fields.u32()?);
    ensure!(status == 0, "the command failed");
    fields.u32()
}

/// The rest of a message, whose numbers are big-endian.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, size: usize) -> Result<&'a [u8]> {
        self.0.split_off(..size).context(MALFORMED)
    }

    fn u16(&mut self) -> Result<u16> {
        Ok(u16::from_be_bytes(self.take(2)?.try_into()?))
    }

    fn u32(&mut self) -> Result<u32> {
        Ok(u32::from_be_bytes(self.take(4)?.try_into()?))
    }

    fn sized(&mut self) -> Result<&'a [u8]> {
        let size = self.u16()?;
        self.take(size.into())
    }

    /// The handles in an authorization area.
    fn sessions(&mut self) -> Result<Vec<u32>> {
        let size = self.u32()?;
        let mut area = Fields(self.take(size as usize)?);
        let mut handles = Vec::new();
        while !area.0.is_empty() {
            handles.push(area.u32()?);
            let (_nonce, _attributes, _hmac) = (area.sized()?, area.take(1)?, area.sized()?);
        }
        Ok(handles)
    }
}
