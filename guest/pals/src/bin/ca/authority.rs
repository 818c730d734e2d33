//! The CA's key, and the certificates that it makes.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::ops::Range;
use core::time::Duration;

use p256::ecdsa::{DerSignature, SigningKey};
use redoubt_pal::{Context, Pal, Result, ensure};
use sha2::{Digest, Sha256};
use x509_cert::TbsCertificate;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::builder::profile::BuilderProfile;
use x509_cert::builder::{self, Builder, CertificateBuilder};
use x509_cert::der::asn1::{Ia5String, OctetString};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::oid::db::rfc5280::{ID_KP_CLIENT_AUTH, ID_KP_SERVER_AUTH};
use x509_cert::der::pem::LineEnding;
use x509_cert::der::{self, Any, DateTime, Decode, Encode, EncodePem, Tag};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::constraints::name::GeneralSubtree;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, KeyUsages,
    NameConstraints, SubjectAltName, SubjectKeyIdentifier,
};
use x509_cert::name::{Name, RdnSequence};
use x509_cert::serial_number::SerialNumber;
use x509_cert::spki::{SubjectPublicKeyInfoOwned, SubjectPublicKeyInfoRef};
use x509_cert::time::Validity;

use crate::policy::{Policy, ROOT_DAYS};
use crate::request::Request;

const DAY: u64 = 24 * 60 * 60;
/// A certificate starts this much earlier, for clocks that are behind.
const CLOCK_SLACK: u64 = 10 * 60;
/// RFC 5280's limit. A longer name is only among the alternative names.
const MAX_COMMON_NAME: usize = 64;

/// The sealed state.
pub struct Authority {
    key: SigningKey,
    /// When the root starts, in seconds since 1970.
    start: u64,
    policy: Policy,
}

impl Authority {
    pub fn create(pal: &Pal, policy: Policy) -> Self {
        loop {
            if let Ok(key) = SigningKey::from_slice(&pal.random::<32>()) {
                return Self { key, start: pal.host_time().saturating_sub(CLOCK_SLACK), policy };
            }
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        [&self.key.to_bytes()[..], &self.start.to_le_bytes(), self.policy.text().as_bytes()]
            .concat()
    }

    pub fn decode(state: &[u8]) -> Result<Self> {
        let decode = || {
            let (key, rest) = state.split_first_chunk::<32>()?;
            let (start, policy) = rest.split_first_chunk()?;
            let policy = Policy::parse(&Vec::from_iter(str::from_utf8(policy).ok()?.split(' ')));
            let (key, start) = (SigningKey::from_slice(key).ok()?, u64::from_le_bytes(*start));
            Some(Self { key, start, policy: policy.ok()? })
        };
        decode().context("the state is no CA's")
    }

    /// The root certificate in PEM. It names the policy's domains, and is the same each time.
    pub fn root(&self) -> Result<String> {
        let key = self.public_key()?;
        let mut root = self.begin(self.name()?, key_id(&key), self.life(), key)?;
        root.add_extension(&BasicConstraints { ca: true, path_len_constraint: Some(0) })?;
        root.add_extension(&KeyUsage(KeyUsages::KeyCertSign.into()))?;
        let domains = dns_names(&self.policy.domains)?.into_iter();
        let subtrees = domains.map(|base| GeneralSubtree { base, minimum: 0, maximum: None });
        let permitted_subtrees = Some(subtrees.collect());
        root.add_extension(&NameConstraints { permitted_subtrees, excluded_subtrees: None })?;
        self.finish(root)
    }

    /// A certificate for TLS in PEM, if the policy allows it.
    pub fn sign(&self, pal: &Pal, request: Request) -> Result<String> {
        request.names.iter().try_for_each(|name| self.policy.check(name))?;
        let (now, life) = (pal.host_time(), self.life());
        ensure!(life.contains(&now), "by the host's clock, the root is not valid");
        let start = now.saturating_sub(CLOCK_SLACK).max(life.start);
        let end = life.end.min(start + self.policy.days * DAY);
        let subject = match &request.names[0] {
            name if name.len() <= MAX_COMMON_NAME => common_name(name)?,
            _ => Name::default(),
        };
        let mut leaf = self.begin(subject, pal.random(), start..end, request.key)?;
        leaf.add_extension(&BasicConstraints { ca: false, path_len_constraint: None })?;
        leaf.add_extension(&KeyUsage(KeyUsages::DigitalSignature.into()))?;
        leaf.add_extension((false, &ExtendedKeyUsage(vec![ID_KP_SERVER_AUTH, ID_KP_CLIENT_AUTH])))?;
        leaf.add_extension(&SubjectAltName(dns_names(&request.names)?))?;
        self.finish(leaf)
    }

    fn life(&self) -> Range<u64> {
        self.start..self.start.saturating_add(ROOT_DAYS * DAY)
    }

    fn public_key(&self) -> Result<SubjectPublicKeyInfoOwned> {
        Ok(SubjectPublicKeyInfoOwned::from_key(self.key.verifying_key())?)
    }

    fn name(&self) -> Result<Name> {
        Ok(common_name(&format!("Redoubt PAL CA {}", hex::encode(key_id(&self.public_key()?))))?)
    }

    fn begin(
        &self,
        subject: Name,
        serial: [u8; 16],
        life: Range<u64>,
        key: SubjectPublicKeyInfoOwned,
    ) -> Result<CertificateBuilder<Names>> {
        let time = |seconds| DateTime::from_unix_duration(Duration::from_secs(seconds));
        let validity = Validity::new(time(life.start)?.into(), time(life.end)?.into());
        let (names, id) = (Names { issuer: self.name()?, subject }, key_id(&key));
        let mut builder =
            CertificateBuilder::new(names, SerialNumber::new(&serial)?, validity, key)?;
        builder.add_extension(&SubjectKeyIdentifier(OctetString::new(id)?))?;
        let key_identifier = Some(OctetString::new(key_id(&self.public_key()?))?);
        builder.add_extension(&AuthorityKeyIdentifier { key_identifier, ..Default::default() })?;
        Ok(builder)
    }

    fn finish(&self, builder: CertificateBuilder<Names>) -> Result<String> {
        Ok(builder.build::<_, DerSignature>(&self.key)?.to_pem(LineEnding::LF)?)
    }
}

/// Parsing a name would link in a table of all known identifiers, of over 100 KiB.
fn common_name(text: &str) -> der::Result<Name> {
    let value = Any::new(Tag::Utf8String, text.as_bytes())?;
    let part = vec![AttributeTypeAndValue { oid: COMMON_NAME, value }].try_into()?;
    Name::from_der(&RdnSequence::from(vec![part]).to_der()?)
}

fn dns_names(names: &[String]) -> der::Result<Vec<GeneralName>> {
    names.iter().map(|name| Ia5String::new(name).map(GeneralName::DnsName)).collect()
}

fn key_id(key: &SubjectPublicKeyInfoOwned) -> [u8; 16] {
    let digest = Sha256::digest(key.subject_public_key.raw_bytes());
    core::array::from_fn(|index| digest[index])
}

/// A profile that leaves the extensions to [`Authority`].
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
