//! A new realm with one of everything, for commands to fail on.

use alloc::vec::Vec;

use redoubt_abi::rmi::{DataFlags, RecFlags};
use redoubt_abi::rsi::Client;
use redoubt_abi::{Ipa, Pa};

use super::patterned_page;
use crate::arch::Smc;
use crate::memory::{BLOCK, GIB, PAGE, delegated};
use crate::realm::{FREE, READ_WRITE, Realm, UNPROTECTED, span};
use crate::rec::Rec;

/// The states of a granule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Undelegated,
    Delegated,
    Rd,
    Rec,
    RecAux,
    Data,
    Rtt,
}

/// See the [module](self).
pub struct Scene {
    pub realm: Realm,
    pub rec: Rec,
    /// The granule at [`Self::ASSIGNED`].
    pub data: Pa,
    /// A granule in each state.
    pub specimens: Vec<(Kind, Pa)>,
}

impl Scene {
    /// An unassigned entry of level 3.
    pub const VACANT: Ipa = FREE;
    /// The only private page.
    pub const ASSIGNED: Ipa = Ipa(FREE.0 + 8 * PAGE);
    /// The only shared page.
    pub const SHARED: Ipa = Ipa(UNPROTECTED.0 + 8 * PAGE);
    /// For each level, how far beyond [`FREE`] or [`UNPROTECTED`] a walk ends there.
    pub const SHORT_WALKS: [(u8, u64); 3] = [(0, span(0)), (1, 4 * GIB), (2, 4 * BLOCK)];

    /// Builds it.
    pub fn new() -> Self {
        let mut realm = Realm::new();
        let data = realm.add_data(Self::ASSIGNED, patterned_page(1), DataFlags::empty());
        realm.share(Self::SHARED, patterned_page(2), READ_WRITE);
        let rec = realm.add_rec(RecFlags::RUNNABLE);
        let mut specimens = Vec::from([
            (Kind::Undelegated, patterned_page(3)),
            (Kind::Delegated, delegated(1)),
            (Kind::Rd, realm.rd),
            (Kind::Rec, rec.granule),
            (Kind::Data, data),
            (Kind::Rtt, realm.params.rtt_base),
            (Kind::Rtt, Pa(realm.entry_at(FREE, 2).desc)),
        ]);
        specimens.extend(rec.aux.iter().map(|&aux| (Kind::RecAux, aux)));
        Self { realm, rec, data, specimens }
    }

    /// Checks that the refused calls have left no trace in the RIM: it is that of a scene which
    /// has seen only the `valid` call.
    #[track_caller]
    pub fn assert_rim_is_only_of(self, valid: impl FnOnce(&mut Realm)) {
        let mut twin = Self::new();
        valid(&mut twin.realm);
        let rim = self.rim();
        assert_eq!(rim, twin.rim(), "a refused call was measured");
        assert_ne!(rim, Self::new().rim(), "the valid call was not measured");
    }

    fn rim(mut self) -> [u64; 8] {
        self.realm.load_and_activate();
        self.rec.boot();
        self.rec.call(|| Smc.measurement_read(0)).ok().unwrap()
    }
}
