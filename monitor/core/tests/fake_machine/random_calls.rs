//! Four CPUs make nearly valid calls on the same few granules, while the realms trap at random.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread;

use fastrand::Rng;
use redoubt_abi::call::{Conduit, Registers, Status};
use redoubt_abi::rmi::{self, Client, DataFlags, EnterFlags, EntryState, RecEnter};
use redoubt_abi::{GRANULE_SIZE, Ipa, Pa, psci, rsi};
use redoubt_hal::fake::Machine;
use redoubt_hal::vcpu::{FaultAddress, Trap};
use zerocopy::FromZeros;

use crate::harness::{Host, PAGE, UNPROTECTED, granule, realm_params, rec_params, smc};

const CPUS: u64 = 4;
/// The granules that the calls name. Each CPU has one more, for its parameters.
const SHARED: u64 = 28;
const COMMANDS: usize = 23;
const ROUNDS: u64 = 100;
const CALLS_A_ROUND: usize = 500;

struct Chaos<'a> {
    host: &'a Host,
    rng: Rng,
    page: Pa,
}

impl Chaos<'_> {
    /// `sensible`, or now and then a value at an edge.
    fn mostly(&mut self, sensible: u64) -> u64 {
        match self.rng.u8(..100) {
            0 => self.rng.u64(..),
            1 => u64::MAX << self.rng.u32(..64),
            2 => 1 << self.rng.u32(..64),
            _ => sensible,
        }
    }

    fn one_of(&mut self, values: &[u64]) -> u64 {
        let value = values[self.rng.usize(..values.len())];
        self.mostly(value)
    }

    /// Each role favours some granules, or hardly any call would succeed.
    fn granule(&mut self, favoured: std::ops::Range<u64>) -> u64 {
        let range = if self.rng.u8(..10) == 0 { 0..SHARED } else { favoured };
        let index = self.rng.u64(range);
        self.mostly(granule(index).0)
    }

    fn ipa(&mut self) -> u64 {
        self.one_of(&[0, 0, 0, PAGE, 2 * PAGE, 1 << 21, UNPROTECTED.0])
    }

    fn top(&mut self) -> u64 {
        self.one_of(&[PAGE, 2 * PAGE, 3 * PAGE, 1 << 22])
    }

    fn script_realm(&mut self) {
        let calls = [rsi::HOST_CALL, rsi::IPA_STATE_SET, rsi::IPA_STATE_SET, psci::AFFINITY_INFO];
        let function = match self.rng.u8(..3) {
            0 => self.rng.u32(rsi::VERSION..=rsi::HOST_CALL),
            _ => calls[self.rng.usize(..calls.len())],
        };
        let arguments = match function {
            psci::AFFINITY_INFO => [self.one_of(&[0, 1]), 0, 0, 0],
            _ => [self.ipa(), self.top(), self.one_of(&[0, 1]), self.one_of(&[0, 1])],
        };
        let (esr, hpfar, is_call) = (self.rng.u64(..), self.ipa() >> 8, self.rng.u8(..4) != 0);
        let class = self.one_of(&[0x01, 0x18, 0x20, 0x24]) % 64;
        self.host.cpu.script.borrow_mut().clear();
        self.host.script(move |realm| {
            realm.fault = FaultAddress { far: esr, hpfar };
            let other = Trap::Sync(class << 26 | esr & 0x3ff_ffff);
            if is_call { smc(realm, function, &arguments) } else { other }
        });
    }

    /// Makes one call, and returns its number if it succeeded.
    fn call(&mut self) -> Option<u32> {
        let function = self.rng.u32(rmi::VERSION..=rmi::RTT_SET_RIPAS);
        let (rd, rec, other) = (self.granule(0..2), self.granule(2..4), self.granule(4..SHARED));
        let (ipa, top, level) = (self.ipa(), self.top(), self.one_of(&[1, 2, 2, 3, 3]));
        let page = self.mostly(self.page.0);
        // Rarely, or nothing would last long enough to be used.
        let seldom = self.rng.u8(..12) == 0;
        let arguments: &[u64] = match function {
            rmi::VERSION => &[rmi::REVISION],
            rmi::GRANULE_DELEGATE => &[self.granule(0..SHARED)],
            rmi::GRANULE_UNDELEGATE if seldom => &[self.granule(0..SHARED)],
            rmi::REALM_CREATE => {
                let params = realm_params(Pa(other), self.rng.u16(..3));
                self.host.write(self.page, &params);
                &[rd, page]
            }
            rmi::REC_CREATE => {
                let aux = [other, self.granule(4..SHARED)].map(Pa);
                self.host.write(self.page, &rec_params(self.one_of(&[0, 1, 2]), aux));
                &[rd, self.granule(2..SHARED), page]
            }
            rmi::REC_ENTER => {
                let mut enter = RecEnter::new_zeroed();
                enter.flags = EnterFlags::from_bits_retain(self.one_of(&[0, 0, 0, 1, 2, 16]));
                self.host.write(self.page, &enter);
                self.script_realm();
                &[rec, page]
            }
            rmi::REALM_ACTIVATE | rmi::REALM_DESTROY if seldom => &[rd],
            rmi::REC_DESTROY if seldom && self.rng.u8(..4) == 0 => &[rec],
            rmi::REC_AUX_COUNT => &[rd],
            rmi::PSCI_COMPLETE => &[rec, self.granule(2..4), self.one_of(&[0])],
            rmi::DATA_CREATE => &[rd, other, ipa, page, 1],
            rmi::DATA_CREATE_UNKNOWN | rmi::RTT_CREATE => &[rd, other, ipa, level],
            rmi::RTT_INIT_RIPAS => &[rd, ipa, top],
            rmi::RTT_SET_RIPAS => &[rd, rec, ipa, top],
            _ => &[rd, ipa, level, self.one_of(&[0xd8])],
        };
        let mut registers = Registers::default();
        registers[0] = function.into();
        registers[1..=arguments.len()].copy_from_slice(arguments);
        self.host.call(&mut registers);
        (Status(registers[0]) == Status::SUCCESS).then_some(function)
    }
}

