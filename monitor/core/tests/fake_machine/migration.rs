//! Whom a realm can be exported to. The ABI tests on QEMU have the records themselves.

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use curve25519_dalek::MontgomeryPoint;
use ed25519_dalek::{Signer, SigningKey};
use redoubt_abi::call::Status;
use redoubt_abi::measurement::Measurement;
use redoubt_abi::movable::transfer::{Closing, TransferKey, certificate_message, permit_message};
use redoubt_abi::movable::transfer::{ExportParams, Header, ImportParams, Label, Purpose, Signed};
use redoubt_abi::movable::{
    ERROR_NOT_AUTHENTIC, ERROR_OTHER_MACHINE, ERROR_OTHER_VENDOR, Name, Tag, name, nonce,
};
use redoubt_abi::rmi::{Client as _, DataFlags, ERROR_INPUT, ERROR_REALM, RecRun};
use redoubt_abi::ultra::host::Client as _;
use redoubt_abi::ultra::{ERROR_NOT_APPROVED, personalization, realm};
use redoubt_abi::{Ipa, Pa, rsi};
use redoubt_hal::granule::Bytes;
use redoubt_hal::vcpu::Trap;
use sha2::{Digest, Sha256};
use zerocopy::{FromBytes, FromZeros, IntoBytes, transmute};

use crate::harness::{Host, PAGE, UNPROTECTED, realm_params, rec_params, smc};

const SECRET: Bytes = [0x5e; 4096];

fn key(seed: u8) -> SigningKey {
    SigningKey::from_bytes(&[seed; 32])
}

fn signed(key: &SigningKey, message: &[u8]) -> Signed {
    Signed { signer: key.verifying_key().to_bytes(), signature: key.sign(message).to_bytes() }
}

const VENDOR: u8 = 1;
const OTHER_VENDOR: u8 = 2;
const OWNER: u8 = 3;
const STRANGER: u8 = 4;

struct Site {
    host: Host,
    key: TransferKey,
    certificate: Signed,
}

/// A realm with [`SECRET`] in its first page.
struct Guest {
    rd: Pa,
    rec: Pa,
    rim: Measurement,
    home: TransferKey,
}

impl Guest {
    /// Its own name for 0, and else that of another run of the same image.
    fn name(&self, run: u8) -> Name {
        let owner = personalization(&key(OWNER).verifying_key().to_bytes());
        name(&self.rim.as_bytes()[..32], &owner, &[run; 32])
    }
}

impl Site {
    fn new(secret: u8, vendor: u8) -> Self {
        let (host, vendor) = (Host::new(), key(vendor));
        host.machine
            .transfer
            .set([[secret; 32], Sha256::digest(vendor.verifying_key()).into()])
            .unwrap();
        let key = MontgomeryPoint::mul_base_clamped([secret; 32]).0;
        Self { host, key, certificate: signed(&vendor, &certificate_message(&key)) }
    }

    /// A new realm that has only a REC.
    fn vessel(&self, owner: u8) -> (Pa, Pa) {
        let host = &self.host;
        let (rd, rec, root) = (host.delegated(), host.delegated(), host.delegated());
        let mut params = realm_params(root, (root.0 >> 12) as u16);
        params.rpv = personalization(&key(owner).verifying_key().to_bytes());
        host.realm_create(rd, host.holding(&params)).ok().unwrap();
        let params = rec_params(0, [(); 2].map(|()| host.delegated()));
        host.rec_create(rd, rec, host.holding(&params)).ok().unwrap();
        (rd, rec)
    }

    fn add_tables(&self, rd: Pa) {
        for level in [2, 3] {
            self.host.rtt_create(rd, self.host.delegated(), Ipa(0), level).ok().unwrap();
        }
    }

    fn guest(&self) -> Guest {
        let (host, (rd, rec)) = (&self.host, self.vessel(OWNER));
        self.add_tables(rd);
        host.data_create(rd, host.delegated(), Ipa(0), host.holding(&SECRET), DataFlags::empty())
            .ok()
            .unwrap();
        host.realm_activate(rd).ok().unwrap();
        host.script(|realm| smc(realm, realm::CONSENT, &[]));
        Guest { rd, rec, rim: self.rim(rec), home: self.key }
    }

