//! Making the storage key, at each boot and before the host runs.

use redoubt_abi::el3::StorageAccess;
use redoubt_abi::esm::StorageKey;
use redoubt_abi::keys::FirmwareSecret;
use sha2::{Digest, Sha256};
use tpm2_protocol::data::{TpmCc, TpmRcBase, TpmRh};
use zerocopy::FromZeros;
use zeroize::Zeroizing;

use crate::hierarchies::password as hierarchy_password;
use crate::wire::{Reader, Writer};
use crate::{Bus, Error, Tpm};

const OWNER: u32 = TpmRh::Owner.value();

/// Makes the machine's storage key with this `password`, in place of the last boot's.
///
/// The key is the same each time, until the storage seed changes. The hierarchies must have been
/// taken with the same `secret`.
pub fn make_storage_key<B: Bus>(
    tpm: &mut Tpm<B>,
    secret: &FirmwareSecret,
    password: [u8; 32],
) -> Result<(StorageKey, StorageAccess), Error> {
    let owner = hierarchy_password(secret, TpmRh::Owner);
    let owner = owner.as_ref();
    match evict_control(tpm, owner, StorageKey::HANDLE) {
        Err(Error::Refused(_, code)) if code.base() == TpmRcBase::Handle => {}
        removed => removed?,
    }
    let (handle, key) = create(tpm, owner, secret, &password)?;
    evict_control(tpm, owner, handle)?;

    let mut access = StorageAccess::new_zeroed();
    (access.name, access.password) = (key.name(), password);
    agree_on_salt(tpm, handle, &key, &mut access)?;
    call(tpm, TpmCc::FlushContext, &[], None, &handle.to_be_bytes())?;
    Ok((key, access))
}

fn create<B: Bus>(
    tpm: &mut Tpm<B>,
    owner: &[u8],
    secret: &FirmwareSecret,
    password: &[u8],
) -> Result<(u32, StorageKey), Error> {
    let (mut sensitive, mut parameters) = (Writer::default(), Writer::default());
    sensitive.sized(password).sized(&[]);
    let (outside_info, creation_pcrs) = (&[], 0);
    parameters.sized(sensitive.bytes()).sized(&*StorageKey::template(secret));
    parameters.sized(outside_info).u32(creation_pcrs);

    let mut response = call(tpm, TpmCc::CreatePrimary, &[OWNER], Some(owner), parameters.bytes())?;
    let mut read = || {
        let handle = response.u32()?;
        Some((handle, StorageKey::from_public_area(Reader(response.parameters()?).sized()?)?))
    };
    read().ok_or(Error::Malformed)
}

/// Makes a transient `object` the persistent storage key, or removes that key if it is `object`.
fn evict_control<B: Bus>(tpm: &mut Tpm<B>, owner: &[u8], object: u32) -> Result<(), Error> {
    let persistent = StorageKey::HANDLE.to_be_bytes();
    call(tpm, TpmCc::EvictControl, &[OWNER, object], Some(owner), &persistent).map(drop)
}

/// A session's salt comes from a Diffie-Hellman exchange with the storage key. While the bus is
/// still safe the TPM can play both sides of that, so the firmware needs no code for the curve.
fn agree_on_salt<B: Bus>(
    tpm: &mut Tpm<B>,
    handle: u32,
    key: &StorageKey,
    access: &mut StorageAccess,
) -> Result<(), Error> {
    let mut response = call(tpm, TpmCc::EcdhKeyGen, &[handle], None, &[])?;
    let mut point = || {
        let mut point = Reader(response.sized()?);
        Some([point.sized_32()?, point.sized_32()?])
    };
    let shared = Zeroizing::new(point().ok_or(Error::Malformed)?);
    access.salt_point = point().ok_or(Error::Malformed)?;
    // This is KDFe of part 1 of the TPM 2.0 Library.
    let parts: [&[u8]; _] = [&[0, 0, 0, 1], &shared[0], b"SECRET\0", &access.salt_point[0], &key.x];
    access.salt = parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize().into();
    Ok(())
}

/// Returns what follows the response's header. `password` is for the first handle.
fn call<'a, B: Bus>(
    tpm: &'a mut Tpm<B>,
    code: TpmCc,
    handles: &[u32],
    password: Option<&[u8]>,
    parameters: &[u8],
) -> Result<Reader<'a>, Error> {
    let mut session = Writer::default();
    if let Some(password) = password {
        let (nonce, attributes) = (&[], &[0]);
        session.u32(TpmRh::Pw.value()).sized(nonce).put(attributes).sized(password);
    }
    let command = Writer::command(code, handles, session.bytes(), parameters);
    let response = Reader::response(tpm.exchange(code, command.bytes())?, password.is_some());
    Ok(response.ok_or(Error::Malformed)?.1)
}
