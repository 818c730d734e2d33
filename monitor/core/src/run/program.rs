//! `SESSION_KEY`: all that the monitor does for an encrypted program.

use redoubt_abi::call::Refusal;
use redoubt_abi::rsi::ERROR_STATE;
use redoubt_abi::session::{self, Coordinate};
use zerocopy::transmute;

use super::Session;
use crate::movable::ticket;
use crate::realm::Realm;

impl Session<'_, '_> {
    /// The key depends on the RIM, so only the code that the owner chose gets the owner's. It leaves
    /// the monitor only after the root of trust has stored that the ticket is spent.
    #[inline(never)]
    pub(super) fn open_session(&self, peer: &Coordinate) -> Result<[u64; 4], Refusal> {
        let Realm { rpv, rim, .. } = self.trusted_realm().realm;
        let session = session::Session::of_realm(rpv).ok_or(ERROR_STATE.because("no_session"))?;
        ticket::require_out(self.cpu, session.ticket.get())?;
        let shared = self.cpu.processor_secret(peer)?;
        ticket::spend(self.cpu, session.ticket.get())?;
        Ok(transmute!(*session.key(&shared, &rim)))
    }
}
