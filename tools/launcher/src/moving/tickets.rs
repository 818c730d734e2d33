//! A machine's tickets. Each lets one stream start a realm there, once.

use anyhow::{Context, Result, bail, ensure};
use redoubt_protocol::host;

use crate::{Identity, Machine, MachineFolder};

impl Machine {
    /// The tickets that are out: one for each stream that can still be resumed here.
    pub fn tickets(&self) -> Result<Vec<u64>> {
        self.lasting_identity()?;
        Ok(self.request(host::list_tickets)?.1)
    }

    /// Gives a ticket up. Its stream can then never be resumed.
    pub fn cancel_ticket(&self, ticket: u64) -> Result<()> {
        self.lasting_identity()?;
        let cancelled = self.request(|stream| host::cancel_ticket(stream, ticket));
        cancelled.map(drop).with_context(|| format!("cannot cancel ticket {ticket}"))
    }

    pub(crate) fn issue_ticket(&self) -> Result<u64> {
        Ok(self.request(host::issue_ticket)?.1)
    }

    /// Refuses a machine that cannot keep a ticket.
    pub(crate) fn lasting_identity(&self) -> Result<&Identity> {
        let Some(identity) = &self.hardware().identity else {
            bail!("with this --firmware or --qemu there is no root of trust, and so no ticket");
        };
        ensure!(
            !identity.copy,
            "a throwaway machine has no tickets: use one with a folder, as `redoubt start` does"
        );
        Ok(identity)
    }

    pub(super) fn folder(&self) -> Result<MachineFolder> {
        let path = &self.lasting_identity()?.machine;
        MachineFolder::open(path)?.with_context(|| format!("{} has gone", path.display()))
    }
}
