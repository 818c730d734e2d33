//! What the monitor signs besides tokens, with the same key.

use p384::ecdsa::Signature;
use p384::ecdsa::signature::Verifier;
use redoubt_abi::el3::Evidence;
use redoubt_abi::token::cose::SIGNATURE_SIZE;
use zerocopy::{FromZeros, IntoBytes};

use crate::cbor::{self, malformed, within};
use crate::platform::PlatformToken;
use crate::{Anchors, Check, Failure, PlatformClaims, Tolerance, cose};

/// Checks that the monitor of a secured machine among the `anchors` signed `statement`.
pub(crate) fn verify(
    statement: &[u8],
    signature: &[u8; SIGNATURE_SIZE],
    evidence: &Evidence,
    anchors: &Anchors,
    tolerance: Tolerance,
) -> Result<PlatformClaims, Failure> {
    let platform = platform_token(evidence).and_then(PlatformToken::decode)?;
    let key = within("the signer's key", || cose::public_key(&evidence.realm_key))?;
    platform.verify(anchors, tolerance, &evidence.realm_key, "sha-256")?;
    let signed = Signature::from_slice(signature).and_then(|it| key.verify(statement, &it));
    signed.map_err(|_| Check::RealmSignature.failed("the monitor did not sign this"))?;
    Ok(platform.claims)
}

/// No signature covers the padding, so it must be zeros.
fn platform_token(evidence: &Evidence) -> cbor::Result<&[u8]> {
    let size = evidence.platform_token_size;
    let Some(token) = evidence.platform_token.get(..size as usize) else {
        return malformed(format!("the platform token cannot have {size} bytes"));
    };
    let mut tidy = Evidence::new_zeroed();
    (tidy.realm_key, tidy.platform_token_size) = (evidence.realm_key, size);
    tidy.platform_token[..token.len()].copy_from_slice(token);
    if tidy.as_bytes() != evidence.as_bytes() {
        return malformed("the padding around the platform token is not zeros");
    }
    Ok(token)
}
