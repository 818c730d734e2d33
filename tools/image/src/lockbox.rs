//! An image's lockboxes. Nobody signs them: a forged one yields a seed that opens nothing.

use anyhow::{Context, Result, ensure};
use redoubt_abi::esm::{self, Failure, Operand};
use redoubt_layout::{Role, SealedPlan};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, IntoBytes};

use crate::Image;

/// The most lockboxes that an image holds.
const MAX_LOCKBOXES: usize = 1024;
/// The most bytes that their part takes.
pub(crate) const LIMIT: u64 = 16 << 20;
const LONGEST_SERIAL: usize = 128;

/// An image's seed, wrapped for one machine's TPM.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lockbox {
    /// The machine's serial number, in hex.
    pub machine: String,
    /// What the monitor gets: an [`esm::Lockbox`].
    #[serde(with = "hex")]
    pub bytes: Vec<u8>,
}

impl Lockbox {
    /// The values of PCR 6 under which it opens.
    pub fn pcr6(&self) -> Result<Vec<[u8; 32]>> {
        Ok(self.slot()?.check_form()?.pcr_values().to_vec())
    }

    fn slot(&self) -> Result<esm::Lockbox, Failure> {
        esm::Lockbox::read_from_bytes(&self.bytes).map_err(|_| Failure::DamagedLockbox)
    }
}

impl Image {
    /// The plan for a VMM on the machine with this serial number, with its lockbox in the operand.
    pub fn into_plan_for(mut self, machine: &str) -> Result<SealedPlan, Failure> {
        let slot = self.lockbox(machine).ok_or(Failure::NoLockbox)?.slot()?;
        let operand = Operand::new(self.header(), Some(slot));
        self.plan.content_mut(Role::Operand).copy_from_slice(operand.as_bytes());
        Ok(self.plan)
    }

    /// The lockbox for the machine with this serial number.
    pub fn lockbox(&self, machine: &str) -> Option<&Lockbox> {
        self.lockboxes.iter().find(|lockbox| lockbox.machine == machine)
    }

    /// Adds a lockbox, in place of any that its machine had.
    pub fn add_lockbox(&mut self, lockbox: Lockbox) {
        self.remove_lockbox(&lockbox.machine);
        self.lockboxes.push(lockbox);
    }

    /// Takes a machine's lockbox out, and tells whether it had one.
    pub fn remove_lockbox(&mut self, machine: &str) -> bool {
        self.lockboxes.extract_if(.., |lockbox| lockbox.machine == machine).count() > 0
    }
}

pub(crate) fn encode(lockboxes: &[Lockbox]) -> Result<Vec<u8>> {
    check(lockboxes)?;
    Ok(serde_json::to_vec(lockboxes)?)
}

pub(crate) fn decode(part: &[u8]) -> Result<Vec<Lockbox>> {
    let lockboxes: Vec<_> = crate::from_json(part).context("its lockboxes are malformed")?;
    check(&lockboxes).map(|()| lockboxes)
}

fn check(lockboxes: &[Lockbox]) -> Result<()> {
    ensure!(lockboxes.len() <= MAX_LOCKBOXES, "an image holds up to {MAX_LOCKBOXES} lockboxes");
    for Lockbox { machine, .. } in lockboxes {
        let is_serial = (1..=LONGEST_SERIAL).contains(&machine.len())
            && machine.bytes().all(|byte| byte.is_ascii_hexdigit());
        ensure!(is_serial, "a lockbox does not name its machine by a serial number");
    }
    Ok(())
}
