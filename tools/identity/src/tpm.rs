//! The TPM commands that a machine's maker and its keeper send, from part 3 of the TPM 2.0 Library.

mod endorsement;
mod factory;
mod state;
mod swtpm;

use std::io;

use anyhow::{Context, Result, ensure};
use zeroize::Zeroizing;

pub use self::{
    endorsement::Challenge,
    swtpm::{SWTPM, Swtpm},
};
pub(crate) use self::{
    endorsement::endorsement_area,
    factory::{Endorsement, manufacture},
    state::{is_whole, linear_store, with_copy},
};

const NO_SESSIONS: u16 = 0x8001;
const SESSIONS: u16 = 0x8002;
const HEADER_SIZE: usize = 10;

const CLEAR: u32 = 0x126;
const CLEAR_CONTROL: u32 = 0x127;
const CREATE_PRIMARY: u32 = 0x131;
const SHUTDOWN: u32 = 0x145;

pub(crate) const OWNER: u32 = 0x4000_0001;
const NULL: u32 = 0x4000_0007;
const PASSWORD_SESSION: u32 = 0x4000_0009;
const ENDORSEMENT: u32 = 0x4000_000b;
const PLATFORM: u32 = 0x4000_000c;

const SHA256: u16 = 0x0b;

/// What lets a command use one of its handles.
#[derive(Clone, Copy)]
enum Authorization<'a> {
    Password(&'a [u8]),
    /// A session whose policy asks for no password. The command ends it.
    Policy(u32),
}

const NO_PASSWORD: Authorization = Authorization::Password(&[]);

/// A TPM, as a function from a command to its response.
pub(crate) struct Tpm<'a>(&'a mut dyn FnMut(&[u8]) -> io::Result<Vec<u8>>);

impl Tpm<'_> {
    /// Derives a key from a hierarchy's seed. Returns its handle and its `TPMT_PUBLIC`.
    pub(crate) fn create_primary(
        &mut self,
        hierarchy: u32,
        password: &[u8],
        template: &[u8],
    ) -> Result<(u32, Vec<u8>)> {
        let (no_secret, no_creation_data) = (sized(&[0; 4]), [0; 6]);
        let response = self.call(
            CREATE_PRIMARY,
            &[hierarchy],
            &[Authorization::Password(password)],
            &[&no_secret, &sized(template), &no_creation_data],
        )?;
        // The size of all parameters lies between the two.
        let key = response.first_chunk().zip(response.get(8..).and_then(split_sized));
        let (handle, (public, _)) = key.context("its key is malformed")?;
        Ok((u32::from_be_bytes(*handle), public.to_vec()))
    }

    /// Replaces the storage seed. The platform has no password until the firmware runs.
    pub(crate) fn clear(&mut self) -> Result<()> {
        let enable = [0];
        self.call(CLEAR_CONTROL, &[PLATFORM], &[NO_PASSWORD], &[&enable])?;
        self.call(CLEAR, &[PLATFORM], &[NO_PASSWORD], &[])?;
        self.shut_down()
    }

    fn shut_down(&mut self) -> Result<()> {
        self.call(SHUTDOWN, &[], &[], &[&[0, 0]]).map(drop)
    }

    /// Returns what follows the response's header.
    fn call(
        &mut self,
        code: u32,
        handles: &[u32],
        authorizations: &[Authorization],
        parameters: &[&[u8]],
    ) -> Result<Vec<u8>> {
        let handles: Vec<u8> = handles.iter().flat_map(|handle| handle.to_be_bytes()).collect();
        let (tag, sessions) = match authorizations {
            [] => (NO_SESSIONS, Zeroizing::default()),
            _ => (SESSIONS, authorization_area(authorizations)),
        };
        let parameters = Zeroizing::new(parameters.concat());
        let size = (HEADER_SIZE + handles.len() + sessions.len() + parameters.len()) as u32;
        let header = [&tag.to_be_bytes()[..], &size.to_be_bytes(), &code.to_be_bytes()].concat();
        let command = Zeroizing::new([&header[..], &handles, &sessions, &parameters].concat());

        let response = self.0(&command).context("the TPM does not answer")?;
        let (header, body) =
            response.split_first_chunk::<HEADER_SIZE>().context("the TPM's response is cut off")?;
        let [.., a, b, c, d] = *header;
        let status = u32::from_be_bytes([a, b, c, d]);
        ensure!(status == 0, "the command {code:#x} failed with {status:#x}");
        Ok(body.to_vec())
    }
}

fn authorization_area(authorizations: &[Authorization]) -> Zeroizing<Vec<u8>> {
    // It must not grow, which would leave copies of a password behind.
    let mut area = Zeroizing::new(Vec::with_capacity(256));
    area.extend([0; 4]);
    for authorization in authorizations {
        let (session, password) = match *authorization {
            Authorization::Password(password) => (PASSWORD_SESSION, password),
            Authorization::Policy(session) => (session, &[][..]),
        };
        let no_nonce_or_attributes = [0; 3];
        area.extend(session.to_be_bytes().into_iter().chain(no_nonce_or_attributes));
        area.extend(sized(password).iter());
    }
    let size = (area.len() - 4) as u32;
    area[..4].copy_from_slice(&size.to_be_bytes());
    area
}

/// A `TPM2B`.
fn sized(bytes: &[u8]) -> Zeroizing<Vec<u8>> {
    Zeroizing::new([&(bytes.len() as u16).to_be_bytes(), bytes].concat())
}

/// The content of the `TPM2B` at the start of `bytes`, and what follows it.
fn split_sized(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (size, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u16::from_be_bytes(*size).into())
}
