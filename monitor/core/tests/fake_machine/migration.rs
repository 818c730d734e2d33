//! Whom a realm can be exported to, and what even a source with the right keys cannot send.

use curve25519_dalek::MontgomeryPoint;
use redoubt_abi::call::Status;
use redoubt_abi::movable::transfer::{Closing, ExportParams, Header, ImportParams, Label, Purpose};
use redoubt_abi::movable::transfer::{Shape, permit_message};
use redoubt_abi::movable::{ERROR_NOT_AUTHENTIC, ERROR_OTHER_MACHINE, ERROR_OTHER_VENDOR};
use redoubt_abi::rmi::{ERROR_INPUT, ERROR_REALM};
use redoubt_abi::ultra::host::Client;
use redoubt_abi::ultra::{ERROR_NOT_APPROVED, realm};
use redoubt_abi::{Ipa, psci};
use zerocopy::{FromBytes, FromZeros, transmute};

use crate::guest::Guest;
use crate::harness::{PAGE, UNPROTECTED};
use crate::site::{Cipher, Export, OTHER_VENDOR, OWNER, SECRET, STRANGER, Site, VENDOR};
use crate::site::{key, name_of, signed};

fn dump_for(who: u8) -> ExportParams {
    let (purpose, permit) = (Purpose::Dump as u64, signed(who, &[]));
    ExportParams { purpose, permit, ..ExportParams::new_zeroed() }
}

/// What the machine with this `secret` can make of a header.
fn forge(header: Header, secret: u8) -> Header {
    let mut header = Header { ephemeral: MontgomeryPoint::mul_base_clamped([9; 32]).0, ..header };
    let agree = |secret| MontgomeryPoint(header.destination).mul_clamped([secret; 32]).0;
    header.tag = Cipher::new(&header.key(&agree(9), &agree(secret))).tag(0, Label::Header, &mut []);
    header
}

#[test]
fn a_realm_migrates_to_the_machine_that_its_owner_permits_and_to_no_other() {
    let [from, to, third] = [10, 20, 30].map(|secret| Site::new(secret, VENDOR));
    let guest = from.guest();
    let (params, rim) = (to.invitation(&guest, &from), guest.measurement(0));
    assert_eq!(third.invitation(&guest, &from).ticket, params.ticket);
    let export = Export::begin(&guest, &params).unwrap().whole();
    assert_eq!(third.receive(&export.header, from.certificate).err(), Some(ERROR_OTHER_MACHINE));
    let readdressed = Header { destination: third.key, ..export.header.clone() };
    assert_eq!(third.receive(&readdressed, from.certificate).err(), Some(ERROR_NOT_AUTHENTIC));

    let arrived = to.receive(&export.header, from.certificate).unwrap();
    export.import_all(&arrived);
    assert_eq!((arrived.measurement(0), arrived.load(Ipa(0))), (rim, SECRET));
    assert_eq!(from.host.try_enter(guest.rec, |_| {}).err(), Some(ERROR_REALM));
}

#[test]
fn the_source_wants_its_own_vendors_word_and_the_owners_for_this_very_move() {
    let [from, to, third] = [10, 20, 30].map(|secret| Site::new(secret, VENDOR));
    let (guest, foreign) = (from.guest(), Site::new(40, OTHER_VENDOR));
    let good = to.invitation(&guest, &from);
    let permit = |signer, run, site: &Site, ticket| ExportParams {
        permit: signed(
            signer,
            &permit_message(&name_of(&guest, run), [&from.key, &site.key], ticket),
        ),
        ..good.clone()
    };
    for (params, expected) in [
        (foreign.invitation(&guest, &from), ERROR_OTHER_VENDOR),
        (ExportParams { certificate: third.certificate, ..good.clone() }, ERROR_OTHER_VENDOR),
        (permit(STRANGER, 0, &to, good.ticket), ERROR_NOT_APPROVED),
        (permit(OWNER, 1, &to, good.ticket), ERROR_NOT_APPROVED),
        (permit(OWNER, 0, &third, good.ticket), ERROR_NOT_APPROVED),
        (permit(OWNER, 0, &to, good.ticket + 1), ERROR_NOT_APPROVED),
    ] {
        assert_eq!(Export::begin(&guest, &params).err(), Some(expected));
    }
    assert!(Export::begin(&guest, &good).is_ok());
}

/// Otherwise whoever has a key could make up a realm with any measurement.
#[test]
fn the_destination_takes_a_stream_only_from_its_own_vendors_machines() {
    let (to, honest) = (Site::new(20, VENDOR), Site::new(10, VENDOR));
    let guest = honest.guest();
    let invitation = to.invitation(&guest, &honest);
    let genuine = Export::begin(&guest, &invitation).unwrap().header;
    let claim = |secret, purpose: Purpose, source| {
        forge(Header { purpose: purpose as u64, source, ..genuine.clone() }, secret)
    };
    let foreign = Site::new(40, OTHER_VENDOR);
    for (header, certificate, expected) in [
        (claim(40, Purpose::Migrate, foreign.key), foreign.certificate, ERROR_OTHER_VENDOR),
        (claim(40, Purpose::Migrate, foreign.key), honest.certificate, ERROR_OTHER_VENDOR),
        (claim(40, Purpose::Migrate, honest.key), honest.certificate, ERROR_NOT_AUTHENTIC),
        (claim(40, Purpose::Suspend, foreign.key), honest.certificate, ERROR_NOT_AUTHENTIC),
        (claim(40, Purpose::Suspend, to.key), honest.certificate, ERROR_NOT_AUTHENTIC),
        (claim(10, Purpose::Dump, honest.key), honest.certificate, ERROR_NOT_AUTHENTIC),
    ] {
        assert_eq!(to.receive(&header, certificate).err(), Some(expected));
    }

    // Nor can a machine of that vendor which has been broken into, unless the owner named it.
    let Site { key, certificate, .. } = Site::new(30, VENDOR);
    let header = claim(30, Purpose::Migrate, key);
    assert!(to.receive(&header, certificate).is_ok());
    let params = to.host.holding(&ImportParams { header, certificate, permit: invitation.permit });
    let vessel = Guest::new(&to.host, |_| {});
    assert_eq!(to.host.import_begin(vessel.rd, params).status, ERROR_NOT_APPROVED);
}

