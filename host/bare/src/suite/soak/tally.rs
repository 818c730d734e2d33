//! How often each call succeeded and failed, which shows whether a run reached anything.

use alloc::collections::BTreeMap;
use core::fmt;

use redoubt_abi::call::Status;
use redoubt_abi::smccc::SVE_HINT;
use redoubt_abi::{psci, rmi, rsi, ultra};

use super::running::{FOR_ANY_REALM, FOR_SOME_REALMS};
use crate::puppet::Report;

/// Each must succeed, and fail if it can, once for so many calls that a run is to have.
const RAREST: u64 = 10_000;

/// The calls and instructions that count. The other ultracalls need a machine that has keys, or
/// a realm's consent.
const COUNTED: &[&[u32]] = &[
    rmi::CALLS,
    &[
        ultra::host::DISCOVER,
        ultra::host::GRANULE_DELEGATE_RANGE,
        ultra::host::GRANULE_UNDELEGATE_RANGE,
    ],
    &[
        ultra::host::DATA_CREATE_RANGE,
        ultra::host::DATA_CREATE_UNKNOWN_RANGE,
        ultra::host::DATA_DESTROY_RANGE,
    ],
    rsi::CALLS,
    &[psci::CPU_ON, psci::AFFINITY_INFO],
    FOR_ANY_REALM,
    FOR_SOME_REALMS,
];
const INFALLIBLE: &[&[u32]] = &[
    &[rmi::FEATURES, ultra::host::DISCOVER, rsi::FEATURES, rsi::ATTESTATION_TOKEN_INIT],
    FOR_ANY_REALM,
];

#[derive(Clone)]
pub struct Tally {
    /// How many calls the host has made.
    pub calls: u64,
    /// How many its realms have made.
    realm_calls: u64,
    /// Successes and failures, by the number of a call or the encoding of an instruction.
    outcomes: BTreeMap<u32, [u64; 2]>,
}

impl Tally {
    pub fn new() -> Self {
        let outcomes = COUNTED.concat().into_iter().map(|what| (what, [0; 2])).collect();
        Self { calls: 0, realm_calls: 0, outcomes }
    }

    pub fn count_host_call(&mut self, function: u32, status: Status) {
        self.calls += 1;
        self.count_call(function, status);
    }

    pub fn count_order(&mut self, report: &Report) {
        let Some(function) = report.function() else {
            return self.count(report.code[0], report.completed());
        };
        self.realm_calls += 1;
        if (function, Status(report.x0)) != (rsi::ATTESTATION_TOKEN_CONTINUE, rsi::INCOMPLETE) {
            self.count_call(function, Status(report.x0));
        }
    }

    fn count_call(&mut self, function: u32, status: Status) {
        if status != Status::NOT_SUPPORTED {
            self.count(function & !SVE_HINT, status == Status::SUCCESS);
        }
    }

    fn count(&mut self, what: u32, succeeded: bool) {
        if let Some(outcomes) = self.outcomes.get_mut(&what) {
            outcomes[usize::from(!succeeded)] += 1;
        }
    }

    /// Something that has had an outcome too seldom for a run of so many `calls`.
    pub fn neglected(&self, calls: u64) -> Option<u32> {
        let least = calls / RAREST;
        let can_fail = |what| !INFALLIBLE.iter().any(|list| list.contains(what));
        let mut outcomes = self.outcomes.iter();
        let found = outcomes.find(|&(what, &[successes, failures])| {
            successes < least || failures < least && can_fail(what)
        });
        found.map(|(&what, _)| what)
    }

    /// Whether a run of so many `calls` can end. One that has had bad luck goes on for a while.
    pub fn is_enough(&self, calls: u64) -> bool {
        const EXTRA_CALLS: u64 = 100_000;
        self.calls >= calls && self.neglected(calls).is_none() || self.calls >= calls + EXTRA_CALLS
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "            successes  failures")?;
        for (what, [successes, failures]) in &self.outcomes {
            writeln!(f, "{what:#010x} {successes:10} {failures:9}")?;
        }
        write!(f, "{} calls by the host, {} by realms", self.calls, self.realm_calls)
    }
}
