//! Building realms, and taking them apart. A call that the monitor refuses fails the test.

use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::{AtomicU16, Ordering};

use redoubt_abi::rmi::{
    Client, DataFlags, EntryState, RealmFlags, RealmParams, RecFlags, RecParams, Ripas,
};
use redoubt_abi::{Ipa, Pa};
use zerocopy::FromZeros;

use crate::arch::Smc;
use crate::guest;
use crate::memory::{self, PAGE, delegated, page_with};
use crate::rec::Rec;

/// The IPA width of a realm whose test does not choose one.
pub const WIDTH: u8 = 48;
/// Such a realm's first unprotected address.
pub const UNPROTECTED: Ipa = Ipa(1 << (WIDTH - 1));
/// A protected address, aligned to 1 GiB, that the realm's program leaves to the test.
pub const FREE: Ipa = Ipa(0);

/// The attributes of a shared page that the realm may only read: write-back memory.
pub const READ_ONLY: u64 = 0b110 << 2 | 1 << 6;
/// The attributes of a shared page that the realm may also write.
pub const READ_WRITE: u64 = READ_ONLY | 1 << 7;

/// What one entry of a table of `level` maps.
pub const fn span(level: i64) -> u64 {
    PAGE << (9 * (3 - level))
}

/// What `RTT_READ_ENTRY` says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub level: i64,
    pub state: u64,
    pub desc: u64,
    pub ripas: u64,
}

impl Entry {
    /// An entry that maps nothing.
    pub fn unassigned(level: i64, ripas: Ripas) -> Self {
        Self { level, state: EntryState::Unassigned as u64, desc: 0, ripas: ripas as u64 }
    }

    /// An entry that maps private memory.
    pub fn assigned(level: i64, data: Pa, ripas: Ripas) -> Self {
        Self { level, state: EntryState::Assigned as u64, desc: data.0, ripas: ripas as u64 }
    }

    /// An entry that maps the host's memory.
    pub fn shared(level: i64, desc: u64) -> Self {
        Self::assigned(level, Pa(desc), Ripas::Empty)
    }

    /// Whether it points to a table.
    pub fn is_table(self) -> bool {
        self.state == EntryState::Table as u64
    }
}

/// Valid parameters with an unused VMID, for `roots` tables of `level` that map `width` bits.
pub fn shaped(width: u8, level: i64, roots: u32) -> RealmParams {
    static VMID: AtomicU16 = AtomicU16::new(1);
    let mut params = RealmParams::new_zeroed();
    (params.s2sz, params.rtt_level_start, params.rtt_num_start) = (width, level, roots);
    (params.num_bps, params.num_wps) = (1, 1);
    params.vmid = VMID.fetch_add(1, Ordering::Relaxed);
    params.rtt_base = delegated(roots.into());
    params
}

/// Valid parameters with an unused VMID and the usual [`WIDTH`].
pub fn params() -> RealmParams {
    shaped(WIDTH, 0, 1)
}

/// The same parameters, for tables in the format of LPA2.
pub fn with_lpa2(mut params: RealmParams) -> RealmParams {
    params.flags |= RealmFlags::LPA2;
    params
}

/// A realm, as its host knows it.
pub struct Realm {
    pub rd: Pa,
    pub params: RealmParams,
    recs: u64,
}

impl Realm {
    /// A new realm with nothing in it.
    pub fn new() -> Self {
        Self::create(params())
    }

    /// An active realm, with one idle REC.
    pub fn running() -> (Self, Rec) {
        let mut realm = Self::new();
        let rec = realm.boot();
        (realm, rec)
    }

    /// A new realm with these parameters.
    #[track_caller]
    pub fn create(params: RealmParams) -> Self {
        let rd = delegated(1);
        Smc.realm_create(rd, page_with(&params)).ok().unwrap();
        Self { rd, params, recs: 0 }
    }

    /// Loads the program, adds a REC, activates the realm, and runs the REC until it is idle.
    pub fn boot(&mut self) -> Rec {
        let mut rec = self.add_rec(RecFlags::RUNNABLE);
        self.load_and_activate();
        rec.boot();
        rec
    }

    /// Adds the program, without measuring its content, and activates the realm.
    pub fn load_and_activate(&self) {
        for page in guest::program() {
            self.add_data(Ipa(page.0), page, DataFlags::empty());
        }
        Smc.realm_activate(self.rd).ok().unwrap();
    }

    /// Valid parameters for the next REC, which starts the program.
    pub fn rec_params(&self, flags: RecFlags) -> RecParams {
        let mut params = RecParams::new_zeroed();
        (params.flags, params.pc) = (flags, guest::entry());
        params.mpidr = ((self.recs / 16) << 8) | (self.recs % 16);
        params.num_aux = Smc.rec_aux_count(self.rd).ok().unwrap();
        params.aux[..params.num_aux as usize].fill_with(|| delegated(1));
        params
    }

