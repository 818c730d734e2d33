//! Running a puppet's REC for a while: giving it orders, and serving its exits.

use core::mem::offset_of;

use redoubt_abi::call::Status;
use redoubt_abi::rmi::{Client, EnterFlags, ExitReason, RecEnter, RecExit, RecRun, Ripas};
use redoubt_abi::smccc::SMC64;
use redoubt_abi::{Ipa, Pa, psci, rsi};
use zerocopy::FromZeros;

use super::books::RealmRecord;
use super::player::Player;
use crate::check::OK;
use crate::fault::class;
use crate::memory::{self, BLOCK, PAGE};
use crate::puppet::{self, Order, Report};
use crate::{gic, random};

/// How long a REC may keep a CPU, in milliseconds. A spoiled call can leave it with no code.
const TIME_SLICE: u64 = 20;
/// The control register of a timer that is enabled, and not due.
const ALARM_IS_TO_COME: u64 = 1;

/// Instructions that have the monitor lend a part of the CPU, and that every realm has.
pub const FOR_ANY_REALM: &[u32] = &[
    0x9e67_0000, // fmov d0, x0
    0xd518_2100, // msr apiakeylo_el1, x0
    0xd510_0240, // msr mdscr_el1, x0
    0xd510_1080, // msr oslar_el1, x0
];
/// The same, but undefined in a realm that lacks the part.
pub const FOR_SOME_REALMS: &[u32] = &[
    0x05e0_3800, // dup z0.d, x0
    0xd51b_9c00, // msr pmcr_el0, x0
    0xd51b_9c20, // msr pmcntenset_el0, x0
    0xd510_03a0, // msr dbgbcr3_el1, x0
];
/// `ldadd x0, x0, [x1]`, which the host cannot emulate.
const ADD_ATOMICALLY: u32 = 0xf820_0020;

