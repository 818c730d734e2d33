//! Machines with transfer keys, and an honest host's part in moving a realm.

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use curve25519_dalek::MontgomeryPoint;
use ed25519_dalek::{Signer, SigningKey};
use redoubt_abi::call::Status;
use redoubt_abi::movable::transfer::{ExportParams, Header, ImportParams, Label, Purpose, Signed};
use redoubt_abi::movable::transfer::{TransferKey, certificate_message, permit_message};
use redoubt_abi::movable::{Name, Tag, name, nonce};
use redoubt_abi::rmi::Client as _;
use redoubt_abi::ultra::host::Client as _;
use redoubt_abi::ultra::{personalization, realm::CONSENT};
use redoubt_abi::{Ipa, Pa};
use redoubt_hal::granule::Bytes;
use sha2::{Digest, Sha256};
use zerocopy::{FromZeros, IntoBytes, transmute};

use crate::guest::Guest;
use crate::harness::{Host, PAGE, UNPROTECTED};

pub const SECRET: Bytes = [0x5e; _];

pub const VENDOR: u8 = 1;
pub const OTHER_VENDOR: u8 = 2;
pub const OWNER: u8 = 3;
pub const STRANGER: u8 = 4;

pub fn key(who: u8) -> SigningKey {
    SigningKey::from_bytes(&[who; 32])
}

pub fn signed(who: u8, message: &[u8]) -> Signed {
    let key = key(who);
    Signed { signer: key.verifying_key().to_bytes(), signature: key.sign(message).to_bytes() }
}

/// The personalization value of this owner's realms.
pub fn rpv(who: u8) -> [u8; 64] {
    personalization(key(who).verifying_key().as_bytes())
}

/// A guest's own name for 0, and else that of another run of the same image.
pub fn name_of(guest: &Guest, run: u8) -> Name {
    name(&guest.measurement(0).as_bytes()[..32], &rpv(OWNER), &[run; 32])
}

pub struct Site {
    pub host: Host,
    pub key: TransferKey,
    pub certificate: Signed,
}

impl Site {
    pub fn new(secret: u8, vendor: u8) -> Self {
        let (host, digest) = (Host::new(), Sha256::digest(key(vendor).verifying_key()));
        host.machine.transfer.set([[secret; 32], digest.into()]).unwrap();
        let key = MontgomeryPoint::mul_base_clamped([secret; 32]).0;
        Self { host, key, certificate: signed(vendor, &certificate_message(&key)) }
    }

    /// A running one of [`OWNER`]'s that consents, with [`SECRET`] in its first page.
    pub fn guest(&self) -> Guest<'_> {
        let guest = Guest::running_with(&self.host, |params| params.rpv = rpv(OWNER));
        guest.store(Ipa(0), &SECRET);
        guest.call(CONSENT, &[]).unwrap();
        guest
    }

    /// What lets `guest` come here from its `home`.
    pub fn invitation(&self, guest: &Guest, home: &Self) -> ExportParams {
        let ticket = self.host.ticket_issue().ok().unwrap();
        ExportParams {
            purpose: Purpose::Migrate as u64,
            ticket,
            destination: self.key,
            certificate: self.certificate,
            permit: signed(
                OWNER,
                &permit_message(&name_of(guest, 0), [&home.key, &self.key], ticket),
            ),
        }
    }

    /// Starts an import, with the owner's permit for whatever the header says.
    pub fn receive(&self, header: &Header, certificate: Signed) -> Result<Guest<'_>, Status> {
        let machines = [&header.source, &header.destination];
        let permit = signed(OWNER, &permit_message(&header.realm(), machines, header.ticket));
        let (header, vessel) = (header.clone(), Guest::new(&self.host, |_| {}));
        let params = self.host.holding(&ImportParams { header, certificate, permit });
        self.host.import_begin(vessel.rd, params).ok().map(|()| vessel)
    }
}

#[derive(Clone)]
pub struct Record {
    pub label: Label,
    pub page: Bytes,
    pub tag: Tag,
}

impl Record {
    /// Gives it to `vessel`, or to the REC that `vessel` names. A page replaces its older copy.
    pub fn import(&self, vessel: &Guest) -> Status {
        let (&Guest { host, rd, rec }, tag) = (vessel, self.tag);
        let src = host.holding(&self.page);
        match self.label {
            Label::Page(ipa) => {
                vessel.add_tables(Ipa(ipa));
                let _ = host.data_destroy(rd, Ipa(ipa));
                host.import_page(rd, host.delegated(), Ipa(ipa), src, tag).status
            }
            Label::Rec(_) => host.import_rec(rd, rec, src, tag).status,
            Label::Map(_) => host.import_map(rd, src, tag).status,
            Label::Header | Label::Closing => host.import_commit(rd, src, tag).status,
        }
    }
}

