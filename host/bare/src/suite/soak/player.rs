//! One CPU's way to the monitor: it spoils some calls, and enters all in the books.

use alloc::vec::Vec;

use redoubt_abi::call::{Conduit, Registers, Status};
use redoubt_abi::rmi::{self, RealmParams, RecParams};
use redoubt_abi::ultra::host as ultra;
use redoubt_abi::{Pa, smccc};
use spin::mutex::SpinMutex;

use super::books::{ARENA, Books, EXPOSED, RealmRecord, RecRecord};
use crate::arch::{Smc, wait_until};
use crate::check::patterned_page;
use crate::fault::load;
use crate::memory::{self, PAGE, granules};
use crate::random::Dice;
use crate::{console, platform};

/// What an argument is, and so how it can be wrong without harm to the test itself.
#[derive(Clone, Copy)]
pub enum Argument {
    /// A granule of the arena.
    Granule,
    /// The host's own memory, which the monitor or a realm may write.
    Page,
    Number,
}

fn arguments(function: u32) -> &'static [Argument] {
    use Argument::{Granule as G, Number as N, Page as P};
    match function {
        rmi::VERSION | rmi::FEATURES | ultra::DISCOVER => &[N],
        rmi::GRANULE_DELEGATE | rmi::GRANULE_UNDELEGATE | rmi::REC_DESTROY => &[G],
        rmi::REALM_ACTIVATE | rmi::REALM_DESTROY | rmi::REC_AUX_COUNT => &[G],
        rmi::REALM_CREATE | rmi::REC_ENTER => &[G, P],
        rmi::REC_CREATE => &[G, G, P],
        rmi::DATA_CREATE => &[G, G, N, P, N],
        rmi::DATA_CREATE_UNKNOWN | rmi::PSCI_COMPLETE => &[G, G, N],
        rmi::RTT_CREATE | rmi::RTT_SET_RIPAS | ultra::DATA_CREATE_UNKNOWN_RANGE => &[G, G, N, N],
        rmi::RTT_DESTROY | rmi::RTT_FOLD | rmi::RTT_READ_ENTRY | rmi::RTT_INIT_RIPAS => &[G, N, N],
        rmi::RTT_UNMAP_UNPROTECTED | ultra::DATA_DESTROY_RANGE => &[G, N, N],
        rmi::RTT_MAP_UNPROTECTED => &[G, N, N, P],
        rmi::DATA_DESTROY | ultra::GRANULE_DELEGATE_RANGE => &[G, N],
        ultra::GRANULE_UNDELEGATE_RANGE => &[G, N],
        ultra::DATA_CREATE_RANGE => &[G, G, N, P, N, N],
        _ => &[P; 6],
    }
}

/// Most realms and RECs are among the first so many granules of the arena.
pub const CROWDED: u64 = 128;

pub struct Player<'a> {
    pub books: &'a SpinMutex<Books>,
    pub dice: Dice,
    /// Its page for the parameters of realms and RECs.
    pub params: Pa,
    pub run: Pa,
    /// Its page for realms to copy or to share.
    pub content: Pa,
    spoils: bool,
    /// Addresses that are not the host's RAM.
    forbidden: [u64; 6],
}

impl<'a> Player<'a> {
    pub fn new(books: &'a SpinMutex<Books>, seed: u64, cpu: usize) -> Self {
        const SECURE_RAM: u64 = 0x0e00_0000;
        let monitor = platform::reserved()[0].start;
        Self {
            books,
            dice: Dice::new(seed, cpu),
            params: memory::pages(1),
            run: memory::pages(1),
            content: patterned_page(2),
            spoils: true,
            forbidden: [0, SECURE_RAM, console::BASE, monitor, platform::ram().end, !0xfff],
        }
    }

    /// A player who spoils nothing.
    pub fn careful(books: &'a SpinMutex<Books>) -> Self {
        Self { spoils: false, ..Self::new(books, 0, 0) }
    }

    pub fn spoil(&self, argument: Argument, valid: u64) -> u64 {
        let dice = &self.dice;
        match (argument, dice.below(10)) {
            (Argument::Number, _) => dice.spoil(valid),
            (_, 0) => valid ^ 1 << dice.below(12),
            (_, 1) => valid ^ 1 << (40 + dice.below(24)),
            (_, 2) => dice.pick(&self.forbidden),
            (Argument::Granule, _) => ARENA.0 + dice.below(CROWDED) * PAGE,
            (Argument::Page, _) => {
                EXPOSED.start + dice.below(EXPOSED.end - EXPOSED.start) / PAGE * PAGE + valid % PAGE
            }
        }
    }

    /// Any number that reaches the RMM, with every argument wrong.
    pub fn call_blindly(&self) {
        let first = self.dice.pick(&[rmi::VERSION, ultra::DISCOVER]);
        let function = first + self.dice.below(32) as u32;
        let mut x: Registers = core::array::from_fn(|_| self.dice.word());
        x[0] = function.into();
        for (register, &argument) in x[1..].iter_mut().zip(arguments(function)) {
            *register = self.spoil(argument, 0);
        }
        self.call_as_is(&mut x);
    }

