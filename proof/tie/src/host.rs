//! A host that builds, runs and takes apart a few realms at random.

use std::rc::Rc;

use redoubt_abi::ultra::{host as ultra, realm as realm_ultra};
use redoubt_abi::{psci, rmi, rsi};
use redoubt_replay::PAGE;

use crate::mmu::{span, walk};
use crate::monitor::Results;
use crate::pick::{self, BLOCK, FIRST_FREE, GRANULES, chance, host_page, mostly, one_of};
use crate::state::{DELEGATED, RD, REC, State, UNDELEGATED, address, name, rd, rec};
use crate::world::World;

const PARAMETERS: u64 = 0;
/// The first of a run page for each CPU.
const RUN: u64 = 1;
const SCRATCH: std::ops::Range<u64> = 4..FIRST_FREE;

/// A call, and what the host first writes to one of its pages.
struct Plan {
    function: u32,
    arguments: Vec<u64>,
    page: Option<(u64, Box<[u64; 512]>)>,
}

fn call(function: u32, arguments: &[u64]) -> Plan {
    Plan { function, arguments: arguments.to_vec(), page: None }
}

impl Plan {
    /// The last argument is a page with these runs of words.
    fn with_page(mut self, runs: &[(usize, &[u64])]) -> Self {
        self.page = self.arguments.last().map(|&pa| (pa, page(runs)));
        self
    }

    fn carry_out(self, world: &Rc<World>) -> Results {
        if let Some((pa, content)) = &self.page {
            world.access(*pa, Some(content));
        }
        let results = world.call(self.function, &self.arguments);
        if let (ultra::PAGE_OUT, [0, _, low, high, _]) = (self.function, results) {
            let mut recent = world.paged_out.borrow_mut();
            recent.insert(0, [self.arguments[0], self.arguments[1], self.arguments[2], low, high]);
            recent.truncate(3);
        }
        results
    }
}

fn page(runs: &[(usize, &[u64])]) -> Box<[u64; 512]> {
    let mut content = Box::new([0; 512]);
    for (first, words) in runs {
        content[*first..][..words.len()].copy_from_slice(words);
    }
    content
}

fn noise<const N: usize>() -> [u64; N] {
    [(); N].map(|()| fastrand::u64(..))
}

/// Takes one step. While it is `clearing`, the host mostly takes things apart.
pub fn act(world: &Rc<World>, clearing: bool) {
    if chance(3) {
        let content = page(&[(fastrand::usize(..508), &noise::<4>())]);
        return world.access(host_page(fastrand::u64(SCRATCH)), chance(70).then_some(&*content));
    }
    let plan = {
        let state = world.state.borrow();
        match fastrand::u8(..100) {
            ..80 if clearing => clear(&state),
            ..2 => clear(&state),
            2..12 => granules(&state),
            12..24 => build(&state),
            24..44 => tables(&state),
            44..56 => memory(&state),
            56..66 => movable(&state, &world.paged_out.borrow()),
            66..76 => answer(&state),
            _ if world.depth() < world.cpus.len() - 1 => enter(&state, world.depth()),
            _ => call(rmi::VERSION, &[mostly(rmi::REVISION)]),
        }
    };
    plan.carry_out(world);
}

fn count() -> u64 {
    mostly(one_of(&[1, 2, 2, 3, 4]))
}

fn granules(state: &State) -> Plan {
    let mut kept = (0..FIRST_FREE).map(address);
    if let Some(pa) = kept.find(|&pa| state.words(pa, DELEGATED).is_some()) {
        return call(rmi::GRANULE_UNDELEGATE, &[pa]);
    }
    match fastrand::u8(..10) {
        0 => call(rmi::GRANULE_UNDELEGATE, &[pick::granule(state, DELEGATED)]),
        1 => call(ultra::GRANULE_UNDELEGATE_RANGE, &[pick::granule(state, DELEGATED), count()]),
        2..5 => call(rmi::GRANULE_DELEGATE, &[pick::granule(state, UNDELEGATED)]),
        _ => call(ultra::GRANULE_DELEGATE_RANGE, &[pick::granule(state, UNDELEGATED), mostly(8)]),
    }
}

fn new_realm(state: &State) -> u64 {
    pick::granule_where(state, RD, |realm| realm[rd::STAGE] == 0)
}

fn realm_create(realm: u64, root: u64, [flags, width, level, roots, vmid]: [u64; 5]) -> Plan {
    call(rmi::REALM_CREATE, &[realm, address(PARAMETERS)]).with_page(&[
        (0, &[flags, width, 0, 1, 1]),
        (128, &noise::<8>()),
        (256, &[vmid, root, level, roots]),
    ])
}

