//! Verifies Arm CCA attestation tokens, as section A7.2 of the RMM specification defines them.
//!
//! ```no_run
//! use redoubt_verifier::{Anchors, Expected, Token};
//!
//! # let challenge = [0; 64];
//! let anchors = Anchors::from_json(&std::fs::read("anchors.json")?)?;
//! let token = Token::parse(&std::fs::read("token.cbor")?)?;
//! let claims = token.verify(&anchors, &Expected::new(challenge))?;
//! println!("{:02x?}", claims.realm.initial_measurement);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`AuditLog::verify`] does the same for the monitor's audit reports, and [`QuotedRun::verify`]
//! for the quotes of PALs. Every refusal is a [`Failure`] that names its [`Check`].

#![forbid(unsafe_code)]

mod anchors;
mod audit;
mod cbor;
mod claims;
mod cose;
mod failure;
mod platform;
mod quote;
mod statement;
mod text;
mod token;

pub use anchors::{Anchors, MAX_ANCHORS_SIZE};
pub use audit::{AUDIT_REPORT_SIZE, AuditLog, ExpectedAudit};
pub use claims::{Claims, Component, LifeCycle, PlatformClaims, RealmClaims};
pub use failure::{Check, Failure};
pub use platform::Tolerance;
pub use quote::{ExpectedQuote, QUOTE_SIZE, QuotedRun};
pub use redoubt_abi::measurement::HashAlgorithm;
pub use redoubt_pal_io::{Input as PalInput, Status as PalStatus};
pub use text::MAX_TEXT_SIZE;
pub use token::{Expected, MAX_TOKEN_SIZE, Token};
