//! Extending PCRs, and the log of it in the crypto-agile format of the TCG's PC Client Platform
//! Firmware Profile. Its numbers are little-endian.

use core::ops::Range;

use redoubt_abi::boot::{Digest, digest};
use tpm2_protocol::data::TpmAlgId;

use crate::{Bus, Error, Tpm};

/// The PCRs that belong to the firmware.
const FIRMWARE_PCRS: Range<u32> = 0..8;
const SEPARATOR: [u8; 4] = [0; 4];
const SHA256: [u8; 2] = (TpmAlgId::Sha256 as u16).to_le_bytes();

/// What an event measures. The profile's names start with `EV_`.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum EventType {
    /// Firmware code.
    PostCode = 0x1,
    /// Nothing: the event only informs.
    NoAction = 0x3,
    /// The end of the firmware's measurements.
    Separator = 0x4,
    /// The event's own text.
    Action = 0x5,
    /// The firmware's version.
    CrtmVersion = 0x8,
    /// Something that the platform's maker defines.
    CompactHash = 0xc,
}

/// A TPM that has just been started, and the log of all that has been extended into it.
pub struct MeasuredBoot<'a, B> {
    tpm: Tpm<B>,
    log: &'a mut [u8],
    size: usize,
}

impl<'a, B: Bus> MeasuredBoot<'a, B> {
    /// Starts the TPM, and a new log in `log`.
    pub fn start(mut tpm: Tpm<B>, log: &'a mut [u8]) -> Result<Self, Error> {
        tpm.startup()?;
        // Extending a PCR that is not allocated succeeds, and does nothing.
        if tpm.count_firmware_pcrs()? != FIRMWARE_PCRS.len() {
            return Err(Error::NoSha256Bank);
        }
        let mut boot = Self { tpm, log, size: 0 };
        // The first event has the older layout, with room for a SHA-1 digest.
        boot.append(&[
            &0_u32.to_le_bytes(),
            &(EventType::NoAction as u32).to_le_bytes(),
            &[0; 20],
        ])?;
        boot.append_sized(&[
            b"Spec ID Event03\0",
            &1_u32.to_le_bytes(), // The platform is a server.
            &[0, 2, 0, 2],        // Version 2.0 without errata, and 64-bit addresses.
            &1_u32.to_le_bytes(), // One algorithm follows.
            &SHA256,
            &(size_of::<Digest>() as u16).to_le_bytes(),
            &[0], // No vendor's data follows.
        ])?;
        Ok(boot)
    }

    /// Extends `digest`, and logs it with a `name` for what it is the digest of.
    pub fn extend(
        &mut self,
        pcr: u32,
        kind: EventType,
        digest: &Digest,
        name: &str,
    ) -> Result<(), Error> {
        self.append_event(pcr, kind, digest, name.as_bytes())?;
        self.tpm.pcr_extend(pcr, digest)
    }

    /// Extends the digest of `data`, and logs the data itself.
    pub fn extend_data(&mut self, pcr: u32, kind: EventType, data: &[u8]) -> Result<(), Error> {
        self.append_event(pcr, kind, &digest(data), data)?;
        self.tpm.pcr_event(pcr, data)
    }

    /// Ends each of the firmware's PCRs with a separator, and returns the size of the log.
    ///
    /// Separators reach every bank. So the host finds no bank still at zero, in which it could
    /// replay a boot of its choice.
    pub fn finish(mut self) -> Result<usize, Error> {
        for pcr in FIRMWARE_PCRS {
            self.extend_data(pcr, EventType::Separator, &SEPARATOR)?;
        }
        Ok(self.size)
    }

    fn append_event(
        &mut self,
        pcr: u32,
        kind: EventType,
        digest: &Digest,
        data: &[u8],
    ) -> Result<(), Error> {
        let digests = 1_u32.to_le_bytes();
        self.append(&[
            &pcr.to_le_bytes(),
            &(kind as u32).to_le_bytes(),
            &digests,
            &SHA256,
            digest,
        ])?;
        self.append_sized(&[data])
    }

    fn append_sized(&mut self, parts: &[&[u8]]) -> Result<(), Error> {
        let size: usize = parts.iter().map(|part| part.len()).sum();
        self.append(&[&u32::try_from(size).map_err(|_| Error::LogFull)?.to_le_bytes()])?;
        self.append(parts)
    }

    fn append(&mut self, parts: &[&[u8]]) -> Result<(), Error> {
        for part in parts {
            let room = self.log[self.size..].get_mut(..part.len()).ok_or(Error::LogFull)?;
            room.copy_from_slice(part);
            self.size += part.len();
        }
        Ok(())
    }
}