    fn call_as_is(&self, x: &mut Registers) {
        // Two lives of one granule as a realm or a REC must enter the books in their order.
        static BIRTHS: [SpinMutex<()>; 64] = [const { SpinMutex::new(()) }; _];
        let (call, function) = (*x, smccc::function(x));
        let birth = |granule: u64| BIRTHS[(granule / PAGE) as usize % BIRTHS.len()].lock();
        let _birth = match function {
            rmi::REALM_CREATE => Some(birth(call[1])),
            rmi::REC_CREATE => Some(birth(call[2])),
            _ => None,
        };
        Smc.call(x);
        self.books.lock().tally.count_host_call(function, Status(x[0]));
        if Status(x[0]) == Status::SUCCESS {
            self.enter_in_books(function, &call, x);
        }
    }

    fn enter_in_books(&self, function: u32, call: &Registers, results: &Registers) {
        let (first, second, freed) = (Pa(call[1]), Pa(call[2]), Pa(results[1]));
        let change_use = |start, count, change| self.books.lock().change_use(start, count, change);
        match function {
            rmi::GRANULE_DELEGATE => self.note_delegation(first, 1, 1),
            rmi::GRANULE_UNDELEGATE => self.note_delegation(first, 1, -1),
            ultra::GRANULE_DELEGATE_RANGE => self.note_delegation(first, results[1], 1),
            ultra::GRANULE_UNDELEGATE_RANGE => self.note_delegation(first, results[1], -1),
            rmi::DATA_CREATE | rmi::DATA_CREATE_UNKNOWN | rmi::RTT_CREATE => {
                change_use(second, 1, 1)
            }
            ultra::DATA_CREATE_RANGE | ultra::DATA_CREATE_UNKNOWN_RANGE => {
                change_use(second, results[1], 1);
            }
            rmi::DATA_DESTROY | rmi::RTT_DESTROY | rmi::RTT_FOLD => change_use(freed, 1, -1),
            ultra::DATA_DESTROY_RANGE => change_use(freed, results[3], -1),
            rmi::REALM_CREATE => self.note_realm(first, &memory::read(call[2])),
            rmi::REC_CREATE => self.note_rec(first, second, &memory::read(call[3])),
            rmi::REALM_ACTIVATE => {
                self.books.lock().realm(first).into_iter().for_each(|realm| realm.is_active = true);
            }
            rmi::REALM_DESTROY => {
                let realm = self.strike(|books| &mut books.realms, |realm| realm.rd == first);
                change_use(first, 1, -1);
                change_use(realm.roots.0, realm.roots.1, -1);
            }
            rmi::REC_DESTROY => {
                let rec = self.strike(|books| &mut books.recs, |rec| rec.granule == first);
                rec.aux.into_iter().chain([first]).for_each(|granule| change_use(granule, 1, -1));
            }
            _ => {}
        }
    }

    fn note_delegation(&self, start: Pa, count: u64, change: i32) {
        self.books.lock().balances(start, count).iter_mut().for_each(|b| b.delegated += change);
        for granule in granules(start, count).filter(|g| change < 0 && !EXPOSED.contains(&g.0)) {
            // Some words of it, unless another CPU has delegated it again.
            let words = [0, self.dice.below(32), self.dice.below(512), self.dice.below(512)];
            let mut found = words.into_iter().map_while(|word| load(granule.0 + 8 * word).ok());
            assert!(found.all(|word| word == 0), "{granule:?} was not wiped");
        }
    }

    fn note_realm(&self, rd: Pa, params: &RealmParams) {
        let (width, level) = (params.s2sz, params.rtt_level_start);
        let (roots, life) = ((params.rtt_base, params.rtt_num_start.into()), self.dice.below(250));
        let mut books = self.books.lock();
        books.change_use(rd, 1, 1);
        books.change_use(roots.0, roots.1, 1);
        books.realms.push(RealmRecord { rd, width, level, roots, is_active: false, recs: 0, life });
    }

    fn note_rec(&self, rd: Pa, granule: Pa, params: &RecParams) {
        let aux = params.aux[..params.num_aux as usize].to_vec();
        let mut books = self.books.lock();
        aux.iter().chain([&granule]).for_each(|&granule| books.change_use(granule, 1, 1));
        books.realm(rd).into_iter().for_each(|realm| realm.recs += 1);
        books.recs.push(RecRecord { granule, rd, mpidr: params.mpidr, aux });
    }

    /// Removes the oldest record of what has just been destroyed, once its creator has entered it.
    fn strike<T>(&self, list: fn(&mut Books) -> &mut Vec<T>, is_it: impl Fn(&T) -> bool) -> T {
        let mut record = None;
        wait_until(|| {
            let mut books = self.books.lock();
            let list = list(&mut books);
            record = list.iter().position(&is_it).map(|index| list.remove(index));
            record.is_some()
        });
        record.unwrap()
    }
}

impl Conduit for Player<'_> {
    fn call(&self, x: &mut Registers) {
        let (dice, arguments) = (&self.dice, arguments(smccc::function(x)));
        if dice.one_in(16) {
            x[0] |= u64::from(smccc::SVE_HINT);
        }
        if self.spoils && dice.one_in(3) {
            let (mut spoiled, index) = (*x, dice.below(arguments.len() as u64) as usize);
            spoiled[1 + index] = match arguments[index] {
                // One granule in two arguments.
                Argument::Granule if index == 1 && dice.one_in(8) => x[1],
                argument => self.spoil(argument, x[1 + index]),
            };
            self.call_as_is(&mut spoiled);
        }
        self.call_as_is(x);
    }
}
