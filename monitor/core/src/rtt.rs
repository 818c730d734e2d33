//! Realm translation tables: a realm's stage 2 tables, which the host shapes but cannot touch.

mod entry;
mod level;
mod walk;

use redoubt_abi::call::Refusal;
use redoubt_abi::rmi::{ERROR_INPUT, RealmFlags, RealmParams};
use redoubt_abi::{GRANULE_SIZE, Ipa, Pa};
use redoubt_hal::translation::Translation;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub use self::entry::{Entry, HostMapping, Note, Table};
pub use self::level::Level;
pub use self::walk::Walk;
use crate::granule::MAX_GROUP;

/// How many entries a table has.
pub const ENTRIES: usize = GRANULE_SIZE / 8;

/// The narrowest IPA space, in bits.
const MIN_IPA_WIDTH: u8 = 32;
/// The widest IPA space without LPA2, in bits.
const MAX_IPA_WIDTH_WITHOUT_LPA2: u8 = 48;
/// The widest IPA space, in bits.
pub const MAX_IPA_WIDTH: u8 = 52;

/// The shape of a realm's IPA space and of its tables, checked when the realm was created.
///
/// The lower half of the space is protected. The upper half is shared with the host.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Stage2(pub Translation);

impl Stage2 {
    pub fn from_params(params: &RealmParams) -> Result<Self, Refusal> {
        let (width, lpa2) = (params.s2sz, params.flags.contains(RealmFlags::LPA2));
        let widest = if lpa2 { MAX_IPA_WIDTH } else { MAX_IPA_WIDTH_WITHOUT_LPA2 };
        ERROR_INPUT.when("params_supp", !(MIN_IPA_WIDTH..=widest).contains(&width))?;

        // The root needs an entry for each half, and the hardware joins at most 16 tables.
        let wrong = ERROR_INPUT.because("rtt_num_level");
        let level = Level::new(params.rtt_level_start).ok_or(wrong)?;
        let root_entries = (1_u64 << width) / level.span();
        let roots = root_entries.div_ceil(ENTRIES as u64);
        if root_entries < 2 || roots > MAX_GROUP as u64 || roots != params.rtt_num_start.into() {
            return Err(wrong);
        }
        // Being aligned, the roots cannot run past the end of the address space either.
        ERROR_INPUT.when("rtt_align", !params.rtt_base.is_aligned(roots * GRANULE_SIZE as u64))?;

        Ok(Self(Translation {
            root: params.rtt_base,
            ipa_width: width.into(),
            root_level: level.0.into(),
            lpa2: lpa2.into(),
            vmid: params.vmid,
        }))
    }

    /// Whether the tables have the format of LPA2, whose addresses have 52 bits.
    pub const fn has_lpa2(&self) -> bool {
        self.0.lpa2 != 0
    }

    pub const fn root_level(&self) -> Level {
        Level(self.0.root_level as i8)
    }

    /// The root tables, in order.
    pub fn roots(self) -> impl Iterator<Item = Pa> {
        self.root_starts().map(move |start| self.root_of(start))
    }

    /// Where each of those starts.
    pub fn root_starts(self) -> impl Iterator<Item = Ipa> {
        let span = self.root_level().table_span();
        (0..self.size().div_ceil(span)).map(move |index| Ipa(index * span))
    }

    /// The root table that covers `ipa`.
    fn root_of(&self, ipa: Ipa) -> Pa {
        self.0.root + ipa.0 / self.root_level().span() / ENTRIES as u64 * GRANULE_SIZE as u64
    }

    const fn size(&self) -> u64 {
        1 << self.0.ipa_width
    }

    pub const fn contains(&self, ipa: Ipa) -> bool {
        ipa.0 < self.size()
    }

    pub const fn is_protected(&self, ipa: Ipa) -> bool {
        ipa.0 < self.size() / 2
    }

    /// Whether all that is below `top` is protected.
    pub const fn is_protected_up_to(&self, top: Ipa) -> bool {
        top.0 <= self.size() / 2
    }

    /// Checks a command's `ipa` and `level`, which name an entry at level `lowest` or deeper.
    pub fn check_entry(&self, ipa: Ipa, level: i64, lowest: Level) -> Result<Level, Refusal> {
        let level = Level::new(level).filter(|&level| level >= lowest.max(self.root_level()));
        let level = level.ok_or(ERROR_INPUT.because("level_bound"))?;
        ERROR_INPUT.when("ipa_align", !ipa.is_aligned(level.span()))?;
        ERROR_INPUT.when("ipa_bound", !self.contains(ipa))?;
        Ok(level)
    }

    /// Checks a command's `ipa` and `level`, which name a table. Returns the level of its parent.
    pub fn check_table(&self, ipa: Ipa, level: i64) -> Result<Level, Refusal> {
        ERROR_INPUT.when("level_bound", !(0..=3).contains(&level))?;
        self.check_entry(ipa, level - 1, self.root_level())
    }

    /// Checks a command's `ipa`, which names a protected page.
    pub fn check_page(&self, ipa: Ipa) -> Result<(), Refusal> {
        ERROR_INPUT.when("ipa_align", !ipa.is_granule_aligned())?;
        ERROR_INPUT.when("ipa_bound", !self.is_protected(ipa))
    }
}