    fn rim(&self, rec: Pa) -> Measurement {
        let (sender, receiver) = std::sync::mpsc::channel();
        self.host.script(|realm| smc(realm, rsi::MEASUREMENT_READ, &[0]));
        self.host.script(move |realm| {
            sender.send(Measurement(realm.context.x[1..9].try_into().unwrap())).unwrap();
            Trap::Irq
        });
        self.host.enter(rec, |_| {});
        receiver.recv().unwrap()
    }

    /// Has the monitor write a page.
    fn fetch<R>(&self, call: impl FnOnce(Pa) -> Result<R, Status>) -> Result<(Bytes, R), Status> {
        let dst = self.host.holding(&0_u8);
        let results = call(dst)?;
        Ok((self.host.machine.host_access(dst, |bytes| *bytes).unwrap(), results))
    }

    fn begin(&self, guest: &Guest, params: &ExportParams) -> Result<Header, Status> {
        let (page, ()) = self
            .fetch(|dst| self.host.export_begin(guest.rd, self.host.holding(params), dst).ok())?;
        Ok(Header::read_from_prefix(&page).unwrap().0)
    }

    /// The page, the REC, the map, and the last record.
    fn records(&self, &Guest { rd, rec, .. }: &Guest) -> Vec<(Bytes, Tag)> {
        let host = &self.host;
        let mut ipa = Ipa(0);
        while ipa < UNPROTECTED {
            let (next, found) = host.export_find(rd, ipa).ok().unwrap();
            ipa = next + found * PAGE;
        }
        let mut records = vec![
            self.fetch(|dst| host.export_page(rd, Ipa(0), dst).ok()).unwrap(),
            self.fetch(|dst| host.export_rec(rd, rec, dst).ok()).unwrap(),
        ];
        let mut mapped = Ipa(0);
        while mapped < UNPROTECTED {
            let (page, (tag, _, top)) = self.fetch(|dst| host.export_map(rd, dst).ok()).unwrap();
            records.push((page, tag));
            mapped = top;
        }
        records.push(self.fetch(|dst| host.export_finish(rd, dst).ok()).unwrap());
        records
    }

    /// Starts an import, with the owner's permit for whatever the header says.
    fn receive(&self, header: &Header, certificate: Signed) -> Result<(Pa, Pa), Status> {
        let message =
            permit_message(&header.realm(), [&header.source, &header.destination], header.ticket);
        self.receive_with(header, certificate, signed(&key(OWNER), &message))
    }

    fn receive_with(
        &self,
        header: &Header,
        certificate: Signed,
        permit: Signed,
    ) -> Result<(Pa, Pa), Status> {
        let (rd, rec) = self.vessel(STRANGER);
        let params =
            self.host.holding(&ImportParams { header: header.clone(), certificate, permit });
        self.host.import_begin(rd, params).ok().map(|()| (rd, rec))
    }

    /// What lets `guest` come here.
    fn invitation(&self, guest: &Guest) -> ExportParams {
        let ticket = self.host.ticket_issue().ok().unwrap();
        ExportParams {
            purpose: Purpose::Migrate as u64,
            ticket,
            destination: self.key,
            certificate: self.certificate,
            permit: signed(
                &key(OWNER),
                &permit_message(&guest.name(0), [&guest.home, &self.key], ticket),
            ),
        }
    }
}

#[test]
fn a_realm_migrates_to_the_machine_that_its_owner_permits_and_to_no_other() {
    let [from, to, third] = [10, 20, 30].map(|secret| Site::new(secret, VENDOR));
    let guest = from.guest();
    let params = to.invitation(&guest);
    assert_eq!(third.invitation(&guest).ticket, params.ticket);
    let header = from.begin(&guest, &params).unwrap();
    let records = from.records(&guest);
    assert_eq!(third.receive(&header, from.certificate), Err(ERROR_OTHER_MACHINE));
    let readdressed = Header { destination: third.key, ..header.clone() };
    assert_eq!(third.receive(&readdressed, from.certificate), Err(ERROR_NOT_AUTHENTIC));

    let (host, (rd, rec)) = (&to.host, to.receive(&header, from.certificate).unwrap());
    to.add_tables(rd);
    for (index, (page, tag)) in records.iter().enumerate() {
        let (src, tag) = (host.holding(page), *tag);
        let status = match index {
            0 => host.import_page(rd, host.delegated(), Ipa(0), src, tag).status,
            1 => host.import_rec(rd, rec, src, tag).status,
            _ if index + 1 < records.len() => host.import_map(rd, src, tag).status,
            _ => host.import_commit(rd, src, tag).status,
        };
        assert_eq!(status, Status::SUCCESS);
    }
    assert_eq!(to.rim(rec), guest.rim);
    let run = from.host.holding(&RecRun::new_zeroed());
    assert_eq!(from.host.rec_enter(guest.rec, run).status, ERROR_REALM);
}

