//! The monitor's word that a PAL ran, on which input and with which output.

use redoubt_abi::pal::Identity;
use redoubt_abi::pal::quote::{Quote, Statement, sepcr};
use redoubt_pal_io::{Input, Status, digest};
use zerocopy::{FromBytes, IntoBytes};

use crate::failure::compare;
use crate::{Anchors, Check, Failure, PlatformClaims, Tolerance, statement};

/// The size of every quote.
pub const QUOTE_SIZE: usize = size_of::<Quote>();

/// What a verifier wants of the quote of a PAL that was written with the SDK.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExpectedQuote {
    /// The nonce that the verifier chose.
    pub nonce: [u8; 32],
    /// The SHA-256 of the PAL's file.
    pub identity: Identity,
    /// What the PAL has extended its sePCR with.
    pub digests: Vec<[u8; 32]>,
    /// Which other machines than secured ones will do.
    pub tolerance: Tolerance,
}

impl ExpectedQuote {
    /// That this PAL made `output` of `input`, on a secured machine.
    pub fn new(nonce: [u8; 32], identity: Identity, input: &Input, output: &[u8]) -> Self {
        let digests = vec![digest(input.as_bytes()), digest(output)];
        Self { nonce, identity, digests, tolerance: Tolerance::default() }
    }
}

/// What a verified quote says beside what was expected of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QuotedRun {
    /// The machine that the PAL ran on.
    pub platform: PlatformClaims,
    /// How it ended. After a failure, its output is only the reason.
    pub status: Status,
}

impl QuotedRun {
    /// Makes each [`Check`] of a quote in order.
    pub fn verify(
        quote: &[u8],
        anchors: &Anchors,
        expected: &ExpectedQuote,
    ) -> Result<Self, Failure> {
        let Quote { statement, signature, evidence, .. } = parse(quote)?;
        let signed = statement.as_bytes();
        let platform =
            statement::verify(signed, &signature, &evidence, anchors, expected.tolerance)?;
        compare(Check::Nonce, "the quote", &statement.nonce, &expected.nonce)?;
        compare(Check::Identity, "the quote", &statement.identity, &expected.identity)?;
        if statement.killed != 0 {
            return Err(Check::Ending.failed("the PAL was killed"));
        }
        let status = Status::from_code(statement.code).ok_or_else(|| {
            Check::Ending.failed(format!("the SDK never ends with the code {}", statement.code))
        })?;
        if statement.sepcr != sepcr(&expected.identity, &expected.digests) {
            return Err(Check::Sepcr.failed("the PAL had another input or another output"));
        }
        Ok(Self { platform, status })
    }
}

fn parse(bytes: &[u8]) -> Result<Quote, Failure> {
    let quote = Quote::read_from_bytes(bytes).ok().filter(|quote| {
        quote.statement.magic == Statement::MAGIC && quote.reserved.iter().all(|&byte| byte == 0)
    });
    quote.ok_or_else(|| {
        Check::Format.failed(format!("it is not a quote of version 1, of {QUOTE_SIZE} bytes"))
    })
}
