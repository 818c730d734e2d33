//! `redoubt verify`.

pub mod report;

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::Result;
use clap::Args;
use redoubt_abi::ultra;
use redoubt_protocol::hex::{self, HexError};
use redoubt_verifier::{
    Anchors, Check, Claims, Expected, Failure, MAX_ANCHORS_SIZE, MAX_TEXT_SIZE, Token,
};

use crate::stdio;

const STDIN: &str = "-";
/// No token is shorter than this as text, and hardly a path is longer.
const SHORTEST_TOKEN_TEXT: usize = 512;

// The hex is parsed later than the command line, so that its refusal too is a check's, in JSON.
#[derive(Debug, Args)]
pub struct Verify {
    /// The token's file, raw, in hex or in base64; - for stdin; or that text itself
    token: PathBuf,
    /// The machines to trust, as `anchors` prints them
    #[arg(long, value_name = "FILE")]
    anchors: PathBuf,
    /// The 64 bytes that the token must answer
    #[arg(long, value_name = "HEX")]
    challenge: String,
    /// Require this initial measurement, as `measure` prints it
    #[arg(long, value_name = "HEX")]
    measurement: Option<String>,
    /// Require this owner: the 64-byte personalization value, or the 32-byte public key
    #[arg(long, value_name = "HEX")]
    owner: Option<String>,
    /// Print the claims, or the failure, as JSON
    #[arg(long)]
    json: bool,
}

pub fn verify(args: &Verify) -> Result<u8> {
    let verdict = args.check();
    let printed = match &verdict {
        Ok((claims, expected)) if args.json => stdio::print(report::json(claims, expected)),
        Ok((claims, expected)) => stdio::print(report::text(claims, expected)),
        Err(failure) if args.json => stdio::print(report::json_failure(failure)),
        Err(_) => Ok(()),
    };
    verdict?;
    printed.map(|()| 0)
}

impl Verify {
    fn check(&self) -> Result<(Claims, Expected), Failure> {
        let challenge = hex::decode_array(&self.challenge).map_err(bad_option(Check::Challenge))?;
        let mut expected = Expected::new(challenge);
        expected.owner = self.owner.as_deref().map(personalization).transpose()?;
        let token = Token::parse_any_form(&self.read_token()?)?;
        let size = token.unverified_claims().realm.hash.digest_size();
        let measurement = self.measurement.as_deref().map(|text| hex::decode_exact(text, size));
        expected.measurement = measurement.transpose().map_err(bad_option(Check::Measurement))?;
        let anchors = Anchors::from_json(&self.read_anchors()?)?;
        Ok((token.verify(&anchors, &expected)?, expected))
    }

    fn read_token(&self) -> Result<Vec<u8>, Failure> {
        let argument = self.token.as_os_str().as_encoded_bytes();
        if argument.len() >= SHORTEST_TOKEN_TEXT && !self.token.exists() {
            return Ok(argument.to_vec());
        }
        read("token", &self.token, MAX_TEXT_SIZE).map_err(|problem| Check::Format.failed(problem))
    }

    fn read_anchors(&self) -> Result<Vec<u8>, Failure> {
        if self.anchors == Path::new(STDIN) && self.token == Path::new(STDIN) {
            return Err(Check::Anchor.failed("the token and the anchors cannot both be stdin"));
        }
        read("anchors", &self.anchors, MAX_ANCHORS_SIZE)
            .map_err(|problem| Check::Anchor.failed(problem))
    }
}

/// Reads up to one byte beyond `limit`, which the verifier then refuses.
pub fn read(what: &str, path: &Path, limit: usize) -> Result<Vec<u8>, String> {
    let (mut bytes, bound) = (Vec::new(), limit as u64 + 1);
    let read = match path == Path::new(STDIN) {
        true => io::stdin().take(bound).read_to_end(&mut bytes),
        false => File::open(path).and_then(|file| file.take(bound).read_to_end(&mut bytes)),
    };
    read.map_err(|error| format!("cannot read the {what} {}: {error}", path.display()))?;
    Ok(bytes)
}

pub fn bad_option(check: Check) -> impl Fn(HexError) -> Failure {
    move |error| check.failed(format!("--{} {error}", check.name()))
}

pub fn personalization(owner: &str) -> Result<[u8; 64], Failure> {
    let of_key = hex::decode_array(owner).map(|key| ultra::personalization(&key));
    of_key.or_else(|_| hex::decode_array(owner)).map_err(|error| match error {
        HexError::WrongLength { .. } => Check::Owner
            .failed(format!("--owner {error}. The owner's public key, of 32 bytes, will do too")),
        _ => bad_option(Check::Owner)(error),
    })
}