#[test]
fn the_source_wants_its_own_vendors_word_and_the_owners_for_this_very_move() {
    let [from, to, third] = [10, 20, 30].map(|secret| Site::new(secret, VENDOR));
    let (guest, foreign) = (from.guest(), Site::new(40, OTHER_VENDOR));
    let good = to.invitation(&guest);
    let permit = |signer, name, site: &Site, ticket| ExportParams {
        permit: signed(&key(signer), &permit_message(&name, [&from.key, &site.key], ticket)),
        ..good.clone()
    };
    for (params, expected) in [
        (foreign.invitation(&guest), ERROR_OTHER_VENDOR),
        (ExportParams { certificate: third.certificate, ..good.clone() }, ERROR_OTHER_VENDOR),
        (permit(STRANGER, guest.name(0), &to, good.ticket), ERROR_NOT_APPROVED),
        (permit(OWNER, guest.name(1), &to, good.ticket), ERROR_NOT_APPROVED),
        (permit(OWNER, guest.name(0), &third, good.ticket), ERROR_NOT_APPROVED),
        (permit(OWNER, guest.name(0), &to, good.ticket + 1), ERROR_NOT_APPROVED),
    ] {
        assert_eq!(from.begin(&guest, &params).err(), Some(expected));
    }
    assert!(from.begin(&guest, &good).is_ok());
}

/// Otherwise whoever has a key could make up a realm with any measurement.
#[test]
fn the_destination_takes_a_stream_only_from_its_own_vendors_machines() {
    let (to, honest) = (Site::new(20, VENDOR), Site::new(10, VENDOR));
    let guest = honest.guest();
    let invitation = to.invitation(&guest);
    let genuine = honest.begin(&guest, &invitation).unwrap();
    let forge = |secret, purpose: Purpose, source| {
        let ephemeral = MontgomeryPoint::mul_base_clamped([9; 32]).0;
        let mut header = Header { purpose: purpose as u64, source, ephemeral, ..genuine.clone() };
        let agree = |secret| MontgomeryPoint(to.key).mul_clamped([secret; 32]).0;
        let cipher = Aes256Gcm::new(&(*header.key(&agree(9), &agree(secret))).into());
        let tag = cipher.encrypt_inout_detached(
            &nonce(0).into(),
            &Label::Header.encode(),
            (&mut [][..]).into(),
        );
        header.tag = transmute!(<[u8; 16]>::from(tag.unwrap()));
        header
    };
    let foreign = Site::new(40, OTHER_VENDOR);
    for (header, certificate, expected) in [
        (forge(40, Purpose::Migrate, foreign.key), foreign.certificate, ERROR_OTHER_VENDOR),
        (forge(40, Purpose::Migrate, foreign.key), honest.certificate, ERROR_OTHER_VENDOR),
        (forge(40, Purpose::Migrate, honest.key), honest.certificate, ERROR_NOT_AUTHENTIC),
        (forge(40, Purpose::Suspend, foreign.key), honest.certificate, ERROR_NOT_AUTHENTIC),
        (forge(40, Purpose::Suspend, to.key), honest.certificate, ERROR_NOT_AUTHENTIC),
        (forge(10, Purpose::Dump, honest.key), honest.certificate, ERROR_NOT_AUTHENTIC),
    ] {
        assert_eq!(to.receive(&header, certificate), Err(expected));
    }

    // Nor can a machine of that vendor which has been broken into, unless the owner named it.
    let broken = Site::new(30, VENDOR);
    let made_up = forge(30, Purpose::Migrate, broken.key);
    let refusal = to.receive_with(&made_up, broken.certificate, invitation.permit);
    assert_eq!(refusal, Err(ERROR_NOT_APPROVED));
    assert!(to.receive(&made_up, broken.certificate).is_ok());
}

