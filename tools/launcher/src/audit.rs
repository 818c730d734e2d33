//! Fetching the monitor's log of what a realm's host was refused.

use anyhow::{Context, Result, ensure};
use redoubt_channel::new_challenge;
use redoubt_protocol::transfer;
use redoubt_verifier::{Anchors, AuditLog, ExpectedAudit};

use crate::{NamedGuest, Owner};

/// A realm's audit log, fresh from the monitor.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Audit {
    /// What it says.
    pub log: AuditLog,
    /// The signed report, which [`AuditLog::verify`] can check again.
    pub report: Vec<u8>,
    /// Whether it is known to be this realm's. The name of a realm with no agent is not known.
    pub is_named: bool,
}

impl NamedGuest {
    /// Fetches and verifies the audit log of `owner`'s realm. The realm itself takes no part.
    pub fn audit(&self, owner: &Owner) -> Result<Audit> {
        let name = &self.record.name;
        ensure!(self.record.realm, "{name} is an ordinary VM, which the monitor does not see");
        let anchor = self.anchor().context("the machine has no root of trust to sign a log")?;
        let challenge = *new_challenge()?.first_chunk().expect("a challenge has 64 bytes");
        let report = transfer::audit(&mut self.connect_vmm()?, challenge)
            .with_context(|| format!("cannot fetch the audit log of {name}"))?;

        let mut expected = ExpectedAudit::default();
        (expected.challenge, expected.realm) = (Some(challenge), self.record.realm_name(owner));
        expected.tolerance.debug = !anchor.secure_boot();
        expected.tolerance.traced = self.attached.trace.is_some();
        expected.tolerance.debugger = self.attached.debugger.is_some();
        let log = AuditLog::verify(&report, &Anchors::from_sec1(anchor.public_key())?, &expected)
            .with_context(|| {
            format!("the log is not that of {name}, or this is not its owner")
        })?;
        Ok(Audit { log, report, is_named: expected.realm.is_some() })
    }
}
