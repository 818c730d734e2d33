//! Grants. Each of two realms writes what it wants into a slot of its own descriptor, and the host
//! can do no more than connect two slots that agree.
//!
//! While they are connected, both realms' entries are [`Entry::Granted`], which no standard command
//! changes. So both realms and their tables last until the grant has ended.

use redoubt_abi::call::Refusal;
use redoubt_abi::movable::Name;
use redoubt_abi::movable::grant::{GrantFlags, GrantState};
use redoubt_abi::rmi::{ERROR_INPUT, ERROR_REALM, Ripas};
use redoubt_abi::rsi::ERROR_STATE;
use redoubt_abi::{GRANULE_SIZE, Ipa, Pa};
use redoubt_hal::Cpu;
use zerocopy::{FromZeros, Immutable, IntoBytes};

use crate::granule::{Guard, conditions};
use crate::realm::{Extended, RealmState};
use crate::rtt::{ENTRIES, Entry, Level, Walk};

/// What a realm says of a grant. The two sides differ only in `base` and `peer`.
pub struct Terms {
    pub base: Ipa,
    pub count: u64,
    pub flags: GrantFlags,
    pub label: u64,
    pub peer: Name,
}

#[derive(Clone, Copy, FromZeros, IntoBytes, Immutable)]
#[repr(C)]
pub struct Slot {
    pub base: Ipa,
    pub label: u64,
    pub peer: Name,
    /// While it is connected: the other realm, and that one's slot.
    pub peer_rd: Pa,
    pub peer_slot: u16,
    pub count: u16,
    pub is_writable: bool,
    pub state: GrantState,
    _padding: [u8; 2],
}

impl Slot {
    pub fn is_connected(&self) -> bool {
        matches!(self.state, GrantState::Lending | GrantState::Borrowing)
    }
}

/// A locked realm, and the index of one of its slots.
struct Party<'a>(Guard<'a, Extended>, usize);

impl<'a> Party<'a> {
    fn lock(cpu: &'a Cpu, (rd, slot): (Pa, u64)) -> Result<Self, Refusal> {
        let this = Guard::<Extended>::lock(cpu, rd, conditions!(rd))?;
        this.require_consent()?;
        ERROR_INPUT.when("slot_bound", slot >= this.movable.grants.len() as u64)?;
        Ok(Self(this, slot as usize))
    }

    fn lock_both(cpu: &'a Cpu, a: (Pa, u64), b: (Pa, u64)) -> Result<[Self; 2], Refusal> {
        ERROR_INPUT.when("alias", a.0 == b.0)?;
        if a.0 < b.0 {
            return Ok([Self::lock(cpu, a)?, Self::lock(cpu, b)?]);
        }
        let second = Self::lock(cpu, b)?;
        Ok([Self::lock(cpu, a)?, second])
    }

    fn slot(&self) -> Slot {
        self.0.movable.grants[self.1]
    }

    fn slot_mut(&mut self) -> &mut Slot {
        &mut self.0.movable.grants[self.1]
    }

    fn id(&self) -> (Pa, u64) {
        (self.0.pa(), self.1 as u64)
    }

    fn peer(&self) -> (Pa, u64) {
        (self.slot().peer_rd, self.slot().peer_slot.into())
    }

    /// Whoever holds tables of two realms holds both descriptors, so that cannot deadlock.
    fn walk(&self) -> Walk<'a> {
        Walk::new(self.0.cpu(), self.0.realm.stage2, self.slot().base, Level::PAGE)
    }

    /// The same, if all of the slot's entries are `wanted`.
    fn walk_where(&self, wanted: fn(Entry) -> bool) -> Result<Walk<'a>, Refusal> {
        let (walk, count) = (self.walk(), self.slot().count.into());
        walk.require_level(Level::PAGE)?;
        let is_whole = walk.count_while(count, |_, entry| wanted(entry)) == count;
        if is_whole { Ok(walk) } else { Err(walk.wrong_entry()) }
    }

    fn link(&mut self, state: GrantState, (rd, slot): (Pa, u64)) {
        let own = self.slot_mut();
        (own.state, own.peer_rd, own.peer_slot) = (state, rd, slot as u16);
    }
}