#[test]
fn only_the_owner_reads_a_dump_and_the_realm_runs_on() {
    let site = Site::new(10, VENDOR);
    let guest = site.guest();
    let dump_for = |who| ExportParams {
        purpose: Purpose::Dump as u64,
        permit: signed(&key(who), &[]),
        ..ExportParams::new_zeroed()
    };
    assert_eq!(site.begin(&guest, &dump_for(STRANGER)).err(), Some(ERROR_NOT_APPROVED));
    let header = site.begin(&guest, &dump_for(OWNER)).unwrap();
    let records = site.records(&guest);
    assert_eq!(site.rim(guest.rec), guest.rim);

    let first_page = |who| {
        let agree = |with| MontgomeryPoint(with).mul_clamped(key(who).to_scalar_bytes()).0;
        let cipher =
            Aes256Gcm::new(&(*header.key(&agree(header.ephemeral), &agree(header.source))).into());
        let (mut page, tag) = records[0];
        let (label, tag): (_, [u8; 16]) = (Label::Page(0).encode(), transmute!(tag));
        let opened = cipher.decrypt_inout_detached(
            &nonce(1).into(),
            &label,
            (&mut page[..]).into(),
            &tag.into(),
        );
        opened.ok().map(|()| page)
    };
    assert_eq!((first_page(OWNER), first_page(STRANGER)), (Some(SECRET), None));
    assert_eq!(site.receive(&header, site.certificate), Err(ERROR_OTHER_MACHINE));
}

#[test]
fn not_even_the_sources_key_brings_a_rec_that_runs_at_el2() {
    const PSTATE: usize = 32 * 8;
    let [from, to] = [10, 20].map(|secret| Site::new(secret, VENDOR));
    let guest = from.guest();
    let header = from.begin(&guest, &to.invitation(&guest)).unwrap();
    let (rd, rec) = to.receive(&header, from.certificate).unwrap();
    let agree = |with| MontgomeryPoint(with).mul_clamped([20; 32]).0;
    let cipher =
        Aes256Gcm::new(&(*header.key(&agree(header.ephemeral), &agree(header.source))).into());
    for (mode, expected) in
        [(0b01001, ERROR_INPUT), (0b10000, ERROR_INPUT), (0b00101, Status::SUCCESS)]
    {
        let mut record = [0; 4096];
        record[PSTATE] = mode;
        let tag = cipher.encrypt_inout_detached(
            &nonce(1).into(),
            &Label::Rec(0).encode(),
            (&mut record[..]).into(),
        );
        let tag = transmute!(<[u8; 16]>::from(tag.unwrap()));
        assert_eq!(to.host.import_rec(rd, rec, to.host.holding(&record), tag).status, expected);
    }
}

#[test]
fn the_key_of_a_realms_disks_migrates_but_is_in_no_dump() {
    let [from, to] = [10, 20].map(|secret| Site::new(secret, VENDOR));
    let guest = from.guest();
    // The monitor makes that key before it looks at the address.
    from.host.script(|realm| smc(realm, realm::DISK_KEY_CREATE, &[UNPROTECTED.0]));
    from.host.enter(guest.rec, |_| {});
    let handle_key = |params, reader: [u8; 32]| {
        let (header, records) = (from.begin(&guest, &params).unwrap(), from.records(&guest));
        let agree = |with| MontgomeryPoint(with).mul_clamped(reader).0;
        let key = header.key(&agree(header.ephemeral), &agree(header.source));
        let (mut page, tag) = *records.last().unwrap();
        let (nonce, tag): (_, [u8; 16]) = (nonce(records.len() as u64), transmute!(tag));
        let (label, text) = (Label::Closing.encode(), (&mut page[..]).into());
        let cipher = Aes256Gcm::new(&(*key).into());
        cipher.decrypt_inout_detached(&nonce.into(), &label, text, &tag.into()).unwrap();
        Closing::read_from_prefix(&page).unwrap().0.handle_key
    };
    let (purpose, permit) = (Purpose::Dump as u64, signed(&key(OWNER), &[]));
    let dump = ExportParams { purpose, permit, ..ExportParams::new_zeroed() };
    assert_eq!(handle_key(dump, key(OWNER).to_scalar_bytes()), [0; 32]);
    assert_ne!(handle_key(to.invitation(&guest), [20; 32]), [0; 32]);
}
