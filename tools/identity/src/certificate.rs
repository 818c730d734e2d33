//! The X.509 certificates that a vendor issues.
//!
//! They hold no date of issue and nothing random, so the same keys give the same bytes.

use anyhow::{Context, Result, ensure};
use ed25519_dalek::{Signature, SigningKey};
use redoubt_abi::boot::digest;
use x509_cert::{
    Certificate, TbsCertificate,
    builder::{self, Builder, CertificateBuilder, profile::BuilderProfile},
    der::{
        DateTime, DecodePem, Encode, EncodePem,
        asn1::{BitString, OctetString},
        oid::{
            ObjectIdentifier,
            db::rfc5912::{ID_EC_PUBLIC_KEY, SECP_256_R_1, SECP_384_R_1},
        },
        pem::LineEnding,
    },
    ext::{
        Extension,
        pkix::{
            AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, KeyUsages,
            SubjectAltName, SubjectKeyIdentifier, name::GeneralName,
        },
    },
    name::Name,
    serial_number::SerialNumber,
    spki::{AlgorithmIdentifierOwned, SubjectPublicKeyInfoOwned, SubjectPublicKeyInfoRef},
    time::{Time, Validity},
};

use crate::{Folder, VendorKey, tpm::Endorsement};

/// `tcg-kp-EKCertificate`, from the TCG's EK Credential Profile.
const EK_CERTIFICATE: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.23.133.8.1");
/// The arc of that profile's attributes for a TPM's manufacturer (1), model (2) and version (3).
const TPM_ATTRIBUTES: &str = "2.23.133.2";

/// The name that ties a machine's three certificates together.
pub(crate) type Serial = [u8; 16];

/// Whose key a certificate holds. A machine's keys are uncompressed SEC1 points.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    Vendor,
    Endorsement(Serial, &'a Endorsement),
    Attestation(Serial, &'a [u8]),
    Processor(Serial, &'a [u8]),
}

pub(crate) fn issue(vendor: &SigningKey, subject: Subject) -> Result<Certificate> {
    let vendor_key = SubjectPublicKeyInfoOwned::from_key(&vendor.verifying_key())?;
    let vendor_id = key_id(&vendor_key);
    let issuer: Name = format!("CN=Redoubt vendor {}", hex::encode(vendor_id)).parse()?;
    let (name, key, usage) = match subject {
        Subject::Vendor => {
            (issuer.clone(), vendor_key, KeyUsages::KeyCertSign | KeyUsages::DigitalSignature)
        }
        Subject::Endorsement(serial, tpm) => (
            machine_name("endorsement", serial)?,
            curve_point(SECP_256_R_1, &tpm.public_key)?,
            KeyUsages::KeyAgreement.into(),
        ),
        Subject::Attestation(serial, key) => (
            machine_name("attestation", serial)?,
            curve_point(SECP_384_R_1, key)?,
            KeyUsages::DigitalSignature.into(),
        ),
        Subject::Processor(serial, key) => (
            machine_name("processor", serial)?,
            curve_point(SECP_384_R_1, key)?,
            KeyUsages::KeyAgreement.into(),
        ),
    };

    let id = key_id(&key);
    let validity = Validity::new(DateTime::new(2000, 1, 1, 0, 0, 0)?.into(), Time::INFINITY);
    let names = Names { issuer, subject: name };
    let mut builder = CertificateBuilder::new(names, SerialNumber::new(&id)?, validity, key)?;
    let ca = matches!(subject, Subject::Vendor);
    builder.add_extension(&BasicConstraints { ca, path_len_constraint: None })?;
    builder.add_extension(&KeyUsage(usage))?;
    builder.add_extension(&SubjectKeyIdentifier(OctetString::new(id)?))?;
    let key_identifier = Some(OctetString::new(vendor_id)?);
    builder.add_extension(&AuthorityKeyIdentifier { key_identifier, ..Default::default() })?;
    if let Subject::Endorsement(_, Endorsement { manufacturer, version, .. }) = subject {
        let arc = TPM_ATTRIBUTES;
        let tpm = format!("{arc}.3=id:{version:08X},{arc}.2=swtpm,{arc}.1=id:{manufacturer:08X}");
        builder.add_extension(&SubjectAltName(vec![GeneralName::DirectoryName(tpm.parse()?)]))?;
        builder.add_extension((false, &ExtendedKeyUsage(vec![EK_CERTIFICATE])))?;
    }
    Ok(builder.build::<_, Signature>(vendor)?)
}

pub(crate) fn write(folder: &Folder, name: &str, certificate: &Certificate) -> Result<()> {
    folder.write(name, certificate.to_pem(LineEnding::LF)?.as_bytes())
}

/// The key in a certificate. Its signature is not checked.
pub(crate) fn public_key(pem: &[u8]) -> Option<Vec<u8>> {
    let certificate = Certificate::from_pem(pem).ok()?;
    let key = &certificate.tbs_certificate().subject_public_key_info().subject_public_key;
    Some(key.raw_bytes().to_vec())
}

/// The key that `vendor` has certified for this `role` in the machine with this `serial`.
pub(crate) fn check(pem: &str, vendor: &VendorKey, role: &str, serial: Serial) -> Result<Vec<u8>> {
    let certificate = Certificate::from_pem(pem).ok().context("it is damaged")?;
    let (signed, signature) = (certificate.tbs_certificate(), certificate.signature().raw_bytes());
    ensure!(vendor.has_signed(&signed.to_der()?, signature), "the vendor has not signed it");
    ensure!(
        *signed.subject() == machine_name(role, serial)?,
        "it is another machine's or another key's"
    );
    Ok(signed.subject_public_key_info().subject_public_key.raw_bytes().to_vec())
}

fn machine_name(role: &str, serial: Serial) -> Result<Name> {
    Ok(format!("CN=Redoubt {role} key,serialNumber={}", hex::encode(serial)).parse()?)
}

/// A short name for a public key.
pub(crate) fn fingerprint(key: &[u8]) -> Serial {
    *digest(key).first_chunk().expect("a digest has 32 bytes")
}

fn key_id(key: &SubjectPublicKeyInfoOwned) -> Serial {
    fingerprint(key.subject_public_key.raw_bytes())
}

fn curve_point(curve: ObjectIdentifier, point: &[u8]) -> Result<SubjectPublicKeyInfoOwned> {
    Ok(SubjectPublicKeyInfoOwned {
        algorithm: AlgorithmIdentifierOwned {
            oid: ID_EC_PUBLIC_KEY,
            parameters: Some(curve.into()),
        },
        subject_public_key: BitString::from_bytes(point)?,
    })
}

/// A profile that adds no extension of its own.
struct Names {
    issuer: Name,
    subject: Name,
}

impl BuilderProfile for Names {
    fn get_issuer(&self, _: &Name) -> Name {
        self.issuer.clone()
    }

    fn get_subject(&self) -> Name {
        self.subject.clone()
    }

    fn build_extensions(
        &self,
        _: SubjectPublicKeyInfoRef,
        _: SubjectPublicKeyInfoRef,
        _: &TbsCertificate,
    ) -> builder::Result<Vec<Extension>> {
        Ok(Vec::new())
    }
}
