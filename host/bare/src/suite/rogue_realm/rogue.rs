//! One rogue's life, under a host that grants whatever it asks.

use alloc::vec::Vec;
use core::fmt;
use core::mem::offset_of;

use redoubt_abi::call::Status;
use redoubt_abi::rmi::{
    self, Client, DataFlags, EnterFlags, ExitReason, RecExit, RecFlags, RecRun,
};
use redoubt_abi::{Ipa, Pa};

use super::orders::{Kind, Material};
use super::witness::Witness;
use crate::arch::{Gprs, Smc, wait_until};
use crate::check::{OK, pattern, patterned_page, reclaim};
use crate::fault::{class, load};
use crate::memory::{self, BLOCK, PAGE, delegated, granules};
use crate::puppet::{self, Report};
use crate::random::{self, Dice};
use crate::realm::{FREE, READ_ONLY, READ_WRITE, Realm};
use crate::rec::Rec;
use crate::teardown::Teardown;
use crate::{console, gic, platform};

/// A rogue has wrecked itself if an order outlasts so many exits, or so many time slices.
const MAX_EXITS: u32 = 24;
const MAX_SLICES: u32 = 4;
/// In milliseconds. Counting instructions would not do: a loop of exceptions completes none.
const TIME_SLICE: u64 = 2;

/// For each kind of order, how many completed and how many ended in another exception.
#[derive(Default)]
pub struct Tally([[u64; 2]; Kind::ALL.len()]);

impl Tally {
    pub fn of(&self, kind: Kind) -> [u64; 2] {
        self.0[kind as usize]
    }

    pub fn orders(&self) -> u64 {
        self.0.as_flattened().iter().sum()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Kind::ALL.iter().zip(self.0).try_for_each(|(kind, [completed, trapped])| {
            writeln!(f, "{kind:?}: {completed} completed, {trapped} trapped")
        })
    }
}

pub struct Rogue {
    realm: Realm,
    /// The one that runs, and one for its PSCI calls to be about.
    recs: [Rec; 2],
    pages: Vec<u64>,
}

impl Rogue {
    pub fn new(dice: &Dice, witness: &Witness) -> Self {
        let mut params = random::realm_params(dice);
        (params.vmid, params.rtt_base) = (2000, delegated(params.rtt_num_start.into()));
        let mut realm = Realm::create(params);
        for (ipa, source) in puppet::pages() {
            realm.add_data(ipa, source, DataFlags::empty());
        }
        realm.declare_ram(FREE, 2);
        let recs = [RecFlags::RUNNABLE, RecFlags::empty()].map(|flags| {
            let mut params = realm.rec_params(flags);
            params.pc = puppet::ENTRY;
            realm.create_rec(&params)
        });
        Smc.realm_activate(realm.rd).ok().unwrap();

        let mut rogue = Self { realm, recs, pages: Vec::new() };
        let (shared, monitor) = (rogue.unprotected(), Pa(platform::reserved()[0].start));
        // RAM with and without memory, nothing, a device of the host's, and beyond the end.
        let scratch = puppet::SCRATCH.0;
        let mut pages = [scratch, scratch, scratch, FREE.0, BLOCK, shared, 2 * shared].to_vec();
        // The host's page that it may write, and the one that it may only read.
        let (lent, canary) = (patterned_page(1), witness.canary);
        rogue.share_in_place(lent, READ_WRITE);
        rogue.share_in_place(canary, READ_ONLY);
        // What the host cannot give, however it tries.
        let [rd, rec, data] = witness.bystanders_granules;
        [rd, rec, data, monitor].into_iter().for_each(|g| rogue.share_in_place(g, READ_WRITE));
        pages.extend([lent, canary, canary, rd, rec, data, monitor].map(|page| shared + page.0));
        // Physical addresses, as if it had no stage 2.
        pages.extend([canary.0, data.0, console::BASE]);
        rogue.pages = pages;
        rogue
    }

    fn unprotected(&self) -> u64 {
        1 << (self.realm.params.s2sz - 1)
    }

    /// Maps `page` as far into the unprotected half as its physical address says.
    pub fn share_in_place(&self, page: Pa, attributes: u64) {
        let ipa = Ipa(self.unprotected() + page.0);
        _ = Smc.rtt_unmap_unprotected(self.realm.rd, ipa, 3);
        self.realm.share(ipa, page, attributes);
    }

