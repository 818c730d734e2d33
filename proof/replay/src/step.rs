//! The model's actions and replies, in the words that `checker/steps.ml` reads.

use crate::PAGE;

/// What reads or writes the host's memory.
#[derive(Clone, Copy)]
pub enum Initiator {
    /// One of the host's CPUs.
    Cpu,
    /// A device, by DMA.
    Device,
}

/// An action of the model. Its *oracle* has what the model cannot compute. A REC's own steps start
/// with its address.
#[derive(Clone)]
pub enum Step {
    /// The host makes a call: X0 and the arguments. The oracle is the realm's name for
    /// `REALM_ACTIVATE`, and the tag and the [`sparse`] ciphertext for `PAGE_OUT`.
    Call(Vec<u64>),
    /// The granule at this address is read.
    Read(u64, Initiator),
    /// It is overwritten with the oracle, which is [`sparse`].
    Write(u64, Initiator),
    /// The REC changes the registers in the oracle, each of which follows its index.
    Compute(u64),
    /// It loads, stores or fetches at an IPA, with this syndrome if that faults.
    Access(u64, u64, u64),
    /// It makes the call in its registers. The oracle is the realm's name after
    /// `MEASUREMENT_EXTEND`, and otherwise the answer.
    Smc(u64),
    /// It waits, with this syndrome.
    Wait(u64, u64),
    /// It writes a GIC register that concerns other CPUs, with this syndrome.
    Signal(u64, u64),
    /// It is interrupted.
    Interrupt(u64),
}

impl Step {
    pub(crate) fn words(&self) -> Vec<u64> {
        match *self {
            Self::Call(ref registers) => [&[0], &registers[..]].concat(),
            Self::Read(pa, by) => vec![1, pa / PAGE, by as u64],
            Self::Write(pa, by) => vec![2, pa / PAGE, by as u64],
            Self::Compute(rec) => vec![3, rec / PAGE],
            Self::Access(rec, ipa, esr) => vec![4, rec / PAGE, ipa, esr],
            Self::Smc(rec) => vec![5, rec / PAGE],
            Self::Wait(rec, esr) => vec![6, rec / PAGE, esr],
            Self::Signal(rec, esr) => vec![7, rec / PAGE, esr],
            Self::Interrupt(rec) => vec![8, rec / PAGE],
        }
    }
}

/// How a step ended on the monitor.
#[derive(Clone, Copy)]
pub enum Reply<'a> {
    /// The host has X0 and these results. The failure condition is empty if none held.
    Returns(&'a [u64], &'a str),
    /// An access is done, or a REC runs on.
    Proceeds,
    /// A REC takes an abort, and runs on.
    Aborts,
    /// The host or its device has a granule protection fault.
    Faults,
}

impl Reply<'_> {
    pub(crate) fn words(&self) -> (Vec<u64>, &str) {
        match *self {
            Self::Returns(registers, condition) => ([&[1], registers].concat(), condition),
            Self::Proceeds => (vec![2], ""),
            Self::Aborts => (vec![3], ""),
            Self::Faults => (vec![4], ""),
        }
    }
}

/// The words that are not zero, each after its index.
pub fn sparse(words: &[u64]) -> Vec<u64> {
    let used = (0..).zip(words).filter(|(_, word)| **word != 0);
    used.flat_map(|(index, &word)| [index, word]).collect()
}
