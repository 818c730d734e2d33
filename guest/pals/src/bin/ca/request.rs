//! A certificate request (PKCS #10). Only its key and its names count.

use alloc::string::String;
use alloc::vec::Vec;

use p256::ecdsa::signature::hazmat::PrehashVerifier;
use redoubt_pal::{Context, Result, bail, ensure};
use rsa::traits::PublicKeyParts;
use sha2::{Digest, Sha256, Sha384, Sha512};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc5912 as oid;
use x509_cert::der::referenced::OwnedToRef;
use x509_cert::der::{Decode, DecodePem, Encode};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, SubjectAltName};
use x509_cert::request::{CertReq, CertReqInfo, ExtensionReq};
use x509_cert::spki::{SubjectPublicKeyInfoOwned, SubjectPublicKeyInfoRef};

use crate::policy::host_name;

const MAX_SIZE: usize = 16 << 10;
const MAX_NAMES: usize = 100;
const MIN_RSA_BITS: u32 = 2048;
/// The tag that a request in DER starts with.
const SEQUENCE: u8 = 0x30;

/// One that the holder of its key has signed.
pub struct Request {
    pub key: SubjectPublicKeyInfoOwned,
    /// At least one host's name, with the common name first.
    pub names: Vec<String>,
}

impl Request {
    pub fn verify(file: &[u8]) -> Result<Self> {
        ensure!(file.len() <= MAX_SIZE, "the request is over {MAX_SIZE} bytes");
        let request = match file {
            [SEQUENCE, ..] => CertReq::from_der(file),
            _ => CertReq::from_pem(file.trim_ascii()),
        };
        let request = request.ok().context("--input is no certificate request in PEM or DER")?;
        ensure!(is_signed(&request)?, "the request's key did not sign it");
        Ok(Self { names: names(&request.info)?, key: request.info.public_key })
    }
}

fn names(info: &CertReqInfo) -> Result<Vec<String>> {
    let common_name = info.subject.common_name().ok().context("the common name is malformed")?;
    let mut names = Vec::from_iter(common_name.map(|name| host_name(&name.value())).transpose()?);
    let wishes = info.attributes.iter().filter(|attribute| attribute.oid == ExtensionReq::OID);
    for wish in wishes.flat_map(|attribute| attribute.values.iter()) {
        let extensions: Vec<Extension> = wish.decode_as().ok().context(MALFORMED)?;
        for Extension { extn_id, extn_value, .. } in extensions {
            if extn_id == BasicConstraints::OID {
                let wish = BasicConstraints::from_der(extn_value.as_bytes());
                ensure!(!wish.ok().context(MALFORMED)?.ca, "the policy allows no other CA");
            } else if extn_id == SubjectAltName::OID {
                for name in
                    SubjectAltName::from_der(extn_value.as_bytes()).ok().context(MALFORMED)?.0
                {
                    let GeneralName::DnsName(name) = name else {
                        bail!("the policy allows only DNS names")
                    };
                    let name = host_name(name.as_str())?;
                    if !names.contains(&name) {
                        names.push(name);
                    }
                    ensure!(names.len() <= MAX_NAMES, "the request has over {MAX_NAMES} names");
                }
            }
        }
    }
    ensure!(!names.is_empty(), "the request names no host");
    Ok(names)
}

const MALFORMED: &str = "an extension of the request is malformed";
const BAD_KEY: &str = "the policy allows only keys of P-256, P-384, or RSA with 2048 to 8192 bits";

fn is_signed(request: &CertReq) -> Result<bool> {
    let signed = request.info.to_der().ok().context("the request is malformed")?;
    let (key, signature) = (request.info.public_key.owned_to_ref(), request.signature.raw_bytes());
    Ok(match request.algorithm.oid {
        oid::ECDSA_WITH_SHA_256 => ecdsa_signed(key, &Sha256::digest(signed), signature)?,
        oid::ECDSA_WITH_SHA_384 => ecdsa_signed(key, &Sha384::digest(signed), signature)?,
        oid::ECDSA_WITH_SHA_512 => ecdsa_signed(key, &Sha512::digest(signed), signature)?,
        oid::SHA_256_WITH_RSA_ENCRYPTION => rsa_signed::<Sha256>(key, &signed, signature)?,
        oid::SHA_384_WITH_RSA_ENCRYPTION => rsa_signed::<Sha384>(key, &signed, signature)?,
        oid::SHA_512_WITH_RSA_ENCRYPTION => rsa_signed::<Sha512>(key, &signed, signature)?,
        _ => bail!("the policy allows only ECDSA and RSA PKCS #1 v1.5, with SHA-256, 384 or 512"),
    })
}

fn ecdsa_signed(key: SubjectPublicKeyInfoRef, digest: &[u8], signature: &[u8]) -> Result<bool> {
    if let Ok(key) = p256::ecdsa::VerifyingKey::try_from(key.clone()) {
        let signature = p256::ecdsa::Signature::from_der(signature);
        return Ok(signature.and_then(|it| key.verify_prehash(digest, &it)).is_ok());
    }
    let key = p384::ecdsa::VerifyingKey::try_from(key).ok().context(BAD_KEY)?;
    let signature = p384::ecdsa::Signature::from_der(signature);
    Ok(signature.and_then(|it| key.verify_prehash(digest, &it)).is_ok())
}

fn rsa_signed<D: Digest + AssociatedOid>(
    key: SubjectPublicKeyInfoRef,
    signed: &[u8],
    signature: &[u8],
) -> Result<bool> {
    let key = rsa::PublicKey::try_from(key).ok().filter(|key| key.n().bit_width() >= MIN_RSA_BITS);
    Ok(key.context(BAD_KEY)?.pkcs1v15_verify::<D>(signed, signature).is_ok())
}
