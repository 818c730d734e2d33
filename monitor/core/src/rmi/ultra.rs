//! The host's ultracalls. Each range call does what its standard command would do for one granule
//! after another, and fails only if that would fail for the first.

use core::convert::Infallible;

use redoubt_abi::call::{Outcome, Refusal, Registers};
use redoubt_abi::movable::Tag;
use redoubt_abi::rmi::{DataFlags, ERROR_INPUT};
use redoubt_abi::ultra::{self, MAX_COPIED_RANGE, MAX_RANGE};
use redoubt_abi::{Ipa, Pa};
use redoubt_hal::layout::GRANULE;
use zerocopy::transmute;

use super::{Rmm, data};
use crate::granule;
#[cfg(feature = "movable")]
use crate::movable::{self, audit, export, grant, import, paging, ticket};
#[cfg(feature = "pal")]
use crate::pal;

/// How many of `count` granules from `address` on one call takes: those in the same 2 MiB block.
fn bounded(address: u64, count: u64) -> Result<u64, Refusal> {
    ERROR_INPUT.when("count_valid", count == 0)?;
    Ok(count.min(MAX_RANGE - address / GRANULE % MAX_RANGE))
}

impl ultra::host::Handler for Rmm<'_> {
    type Deferral = Infallible;

    #[cfg(feature = "movable")]
    #[inline(always)]
    fn refused(&mut self, registers: &Registers, why: Refusal) {
        audit::record(self.cpu, registers, why);
    }

    fn discover(&mut self, function: u64) -> Outcome<(u64, u64, u64)> {
        Ok(ultra::discovery(ultra::host::CALLS, function))
    }

    #[cfg(feature = "ranges")]
    fn granule_delegate_range(&mut self, addr: Pa, count: u64) -> Outcome<u64> {
        Ok(granule::delegate(self.cpu, addr, bounded(addr.0, count)?)?)
    }

    #[cfg(feature = "ranges")]
    fn granule_undelegate_range(&mut self, addr: Pa, count: u64) -> Outcome<u64> {
        Ok(granule::undelegate(self.cpu, addr, bounded(addr.0, count)?)?)
    }

    #[cfg(feature = "ranges")]
    fn data_create_range(
        &mut self,
        rd: Pa,
        data: Pa,
        ipa: Ipa,
        src: Pa,
        flags: DataFlags,
        count: u64,
    ) -> Outcome<u64> {
        let count = bounded(ipa.0, count)?.min(MAX_COPIED_RANGE);
        // Hashing costs far more than the locks and the walk, so those are simply repeated.
        let create = |at: u64| data::create(self.cpu, rd, data + at, ipa + at, src + at, flags);
        create(0)?;
        Ok((1..count).find(|index| create(index * GRANULE).is_err()).unwrap_or(count))
    }

    #[cfg(feature = "ranges")]
    fn data_create_unknown_range(
        &mut self,
        rd: Pa,
        data: Pa,
        ipa: Ipa,
        count: u64,
    ) -> Outcome<u64> {
        Ok(data::create_unknown(self.cpu, rd, data, ipa, bounded(ipa.0, count)?)?)
    }

    #[cfg(feature = "ranges")]
    fn data_destroy_range(&mut self, rd: Pa, ipa: Ipa, count: u64) -> Outcome<(Pa, Ipa, u64)> {
        data::destroy(self.cpu, rd, ipa, bounded(ipa.0, count)?)
    }

    #[cfg(feature = "movable")]
    fn page_out(&mut self, rd: Pa, ipa: Ipa, dst: Pa) -> Outcome<(Pa, Tag)> {
        Ok(paging::page_out(self.cpu, rd, ipa, dst)?)
    }

    #[cfg(feature = "movable")]
    fn page_in(&mut self, rd: Pa, data: Pa, ipa: Ipa, src: Pa, tag: Tag) -> Outcome<()> {
        Ok(paging::page_in(self.cpu, rd, data, ipa, src, tag)?)
    }

    #[cfg(feature = "movable")]
    fn ticket_issue(&mut self) -> Outcome<u64> {
        Ok(ticket::issue(self.cpu)?)
    }

    #[cfg(feature = "movable")]
    fn ticket_read(&mut self, slot: u64) -> Outcome<u64> {
        Ok(ticket::read(self.cpu, slot)?)
    }

    #[cfg(feature = "movable")]
    fn ticket_cancel(&mut self, ticket: u64) -> Outcome<()> {
        Ok(ticket::spend(self.cpu, ticket)?)
    }

    #[cfg(feature = "movable")]
    fn consent_read(&mut self, rd: Pa) -> Outcome<u64> {
        Ok(movable::has_consented(self.cpu, rd)?.into())
    }

    #[cfg(feature = "movable")]
    fn export_begin(&mut self, rd: Pa, params: Pa, dst: Pa) -> Outcome<()> {
        Ok(export::begin(self.cpu, rd, params, dst)?)
    }

    #[cfg(feature = "movable")]
    fn export_find(&mut self, rd: Pa, ipa: Ipa) -> Outcome<(Ipa, u64)> {
        Ok(export::find(self.cpu, rd, ipa)?)
    }

    #[cfg(feature = "movable")]
    fn export_page(&mut self, rd: Pa, ipa: Ipa, dst: Pa) -> Outcome<Tag> {
        Ok(export::page(self.cpu, rd, ipa, dst)?)
    }

    #[cfg(feature = "movable")]
    fn export_rec(&mut self, rd: Pa, rec: Pa, dst: Pa) -> Outcome<Tag> {
        Ok(export::rec(self.cpu, rd, rec, dst)?)
    }

    #[cfg(feature = "movable")]
    fn export_map(&mut self, rd: Pa, dst: Pa) -> Outcome<(Tag, i64, Ipa)> {
        Ok(export::map(self.cpu, rd, dst)?)
    }

    #[cfg(feature = "movable")]
    fn export_finish(&mut self, rd: Pa, dst: Pa) -> Outcome<Tag> {
        Ok(export::finish(self.cpu, rd, dst)?)
    }

    #[cfg(feature = "movable")]
    fn export_abort(&mut self, rd: Pa) -> Outcome<()> {
        Ok(export::abort(self.cpu, rd)?)
    }

    #[cfg(feature = "movable")]
    fn import_begin(&mut self, rd: Pa, params: Pa) -> Outcome<()> {
        Ok(import::begin(self.cpu, rd, params)?)
    }

    #[cfg(feature = "movable")]
    fn import_page(&mut self, rd: Pa, data: Pa, ipa: Ipa, src: Pa, tag: Tag) -> Outcome<()> {
        Ok(import::page(self.cpu, rd, data, ipa, (src, tag))?)
    }

    #[cfg(feature = "movable")]
    fn import_rec(&mut self, rd: Pa, rec: Pa, src: Pa, tag: Tag) -> Outcome<()> {
        Ok(import::rec(self.cpu, rd, rec, (src, tag))?)
    }

    #[cfg(feature = "movable")]
    fn import_map(&mut self, rd: Pa, src: Pa, tag: Tag) -> Outcome<Ipa> {
        import::map(self.cpu, rd, (src, tag))
    }

    #[cfg(feature = "movable")]
    fn import_commit(&mut self, rd: Pa, src: Pa, tag: Tag) -> Outcome<()> {
        Ok(import::commit(self.cpu, rd, (src, tag))?)
    }

    #[cfg(feature = "movable")]
    fn grant_connect(&mut self, rd: Pa, offer: u64, borrower: Pa, acceptance: u64) -> Outcome<()> {
        Ok(grant::connect(self.cpu, (rd, offer), (borrower, acceptance))?)
    }

    #[cfg(feature = "movable")]
    fn grant_break(&mut self, rd: Pa, slot: u64) -> Outcome<()> {
        Ok(grant::disconnect(self.cpu, (rd, slot))?)
    }

    #[cfg(feature = "movable")]
    fn audit_read(&mut self, rd: Pa, dst: Pa, challenge: [u64; 4]) -> Outcome<()> {
        Ok(audit::read(self.cpu, rd, dst, transmute!(challenge))?)
    }

    #[cfg(feature = "pal")]
    fn slaunch(&mut self, block: Pa) -> Outcome<(u64, u64, u64)> {
        Ok(pal::launch(self, block)?)
    }

    #[cfg(feature = "pal")]
    fn skill(&mut self, block: Pa) -> Outcome<()> {
        Ok(pal::kill(self, block)?)
    }

    #[cfg(feature = "pal")]
    fn sepcr_quote(&mut self, sepcr: u64, dst: Pa, nonce: [u64; 4]) -> Outcome<()> {
        Ok(self.shared.pals.sepcrs.quote(self.cpu, sepcr, dst, transmute!(nonce))?)
    }

    #[cfg(feature = "pal")]
    fn sepcr_free(&mut self, sepcr: u64) -> Outcome<()> {
        Ok(self.shared.pals.sepcrs.free(sepcr)?)
    }

    #[cfg(feature = "pal")]
    fn pal_state_owner(&mut self, slot: u64) -> Outcome<[u64; 4]> {
        Ok(transmute!(self.shared.pals.ledger.owner(self.cpu, slot)?))
    }

    #[cfg(feature = "pal")]
    fn pal_state_forget(&mut self, identity: [u64; 4]) -> Outcome<()> {
        Ok(self.shared.pals.ledger.forget(self.cpu, &transmute!(identity))?)
    }
}