#[test]
fn a_realm_that_had_encrypted_memory_arrives_only_where_it_has_that_again() {
    let [from, to] = [10, 20].map(|secret| Site::new(secret, VENDOR));
    let guest = from.guest();
    let plain = Export::begin(&guest, &to.invitation(&guest, &from)).unwrap().header;
    let shape = Shape { encrypted_memory: 1, ..plain.shape };
    let headers = [forge(Header { shape, ..plain.clone() }, 10), plain];
    let refusals = || headers.each_ref().map(|header| to.receive(header, from.certificate).err());
    assert_eq!(refusals(), [Some(ERROR_REALM), None]);
    to.host.machine.engine.get_or_init(Default::default);
    assert_eq!(refusals(), [None, None]);
}

#[test]
fn only_the_owner_reads_a_dump_and_the_realm_runs_on() {
    let site = Site::new(10, VENDOR);
    let guest = site.guest();
    assert_eq!(Export::begin(&guest, &dump_for(STRANGER)).err(), Some(ERROR_NOT_APPROVED));
    let Export { header, records, .. } = Export::begin(&guest, &dump_for(OWNER)).unwrap().whole();
    assert_eq!(guest.measurement(0), header.rim);

    let first_page = |who| Cipher::of_reader(&header, key(who).to_scalar_bytes()).open(&records, 0);
    assert_eq!((first_page(OWNER), first_page(STRANGER)), (Some(SECRET), None));
    assert_eq!(site.receive(&header, site.certificate).err(), Some(ERROR_OTHER_MACHINE));
    let again = Export::begin(&guest, &dump_for(OWNER)).unwrap();
    assert_ne!(again.header.ephemeral, header.ephemeral);
}

#[test]
fn not_even_the_sources_key_brings_a_rec_that_no_monitor_could_have_left() {
    // Words of the record.
    const PSTATE: usize = 32;
    const PENDING: usize = 347;
    const BASE: usize = 350;
    const TOP: usize = 351;
    const PSCI: (usize, u64) = (PENDING, 1);
    let [from, to] = [10, 20].map(|secret| Site::new(secret, VENDOR));
    let guest = from.guest();
    let header = Export::begin(&guest, &to.invitation(&guest, &from)).unwrap().header;
    let cipher = Cipher::of_reader(&header, [20; 32]);
    for (words, expected) in [
        (&[(PSTATE, 0b00101)][..], Status::SUCCESS),
        (&[(PSTATE, 0b01001)], ERROR_INPUT),
        (&[(PSTATE, 0b10000)], ERROR_INPUT),
        (&[PSCI, (0, psci::CPU_ON.into())], Status::SUCCESS),
        (&[PSCI, (0, psci::CPU_OFF.into())], ERROR_INPUT),
        (&[(PENDING, 6)], ERROR_NOT_AUTHENTIC),
        (&[(BASE, PAGE), (TOP, UNPROTECTED.0)], Status::SUCCESS),
        (&[(BASE, PAGE)], ERROR_INPUT),
        (&[(BASE, 8), (TOP, PAGE)], ERROR_INPUT),
        (&[(TOP, UNPROTECTED.0 + PAGE)], ERROR_INPUT),
    ] {
        let mut record = [0_u64; 512];
        words.iter().for_each(|&(index, word)| record[index] = word);
        let vessel = to.receive(&header, from.certificate).unwrap();
        let status = cipher.seal(0, Label::Rec(0), transmute!(record)).import(&vessel);
        assert_eq!(status, expected, "{words:x?}");
    }

    // Nor does it leave the destination's host a REC of its own making.
    let vessel = to.receive(&header, from.certificate).unwrap();
    assert_eq!(cipher.seal(0, Label::Closing, [0; _]).import(&vessel), ERROR_REALM);
}

#[test]
fn the_key_of_a_realms_disks_migrates_but_is_in_no_dump() {
    let [from, to] = [10, 20].map(|secret| Site::new(secret, VENDOR));
    let guest = from.guest();
    guest.call(realm::DISK_KEY_CREATE, &[PAGE]).unwrap();
    let handle_key = |params, reader| {
        let Export { header, records, .. } = Export::begin(&guest, &params).unwrap().whole();
        let closing = Cipher::of_reader(&header, reader).open(&records, records.len() - 1).unwrap();
        Closing::read_from_prefix(&closing).unwrap().0.handle_key
    };
    assert_eq!(handle_key(dump_for(OWNER), key(OWNER).to_scalar_bytes()), [0; 32]);
    assert_ne!(handle_key(to.invitation(&guest, &from), [20; 32]), [0; 32]);
}
