//! Realms that arrive: from a file that anyone may have changed, and from a source that has been
//! broken into, which can encrypt any record.

use std::io;
use std::sync::{Arc, LazyLock};

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use curve25519_dalek::MontgomeryPoint;
use redoubt_abi::movable::nonce;
use redoubt_abi::movable::transfer::{self, ExportParams, ImportParams, Purpose};
use redoubt_abi::rmi::{Client as _, DataFlags};
use redoubt_abi::ultra::host::Client as _;
use redoubt_abi::ultra::realm::CONSENT;
use redoubt_abi::{Ipa, Pa};
use redoubt_hal::fake::Machine;
use redoubt_hal::granule::Bytes;
use redoubt_protocol::host::{CpuSpec, HashAlgorithm};
use redoubt_protocol::transfer::file::{Item, MAGIC, Reader, Writer};
use redoubt_protocol::transfer::{Closing, Header, Label, Part, Records, Shape, Tag};
use zerocopy::{FromZeros, IntoBytes, transmute};

use crate::harness::{Host, PAGE, UNPROTECTED, granule, realm_params, rec_params, smc, state};
use crate::input::{Input, padded, sized, trimmed};

const MACHINE_KEY: [u8; 32] = [1; 32];
const CONTENT: &[u8] = b"the realm's page";
const GRANULES: u64 = 40;
/// The host's page for all that it passes.
const PAGE_OF_HOST: u64 = GRANULES - 1;
const MOST_RECORDS: usize = 24;

/// The closing has no label.
type Record = (Option<Label>, Tag, Bytes);

/// A machine with its first ticket out, and a new realm that has one REC.
struct Site {
    host: Host,
    rd: Pa,
    rec: Pa,
}

impl Site {
    fn new() -> Self {
        let host = Host::on(Machine::new(GRANULES as usize), Arc::default());
        host.machine.transfer.set([MACHINE_KEY, [0; 32]]).unwrap();
        host.ticket_issue().ok().unwrap();
        let [rd, rec, root, first, second] = [(); 5].map(|()| host.delegated());
        host.realm_create(rd, host.holding(&realm_params(root, 0))).ok().unwrap();
        host.rec_create(rd, rec, host.holding(&rec_params(0, [first, second]))).ok().unwrap();
        Self { host, rd, rec }
    }

    fn add_tables(&self) {
        for level in [2, 3] {
            self.host.rtt_create(self.rd, self.host.delegated(), Ipa(0), level).ok().unwrap();
        }
    }

    fn put(&self, bytes: &[u8]) -> Pa {
        self.host.write(granule(PAGE_OF_HOST), &padded::<Bytes>(bytes));
        granule(PAGE_OF_HOST)
    }

    /// Imports as a VMM does, and tells whether the realm has been committed. If so, it runs.
    fn import(&self, header: &transfer::Header, records: &[Record]) -> bool {
        let (Self { host, rd, rec }, header) = (self, header.clone());
        let params = ImportParams { header, ..ImportParams::new_zeroed() };
        if host.import_begin(*rd, self.put(params.as_bytes())).ok().is_err() {
            return false;
        }
        self.add_tables();
        let mut is_committed = false;
        for &(label, tag, text) in records.iter().take(MOST_RECORDS) {
            let (src, tag) = (self.put(&text), transmute!(tag));
            match label {
                Some(Label::Page(ipa)) => {
                    _ = host.import_page(*rd, host.delegated(), Ipa(ipa), src, tag)
                }
                Some(Label::Rec(_)) => _ = host.import_rec(*rd, *rec, src, tag),
                Some(Label::Map { .. }) => _ = host.import_map(*rd, src, tag),
                None => is_committed |= host.import_commit(*rd, src, tag).ok().is_ok(),
            }
        }
        // What the REC waits for is the source's word too. This answers in each way.
        for flags in [0_u64, 1, 2, 16] {
            let _ = host.rec_enter(*rec, self.put(flags.as_bytes()));
        }
        let _ = host.rtt_set_ripas(*rd, *rec, Ipa(0), Ipa(PAGE));
        let _ = host.audit_read(*rd, self.put(&[]), [0; 4]);
        is_committed
    }
}

