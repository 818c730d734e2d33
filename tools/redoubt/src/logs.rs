//! `redoubt logs`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use redoubt_launcher::{BootLogs, Console, LogStore};
use serde_json::{Value, json};

use crate::{
    args::{self, IdentityArgs},
    named::clock,
    stdio,
};

#[derive(Debug, Args)]
pub struct Logs {
    /// Show the last boot that had this guest, and leave its other guests out
    #[arg(value_parser = args::name)]
    name: Option<String>,
    /// Show the last boot of the machine in this folder [default: the last boot of any machine]
    #[arg(long, value_name = "DIR")]
    machine: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    _identity: IdentityArgs,
}

pub fn logs(args: &Logs) -> Result<u8> {
    let boot = find(args)?;
    let mut consoles = boot.consoles()?;
    if let Some(name) = &args.name {
        consoles
            .retain(|console| !console.is_guest() || console.layer == Console::guest_layer(name));
    }
    match args.json {
        true => stdio::print_json(as_json(&boot, &consoles))?,
        false => stdio::print(as_text(&boot, &consoles))?,
    }
    Ok(0)
}

fn find(Logs { name, machine, .. }: &Logs) -> Result<BootLogs> {
    let store = LogStore::of_user()?;
    let boots = machine.as_ref().map_or(store.clone(), |path| store.of_machine(path)).boots()?;
    let fits = |boot: &BootLogs| name.as_ref().is_none_or(|name| boot.has_guest(name));
    boots.into_iter().find(fits).with_context(|| match (name, machine) {
        (None, None) => "there are no logs, as no machine has been booted".to_owned(),
        (None, Some(path)) => format!("there are no logs of the machine {}", path.display()),
        (Some(name), None) => format!("there are no logs of a guest named {name}"),
        (Some(name), Some(path)) => {
            format!("there are no logs of a guest named {name} on the machine {}", path.display())
        }
    })
}

fn as_text(boot: &BootLogs, consoles: &[Console]) -> String {
    let machine = boot.machine().map(|path| format!("The machine {}", path.display()));
    let mut text = format!(
        "{} was booted {} ago, and is {}. Its logs are in {}\n",
        machine.as_deref().unwrap_or("A throwaway machine"),
        clock(boot.started().and_then(|time| time.elapsed().ok()).unwrap_or_default()),
        if boot.is_up() { "up" } else { "off" },
        boot.path().display()
    );
    for console in consoles {
        let lines = if console.text.is_empty() { "(nothing)\n" } else { &console.text };
        text += &format!("\n==> {} <==\n", console.layer);
        // Indented, so that an untrusted layer cannot write another's heading.
        text.extend(lines.lines().map(|line| format!("  {line}\n")));
    }
    text.trim_end().to_owned()
}

fn as_json(boot: &BootLogs, consoles: &[Console]) -> Value {
    let consoles =
        consoles.iter().map(|console| json!({"layer": console.layer, "text": console.text}));
    json!({
        "machine": boot.machine().map(|path| path.display().to_string()),
        "up": boot.is_up(),
        "folder": boot.path().display().to_string(),
        "consoles": consoles.collect::<Vec<_>>(),
    })
}