    /// Gives it up to `count` orders.
    pub fn run(&mut self, dice: &Dice, witness: &Witness, tally: &mut Tally, count: u64) {
        // Interrupts come when they will, so the orders have dice of their own.
        let (for_orders, pages) = (Dice::new(dice.word(), 0), self.pages.clone());
        let material = Material { encodings: &witness.encodings, pages: &pages };
        gic::enable(gic::VIRTUAL_TIMER);
        gic::enable(gic::PHYSICAL_TIMER);
        // On a busy computer, even starting can outlast its time slices.
        wait_until(|| self.next_report(dice).is_some());
        for _ in 0..count {
            self.recs[0].next.gprs = material.order(&for_orders).gprs();
            let Some(report) = self.next_report(&Dice::new(for_orders.word(), 0)) else { break };
            tally.0[Kind::of(&report) as usize][usize::from(!report.completed())] += 1;
        }
        msr!("cnthp_ctl_el2", 0);
    }

    fn next_report(&mut self, dice: &Dice) -> Option<Report> {
        const PENDING_IN_GROUP_1: u64 = 0b0101 << 60;
        let next = &mut self.recs[0].next;
        next.gic.lrs[0] = if dice.one_in(8) { PENDING_IN_GROUP_1 | dice.below(1020) } else { 0 };
        next.gic.hcr = dice.word() & 1 << 14;
        let (mut slices, mut answer) = (0, EnterFlags::empty());
        let traps =
            if dice.one_in(8) { answer } else { EnterFlags::TRAP_WFI | EnterFlags::TRAP_WFE };
        for _ in 0..MAX_EXITS {
            gic::set_alarm(TIME_SLICE);
            let exit = self.enter(answer | traps)?;
            if let Some(report) = Report::of(&exit) {
                return Some(report);
            }
            slices += u32::from(exit.exit_reason == ExitReason::Irq as u64);
            answer = self.serve(dice, &exit).filter(|_| slices < MAX_SLICES)?;
        }
        None
    }

    /// Enters the REC with noise in the host's general registers, unless it is off.
    fn enter(&mut self, flags: EnterFlags) -> Option<RecExit> {
        let rec = &mut self.recs[0];
        rec.next.flags = flags;
        memory::write(rec.run.0, &rec.next);
        let mut before: Gprs = pattern(1);
        before[..3].copy_from_slice(&[rmi::REC_ENTER.into(), rec.granule.0, rec.run.0]);
        let after = with_gprs!("smc #0", before);
        assert_eq!(
            (&after[1..4], &after[4..]),
            (&[0; 3][..], &before[4..]),
            "the host's X1 to X30"
        );
        match Status(after[0]) {
            OK => Some(memory::read(rec.run.0 + offset_of!(RecRun, exit) as u64)),
            rmi::ERROR_REC | rmi::ERROR_REALM_OFF => None,
            status => panic!("REC_ENTER gave {status:x?}"),
        }
    }

    /// Returns the flags for the next entry, unless the rogue needs what it cannot have.
    fn serve(&self, dice: &Dice, exit: &RecExit) -> Option<EnterFlags> {
        const EMULATABLE: u64 = 1 << 24;
        let (rd, [rec, other]) = (self.realm.rd, self.recs.each_ref().map(|rec| rec.granule));
        let (ipa, is) = (Ipa(exit.hpfar << 8), |reason| exit.exit_reason == reason as u64);
        let is_abort =
            matches!(exit.esr >> 26, class::LOWER_DATA_ABORT | class::LOWER_INSTRUCTION_ABORT);
        if is(ExitReason::RipasChange) {
            _ = Smc.rtt_set_ripas(rd, rec, exit.ripas_base, exit.ripas_top);
        } else if is(ExitReason::Psci) {
            _ = Smc.psci_complete(rec, other, OK.0);
        } else if is_abort && ipa.0 >= self.unprotected() {
            let emulates = exit.esr & EMULATABLE != 0 && dice.one_in(2);
            return Some(if emulates { EnterFlags::EMULATED_MMIO } else { EnterFlags::INJECT_SEA });
        } else if is_abort {
            self.realm.add_tables(ipa, 3);
            Smc.data_create_unknown(rd, delegated(1), ipa).ok().ok()?;
        }
        Some(EnterFlags::empty())
    }

    /// Checks that the monitor gives back, wiped, all that was delegated since the root tables.
    pub fn destroy(self) {
        let Self { realm: Realm { rd, params, .. }, recs, .. } = self;
        recs.into_iter().for_each(|rec| drop(rec.destroy()));
        let teardown = Teardown { host: &Smc, rd, width: params.s2sz, spare: &|| delegated(1) };
        assert_eq!(teardown.run(params.rtt_level_start), OK);
        let count = (memory::pages(1).0 - params.rtt_base.0) / PAGE;
        reclaim(granules(params.rtt_base, count).filter(|granule| load(granule.0).is_err()));
    }
}
