//! `redoubt audit`.

use std::{io::Write, path::PathBuf};

use anyhow::{Context, Error, Result};
use clap::Args;
use redoubt_abi::{call::Status, catalog::Side, movable::audit::Attempt};
use redoubt_identity::Hex;
use redoubt_protocol::message::printable;
use redoubt_trace::{call_name, status_name};
use redoubt_verifier::{AUDIT_REPORT_SIZE, Anchors, AuditLog, ExpectedAudit, MAX_ANCHORS_SIZE};
use serde_json::json;

use crate::{
    args::{self, IdentityArgs, MachineChoice},
    dump, named, stdio, verify,
};

const HEADINGS: [&str; 7] = ["#", "COUNTER", "CALL", "STATUS", "CONDITION", "X2", "X3"];

#[derive(Debug, Args)]
pub struct Audit {
    /// The realm, as `ps` names it
    #[arg(value_parser = args::name, required_unless_present = "report")]
    name: Option<String>,
    /// Also keep the signed report in this file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Check a report that --out has kept, in place of fetching one
    #[arg(long, value_name = "FILE", requires = "anchors", conflicts_with_all = ["name", "out"])]
    report: Option<PathBuf>,
    /// With --report: the machines to trust, as `anchors` prints them
    #[arg(long, value_name = "FILE", conflicts_with = "name")]
    anchors: Option<PathBuf>,
    /// With --report: require the realm to have this name, as `verify` prints it
    #[arg(long, value_name = "HEX", conflicts_with = "name")]
    realm: Option<Hex<32>>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    machine: MachineChoice,
    #[command(flatten)]
    identity: IdentityArgs,
}

pub fn audit(args: &Audit) -> Result<u8> {
    let log = match &args.name {
        Some(name) => args.fetch(name)?,
        None => args.check_kept()?,
    };
    let first = log.count - log.latest.len() as u64 + 1;
    let rows: Vec<_> = (first..=log.count).zip(&log.latest).map(row).collect();
    match args.json {
        true => stdio::print_json(json(&log, first)),
        false => stdio::print(text(&log, rows)),
    }
    .map(|()| 0)
}

impl Audit {
    fn fetch(&self, name: &str) -> Result<AuditLog> {
        let audit = named::find(name, &self.machine)?.audit(&self.identity.owner()?)?;
        if !audit.is_named {
            stdio::note(format_args!("{name} has no agent, so the log may be another realm's"))?;
        }
        if let Some(path) = &self.out {
            let draft = dump::draft(path, 0o666)?;
            let unwritable = || format!("cannot write {}", path.display());
            draft.file().write_all(&audit.report).with_context(unwritable)?;
            draft.finish_alone()?;
        }
        Ok(audit.log)
    }

    fn check_kept(&self) -> Result<AuditLog> {
        let (path, anchors) =
            self.report.as_ref().zip(self.anchors.as_ref()).context("name a realm or a report")?;
        let report = verify::read("report", path, AUDIT_REPORT_SIZE).map_err(Error::msg)?;
        let anchors = verify::read("anchors", anchors, MAX_ANCHORS_SIZE).map_err(Error::msg)?;
        let mut expected = ExpectedAudit::default();
        expected.realm = self.realm.as_ref().map(|name| name.0);
        Ok(AuditLog::verify(&report, &Anchors::from_json(&anchors)?, &expected)?)
    }
}

/// Its call, status and condition.
fn names(attempt: &Attempt) -> [String; 3] {
    let condition = String::from_utf8_lossy(&attempt.condition);
    [
        call_name(Side::Host, attempt.function),
        status_name(Side::Host, attempt.function, Status(attempt.status.into())),
        printable(condition.trim_end_matches('\0')),
    ]
}

fn row((number, attempt): (u64, &Attempt)) -> [String; HEADINGS.len()] {
    let [call, status, condition] = names(attempt);
    let [x2, x3] = attempt.arguments.map(|argument| format!("{argument:#x}"));
    [number.to_string(), attempt.time.to_string(), call, status, condition, x2, x3]
}

fn text(log: &AuditLog, rows: Vec<[String; HEADINGS.len()]>) -> String {
    let (realm, chain) = (hex::encode(log.realm), hex::encode(log.chain));
    let summary = format!("realm    {realm}\nchain    {chain}\nrefused  {}", log.count);
    if rows.is_empty() {
        return summary;
    }
    format!("{summary}\n\n{}", named::table(&[vec![HEADINGS.map(String::from)], rows].concat()))
}

fn json(log: &AuditLog, first: u64) -> serde_json::Value {
    let describe = |(number, attempt): (u64, &Attempt)| {
        let [call, status, condition] = names(attempt);
        json!({
            "number": number,
            "counter": attempt.time,
            "call": call,
            "status": status,
            "condition": condition,
            "arguments": attempt.arguments.map(|argument| format!("{argument:#x}")),
        })
    };
    json!({
        "realm": hex::encode(log.realm),
        "chain": hex::encode(log.chain),
        "refused": log.count,
        "attempts": (first..=log.count).zip(&log.latest).map(describe).collect::<Vec<_>>(),
    })
}