/// `GRANT_OFFER` and `GRANT_ACCEPT`.
pub fn declare(cpu: &Cpu, own: (Pa, u64), state: GrantState, terms: Terms) -> Result<(), Refusal> {
    let Terms { base, count, flags, label, peer } = terms;
    let mut own = Party::lock(cpu, own)?;
    own.0.realm.stage2.check_page(base)?;
    let room = ENTRIES as u64 - base.0 / GRANULE_SIZE as u64 % ENTRIES as u64;
    ERROR_INPUT.when("count_bound", !(1..=room).contains(&count))?;
    ERROR_INPUT.when("flags_valid", !GrantFlags::all().contains(flags))?;
    ERROR_STATE.when("slot_state", own.slot().state != GrantState::Free)?;

    let (count, is_writable) = (count as u16, flags.contains(GrantFlags::WRITABLE));
    *own.slot_mut() = Slot { base, label, peer, count, is_writable, state, ..Slot::new_zeroed() };
    Ok(())
}

pub fn state(cpu: &Cpu, own: (Pa, u64)) -> Result<GrantState, Refusal> {
    Ok(Party::lock(cpu, own)?.slot().state)
}

pub fn connect(cpu: &Cpu, lender: (Pa, u64), borrower: (Pa, u64)) -> Result<(), Refusal> {
    let [mut lender, mut borrower] = Party::lock_both(cpu, lender, borrower)?;
    let (offer, acceptance) = (lender.slot(), borrower.slot());
    let is_active = |party: &Party| party.0.realm.state == RealmState::Active;
    ERROR_REALM.when("realm_state", !is_active(&lender) || !is_active(&borrower))?;
    ERROR_REALM.when("no_offer", offer.state != GrantState::Offered)?;
    ERROR_REALM.when("no_acceptance", acceptance.state != GrantState::Accepted)?;
    ERROR_REALM.when("borrower_name", offer.peer != borrower.0.name())?;
    ERROR_REALM.when("lender_name", acceptance.peer != lender.0.name())?;
    let terms = |slot: Slot| (slot.label, slot.count, slot.is_writable);
    ERROR_REALM.when("terms", terms(offer) != terms(acceptance))?;
    let from = lender.walk_where(|entry| matches!(entry, Entry::Assigned(_, Ripas::Ram)))?;
    let to = borrower.walk_where(|entry| entry == Entry::Unassigned(Ripas::Empty))?;

    let mut pages = from.entries().map(|(_, entry)| entry);
    to.change(offer.count.into(), |_, _| {
        pages.next().expect("both runs were counted").granted(offer.is_writable)
    });
    from.change(offer.count.into(), |_, entry| entry.granted(true));
    cpu.invalidate_realm(&from.stage2().0);
    lender.link(GrantState::Lending, borrower.id());
    borrower.link(GrantState::Borrowing, lender.id());
    Ok(())
}

/// `GRANT_BREAK`: ends the grant of a slot, if it is connected. On return, no CPU of the borrower
/// reaches the pages.
pub fn disconnect(cpu: &Cpu, own: (Pa, u64)) -> Result<(), Refusal> {
    let first_look = Party::lock(cpu, own)?;
    if !first_look.slot().is_connected() {
        return Ok(());
    }
    let peer = first_look.peer();
    drop(first_look);
    // Another CPU may have ended it while no lock was held, and the peer may be gone by now.
    let Ok(mut parties) = Party::lock_both(cpu, own, peer) else { return Ok(()) };
    if !parties[0].slot().is_connected() || parties[0].peer() != peer {
        return Ok(());
    }

    if parties[0].slot().state == GrantState::Borrowing {
        parties.reverse();
    }
    let [mut lender, mut borrower] = parties;
    let count = lender.slot().count.into();
    borrower.walk().change(count, |_, _| Entry::Unassigned(Ripas::Empty));
    lender.walk().change(count, |_, entry| entry.ungranted());
    cpu.invalidate_realm(&lender.0.realm.stage2.0);
    lender.slot_mut().state = GrantState::Ended;
    borrower.slot_mut().state = GrantState::Ended;
    Ok(())
}

/// `GRANT_END`.
pub fn end(cpu: &Cpu, own: (Pa, u64)) -> Result<(), Refusal> {
    // A slot is connected at most once, so only the realm's own other CPUs can outrun two rounds.
    for _ in 0..2 {
        let mut party = Party::lock(cpu, own)?;
        if !party.slot().is_connected() {
            party.slot_mut().zero();
            return Ok(());
        }
        drop(party);
        disconnect(cpu, own)?;
    }
    Err(ERROR_STATE.because("slot_state"))
}
