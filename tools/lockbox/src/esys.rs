//! A private TPM, behind `tss-esapi`'s raw calls.
//!
//! Its safe `Context` lacks `TPM2_Rewrap`, and reaches swtpm only over TCP, where any user of this
//! computer could listen in.

use std::{
    ffi::CString,
    fs::{File, Permissions},
    os::unix::fs::PermissionsExt,
    ptr,
};

use anyhow::{Result, anyhow};
use redoubt_abi::esm;
use redoubt_identity::Swtpm;
use tempfile::TempDir;
use tss_esapi::{
    structures::{Digest, EncryptedSecret, IdObject, Name, Private, Public},
    traits::UnMarshall,
    tss2_esys::{
        ESYS_CONTEXT, ESYS_TR, ESYS_TR_NONE as NONE, ESYS_TR_PASSWORD, ESYS_TR_RH_NULL,
        Esys_Finalize, Esys_Free, Esys_Initialize, Esys_LoadExternal, Esys_MakeCredential,
        Esys_Rewrap, TPM2B_PRIVATE, TPM2B_PUBLIC, TSS2_RC, TSS2_TCTI_CONTEXT,
        Tss2_TctiLdr_Finalize, Tss2_TctiLdr_Initialize,
    },
};
use zeroize::Zeroize;

/// Something that only a key's TPM can read, and the encrypted secret from which it gets the keys.
type Wrapped = (Vec<u8>, Vec<u8>);

/// Both pointers are valid once [`Self::new`] has succeeded, and null or valid before.
pub struct Esys {
    context: *mut ESYS_CONTEXT,
    transport: *mut TSS2_TCTI_CONTEXT,
    _tpm: (Swtpm, File, TempDir),
}

impl Esys {
    pub fn new() -> Result<Self> {
        let private = Permissions::from_mode(0o700);
        let path = tempfile::Builder::new().prefix("redoubt-").permissions(private).tempdir()?;
        let folder = File::open(&path)?;
        let (swtpm, socket) = Swtpm::scratch(&folder)?;
        let address = CString::new(format!("swtpm:path={socket}"))?;
        let (context, transport) = (ptr::null_mut(), ptr::null_mut());
        let mut this = Self { context, transport, _tpm: (swtpm, folder, path) };
        // SAFETY: `address` is a C string, and the other pointer is to a field.
        check(unsafe { Tss2_TctiLdr_Initialize(address.as_ptr(), &mut this.transport) })?;
        // SAFETY: the transport is valid, and outlives the context. The version may be null.
        check(unsafe { Esys_Initialize(&mut this.context, this.transport, ptr::null_mut()) })?;
        Ok(this)
    }

    /// Gives the object with this `name` an outer wrapper for the key whose `TPMT_PUBLIC` is `parent`.
    pub fn rewrap(&mut self, parent: &[u8], name: &esm::Name, object: Private) -> Result<Wrapped> {
        let (parent, name) = (self.load(parent)?, Name::try_from(name.to_vec())?);
        let mut object = TPM2B_PRIVATE::from(object);
        let (mut duplicate, mut secret) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the context is valid, and all other pointers are references.
        let status = unsafe {
            Esys_Rewrap(
                self.context,
                ESYS_TR_RH_NULL,
                parent,
                ESYS_TR_PASSWORD,
                NONE,
                NONE,
                &object,
                name.as_ref(),
                &Default::default(),
                &mut duplicate,
                &mut secret,
            )
        };
        object.buffer.zeroize();
        check(status)?;
        // SAFETY: the call has succeeded, so these are its results.
        let (duplicate, secret) = unsafe { (take(duplicate), take(secret)) };
        Ok((Private::try_from(duplicate)?.to_vec(), EncryptedSecret::try_from(secret)?.to_vec()))
    }

    /// Wraps `content` for the key whose `TPMT_PUBLIC` is `key`, and for the object with this `name`.
    pub fn make_credential(
        &mut self,
        key: &[u8],
        name: &esm::Name,
        content: &[u8],
    ) -> Result<Wrapped> {
        let (key, name) = (self.load(key)?, Name::try_from(name.to_vec())?);
        let content = Digest::try_from(content)?.into();
        let (mut blob, mut secret) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the context is valid, and all other pointers are references.
        check(unsafe {
            Esys_MakeCredential(
                self.context,
                key,
                NONE,
                NONE,
                NONE,
                &content,
                name.as_ref(),
                &mut blob,
                &mut secret,
            )
        })?;
        // SAFETY: the call has succeeded, so these are its results.
        let (blob, secret) = unsafe { (take(blob), take(secret)) };
        Ok((IdObject::try_from(blob)?.to_vec(), EncryptedSecret::try_from(secret)?.to_vec()))
    }

    /// Loads a public key. The TPM checks that its point is on the curve.
    fn load(&mut self, public_area: &[u8]) -> Result<ESYS_TR> {
        let public = TPM2B_PUBLIC::try_from(Public::unmarshall(public_area)?)?;
        let (no_secret, mut handle) = (ptr::null(), NONE);
        // SAFETY: the context is valid, the secret may be null, and the rest are references.
        check(unsafe {
            Esys_LoadExternal(
                self.context,
                NONE,
                NONE,
                NONE,
                no_secret,
                &public,
                ESYS_TR_RH_NULL,
                &mut handle,
            )
        })?;
        Ok(handle)
    }
}

impl Drop for Esys {
    fn drop(&mut self) {
        // SAFETY: each is null, which both calls accept, or valid and never used again.
        unsafe {
            Esys_Finalize(&mut self.context);
            Tss2_TctiLdr_Finalize(&mut self.transport);
        }
    }
}

/// Copies a call's result, and frees it.
///
/// # Safety
///
/// A call that succeeded has returned `result`, and nothing uses it afterwards.
unsafe fn take<T: Copy>(result: *mut T) -> T {
    // SAFETY: the library has allocated and filled it, and the caller gives it up.
    unsafe {
        let copy = *result;
        Esys_Free(result.cast());
        copy
    }
}

fn check(status: TSS2_RC) -> Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(anyhow!("the TPM's library failed with {status:#x}")),
    }
}
