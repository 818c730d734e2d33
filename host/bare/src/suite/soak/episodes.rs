//! What a hypervisor does with a realm's memory and tables. Another CPU may undo any step of it.

use alloc::vec::Vec;
use core::ops::Range;

use redoubt_abi::rmi::{self, Client, DataFlags, RecFlags, RecParams};
use redoubt_abi::ultra::host::{self as ultra, Client as _};
use redoubt_abi::{Ipa, Pa};
use zerocopy::FromZeros;

use super::books::{ARENA, RealmRecord};
use super::player::{Argument, CROWDED, Player};
use crate::check::OK;
use crate::memory::{self, BLOCK, GIB, PAGE};
use crate::realm::{READ_ONLY, READ_WRITE, span};
use crate::teardown::Teardown;
use crate::{puppet, random};

/// Few enough for two realms to want the same.
pub const VMIDS: Range<u16> = 1000..1024;
/// Few enough for two CPUs to meet in one.
const REALMS: usize = 3;
const MAX_RECS: u64 = 4;
/// A gigabyte of the host's that nothing else uses, for realms to share in blocks.
const UNUSED_RAM: u64 = 2 * GIB;

impl Player<'_> {
    /// Plays one episode.
    pub fn play(&self) {
        let Some(realm) = self.choose_realm() else { return self.build_realm() };
        if realm.life == 0 {
            return self.destroy(&realm);
        }
        match self.dice.below(200) {
            0..80 if realm.is_active => self.run_a_rec(&realm),
            0..10 => self.add_rec(&realm),
            10..110 => self.add_memory(&realm),
            110..125 => self.remove_memory(&realm),
            125..137 => self.share(&realm),
            137..145 => self.unshare(&realm),
            145..163 => self.reshape(&realm),
            163..165 => self.add_block(&realm),
            165..185 => self.move_granules(),
            185..195 => self.ask(&realm),
            _ => self.call_blindly(),
        }
    }

    /// A realm, unless there should be more.
    fn choose_realm(&self) -> Option<RealmRecord> {
        let realms = &mut self.books.lock().realms;
        let index = self.dice.below(realms.len().max(REALMS) as u64) as usize;
        let realm = realms.get_mut(index)?;
        // A new realm ages slowly, to give its builder time.
        if realm.is_active || self.dice.one_in(4) {
            realm.life = realm.life.saturating_sub(1);
        }
        Some(*realm)
    }

    /// `count` delegated granules in a row that seem unused, aligned to `alignment` granules.
    fn unused(&self, count: u64, alignment: u64) -> Pa {
        let (from, end) = (self.dice.below(CROWDED), BLOCK / PAGE - count);
        let starts = (from / alignment * alignment..end).step_by(alignment as usize);
        let mut books = self.books.lock();
        let is_unused = |&start: &Pa| books.balances(start, count).iter().all(|b| b.used == 0);
        let start = starts.map(|index| ARENA + index * PAGE).find(is_unused).unwrap_or(ARENA);
        drop(books);
        self.delegate(start, count);
        start
    }

    fn delegate(&self, start: Pa, count: u64) {
        let mut index = 0;
        while index < count {
            let granule = start + index * PAGE;
            let is_delegated = self.books.lock().balances(granule, 1)[0].delegated > 0;
            if !is_delegated && count == 1 {
                _ = self.granule_delegate(granule);
            } else if !is_delegated {
                index += self.granule_delegate_range(granule, count - index).results.max(1) - 1;
            }
            index += 1;
        }
    }

    pub fn spare(&self) -> Pa {
        self.unused(1, 1)
    }

    /// One of a few protected pages, at the edges of their tables and of the address space.
    pub fn private_page(&self, realm: &RealmRecord) -> Ipa {
        let block = self.dice.pick(&[0, 0, BLOCK, (1 << (realm.width - 1)) - BLOCK]);
        Ipa(block + self.dice.pick(&[0, 1, 2, 3, 510, 511]) * PAGE)
    }

    pub fn shared_page(&self, realm: &RealmRecord) -> Ipa {
        self.private_page(realm) + (1 << (realm.width - 1))
    }

    /// Adds the tables that are missing on the way to `ipa`, down to that of `level`.
    pub fn add_tables(&self, realm: &RealmRecord, ipa: Ipa, level: i64) {
        let entry = self.rtt_read_entry(realm.rd, ipa.align_down(span(level)), level).ok();
        for parent in entry.map_or(level, |(reached, ..)| reached.cast_signed())..level {
            _ = self.rtt_create(realm.rd, self.spare(), ipa.align_down(span(parent)), parent + 1);
        }
    }

    fn build_realm(&self) {
        let dice = &self.dice;
        let mut params = random::realm_params(dice);
        let roots = params.rtt_num_start.into();
        params.vmid = VMIDS.start + dice.below(VMIDS.len() as u64) as u16;
        params.rtt_base = self.unused(roots + 1, roots);
        let rd = params.rtt_base + roots * PAGE;
        match dice.below(24) {
            0 => params.rtt_base.0 = self.spoil(Argument::Granule, params.rtt_base.0),
            1 => params.rtt_level_start = dice.spoil(params.rtt_level_start as u64) as i64,
            2 => params.rtt_num_start = dice.spoil(roots) as u32,
            3 => params.s2sz = dice.spoil(params.s2sz.into()) as u8,
            4 => params.sve_vl = dice.spoil(params.sve_vl.into()) as u8,
            5 => params.pmu_num_ctrs = dice.spoil(params.pmu_num_ctrs.into()) as u8,
            _ => {}
        }
        memory::write(self.params.0, &params);
        if self.realm_create(rd, self.params).status != OK {
            return;
        }
        let Some(&mut realm) = self.books.lock().realm(rd) else { return };
        self.add_tables(&realm, puppet::SCRATCH, 3);
        for (ipa, source) in puppet::pages() {
            let add = || self.data_create(rd, self.spare(), ipa, source, DataFlags::empty());
            _ = add().ok().or_else(|_| add().ok());
        }
        for _ in 0..MAX_RECS {
            self.add_rec(&realm);
            self.add_memory(&realm);
        }
        _ = self.realm_activate(rd);
    }

    fn add_rec(&self, realm: &RealmRecord) {
        let Ok(count) = self.rec_aux_count(realm.rd).ok() else { return };
        let index = self.books.lock().realm(realm.rd).map_or(0, |realm| realm.recs);
        if index >= MAX_RECS {
            return;
        }
        let (dice, start) = (&self.dice, self.unused(count + 1, 1));
        let turn = dice.below(count + 1);
        let nth = |n: u64| start + (n + turn) % (count + 1) * PAGE;
        let mut params = RecParams::new_zeroed();
        (params.mpidr, params.pc, params.num_aux) = (index, puppet::ENTRY, count);
        params.flags.set(RecFlags::RUNNABLE, index == 0 || dice.one_in(2));
        (0..count).for_each(|n| params.aux[n as usize] = nth(n));
        let aux = &mut params.aux[dice.below(count.max(1)) as usize];
        match dice.below(24) {
            0 | 1 => aux.0 = self.spoil(Argument::Granule, aux.0),
            2 => *aux = nth(dice.below(count + 1)),
            3 => params.num_aux = dice.spoil(count),
            4 => params.mpidr = dice.spoil(index),
            _ => {}
        }
        memory::write(self.params.0, &params);
        _ = self.rec_create(realm.rd, nth(count), self.params);
    }

    fn add_memory(&self, realm: &RealmRecord) {
        let (dice, rd, ipa) = (&self.dice, realm.rd, self.private_page(realm));
        let (count, flags) = (1 + dice.below(4), DataFlags::from_bits_retain(dice.below(4) / 3));
        self.add_tables(realm, ipa, if dice.one_in(8) { 2 } else { 3 });
        // Only a new realm takes the first three.
        match if realm.is_active && !dice.one_in(10) { 3 + dice.below(2) } else { dice.below(5) } {
            0 => _ = self.rtt_init_ripas(rd, ipa, ipa + dice.pick(&[count * PAGE, BLOCK])),
            1 => _ = self.data_create(rd, self.spare(), ipa, self.content, flags),
            2 => _ = self.data_create_range(rd, self.unused(count, 1), ipa, self.run, flags, count),
            3 => _ = self.data_create_unknown(rd, self.spare(), ipa),
            _ => _ = self.data_create_unknown_range(rd, self.unused(count, 1), ipa, count),
        }
    }

    fn remove_memory(&self, realm: &RealmRecord) {
        let ipa = self.private_page(realm);
        if self.dice.one_in(4) {
            _ = self.data_destroy_range(realm.rd, ipa, 1 + self.dice.below(4));
        } else {
            _ = self.data_destroy(realm.rd, ipa);
        }
    }

    /// Gives the realm the arena's second block, if that is free, and folds it.
    fn add_block(&self, realm: &RealmRecord) {
        let (block, count, ipa) = (ARENA + BLOCK, BLOCK / PAGE, Ipa(BLOCK));
        if self.books.lock().balances(block, count).iter().any(|balance| balance.used != 0) {
            return;
        }
        self.add_tables(realm, ipa, 3);
        let mut done = 0;
        while done < count {
            let (data, ipa) = (block + done * PAGE, ipa + done * PAGE);
            let Ok(more) = self.data_create_unknown_range(realm.rd, data, ipa, count - done).ok()
            else {
                return;
            };
            done += more;
        }
        _ = self.rtt_fold(realm.rd, ipa, 3);
    }

    fn unprotected_entry(&self, realm: &RealmRecord) -> (Ipa, i64) {
        // An unfolded gigabyte takes a thousand calls to get rid of.
        let level = if self.dice.one_in(100) { 1 } else { self.dice.pick(&[2, 3, 3]) };
        (self.shared_page(realm).align_down(span(level)), level)
    }

    fn share(&self, realm: &RealmRecord) {
        let (ipa, level) = self.unprotected_entry(realm);
        let memory = if level == 3 { self.content.0 } else { UNUSED_RAM };
        self.add_tables(realm, ipa, level);
        let attributes = self.dice.pick(&[READ_ONLY, READ_WRITE]);
        _ = self.rtt_map_unprotected(realm.rd, ipa, level, memory | attributes);
    }

    fn unshare(&self, realm: &RealmRecord) {
        let (ipa, level) = self.unprotected_entry(realm);
        _ = self.rtt_unmap_unprotected(realm.rd, ipa, level);
    }

    /// Creates or unfolds a table, and folds or destroys one.
    fn reshape(&self, realm: &RealmRecord) {
        let dice = &self.dice;
        let page = dice.pick(&[self.private_page(realm), self.shared_page(realm)]);
        let level = dice.pick(&[1, 2, 3, 3, 3]);
        let ipa = page.align_down(span(level - 1));
        if dice.one_in(2) {
            self.add_tables(realm, ipa, level);
        }
        if dice.one_in(3) {
            _ = self.rtt_destroy(realm.rd, ipa, level);
        } else {
            _ = self.rtt_fold(realm.rd, ipa, level);
        }
    }

    /// Takes granules back, whether or not another CPU is about to use them.
    fn move_granules(&self) {
        let granule = ARENA + self.dice.below(CROWDED) * PAGE;
        if self.dice.one_in(4) {
            _ = self.granule_undelegate_range(granule, 1 + self.dice.below(8));
        } else {
            _ = self.granule_undelegate(granule);
        }
    }

    /// Calls that change nothing, or that come at the wrong time.
    fn ask(&self, realm: &RealmRecord) {
        match self.dice.below(7) {
            0 | 1 => _ = self.version(rmi::REVISION),
            2 => _ = self.features(0),
            3 => _ = self.discover(self.dice.pick(ultra::CALLS).into()),
            4 => _ = self.realm_activate(realm.rd),
            5 => _ = self.realm_destroy(realm.rd),
            _ => self.run_a_rec(realm),
        }
    }

    /// The REC granules of the realm at `rd`, each with its MPIDR.
    pub fn recs_of(&self, rd: Pa) -> Vec<(Pa, u64)> {
        let books = self.books.lock();
        books.recs.iter().filter(|rec| rec.rd == rd).map(|rec| (rec.granule, rec.mpidr)).collect()
    }

    fn destroy(&self, realm: &RealmRecord) {
        for (rec, _) in self.recs_of(realm.rd) {
            _ = self.rec_destroy(rec);
        }
        let spare = &|| self.spare();
        Teardown { host: self, rd: realm.rd, width: realm.width, spare }.run(realm.level);
    }

    /// With no other CPU in the way, one attempt must do.
    pub fn destroy_everything(&self) {
        let realms = self.books.lock().realms.clone();
        realms.iter().for_each(|realm| self.destroy(realm));
        let left = self.books.lock().realms.first().map(|realm| realm.rd);
        assert_eq!(left, None, "a realm cannot be destroyed");
    }
}
