//! Tables of an RMI command's failure conditions.
//!
//! A table starts from a call that would succeed. Each row spoils it in one way, and checks the
//! status, the other registers, and that nothing has changed. The last row is the call itself.

use alloc::vec::Vec;

use redoubt_abi::call::Status;
use redoubt_abi::rmi::{self, Client, ERROR_INPUT, RecFlags};
use redoubt_abi::{Ipa, Pa, psci, smccc};

use super::{Kind, OK, Scene, conditions, is_wiped, pattern};
use crate::arch::{Gprs, Smc, smc};
use crate::fault::load;
use crate::memory::{PAGE, POOL, read64};
use crate::realm::{Entry, FREE, Realm, UNPROTECTED, WIDTH, span};
use crate::{console, platform};

/// An RMI call in a [`Scene`].
#[derive(Clone)]
pub struct Command<'a> {
    scene: &'a Scene,
    gprs: Gprs,
    /// Granules that a failure must leave as they are.
    watched: Vec<Pa>,
}

/// What the host can find out about a granule.
#[derive(Debug, PartialEq)]
enum Seen {
    Readable { checksum: u64 },
    Delegated { comes_back_wiped: bool },
    InUse,
}

impl Seen {
    fn in_granule(granule: Pa) -> Self {
        if load(granule.0).is_ok() {
            let words = (granule.0..granule.0 + PAGE).step_by(8).map(read64);
            return Self::Readable {
                checksum: words.fold(0, |sum, word| sum.rotate_left(1) ^ word),
            };
        }
        if Smc.granule_undelegate(granule).status != OK {
            return Self::InUse;
        }
        let comes_back_wiped = is_wiped(granule.0);
        Smc.granule_delegate(granule).ok().unwrap();
        Self::Delegated { comes_back_wiped }
    }
}

impl<'a> Command<'a> {
    /// A call that would succeed.
    pub fn new<const N: usize>(scene: &'a Scene, function: u32, arguments: [u64; N]) -> Self {
        let mut gprs = pattern(function.into());
        gprs[0] = function.into();
        gprs[1..=N].copy_from_slice(&arguments);
        let specimens = scene.specimens.iter().map(|specimen| specimen.1);
        let named = arguments.into_iter().filter(|word| POOL.contains(word) && word % PAGE == 0);
        Self { scene, gprs, watched: specimens.chain(named.map(Pa)).collect() }
    }

    /// Also watches granules that the call names through memory.
    pub fn watching(mut self, granules: &[Pa]) -> Self {
        self.watched.extend(granules);
        self
    }

    /// The same call with another value in register `x`.
    pub fn with(&self, x: usize, value: u64) -> Self {
        let mut changed = self.clone();
        changed.gprs[x] = value;
        changed
    }

    /// Checks that the call is refused because of `condition`, with no results and no effect.
    #[track_caller]
    pub fn fails(&self, condition: &str, status: Status) {
        self.fails_with(condition, status, [0; 3]);
    }

    /// Like [`Self::fails`], for a refusal that has results in X1 to X3.
    #[track_caller]
    pub fn fails_with(&self, condition: &str, status: Status, [x1, x2, x3]: [u64; 3]) {
        let (arguments, expected) = (&self.gprs[1..6], [status.0, x1, x2, x3]);
        let before = self.observe();
        for hint in [0, smccc::SVE_HINT.into()] {
            let found = &self.with(0, self.gprs[0] | hint).call()[..4];
            assert!(
                found == expected,
                "{condition}: {arguments:x?} gave {found:x?}, not {expected:x?}"
            );
        }
        assert_eq!(self.observe(), before, "{condition}: {arguments:x?} had an effect");
        conditions::note(self.function(), condition);
    }

    /// Checks that the call has this fault, and returns it for rows that add a second one, which
    /// the specification puts first.
    #[track_caller]
    pub fn already_failing(self, condition: &str, status: Status) -> Self {
        assert_eq!(Status(self.call()[0]), status, "{condition}: {:x?}", &self.gprs[1..6]);
        self
    }

    /// Checks that the rows so far have named each of the command's conditions.
    #[track_caller]
    pub fn has_no_other_condition(&self) {
        conditions::assert_all_provoked(self.function());
    }

    /// Checks that each of the `values` in register `x` gives `RMI_ERROR_INPUT`.
    #[track_caller]
    pub fn rejects(&self, condition: &str, x: usize, values: &[u64]) {
        for &value in values {
            self.with(x, value).fails(condition, ERROR_INPUT);
        }
    }

    /// The three conditions of an argument that must be a granule of this `kind`.
    #[track_caller]
    pub fn needs(&self, x: usize, kind: Kind, [align, bound, state]: [&str; 3]) {
        let valid = self.gprs[x];
        self.rejects(align, x, &[valid + 1, valid + 8, valid + PAGE / 2]);
        self.rejects(bound, x, &Self::not_delegable(valid));
        self.rejects(state, x, &self.other_than(kind));
    }

    /// Checks that no granule can stand for two of the arguments in these `registers`.
    #[track_caller]
    pub fn needs_distinct_granules(&self, registers: &[usize]) {
        for &x in registers {
            for &other in registers.iter().filter(|&&other| other != x) {
                self.rejects("one granule in two arguments", x, &[self.gprs[other]]);
            }
        }
    }

