//! A realm's audit log, as the monitor signs it for whoever asks.

use redoubt_abi::movable::Name;
use redoubt_abi::movable::audit::{Attempt, Report, Statement, link};
use zerocopy::{FromBytes, IntoBytes};

use crate::failure::compare;
use crate::{Anchors, Check, Failure, PlatformClaims, Tolerance, statement};

/// The size of every audit report.
pub const AUDIT_REPORT_SIZE: usize = size_of::<Report>();

/// What a verifier wants of an audit report. By default, any of a secured machine's will do.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExpectedAudit {
    /// The challenge that the verifier chose. Without one, the report may be old.
    pub challenge: Option<[u8; 32]>,
    /// The realm's name.
    pub realm: Option<Name>,
    /// Which other machines will do.
    pub tolerance: Tolerance,
}

/// What a verified audit report says.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AuditLog {
    /// The machine that the realm was on.
    pub platform: PlatformClaims,
    /// The realm's name.
    pub realm: Name,
    /// The asker's challenge.
    pub challenge: [u8; 32],
    /// How many attempts the monitor has refused in all.
    pub count: u64,
    /// The last of them, from the oldest on.
    pub latest: Vec<Attempt>,
    /// The hash chain of all of them.
    pub chain: [u8; 32],
}

impl AuditLog {
    /// Makes each [`Check`] of a report in order, and returns its log if all pass.
    pub fn verify(
        report: &[u8],
        anchors: &Anchors,
        expected: &ExpectedAudit,
    ) -> Result<Self, Failure> {
        let Report { statement, signature, evidence, .. } = parse(report)?;
        let signed = statement.as_bytes();
        let platform =
            statement::verify(signed, &signature, &evidence, anchors, expected.tolerance)?;
        let Statement { challenge, realm, log, .. } = statement;
        if let Some(expected) = &expected.challenge {
            compare(Check::Challenge, "the report", &challenge, expected)?;
        }
        if let Some(expected) = &expected.realm {
            compare(Check::Name, "the report", &realm, expected)?;
        }
        let (latest, chain) =
            (log.attempts().copied().collect(), log.attempts().fold(log.dropped, link));
        Ok(Self { platform, realm, challenge, count: log.count, latest, chain })
    }
}

fn parse(bytes: &[u8]) -> Result<Report, Failure> {
    let refuse = |problem: &str| Check::Format.failed(problem);
    if !bytes.starts_with(&Statement::MAGIC) {
        return Err(refuse("it is not an audit report of version 1"));
    }
    let report = Report::read_from_bytes(bytes)
        .map_err(|_| refuse(&format!("an audit report has {AUDIT_REPORT_SIZE} bytes")))?;
    match report.reserved.iter().all(|&byte| byte == 0) {
        true => Ok(report),
        false => Err(refuse("the report does not end in zeros")),
    }
}
