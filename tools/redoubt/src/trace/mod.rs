//! `redoubt trace`.

mod listing;
mod perfetto;
mod summary;

use std::{fs::File, path::PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use redoubt_protocol::command::Pipe;
use redoubt_trace::{Event, known_names};
use serde_json::Value;

use crate::stdio::{self, JSON_VERSION};

/// How much output is gathered for one write.
const BATCH: usize = 64 << 10;

#[derive(Debug, Args)]
pub struct Trace {
    /// What --trace has written
    file: PathBuf,
    /// Only events with this in their name, such as rmi_, rec_enter or exit_. Repeatable
    #[arg(long, value_name = "NAME", value_parser = name, value_delimiter = ',')]
    call: Vec<String>,
    /// Only what began on this CPU of the machine
    #[arg(long, value_name = "N")]
    cpu: Option<u16>,
    /// Only the calls and exits of the realm with this descriptor
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    realm: Option<u64>,
    /// Only calls that were refused
    #[arg(long)]
    failed: bool,
    /// Sum the events up by name
    #[arg(long)]
    summary: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print a timeline that ui.perfetto.dev opens
    #[arg(long, conflicts_with_all = ["summary", "json"])]
    perfetto: bool,
}

/// Of a damaged trace, all that comes before the damage is shown, and then the run fails.
pub fn trace(args: &Trace) -> Result<u8> {
    let unreadable = || format!("cannot read the trace {}", args.file.display());
    let file = File::open(&args.file).with_context(unreadable)?;
    let mut whole = Ok(0);
    let events = redoubt_trace::Trace::new(file)
        .with_context(unreadable)?
        .map_while(|event| event.map_err(|error| whole = Err(error)).ok())
        .filter(|event| args.selects(event));
    let start = |list| format!(r#"{{"version":{JSON_VERSION},"{list}":"#);
    match *args {
        Trace { perfetto: true, .. } => print_json(perfetto::START, perfetto::timeline(events)),
        Trace { summary: true, json: true, .. } => {
            print_json(&start("calls"), summary::json(events))
        }
        Trace { summary: true, .. } => print(summary::lines(events)),
        Trace { json: true, .. } => print_json(&start("events"), events.map(|e| listing::json(&e))),
        _ => print(listing::lines(events)),
    }?;
    whole.with_context(unreadable)
}

impl Trace {
    fn selects(&self, event: &Event) -> bool {
        let has = |part: &String| event.name().to_ascii_uppercase().contains(part);
        self.cpu.is_none_or(|cpu| event.cpu == cpu)
            && self.realm.is_none_or(|realm| event.caller.realm.0 == realm)
            && (!self.failed || event.has_failed())
            && (self.call.is_empty() || self.call.iter().any(has))
    }
}

/// Prints an object that ends in a list, with one item on each line.
fn print_json(start: &str, items: impl Iterator<Item = Value>) -> Result<()> {
    let mut items = items.peekable();
    let lines = std::iter::from_fn(|| {
        Some(format!("{}{}", items.next()?, if items.peek().is_some() { "," } else { "" }))
    });
    print([format!("{start}[")].into_iter().chain(lines).chain(["]}".to_owned()]))
}

fn print(lines: impl Iterator<Item = String>) -> Result<()> {
    let mut batch = String::new();
    for line in lines {
        batch.extend([&line, "\n"]);
        if batch.len() >= BATCH {
            stdio::write(Pipe::Stdout, std::mem::take(&mut batch).as_bytes())?;
        }
    }
    stdio::write(Pipe::Stdout, batch.as_bytes())
}

/// A name that is mistyped must not look like a call that was never made.
fn name(text: &str) -> Result<String> {
    let part = text.trim().to_ascii_uppercase().replace('-', "_");
    let is_known = part.starts_with("SMC") || known_names().any(|name| name.contains(&part));
    ensure!(is_known, "no call or exit has that in its name; --summary lists those of a trace");
    Ok(part)
}

fn address(text: &str) -> Result<u64> {
    let digits = text.strip_prefix("0x").unwrap_or(text);
    u64::from_str_radix(digits, 16).ok().context("it takes hex, as under CALLER before the slash")
}