    /// The conditions of a realm descriptor in X1.
    #[track_caller]
    pub fn needs_rd(&self) {
        self.needs(1, Kind::Rd, ["rd_align", "rd_bound", "rd_state"]);
    }

    /// The condition that the realm in X1 is neither active nor turned off.
    #[track_caller]
    pub fn needs_new_realm(&self) {
        for realm in Self::realms_that_are_not_new() {
            self.with(1, realm.rd.0).fails("realm_state", rmi::ERROR_REALM);
        }
    }

    /// An active realm and one that is off. Like a scene's, each has one REC and a vacant entry.
    pub fn realms_that_are_not_new() -> [Realm; 2] {
        let (mut active, (off, mut rec)) = (Realm::new(), Realm::running());
        active.add_rec(RecFlags::empty());
        Smc.realm_activate(active.rd).ok().unwrap();
        _ = rec.until_exit(|| smc(psci::SYSTEM_OFF, []));
        let realms = [active, off];
        realms.iter().for_each(|realm| realm.add_tables(Scene::VACANT, 3));
        realms
    }

    /// The conditions of a protected page's address in register `x`.
    #[track_caller]
    pub fn needs_protected_page(&self, x: usize) {
        self.rejects("ipa_align", x, &[self.gprs[x] + 1, self.gprs[x] + PAGE / 2]);
        self.rejects("ipa_bound", x, &[UNPROTECTED.0, Scene::SHARED.0]);
        self.needs_ipa_in_bounds(x);
    }

    /// The condition that register `x` is within the IPA space.
    #[track_caller]
    pub fn needs_ipa_in_bounds(&self, x: usize) {
        let beyond = [1 << WIDTH, 1 << 63].map(|bit| self.gprs[x] | bit);
        self.rejects("ipa_bound", x, &beyond);
        self.rejects("ipa_bound", x, &[1 << WIDTH, span(0).wrapping_neg()]);
        // Where the end of a page or a block wraps round to zero.
        self.rejects("ipa_bound", x, &[2, 3].map(|level| span(level).wrapping_neg()));
    }

    /// The condition on the level in register `x`: no table has it, or it is `also_bad`.
    #[track_caller]
    pub fn needs_level(&self, x: usize, also_bad: &[u64]) {
        self.rejects("level_bound", x, &[u64::MAX, 4, 1 << 8 | 3, 1 << 32 | 3, 1 << 63, !0 >> 1]);
        self.rejects("level_bound", x, also_bad);
    }

    /// Granules that are not the host's to give. Some equal `valid` if they are cut short.
    pub fn not_delegable(valid: u64) -> Vec<u64> {
        const SECURE_RAM: u64 = 0x0e00_0000;
        let ram = platform::ram();
        let mut addresses = Vec::from([0, console::BASE, SECURE_RAM, ram.start - PAGE, ram.end]);
        addresses.extend([40, 44, 48, 52, 63].map(|bit| valid | 1 << bit));
        addresses.push(PAGE.wrapping_neg());
        addresses.extend(platform::reserved().iter().flat_map(|own| [own.start, own.end - PAGE]));
        addresses
    }

    /// A granule in each state but `kind`.
    pub fn other_than(&self, kind: Kind) -> Vec<u64> {
        let others = self.scene.specimens.iter().filter(|specimen| specimen.0 != kind);
        others.map(|specimen| specimen.1.0).collect()
    }

    /// Checks that the call succeeds, with these results and no others.
    #[track_caller]
    pub fn succeeds<const N: usize>(&self, results: [u64; N]) {
        let mut expected = [OK.0, 0, 0, 0, 0];
        expected[1..=N].copy_from_slice(&results);
        let (found, count) = (self.call(), 4.max(N + 1));
        let (found, expected) = (&found[..count], &expected[..count]);
        assert!(found == expected, "the valid call gave {found:x?}, not {expected:x?}");
    }

    fn function(&self) -> u32 {
        self.gprs[0] as u32 & !smccc::SVE_HINT
    }

    #[track_caller]
    fn call(&self) -> Gprs {
        let after = with_gprs!("smc #0", self.gprs);
        let has_x4 = self.function() == rmi::RTT_READ_ENTRY;
        for (x, (old, new)) in
            self.gprs.iter().zip(&after).enumerate().skip(4 + usize::from(has_x4))
        {
            assert!(old == new, "the call changed X{x} to {new:#x}");
        }
        after
    }

    fn observe(&self) -> (Vec<Seen>, Vec<Entry>) {
        let granules = self.watched.iter().map(|&granule| Seen::in_granule(granule));
        let fixed = [FREE.0, Scene::ASSIGNED.0, UNPROTECTED.0, Scene::SHARED.0];
        let named = self.gprs[2..5].iter().copied().filter(|&ipa| ipa < 2 * UNPROTECTED.0);
        let entries = fixed.into_iter().chain(named).map(|ipa| self.scene.realm.entry(Ipa(ipa)));
        (granules.collect(), entries.collect())
    }
}