/// The stream of a realm with one page.
static STREAM: LazyLock<(transfer::Header, Vec<Record>)> = LazyLock::new(|| {
    let site = Site::new();
    let (Site { host, rd, rec }, dst) = (&site, granule(PAGE_OF_HOST));
    site.add_tables();
    host.data_create(*rd, host.delegated(), Ipa(0), site.put(CONTENT), DataFlags::empty())
        .ok()
        .unwrap();
    host.realm_activate(*rd).ok().unwrap();
    host.script(|realm| smc(realm, CONSENT, &[]));
    host.enter(*rec, |_| {});

    let written = || host.read::<Bytes>(dst);
    let (purpose, ticket) = (Purpose::Suspend as u64, host.ticket_read(0).ok().unwrap());
    let params = host.holding(&ExportParams { purpose, ticket, ..ExportParams::new_zeroed() });
    host.export_begin(*rd, params, dst).ok().unwrap();
    let (header, mut ipa) = (padded(&written()), Ipa(0));
    while ipa < UNPROTECTED {
        let (next, found) = host.export_find(*rd, ipa).ok().unwrap();
        ipa = next + found * PAGE;
    }
    let (mut records, mut base) = (Vec::new(), Ipa(0));
    let mut add = |label, tag: [u64; 2]| records.push((label, transmute!(tag), written()));
    add(Some(Label::Page(0)), host.export_page(*rd, Ipa(0), dst).ok().unwrap());
    add(Some(Label::Rec(0)), host.export_rec(*rd, *rec, dst).ok().unwrap());
    while base < UNPROTECTED {
        let (tag, level, top) = host.export_map(*rd, dst).ok().unwrap();
        add(Some(Label::Map { base: base.0, level: level as u8 }), tag);
        base = top;
    }
    add(None, host.export_finish(*rd, dst).ok().unwrap());
    (header, records)
});

pub fn files() -> Vec<Vec<u8>> {
    let (header, [records @ .., (_, tag, last)]) = (&STREAM.0, &STREAM.1[..]) else { panic!() };
    let shape = Shape {
        memory: 32 << 20,
        cpus: 1,
        cpu: CpuSpec::default(),
        hash: HashAlgorithm::Sha256,
        virtio_console: true,
        vsock: true,
        network: false,
        disks: 0,
    };
    let header = Header { shape, monitor: header.as_bytes().to_vec() };
    let mut file = Writer::new(Vec::new(), &header, b"notes").unwrap();
    let labels = records.iter().map(|record| (record.0.unwrap(), record.1)).collect();
    let ciphertext = records.iter().flat_map(|record| record.2).collect();
    file.part(&Part::Records(Records { labels, ciphertext })).unwrap();
    file.part(&Part::Host(b"devices".to_vec())).unwrap();
    vec![file.finish(&Closing { tag: *tag, ciphertext: last.to_vec() }).unwrap()]
}

/// Gives each message of a file its right checksum.
fn with_checksums(file: &[u8]) -> Vec<u8> {
    let (mut file, mut sum) = (file.to_vec(), crc32fast::Hasher::new());
    let (mut start, mut length_at) = (0, MAGIC.len() + 4);
    while let Some(length) = file.get(length_at..).and_then(<[u8]>::first_chunk) {
        let end = length_at + 4 + u32::from_le_bytes(*length) as usize;
        let Some((message, checksum)) =
            file.get_mut(start..end + 4).and_then(<[u8]>::split_last_chunk_mut)
        else {
            break;
        };
        sum.update(message);
        *checksum = sum.clone().finalize().to_le_bytes();
        (start, length_at) = (end + 4, end + 4);
    }
    file
}