    /// Adds a REC that starts the program.
    pub fn add_rec(&mut self, flags: RecFlags) -> Rec {
        self.create_rec(&self.rec_params(flags))
    }

    /// Adds a REC with these parameters.
    #[track_caller]
    pub fn create_rec(&mut self, params: &RecParams) -> Rec {
        let granule = delegated(1);
        Smc.rec_create(self.rd, granule, page_with(params)).ok().unwrap();
        self.recs += 1;
        Rec::new(granule, params.aux[..params.num_aux as usize].to_vec())
    }

    /// The entry that maps `ipa` at `level`, or where the walk to it ends.
    #[track_caller]
    pub fn entry_at(&self, ipa: Ipa, level: i64) -> Entry {
        let reply = Smc.rtt_read_entry(self.rd, ipa.align_down(span(level)), level);
        let (level, state, desc, ripas) = reply.ok().unwrap();
        Entry { level: level.cast_signed(), state, desc, ripas }
    }

    /// The deepest entry that maps `ipa`.
    #[track_caller]
    pub fn entry(&self, ipa: Ipa) -> Entry {
        self.entry_at(ipa, 3)
    }

    /// Adds the tables that are missing on the way to `ipa`, down to that of `level`.
    pub fn add_tables(&self, ipa: Ipa, level: i64) {
        for parent in self.entry_at(ipa, level).level..level {
            let base = ipa.align_down(span(parent));
            Smc.rtt_create(self.rd, delegated(1), base, parent + 1).ok().unwrap();
        }
    }

    /// Gives a new realm a copy of the granule `source`. Returns the copy.
    pub fn add_data(&self, ipa: Ipa, source: Pa, flags: DataFlags) -> Pa {
        self.add_tables(ipa, 3);
        let data = delegated(1);
        Smc.data_create(self.rd, data, ipa, source, flags).ok().unwrap();
        data
    }

    /// Declares `count` pages of a new realm, within one table, to be RAM.
    pub fn declare_ram(&self, base: Ipa, count: u64) {
        self.add_tables(base, 3);
        let top = base + count * PAGE;
        assert_eq!(Smc.rtt_init_ripas(self.rd, base, top).ok(), Ok(top));
    }

    /// Puts a wiped granule behind `ipa`, and returns it.
    pub fn back(&self, ipa: Ipa) -> Pa {
        self.add_tables(ipa, 3);
        let data = delegated(1);
        Smc.data_create_unknown(self.rd, data, ipa).ok().unwrap();
        data
    }

    /// Maps the host's `page` at an unprotected address.
    pub fn share(&self, ipa: Ipa, page: Pa, attributes: u64) {
        self.add_tables(ipa, 3);
        Smc.rtt_map_unprotected(self.rd, ipa, 3, page.0 | attributes).ok().unwrap();
    }

    /// Every entry of every table, each table before the entry that points to it.
    pub fn entries(&self) -> Vec<(Ipa, Entry)> {
        let mut entries = Vec::new();
        self.visit(0..1 << self.params.s2sz, self.params.rtt_level_start, &mut entries);
        entries
    }

    fn visit(&self, range: Range<u64>, level: i64, entries: &mut Vec<(Ipa, Entry)>) {
        for ipa in range.step_by(span(level) as usize) {
            let entry = self.entry_at(Ipa(ipa), level);
            if entry.is_table() {
                self.visit(ipa..ipa + span(level), level + 1, entries);
            }
            entries.push((Ipa(ipa), entry));
        }
    }

    /// Destroys a realm that has no RECs and no private blocks. Returns its granules, which are
    /// still delegated.
    pub fn destroy(self) -> Vec<Pa> {
        let RealmParams { rtt_base, rtt_num_start, s2sz, .. } = self.params;
        let mut freed: Vec<Pa> = memory::granules(rtt_base, rtt_num_start.into()).collect();
        for (ipa, entry) in self.entries() {
            let reply = if entry.is_table() {
                Smc.rtt_destroy(self.rd, ipa, entry.level + 1)
            } else if entry.state == EntryState::Assigned as u64 && ipa.0 >> (s2sz - 1) == 0 {
                Smc.data_destroy(self.rd, ipa)
            } else {
                continue;
            };
            assert_eq!(reply.ok().unwrap().0, Pa(entry.desc));
            freed.push(Pa(entry.desc));
        }
        Smc.realm_destroy(self.rd).ok().unwrap();
        freed.push(self.rd);
        freed
    }
}
