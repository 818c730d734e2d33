//! Walking a realm's tables hand over hand: each table is locked before its parent is let go. So
//! nothing can be removed from under a walk, and walks to different tables do not wait for long.
//!
//! A walk is inlined whole, so that its state stays in registers and a count of one costs no loop.

use redoubt_abi::Ipa;
use redoubt_abi::call::Refusal;
use redoubt_hal::Cpu;

use super::{ENTRIES, Entry, Level, Note, Stage2, Table};
use crate::granule::Guard;
use crate::realm::Realm;

/// A locked table, and a place in it.
pub struct Walk<'a> {
    table: Guard<'a, Table>,
    level: Level,
    ipa: Ipa,
    stage2: Stage2,
}

impl<'a> Walk<'a> {
    /// Walks towards the entry of `ipa` at `level`, as far as there are tables.
    ///
    /// `ipa` must be in the realm's space. The realm must be kept from being destroyed, by its lock
    /// or by a running REC.
    #[inline(always)]
    pub fn new(cpu: &'a Cpu, stage2: Stage2, ipa: Ipa, level: Level) -> Self {
        Self::at_root(cpu, stage2, ipa).descend(level)
    }

    /// The same, for a command that needs the realm's lock only until it has a root table's.
    #[inline(always)]
    pub fn from_realm(realm: Guard<'a, Realm>, ipa: Ipa, level: Level) -> Self {
        let root = Self::at_root(realm.cpu(), realm.stage2, ipa);
        drop(realm);
        root.descend(level)
    }

    #[inline(always)]
    fn at_root(cpu: &'a Cpu, stage2: Stage2, ipa: Ipa) -> Self {
        let table = Guard::follow(cpu, stage2.root_of(ipa));
        Self { table, level: stage2.root_level(), ipa, stage2 }
    }

    #[inline(always)]
    fn descend(mut self, level: Level) -> Self {
        while self.level < level
            && let Some(child) = self.lock_child()
        {
            self.table = child;
            self.level = self.level.child();
        }
        self
    }

    /// Locks the table that the entry points to, if it does.
    #[inline(always)]
    pub fn lock_child(&self) -> Option<Guard<'a, Table>> {
        match self.entry() {
            Entry::Table(child) => Some(Guard::follow(self.table.cpu(), child)),
            _ => None,
        }
    }

    /// The level that the walk reached.
    pub fn level(&self) -> Level {
        self.level
    }

    /// The shape of the tables.
    pub fn stage2(&self) -> Stage2 {
        self.stage2
    }

    /// The failure condition of a walk that had to reach `level`.
    pub fn require_level(&self, level: Level) -> Result<(), Refusal> {
        self.level.when("rtt_walk", self.level < level)
    }

    /// The refusal for having found the wrong kind of entry.
    pub fn wrong_entry(&self) -> Refusal {
        self.level.refuse("rtte_state")
    }

    #[inline]
    fn index(&self, ipa: Ipa) -> usize {
        (ipa.0 / self.level.span()) as usize % ENTRIES
    }

    /// The entry that the walk reached.
    #[inline]
    pub fn entry(&self) -> Entry {
        self.table.get(self.index(self.ipa), self.level)
    }

    /// The walk's entry and those after it in its table, each with the start of its range.
    #[inline(always)]
    pub fn entries(&self) -> impl Iterator<Item = (Ipa, Entry)> {
        let base = self.ipa.align_down(self.level.table_span());
        (self.index(self.ipa)..self.level.entries()).map(move |index| {
            (base + index as u64 * self.level.span(), self.table.get(index, self.level))
        })
    }

    /// What ultracalls have noted beside the entry.
    #[inline]
    pub fn note(&self) -> Note {
        self.table.note(self.index(self.ipa))
    }

    /// The [`entries`](Self::entries), each with its note.
    pub fn noted_entries(&self) -> impl Iterator<Item = (Ipa, Entry, Note)> {
        self.entries().map(|(ipa, entry)| (ipa, entry, self.table.note(self.index(ipa))))
    }

    /// Notes none of the [`entries`](Self::entries) as copied. They stay write-protected until the
    /// realm's next write.
    pub fn forget_copies(&self) {
        (self.index(self.ipa)..ENTRIES).for_each(|index| self.table.forget_copy(index));
    }

    /// Where the first of [`entries`](Self::entries) that is `wanted` starts, or else the table ends.
    #[inline]
    pub fn find(&self, wanted: impl Fn(Entry) -> bool) -> Ipa {
        let span = self.level.table_span();
        let found = self.entries().find(|&(_, entry)| wanted(entry));
        found.map_or(self.ipa.align_down(span) + span, |(ipa, _)| ipa)
    }

    /// Where a host that is tearing a range down has to look next.
    pub fn next_live(&self) -> Ipa {
        let index = self.table.next_live(self.index(self.ipa)).unwrap_or(self.level.entries());
        self.ipa.align_down(self.level.table_span()) + index as u64 * self.level.span()
    }

    #[inline]
    fn set(&self, ipa: Ipa, entry: Entry) {
        self.table.set(self.index(ipa), entry.encode(self.level, self.stage2.has_lpa2()));
    }

    /// Replaces the entry. On return, no CPU uses the old one.
    ///
    /// Two valid entries must map the same, as in folding and unfolding. The hardware allows that
    /// change without a break, so a running realm never sees a gap.
    #[inline]
    pub fn replace(&self, new: Entry) {
        self.replace_noted(new, Note { version: 0, is_copied: false });
    }

    /// The same, with a note.
    #[inline]
    pub fn replace_noted(&self, new: Entry, note: Note) {
        let (cpu, translation, old) = (self.table.cpu(), &self.stage2.0, self.entry());
        let descriptor = new.encode(self.level, self.stage2.has_lpa2());
        self.table.set(self.index(self.ipa), note.add_to(descriptor));
        match old {
            Entry::Table(_) => cpu.invalidate_realm(translation),
            _ if old.is_valid() => cpu.invalidate_mapping(translation, self.ipa),
            _ => {}
        }
    }

    /// How many [`entries`](Self::entries) in a row are `wanted`, up to `most`.
    #[inline(always)]
    pub fn count_while(&self, most: u64, wanted: impl Fn(Ipa, Entry) -> bool) -> u64 {
        let mut count = 0;
        for (ipa, entry) in self.entries().take(most as usize) {
            if !wanted(ipa, entry) {
                break;
            }
            count += 1;
        }
        count
    }

    /// Replaces the first `count` [`entries`](Self::entries), none of which is a table. On return,
    /// no CPU uses an old one.
    #[inline(always)]
    pub fn change(&self, count: u64, mut new: impl FnMut(Ipa, Entry) -> Entry) {
        let mut unmapped = false;
        for (ipa, old) in self.entries().take(count as usize) {
            let new = new(ipa, old);
            self.set(ipa, new);
            unmapped |= old.is_valid() && !new.is_valid();
        }
        let (cpu, translation) = (self.table.cpu(), &self.stage2.0);
        match (unmapped, count) {
            (false, _) => {}
            (true, 1) => cpu.invalidate_mapping(translation, self.ipa),
            (true, _) => cpu.invalidate_realm(translation),
        }
    }
}