impl Player<'_> {
    pub fn run_a_rec(&self, realm: &RealmRecord) {
        let (dice, recs) = (&self.dice, self.recs_of(realm.rd));
        if recs.is_empty() {
            return self.shorten_life(realm);
        }
        let ((rec, _), mut entries) = (dice.pick(&recs), 1 + dice.below(6));
        let mut enter = RecEnter::new_zeroed();
        let (mut order, mut was_interrupted) = (self.order(realm), false);
        while entries > 0 {
            entries -= 1;
            enter.gprs = order.gprs();
            enter.flags |= EnterFlags::TRAP_WFI;
            enter.gic.lrs[0] = if dice.one_in(20) { dice.spoil(1 << 62 | 40) } else { 0 };
            memory::write(self.run.0, &enter);
            if mrs!("cnthp_ctl_el2") != ALARM_IS_TO_COME {
                gic::set_alarm(TIME_SLICE);
            }
            if self.rec_enter(rec, self.run).status != OK {
                return;
            }
            let exit: RecExit = memory::read(self.run.0 + offset_of!(RecRun, exit) as u64);
            let is_interrupted = exit.exit_reason == ExitReason::Irq as u64;
            if is_interrupted && was_interrupted {
                return self.shorten_life(realm);
            }
            was_interrupted = is_interrupted;
            entries += u64::from(is_interrupted);
            enter.flags = self.serve(realm, rec, &exit);

            let Some(report) = Report::of(&exit) else { continue };
            self.books.lock().tally.count_order(&report);
            order = match (report.function(), Status(report.x0)) {
                (Some(rsi::ATTESTATION_TOKEN_INIT), OK)
                | (Some(rsi::ATTESTATION_TOKEN_CONTINUE), rsi::INCOMPLETE) => {
                    entries += 1;
                    let function = rsi::ATTESTATION_TOKEN_CONTINUE.into();
                    Order::new(puppet::SMC, &[function, puppet::SCRATCH.0, 0, PAGE])
                }
                _ => self.order(realm),
            };
        }
    }

    fn order(&self, realm: &RealmRecord) -> Order {
        let dice = &self.dice;
        // A REC that touches a destroyed page never gets past it.
        let usable = |ipa: Ipa| {
            let entry = self.rtt_read_entry(realm.rd, ipa, 3).ok();
            entry.is_ok_and(|(.., ripas)| ripas != Ripas::Destroyed as u64)
        };
        let page = Some(self.private_page(realm)).filter(|&ipa| dice.one_in(4) && usable(ipa));
        let page = page.unwrap_or(puppet::SCRATCH).0;
        let access = dice.pick(&[puppet::LOAD, puppet::STORE, puppet::STORE, ADD_ATOMICALLY]);
        match dice.below(40) {
            0 => Order::new(puppet::WFI, &[]),
            1..4 => Order::new(dice.pick(FOR_ANY_REALM), &[dice.word()]),
            4..10 => Order::new(dice.pick(FOR_SOME_REALMS), &[dice.word()]),
            10..14 => Order::new(access, &[dice.word(), page]),
            14..16 => Order::new(access, &[dice.word(), self.shared_page(realm).0]),
            _ => {
                let base = self.private_page(realm).0;
                let top = base + dice.pick(&[PAGE, PAGE, 2 * PAGE, BLOCK]);
                Order::call(random::realm_call(dice, page, [base, top]))
            }
        }
    }

    /// Does what an exit asks for. Returns the flags for the next entry.
    fn serve(&self, realm: &RealmRecord, rec: Pa, exit: &RecExit) -> EnterFlags {
        const EMULATABLE: u64 = 1 << 24;
        let (dice, is) = (&self.dice, |reason| exit.exit_reason == reason as u64);
        let is_abort =
            matches!(exit.esr >> 26, class::LOWER_DATA_ABORT | class::LOWER_INSTRUCTION_ABORT);
        let ipa = Ipa(exit.hpfar << 8);
        if is(ExitReason::RipasChange) {
            self.change_ripas(realm, rec, exit.ripas_base, exit.ripas_top);
            return dice.pick(&[EnterFlags::empty(), EnterFlags::REJECT_RIPAS]);
        } else if is(ExitReason::Psci) {
            self.serve_psci(realm, rec, exit.gprs[0] as u32, exit.gprs[1]);
        } else if is_abort && ipa.0 >> (realm.width - 1) != 0 {
            let emulates = exit.esr & EMULATABLE != 0 && !dice.one_in(4);
            return if emulates { EnterFlags::EMULATED_MMIO } else { EnterFlags::INJECT_SEA };
        } else if is_abort {
            self.add_tables(realm, ipa, 3);
            if self.data_create_unknown(realm.rd, self.spare(), ipa).status != OK {
                self.shorten_life(realm);
            }
        }
        EnterFlags::empty()
    }

    fn change_ripas(&self, realm: &RealmRecord, rec: Pa, mut base: Ipa, top: Ipa) {
        for _ in 0..3 {
            match self.rtt_set_ripas(realm.rd, rec, base, top).ok() {
                Ok(reached) if reached == top => return,
                Ok(reached) => base = reached,
                Err(_) => self.add_tables(realm, base, 3),
            }
        }
    }

    fn serve_psci(&self, realm: &RealmRecord, rec: Pa, function: u32, target: u64) {
        match function | SMC64 {
            psci::CPU_ON | psci::AFFINITY_INFO => {
                let target = self.recs_of(realm.rd).into_iter().find(|&(_, mpidr)| mpidr == target);
                let complete = |status: Status| {
                    target.is_some_and(|(to, _)| self.psci_complete(rec, to, status.0).status == OK)
                };
                if !(self.dice.one_in(4) && complete(psci::DENIED) || complete(OK)) {
                    self.shorten_life(realm);
                }
            }
            _ if matches!(function, psci::SYSTEM_OFF | psci::SYSTEM_RESET) => {
                self.shorten_life(realm);
            }
            _ => {}
        }
    }

    /// For a realm that seems to be stuck.
    fn shorten_life(&self, realm: &RealmRecord) {
        self.books.lock().realm(realm.rd).into_iter().for_each(|realm| realm.life /= 2);
    }
}
