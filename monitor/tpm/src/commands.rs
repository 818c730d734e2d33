//! One method for each command.

use redoubt_abi::boot::Digest;
use tpm2_protocol::TpmWriter;
use tpm2_protocol::basic::{TpmHandle, TpmList};
use tpm2_protocol::data::{
    TpmAlgId, TpmCap, TpmCc, TpmPt, TpmRcBase, TpmRh, TpmSt, TpmSu, TpmsAuthCommand,
    TpmsPcrSelection, TpmtHa, TpmuCapabilities, TpmuHa,
};
use tpm2_protocol::frame::{
    TpmClearCommand, TpmClearControlCommand, TpmFrame, TpmGetCapabilityCommand,
    TpmGetCapabilityResponse, TpmHierarchyChangeAuthCommand, TpmPcrEventCommand,
    TpmPcrExtendCommand, TpmPcrReadCommand, TpmPcrReadResponse, TpmResponse,
    TpmSetPrimaryPolicyCommand, TpmStartupCommand, tpm_marshal_command,
};

use crate::Error;

/// No command here is longer, and no response to one.
const MESSAGE_SIZE: usize = 512;
/// How often a command is sent to a TPM that asks for it again.
const ATTEMPTS: usize = 8;

/// Sends a command, puts its response in the buffer, and returns the response's length. An error
/// completes the sentence "the TPM ...".
pub trait Bus: FnMut(&[u8], &mut [u8]) -> Result<usize, &'static str> {}

impl<F: FnMut(&[u8], &mut [u8]) -> Result<usize, &'static str>> Bus for F {}

/// A TPM on a bus.
pub struct Tpm<B> {
    bus: B,
    response: [u8; MESSAGE_SIZE],
}

impl<B: Bus> Tpm<B> {
    /// The TPM at the end of `bus`.
    pub fn new(bus: B) -> Self {
        Self { bus, response: [0; MESSAGE_SIZE] }
    }

    /// Starts it with fresh PCRs. A TPM that someone else has started refuses.
    pub(crate) fn startup(&mut self) -> Result<(), Error> {
        self.send(&TpmStartupCommand { handles: [], startup_type: TpmSu::Clear }, None).map(drop)
    }

    /// How many of PCRs 0 to 7 the SHA-256 bank has.
    pub(crate) fn count_firmware_pcrs(&mut self) -> Result<usize, Error> {
        let selection =
            TpmsPcrSelection { hash: TpmAlgId::Sha256, pcr_select: [0xff, 0, 0][..].try_into()? };
        let command = TpmPcrReadCommand { handles: [], pcr_selection_in: list_of(selection)? };
        let response: TpmPcrReadResponse = self.send(&command, None)?.unmarshal()?;
        Ok(response.pcr_values.len())
    }

    /// Extends `digest` into the SHA-256 bank alone.
    pub(crate) fn pcr_extend(&mut self, pcr: u32, digest: &Digest) -> Result<(), Error> {
        let digest = TpmuHa::Digest(digest[..].try_into()?);
        let digests = list_of(TpmtHa { hash_alg: TpmAlgId::Sha256, digest })?;
        self.send(&TpmPcrExtendCommand { handles: [pcr.into()], digests }, Some(&[])).map(drop)
    }

    /// Extends the hash of `data` into every bank.
    pub(crate) fn pcr_event(&mut self, pcr: u32, data: &[u8]) -> Result<(), Error> {
        let command = TpmPcrEventCommand { handles: [pcr.into()], event_data: data.try_into()? };
        self.send(&command, Some(&[])).map(drop)
    }

    /// The bits of `TPMA_PERMANENT`.
    pub(crate) fn permanent_flags(&mut self) -> Result<u32, Error> {
        let command = TpmGetCapabilityCommand {
            handles: [],
            cap: TpmCap::TpmProperties,
            property: TpmPt::Permanent.value().into(),
            property_count: 1.into(),
        };
        let response: TpmGetCapabilityResponse = self.send(&command, None)?.unmarshal()?;
        let TpmuCapabilities::TpmProperties(properties) = response.capability_data.data else {
            return Err(Error::Malformed);
        };
        let found = properties.iter().find(|tagged| tagged.property == TpmPt::Permanent);
        found.map(|tagged| tagged.value.value()).ok_or(Error::Malformed)
    }

    pub(crate) fn change_password(
        &mut self,
        hierarchy: TpmRh,
        old: &[u8],
        new: &[u8],
    ) -> Result<(), Error> {
        let command =
            TpmHierarchyChangeAuthCommand { handles: handle(hierarchy), new_auth: new.try_into()? };
        self.send(&command, Some(old)).map(drop)
    }

    /// Leaves the password as the only way to use `hierarchy`.
    pub(crate) fn remove_policy(&mut self, hierarchy: TpmRh, password: &[u8]) -> Result<(), Error> {
        let command = TpmSetPrimaryPolicyCommand {
            handles: handle(hierarchy),
            auth_policy: Default::default(),
            hash_alg: TpmAlgId::Null,
        };
        self.send(&command, Some(password)).map(drop)
    }

    /// Needs the platform hierarchy as start-up leaves it, with no password.
    pub(crate) fn disable_clear(&mut self, disable: bool) -> Result<(), Error> {
        let command =
            TpmClearControlCommand { handles: handle(TpmRh::Platform), disable: disable.into() };
        self.send(&command, Some(&[])).map(drop)
    }

    /// Needs the platform hierarchy as start-up leaves it, with no password.
    pub(crate) fn clear(&mut self) -> Result<(), Error> {
        self.send(&TpmClearCommand { handles: handle(TpmRh::Platform) }, Some(&[])).map(drop)
    }

    /// Returns the response, if it tells of success. `password` is for the command's handle.
    fn send(
        &mut self,
        command: &impl TpmFrame,
        password: Option<&[u8]>,
    ) -> Result<&TpmResponse, Error> {
        let session = password.map(TryInto::try_into).transpose()?.map(|hmac| TpmsAuthCommand {
            session_handle: TpmRh::Pw.value().into(),
            hmac,
            ..Default::default()
        });
        let tag = if session.is_some() { TpmSt::Sessions } else { TpmSt::NoSessions };
        let mut buffer = [0; MESSAGE_SIZE];
        let mut writer = TpmWriter::new(&mut buffer);
        tpm_marshal_command(command, tag, session.as_slice(), &mut writer)?;
        Ok(TpmResponse::cast(self.exchange(command.cc(), writer.as_bytes())?)?)
    }

    /// The same, for the bytes of a `command` with the code `cc`.
    pub(crate) fn exchange(&mut self, cc: TpmCc, command: &[u8]) -> Result<&[u8], Error> {
        let mut attempts = 0;
        loop {
            let length = (self.bus)(command, &mut self.response).map_err(Error::Bus)?;
            let code = TpmResponse::cast(self.response.get(..length).unwrap_or_default())?.rc()?;
            attempts += 1;
            match code.base() {
                TpmRcBase::Success => return Ok(&self.response[..length]),
                TpmRcBase::Retry | TpmRcBase::Testing | TpmRcBase::Yielded
                    if attempts < ATTEMPTS => {}
                _ => return Err(Error::Refused(cc, code)),
            }
        }
    }
}

fn handle(hierarchy: TpmRh) -> [TpmHandle; 1] {
    [hierarchy.value().into()]
}

fn list_of<T: Copy, const N: usize>(item: T) -> Result<TpmList<T, N>, Error> {
    let mut list = TpmList::new();
    list.try_push(item)?;
    Ok(list)
}