fn rec_create(realm: u64, rec: u64, index: u64, aux: &[u64]) -> Plan {
    call(rmi::REC_CREATE, &[realm, rec, address(PARAMETERS)]).with_page(&[
        (0, &[u64::from(index == 0 || chance(50))]),
        (32, &[index >> 4 << 8 | index & 15]),
        (64, &noise::<1>()),
        (96, &noise::<8>()),
        (256, &[aux.len() as u64]),
        (257, aux),
    ])
}

/// Spoils some of a plan's parameters at these `places`, or their page.
fn spoil(mut plan: Plan, places: &[usize]) -> Plan {
    if let (Some((pa, content)), Some(argument)) = (&mut plan.page, plan.arguments.last_mut()) {
        *pa = host_page(PARAMETERS);
        *argument = *pa;
        places.iter().for_each(|&index| content[index] = mostly(content[index]));
    }
    plan
}

fn build(state: &State) -> Plan {
    let free = || pick::granule(state, DELEGATED);
    let realms = state.granules.iter().filter(|granule| granule.state == RD).count();
    let realm = new_realm(state);
    let words = state.words(realm, RD);
    let field = |index: usize| words.map_or(0, |words| words[index]);
    match fastrand::u8(..10) {
        0..3 if realms < 3 || chance(3) => {
            let shapes =
                [[0, 39, 1, 1], [0, 33, 1, 1], [0, 40, 1, 2], [0, 44, 0, 1], [0, 32, 2, 4]];
            let [mut flags, width, level, roots] = if chance(10) {
                [1, 52, u64::MAX, 1]
            } else {
                shapes[fastrand::usize(..shapes.len())]
            };
            flags |= one_of(&[0, 0, 0, 1, 2, 4]);
            let root = mostly(free() & !(roots * PAGE - 1));
            let plan = realm_create(free(), root, [flags, width, level, roots, fastrand::u64(..6)]);
            spoil(plan, &[0, 1, 2, 3, 4, 5, 6, 256, 258, 259])
        }
        3..6 if field(rd::LIVE_RECS) < 2 || chance(20) => {
            let aux: Vec<u64> = (0..2 + 2 * field(rd::SVE)).map(|_| free()).collect();
            spoil(rec_create(realm, free(), field(rd::CREATED_RECS), &aux), &[32, 256])
        }
        6 if field(rd::LIVE_RECS) > 1 || chance(5) => call(rmi::REALM_ACTIVATE, &[realm]),
        7 => call(rmi::REC_AUX_COUNT, &[realm]),
        8 => {
            let base = pick::protected();
            call(rmi::RTT_INIT_RIPAS, &[realm, mostly(base), pick::top(base)])
        }
        _ => {
            let source = host_page(fastrand::u64(SCRATCH));
            let arguments = [realm, free(), mostly(pick::protected()), source, 1, count()];
            call(if chance(50) { rmi::DATA_CREATE } else { ultra::DATA_CREATE_RANGE }, &arguments)
        }
    }
}

/// The start and the level of the entry that a walk to `ipa` ends at, or of one `above` that.
fn entry(state: &State, realm: u64, ipa: u64, above: u64) -> (u64, u64) {
    let reached = state.words(realm, RD).and_then(|words| walk(state, words, ipa));
    let height =
        reached.filter(|_| chance(90)).map_or(fastrand::u64(..4), |(_, height)| height + above);
    (mostly(ipa / span(height) * span(height)), 3_u64.wrapping_sub(height))
}

fn tables(state: &State) -> Plan {
    let realm = pick::granule(state, RD);
    let on_table = |function, above, more: &[u64]| {
        let (ipa, level) = entry(state, realm, pick::ipa(state, realm, 25), above);
        call(function, &[&[realm], more, &[ipa, mostly(level.wrapping_add(1))]].concat())
    };
    let (ipa, level) = entry(state, realm, pick::ipa(state, realm, 95), 0);
    match fastrand::u8(..20) {
        0..10 => on_table(rmi::RTT_CREATE, 0, &[pick::granule(state, DELEGATED)]),
        10..12 => on_table(rmi::RTT_FOLD, 1, &[]),
        12..14 => {
            let (ipa, level) = entry(state, realm, pick::ipa(state, realm, 30), 0);
            call(rmi::RTT_READ_ENTRY, &[realm, ipa, mostly(if chance(50) { level } else { 3 })])
        }
        14..18 => {
            let pa = address(if level == 3 { fastrand::u64(..GRANULES / 4) } else { 0 });
            let attributes = one_of(&[0xd8, 0xd8, 0xd8, 0x58, 0x84, 0xd0, 0x1d8]);
            call(rmi::RTT_MAP_UNPROTECTED, &[realm, ipa, mostly(level), mostly(pa | attributes)])
        }
        _ => call(rmi::RTT_UNMAP_UNPROTECTED, &[realm, ipa, mostly(level)]),
    }
}