fn read(file: &[u8]) -> io::Result<(transfer::Header, Vec<Record>)> {
    let ((mut reader, header, _), mut records) = (Reader::new(file)?, Vec::new());
    loop {
        match reader.next_item()? {
            Item::Part(Part::Host(_)) => {}
            Item::Part(Part::Records(part)) => {
                records.extend(part.each()?.map(|(label, tag, text)| (Some(label), tag, *text)));
            }
            Item::Closing(Closing { tag, ciphertext }) => {
                records.push((None, tag, padded(&ciphertext)));
                return Ok((padded(&header.monitor), records));
            }
        }
    }
}

pub fn resume(file: &[u8]) -> bool {
    let (Ok((header, records)), site) = (read(&with_checksums(file)), Site::new()) else {
        return false;
    };
    let is_resumed = site.import(&header, &records);
    if is_resumed {
        let (_, _, page, _) = site.host.rtt_read_entry(site.rd, Ipa(0), 3).ok().unwrap();
        let content = site.host.inside(Pa(page), state::DATA, |bytes| *bytes);
        assert_eq!(trimmed(&content), CONTENT);
    }
    is_resumed
}

fn cipher(header: &transfer::Header) -> Aes256Gcm {
    let agree = |with| MontgomeryPoint(with).mul_clamped(MACHINE_KEY).0;
    Aes256Gcm::new(&(*header.key(&agree(header.ephemeral), &agree(header.source))).into())
}

/// A record's kind and its address or number, as an input has them.
fn labels(kind: u8, at: u64) -> (Option<Label>, [u8; 16]) {
    let (label, bound) = match kind % 4 {
        0 => (Some(Label::Page(at)), transfer::Label::Page(at)),
        1 => (Some(Label::Rec(at)), transfer::Label::Rec(at)),
        2 => (Some(Label::Map { base: at, level: 0 }), transfer::Label::Map(at)),
        _ => (None, transfer::Label::Closing),
    };
    (label, bound.encode())
}

/// The header, and then each record's label and plaintext.
pub fn plaintexts() -> Vec<Vec<u8>> {
    let (cipher, mut seed) = (cipher(&STREAM.0), STREAM.0.as_bytes().to_vec());
    for (number, &(label, tag, mut text)) in (1..).zip(&STREAM.1) {
        let (kind, at) = match label {
            Some(Label::Page(ipa)) => (0, ipa),
            Some(Label::Rec(part)) => (1, part),
            Some(Label::Map { base, .. }) => (2, base),
            None => (3, 0),
        };
        let (nonce, bound) = (nonce(number).into(), labels(kind, at).1);
        cipher.decrypt_inout_detached(&nonce, &bound, (&mut text[..]).into(), &tag.into()).unwrap();
        // The REC's record stays whole, so that any of its fields can be changed in place.
        let text = if kind == 1 { &text } else { trimmed(&text) };
        seed.extend([&[kind], at.as_bytes(), &sized(text)].concat());
    }
    vec![seed]
}

pub fn migrate(bytes: &[u8]) -> bool {
    let mut input = Input(bytes);
    let mut header: transfer::Header = input.take();
    let cipher = cipher(&header);
    let seal = |number, bound: [u8; 16], text: &mut [u8]| -> Tag {
        cipher.encrypt_inout_detached(&nonce(number).into(), &bound, text.into()).unwrap().into()
    };
    header.tag = transmute!(seal(0, transfer::Label::Header.encode(), &mut []));
    let mut records = Vec::new();
    while !input.is_empty() && records.len() < MOST_RECORDS {
        let (label, bound) = labels(input.take(), input.take());
        let mut text: Bytes = padded(input.sized());
        records.push((label, seal(records.len() as u64 + 1, bound, &mut text), text));
    }
    Site::new().import(&header, &records)
}