/// Builds the realm that a round starts with: tables, a page, and two RECs.
fn build_realm(host: &Host, active: bool) {
    let (rd, page) = (granule(0), granule(SHARED));
    (0..SHARED).for_each(|index| host.granule_delegate(granule(index)).ok().unwrap());
    host.write(page, &realm_params(granule(4), 0));
    host.realm_create(rd, page).ok().unwrap();
    host.rtt_create(rd, granule(5), Ipa(0), 2).ok().unwrap();
    host.rtt_create(rd, granule(6), Ipa(0), 3).ok().unwrap();
    host.data_create(rd, granule(7), Ipa(0), page, DataFlags::empty()).ok().unwrap();
    for index in 0..2 {
        host.write(page, &rec_params(index, [8, 10].map(|first| granule(first + index))));
        host.rec_create(rd, granule(2 + index), page).ok().unwrap();
    }
    if active {
        host.realm_activate(rd).ok().unwrap();
    }
}

/// Destroys what hangs from the entries at `level` that start at `base`.
fn empty_table(host: &Host, rd: Pa, base: Ipa, level: i64) {
    let span = PAGE << (9 * (3 - level));
    for ipa in (0..512).map(|index| base + index * span) {
        let (_, state, ..) = host.rtt_read_entry(rd, ipa, level).ok().unwrap();
        if state == EntryState::Table as u64 {
            empty_table(host, rd, ipa, level + 1);
            host.rtt_destroy(rd, ipa, level + 1).ok().unwrap();
        } else if state == EntryState::Assigned as u64 && ipa < UNPROTECTED {
            host.data_destroy(rd, ipa).ok().unwrap();
        }
    }
}

fn take_everything_back(host: &Host) {
    let granules = || (0..SHARED).map(granule);
    for rec in granules() {
        let _ = host.rec_destroy(rec);
    }
    for rd in granules().filter(|&rd| host.rec_aux_count(rd).ok().is_ok()) {
        empty_table(host, rd, Ipa(0), 1);
        host.realm_destroy(rd).ok().unwrap();
    }
    for pa in granules() {
        let _ = host.granule_undelegate(pa);
        let wiped = host.machine.host_access(pa, |bytes| *bytes == [0; GRANULE_SIZE]);
        assert_eq!(wiped, Some(true), "{pa:?} did not come back wiped");
    }
}

#[test]
fn after_racing_random_calls_every_granule_comes_back_wiped() {
    let (machine, shared) = (Machine::new((SHARED + CPUS) as usize), Arc::default());
    let host = || Host::on(Arc::clone(&machine), Arc::clone(&shared));
    let mut succeeded = BTreeSet::new();
    // Which calls succeed depends on the races, so this goes on until every command has.
    for round in 0..20 * ROUNDS {
        if round >= ROUNDS && succeeded.len() == COMMANDS {
            break;
        }
        build_realm(&host(), round % 4 != 0);
        thread::scope(|scope| {
            let cpus = [0, 1, 2, 3].map(|cpu| {
                scope.spawn(move || {
                    let rng = Rng::with_seed(round * CPUS + cpu);
                    let mut chaos = Chaos { host: &host(), rng, page: granule(SHARED + cpu) };
                    (0..CALLS_A_ROUND).filter_map(|_| chaos.call()).collect::<BTreeSet<_>>()
                })
            });
            succeeded.extend(cpus.into_iter().flat_map(|cpu| cpu.join().unwrap()));
        });
        take_everything_back(&host());
    }
    assert_eq!(succeeded.len(), COMMANDS, "only these commands ever succeeded: {succeeded:x?}");
}