fn memory(state: &State) -> Plan {
    let (realm, ipa) = (pick::granule(state, RD), mostly(pick::protected()));
    let data = pick::granule(state, DELEGATED);
    match fastrand::u8(..10) {
        0 => call(rmi::DATA_DESTROY, &[realm, ipa]),
        // The later addresses stay empty for grants.
        _ if (3..6).contains(&(ipa / PAGE)) && chance(90) => call(rmi::FEATURES, &[0]),
        1..4 => call(ultra::DATA_CREATE_UNKNOWN_RANGE, &[realm, data, ipa, mostly(2)]),
        _ => call(rmi::DATA_CREATE_UNKNOWN, &[realm, data, ipa]),
    }
}

fn movable(state: &State, paged_out: &[[u64; 5]]) -> Plan {
    let active = || pick::granule_where(state, RD, |realm| realm[rd::STAGE] == 1);
    let slot = || mostly(fastrand::u64(..2));
    match fastrand::u8(..20) {
        0..3 => {
            let to = host_page(fastrand::u64(SCRATCH));
            call(ultra::PAGE_OUT, &[active(), mostly(pick::protected()), to])
        }
        3..7 if !paged_out.is_empty() => {
            let [realm, ipa, from, low, high] = paged_out[fastrand::usize(..paged_out.len())];
            let realm = if chance(90) { realm } else { one_of(&[active(), active(), from]) };
            let from = if chance(95) { from } else { host_page(fastrand::u64(SCRATCH)) };
            let data = pick::granule(state, DELEGATED);
            call(
                ultra::PAGE_IN,
                &[mostly(realm), data, mostly(ipa), mostly(from), mostly(low), high],
            )
        }
        7 => call(ultra::GRANT_BREAK, &[active(), slot()]),
        _ if chance(10) => call(ultra::GRANT_CONNECT, &[active(), slot(), active(), slot()]),
        _ => call(ultra::GRANT_CONNECT, &[active(), mostly(0), active(), mostly(1)]),
    }
}

/// Carries out what a REC has asked for.
fn answer(state: &State) -> Plan {
    let kind = one_of(&[1, 3]);
    let asking = pick::granule_where(state, REC, |rec| rec[rec::PENDING] == kind);
    let words = state.words(asking, REC).unwrap_or(&[0; 8]);
    if kind == 1 {
        let is_sibling = |other: &[u64]| other[rec::OWNER] == words[rec::OWNER] && other != words;
        let status = one_of(&[0, 0, 0, psci::DENIED.0]);
        let target = pick::granule_where(state, REC, is_sibling);
        return call(rmi::PSCI_COMPLETE, &[asking, target, mostly(status)]);
    }
    let realm = if chance(95) { words[rec::OWNER] * PAGE } else { pick::granule(state, RD) };
    let field = |index| words.get(index).copied().unwrap_or_default();
    let base = field(rec::RIPAS_BASE);
    let top = if chance(70) { field(rec::RIPAS_TOP) } else { pick::top(base) };
    call(rmi::RTT_SET_RIPAS, &[mostly(realm), asking, mostly(base), mostly(top)])
}

fn enter(state: &State, cpu: usize) -> Plan {
    let is_ready = |rec: &[u64]| {
        let realm = state.words(rec[rec::OWNER] * PAGE, RD);
        let may_wait = matches!(rec[rec::PENDING], 1..=3) && chance(70);
        rec[rec::RUNNABLE] == 1 && !may_wait && realm.is_some_and(|realm| realm[rd::STAGE] == 1)
    };
    let rec = pick::granule_where(state, REC, is_ready);
    let is_emulatable = state.words(rec, REC).is_some_and(|words| words[rec::PENDING] == 4);
    let flags = u64::from(chance(if is_emulatable { 70 } else { 2 })) | one_of(&[0, 0, 2, 12, 16]);
    // The model has no virtual interrupts, so the host's are none or are refused.
    let interrupts = u64::from(chance(1));
    call(rmi::REC_ENTER, &[rec, host_page(RUN + cpu as u64)]).with_page(&[
        (0, &[flags]),
        (64, &noise::<2>()),
        (94, &noise::<2>()),
        (96, &[interrupts]),
    ])
}

