//! A host's two halves of a transfer.

use alloc::vec::Vec;
use core::slice;

use redoubt_abi::call::Status;
use redoubt_abi::movable::Tag;
use redoubt_abi::movable::transfer::{ExportParams, Header, ImportParams, Purpose};
use redoubt_abi::rmi::{Client as _, EntryState, RealmFlags, RecFlags};
use redoubt_abi::ultra::host::Client as _;
use redoubt_abi::{Ipa, Pa};
use zerocopy::FromZeros;

use super::OK;
use crate::arch::Smc;
use crate::memory::{self, PAGE, delegated, page_with};
use crate::realm::{self, Realm, UNPROTECTED};
use crate::rec::Rec;

/// What the host has to remember of a record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Page(Ipa),
    Rec(usize),
    Map(Ipa, i64),
    Closing,
}

#[derive(Clone, Copy)]
pub struct Record {
    pub kind: Kind,
    pub ciphertext: Pa,
    pub tag: Tag,
}

/// A stream, as far as it has been exported.
#[derive(Clone)]
pub struct Stream {
    pub header: Header,
    pub records: Vec<Record>,
    mapped: Ipa,
}

/// What suspends a realm under this ticket.
pub fn suspension(ticket: u64) -> Pa {
    page_with(&ExportParams { purpose: Purpose::Suspend as u64, ticket, ..FromZeros::new_zeroed() })
}

impl Stream {
    /// A stream that was exported earlier.
    pub fn of(header: Header, records: Vec<Record>) -> Self {
        Self { header, records, mapped: Ipa(0) }
    }

    /// Starts to suspend a realm, and exports all its pages once.
    #[track_caller]
    pub fn begin(realm: &Realm) -> Self {
        let (ticket, dst) = (Smc.ticket_issue().ok().unwrap(), memory::pages(1));
        Smc.export_begin(realm.rd, suspension(ticket), dst).ok().unwrap();
        let mut this = Self::of(memory::read(dst.0), Vec::new());
        this.export_changes(realm);
        this
    }

    /// Suspends a realm that has one REC.
    #[track_caller]
    pub fn suspend(realm: &Realm, rec: &Rec) -> Self {
        let mut this = Self::begin(realm);
        this.complete(realm, slice::from_ref(rec));
        this
    }

    /// Pauses the realm, and exports all that is left.
    #[track_caller]
    pub fn complete(&mut self, realm: &Realm, recs: &[Rec]) {
        self.export_recs(realm, recs);
        self.export_changes(realm);
        assert_eq!(self.export_map(realm), OK);
        self.push(Kind::Closing, |dst| Smc.export_finish(realm.rd, dst).ok().unwrap());
    }

    fn push(&mut self, kind: Kind, export: impl FnOnce(Pa) -> Tag) {
        let ciphertext = memory::pages(1);
        self.records.push(Record { kind, ciphertext, tag: export(ciphertext) });
    }

    pub fn export_page(&mut self, realm: &Realm, ipa: Ipa) {
        self.push(Kind::Page(ipa), |dst| Smc.export_page(realm.rd, ipa, dst).ok().unwrap());
    }

    /// Exports the pages that have changed, and says which they are.
    pub fn export_changes(&mut self, realm: &Realm) -> Vec<Ipa> {
        let changed = changes(realm);
        changed.iter().for_each(|&ipa| self.export_page(realm, ipa));
        changed
    }

    pub fn export_recs(&mut self, realm: &Realm, recs: &[Rec]) {
        let parts = if realm.params.flags.contains(RealmFlags::SVE) { 3 } else { 1 };
        for (index, rec) in recs.iter().enumerate() {
            for _ in 0..parts {
                self.push(Kind::Rec(index), |dst| {
                    Smc.export_rec(realm.rd, rec.granule, dst).ok().unwrap()
                });
            }
        }
    }

    /// Exports the rest of the map, as far as the monitor agrees.
    pub fn export_map(&mut self, realm: &Realm) -> Status {
        while self.mapped < UNPROTECTED {
            let ciphertext = memory::pages(1);
            let (tag, level, top) = match Smc.export_map(realm.rd, ciphertext).ok() {
                Ok(results) => results,
                Err(status) => return status,
            };
            self.records.push(Record { kind: Kind::Map(self.mapped, level), ciphertext, tag });
            self.mapped = top;
        }
        OK
    }

    /// Imports the whole stream.
    #[track_caller]
    pub fn resume(&self) -> (Realm, Vec<Rec>) {
        let arrival = Arrival::new(&self.header);
        assert_eq!(arrival.begin(&self.header), OK);
        arrival.take_all(&self.records);
        (arrival.realm, arrival.recs)
    }
}

/// The pages that `EXPORT_FIND` names.
pub fn changes(realm: &Realm) -> Vec<Ipa> {
    let (mut changed, mut ipa) = (Vec::new(), Ipa(0));
    while ipa < UNPROTECTED {
        let (next, found) = Smc.export_find(realm.rd, ipa).ok().unwrap();
        changed.extend((found == 1).then_some(next));
        ipa = next + found * PAGE;
    }
    changed
}

/// A realm that is to be imported into.
pub struct Arrival {
    pub realm: Realm,
    pub recs: Vec<Rec>,
}

impl Arrival {
    /// A new realm of the header's shape, whose RECs would run if they were not replaced.
    pub fn new(header: &Header) -> Self {
        let (shape, mut params) = (header.shape, realm::params());
        (params.flags, params.sve_vl, params.pmu_num_ctrs) =
            (shape.flags, shape.sve_vl, shape.pmu_num_ctrs);
        (params.num_bps, params.num_wps, params.hash_algo) =
            (shape.num_bps, shape.num_wps, shape.hash_algo);
        let mut realm = Realm::create(params);
        let recs = (0..shape.recs).map(|_| realm.add_rec(RecFlags::RUNNABLE)).collect();
        Self { realm, recs }
    }

    pub fn begin(&self, header: &Header) -> Status {
        let params = ImportParams { header: header.clone(), ..FromZeros::new_zeroed() };
        Smc.import_begin(self.realm.rd, page_with(&params)).status
    }

    /// Offers a record, after making the room that it needs.
    pub fn take(&self, Record { kind, ciphertext, tag }: Record) -> Status {
        let rd = self.realm.rd;
        match kind {
            Kind::Page(ipa) => {
                self.realm.add_tables(ipa, 3);
                if self.realm.entry(ipa).state == EntryState::Assigned as u64 {
                    Smc.data_destroy(rd, ipa).ok().unwrap();
                }
                Smc.import_page(rd, delegated(1), ipa, ciphertext, tag).status
            }
            Kind::Rec(index) => {
                Smc.import_rec(rd, self.recs[index].granule, ciphertext, tag).status
            }
            Kind::Map(base, level) => {
                self.realm.add_tables(base, level);
                Smc.import_map(rd, ciphertext, tag).status
            }
            Kind::Closing => Smc.import_commit(rd, ciphertext, tag).status,
        }
    }

    #[track_caller]
    pub fn take_all(&self, records: &[Record]) {
        records.iter().for_each(|&record| assert_eq!(self.take(record), OK, "{:?}", record.kind));
    }
}