pub struct Export<'a> {
    pub guest: Guest<'a>,
    pub header: Header,
    pub records: Vec<Record>,
    parts: u64,
    mapped: Ipa,
}

impl<'a> Export<'a> {
    pub fn begin(guest: &Guest<'a>, params: &ExportParams) -> Result<Self, Status> {
        let (host, dst) = (guest.host, guest.host.holding(&0_u8));
        host.export_begin(guest.rd, host.holding(params), dst).ok()?;
        Ok(Self {
            guest: *guest,
            header: host.read(dst),
            records: vec![],
            parts: 0,
            mapped: Ipa(0),
        })
    }

    pub fn suspend(guest: &Guest<'a>) -> Self {
        let (purpose, ticket) = (Purpose::Suspend as u64, guest.host.ticket_issue().ok().unwrap());
        Self::begin(guest, &ExportParams { purpose, ticket, ..ExportParams::new_zeroed() }).unwrap()
    }

    fn fetch(&mut self, label: Label, call: impl FnOnce(Pa) -> Tag) {
        let dst = self.guest.host.holding(&0_u8);
        let tag = call(dst);
        self.records.push(Record { label, page: self.guest.host.read(dst), tag });
    }

    /// Exports the pages that are new or have changed, and returns their numbers.
    pub fn pass(&mut self) -> Vec<u64> {
        let (Guest { host, rd, .. }, mut ipa, mut pages) = (self.guest, Ipa(0), vec![]);
        while ipa < UNPROTECTED {
            let (next, found) = host.export_find(rd, ipa).ok().unwrap();
            assert!(next + found * PAGE > ipa);
            if found != 0 {
                self.fetch(Label::Page(next.0), |dst| {
                    host.export_page(rd, next, dst).ok().unwrap()
                });
                pages.push(next.0 / PAGE);
            }
            ipa = next + found * PAGE;
        }
        pages
    }

    /// Exports the next part of `rec`.
    pub fn rec(&mut self, rec: Pa) {
        let Guest { host, rd, .. } = self.guest;
        self.fetch(Label::Rec(self.parts), |dst| host.export_rec(rd, rec, dst).ok().unwrap());
        self.parts += 1;
    }

    /// Exports the rest of the map.
    pub fn map(&mut self) {
        let Guest { host, rd, .. } = self.guest;
        while self.mapped < UNPROTECTED {
            let mut top = self.mapped;
            self.fetch(Label::Map(top.0), |dst| {
                let tag;
                (tag, _, top) = host.export_map(rd, dst).ok().unwrap();
                tag
            });
            assert!(top > self.mapped);
            self.mapped = top;
        }
    }

    pub fn finish(&mut self) {
        let Guest { host, rd, .. } = self.guest;
        self.fetch(Label::Closing, |dst| host.export_finish(rd, dst).ok().unwrap());
    }

    /// All steps, for a realm with one REC and no SVE.
    pub fn whole(mut self) -> Self {
        self.pass();
        self.rec(self.guest.rec);
        self.map();
        self.finish();
        self
    }

    pub fn import_all(&self, vessel: &Guest) {
        for record in &self.records {
            assert_eq!(record.import(vessel), Status::SUCCESS, "{:?}", record.label);
        }
    }
}

/// The key of a stream, in the hands of a reader or a forger.
pub struct Cipher(Aes256Gcm);

impl Cipher {
    pub fn new(key: &[u8; 32]) -> Self {
        Self(Aes256Gcm::new(key.into()))
    }

    /// For whoever has this X25519 `secret`.
    pub fn of_reader(header: &Header, secret: [u8; 32]) -> Self {
        let agree = |with| MontgomeryPoint(with).mul_clamped(secret).0;
        Self::new(&header.key(&agree(header.ephemeral), &agree(header.source)))
    }

    pub fn tag(&self, number: usize, label: Label, text: &mut [u8]) -> Tag {
        let nonce = nonce(number as u64).into();
        let tag = self.0.encrypt_inout_detached(&nonce, &label.encode(), text.into());
        transmute!(<[u8; 16]>::from(tag.unwrap()))
    }

    /// The record that follows `index` others.
    pub fn seal(&self, index: usize, label: Label, mut page: Bytes) -> Record {
        let tag = self.tag(index + 1, label, &mut page);
        Record { label, page, tag }
    }

    pub fn open(&self, records: &[Record], index: usize) -> Option<Bytes> {
        let Record { label, mut page, tag } = records[index];
        let (nonce, tag): (_, [u8; 16]) = (nonce(index as u64 + 1).into(), transmute!(tag));
        let text = (&mut page[..]).into();
        self.0
            .decrypt_inout_detached(&nonce, &label.encode(), text, &tag.into())
            .ok()
            .map(|()| page)
    }
}