fn clear(state: &State) -> Plan {
    // Always the first, so that some realms are gone in the end.
    let first = (0..GRANULES).map(address).find(|&pa| state.words(pa, RD).is_some());
    let realm = first.filter(|_| chance(80)).unwrap_or_else(|| pick::granule(state, RD));
    let (ipa, level) = entry(state, realm, pick::ipa(state, realm, 30), 1);
    match fastrand::u8(..20) {
        0..2 => call(rmi::REALM_DESTROY, &[realm]),
        2 => call(
            rmi::REC_DESTROY,
            &[pick::granule_where(state, REC, |rec| rec[rec::OWNER] == realm / PAGE)],
        ),
        3..7 => call(rmi::DATA_DESTROY, &[realm, mostly(pick::protected())]),
        7..11 => call(ultra::DATA_DESTROY_RANGE, &[realm, mostly(pick::protected()), count()]),
        11 => call(ultra::GRANT_BREAK, &[realm, fastrand::u64(..2)]),
        _ => call(rmi::RTT_DESTROY, &[realm, ipa, mostly(level.wrapping_add(1))]),
    }
}

/// Gives a realm the machine's second 2 MiB as its own second, and tries to make one block of them.
pub fn fold_a_block(world: &Rc<World>) {
    let (realm, first) = (new_realm(&world.state.borrow()), address(512));
    let free = || pick::granule(&world.state.borrow(), DELEGATED);
    world.call(ultra::GRANULE_DELEGATE_RANGE, &[first, 512]);
    world.call(rmi::RTT_CREATE, &[realm, free(), 0, 2]);
    world.call(rmi::RTT_INIT_RIPAS, &[realm, BLOCK, 2 * BLOCK]);
    world.call(rmi::RTT_CREATE, &[realm, free(), BLOCK, 3]);
    world.call(ultra::DATA_DESTROY_RANGE, &[realm, BLOCK, 512]);
    world.call(ultra::DATA_CREATE_UNKNOWN_RANGE, &[realm, first, BLOCK, 512]);
    world.call(rmi::RTT_FOLD, &[realm, BLOCK, 3]);
}

/// Starts a new machine with two realms that share a page, which chance alone seldom brings about.
/// Their second RECs may be waiting in a host call, on the page that is lent.
pub fn connect_two_realms(world: &Rc<World>) {
    let realms = [0, 1].map(|index| address(FIRST_FREE + 12 * index));
    world.call(ultra::GRANULE_DELEGATE_RANGE, &[realms[0], 24]);
    for (vmid, realm) in (0..).zip(realms) {
        let granule = |index| realm + index * PAGE;
        realm_create(realm, granule(1), [0, 39, 1, 1, vmid]).carry_out(world);
        world.call(rmi::RTT_CREATE, &[realm, granule(2), 0, 2]);
        world.call(rmi::RTT_CREATE, &[realm, granule(3), 0, 3]);
        world.call(ultra::DATA_CREATE_RANGE, &[realm, granule(4), 0, address(SCRATCH.start), 0, 2]);
        for (index, rec) in [(0, 6), (1, 9)] {
            rec_create(realm, granule(rec), index, &[granule(rec + 1), granule(rec + 2)])
                .carry_out(world);
        }
        world.call(rmi::REALM_ACTIVATE, &[realm]);
    }
    let run = |rec: u64, errands| {
        world.errands.replace(errands);
        call(rmi::REC_ENTER, &[rec, address(RUN)]).with_page(&[]).carry_out(world);
        world.errands.take();
    };
    let (host_call, flags) = ((rsi::HOST_CALL, vec![0]), chance(50).into());
    for (slot, function, base) in
        [(0, realm_ultra::GRANT_OFFER, 0), (1, realm_ultra::GRANT_ACCEPT, 3)]
    {
        let (realm, peer) = (realms[slot], name(&world.state.borrow(), realms[1 - slot]));
        let terms = [&[slot as u64, base * PAGE, 1, flags, 7], &peer[..]].concat();
        run(realm + 9 * PAGE, vec![host_call.clone()]);
        let suspend = (psci::CPU_SUSPEND, vec![]);
        run(realm + 6 * PAGE, vec![suspend, (function, terms), (realm_ultra::CONSENT, vec![])]);
    }
    world.call(ultra::GRANT_CONNECT, &[realms[0], 0, realms[1], 1]);
}

/// Makes RECs until one is too many.
pub fn fill_with_recs(world: &Rc<World>) {
    let (realm, mut next) = (address(FIRST_FREE), address(FIRST_FREE));
    while let [0, done, ..] = world.call(ultra::GRANULE_DELEGATE_RANGE, &[next, 512]) {
        next += done * PAGE;
    }
    realm_create(realm, realm + PAGE, [0, 39, 1, 1, 0]).carry_out(world);
    for index in 0..1024 {
        let rec = realm + (2 + 3 * index) * PAGE;
        rec_create(realm, rec, index, &[rec + PAGE, rec + 2 * PAGE]).carry_out(world);
    }
}
