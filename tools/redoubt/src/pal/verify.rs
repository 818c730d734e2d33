//! `redoubt pal verify`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use redoubt_verifier::{
    Anchors, Check, ExpectedQuote, Failure, MAX_ANCHORS_SIZE, PalInput, QUOTE_SIZE, QuotedRun,
};
use serde_json::json;

use super::InputArgs;
use crate::{
    stdio,
    verify::{bad_option, read, report},
};

/// No PAL's output is as long.
const MAX_OUTPUT: usize = 1 << 20;

#[derive(Debug, Args)]
pub struct Verify {
    /// The file that `run --quote` wrote
    quote: PathBuf,
    /// The PAL, as `run` takes it, or its identity: the SHA-256 of its file, in hex
    #[arg(long, value_name = "PAL")]
    pal: PathBuf,
    /// The machines to trust, as `anchors` prints them
    #[arg(long, value_name = "FILE")]
    anchors: PathBuf,
    /// The 32 bytes that the quote must answer
    #[arg(long, value_name = "HEX")]
    nonce: String,
    /// What the PAL is said to have printed, from a file or - for stdin
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    input: InputArgs,
    /// Print the result, or the failure, as JSON
    #[arg(long)]
    json: bool,
}

pub fn verify(args: &Verify) -> Result<u8> {
    let (run, identity) = match args.check() {
        Ok(verified) => verified,
        Err(failure) if args.json => {
            stdio::print(report::json_failure(&failure))?;
            return Err(failure.into());
        }
        Err(failure) => return Err(failure.into()),
    };
    let (identity, machine) = (hex::encode(identity), hex::encode(run.platform.instance_id));
    let status = run.status.name();
    if args.json {
        stdio::print_json(json!({
            "verified": true, "identity": identity, "status": status, "instance_id": machine,
        }))?;
    } else {
        stdio::print(format_args!(
            "The quote is verified: this PAL made this output of this input.\n  \
             identity  {identity}\n  status    {status}\n  machine   {machine}"
        ))?;
    }
    Ok(run.status as u8)
}

impl Verify {
    fn check(&self) -> Result<(QuotedRun, [u8; 32]), Failure> {
        let file = |check: Check, what, path: &Path, limit| {
            read(what, path, limit).map_err(|problem| check.failed(problem))
        };
        let failed = |check: Check| move |error: anyhow::Error| check.failed(format!("{error:#}"));
        let files = [&self.quote, &self.anchors, &self.output].into_iter().chain(&self.input.input);
        if files.filter(|path| path.as_os_str() == "-").count() > 1 {
            return Err(Check::Format.failed("only one file can be stdin"));
        }

        let nonce = redoubt_protocol::hex::decode_array(&self.nonce);
        let nonce = nonce.map_err(bad_option(Check::Nonce))?;
        let identity = super::identity(&self.pal).map_err(failed(Check::Identity))?;
        let data = self.input.data().map_err(failed(Check::Sepcr))?;
        let input = PalInput::new(&self.input.arguments, &data);
        let input = input.map_err(|problem| Check::Sepcr.failed(problem))?;
        let output = file(Check::Sepcr, "output", &self.output, MAX_OUTPUT)?;
        let quote = file(Check::Format, "quote", &self.quote, QUOTE_SIZE)?;
        let anchors = file(Check::Anchor, "anchors", &self.anchors, MAX_ANCHORS_SIZE)?;

        let expected = ExpectedQuote::new(nonce, identity, &input, &output);
        Ok((QuotedRun::verify(&quote, &Anchors::from_json(&anchors)?, &expected)?, identity))
    }
}
