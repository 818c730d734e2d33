//! The same attack on an ordinary VM and on a realm.

use anyhow::{Context, Result, ensure};
use redoubt_launcher::{
    GuestOptions, Hardware, Images, Machine, MachineOptions, Needs, Owner, PreparedGuest,
};

use super::say;
use crate::{progress, run, scope::Scope, session::capture};

/// Only the hex spelling leaves the guest. The search is for the raw bytes, which never do.
const MAKE_SECRET: &str = "head -c 32 /dev/urandom >/tmp/secret";
const SPELL_SECRET: &str = "xxd -p -c 32 /tmp/secret";

pub fn run(scope: &Scope) -> Result<()> {
    let images = Images::get()?;
    say("Two guests each make a secret and keep it in their memory. Root on their host is")?;
    say("told what to look for, and searches all the RAM that it can reach.")?;
    // The search takes time in proportion to the machine's memory.
    let options = MachineOptions { memory: Some(Hardware::MIN_MEMORY), ..Default::default() };
    let machine = run::get_machine(scope, None, &options, Needs::default(), &images)?;

    say("\n1. An ordinary VM")?;
    let ordinary = attack(scope, &machine, &images, false)?;
    ensure!(ordinary.matches > 0, "the search missed an ordinary VM's secret, so it shows nothing");
    say("   Secret FOUND. An ordinary VM has to trust its host.")?;

    say("\n2. The same guest in a realm")?;
    let realm = attack(scope, &machine, &images, true)?;
    ensure!(realm.matches == 0, "the host found a realm's secret");
    say("   Secret NOT FOUND. The realm still has it, and the host still runs.")?;

    say(&format!(
        "\nThe CPU refused the host {} more pages the second time. They are the realm's:",
        realm.refused.saturating_sub(ordinary.refused)
    ))?;
    say("the monitor moved them to the Realm world, where not even the host's kernel can")?;
    say("read them. This holds inside the emulated machine; whoever runs QEMU sees all.")
}

/// Boots a guest, has it make a secret, and searches for that from the host.
fn attack(scope: &Scope, machine: &Machine, images: &Images, realm: bool) -> Result<Search> {
    let options = GuestOptions { realm, ..GuestOptions::default() };
    progress::show("starting the guest");
    let prepared = PreparedGuest::new(&options, images)?;
    let guest = run::start_guest(scope, prepared, machine, "demo", &Owner::open(None)?, None)?;
    let in_guest = |script: &str| {
        let (agent, command) = (guest.connect_agent()?, ["sh", "-c", script]);
        anyhow::Ok(String::from_utf8(capture(agent, &command, |error| guest.explain(error))?)?)
    };
    let script = format!("{MAKE_SECRET}; {SPELL_SECRET}");
    let spelled = in_guest(&script)?;
    let secret = spelled.trim();
    ensure!(secret.bytes().all(|byte| byte.is_ascii_hexdigit()), "the guest's answer is not hex");
    say(&format!("   guest# {script}\n   {secret}"))?;

    say(&format!("   host# redoubt-host search-memory {secret}"))?;
    progress::show("searching the machine's memory");
    let search = ["redoubt-host", "search-memory", secret];
    let report = capture(machine.connect_agent()?, &search, |error| machine.explain(error))?;
    let search = Search::parse(&String::from_utf8(report)?)?;
    let Search { matches, read, refused } = search;
    say(&format!("   matches: {matches}, pages read: {read}, pages refused: {refused}"))?;

    ensure!(in_guest(SPELL_SECRET)? == spelled, "the guest's secret has changed");
    guest.stop()?;
    Ok(search)
}

/// What `redoubt-host search-memory` reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Search {
    matches: u64,
    read: u64,
    refused: u64,
}

impl Search {
    fn parse(report: &str) -> Result<Self> {
        let number = |label: &str| {
            let value =
                report.lines().find_map(|line| line.strip_prefix(label)?.trim().parse().ok());
            value.with_context(|| format!("the search's report lacks `{label}`"))
        };
        Ok(Self {
            matches: number("matches:")?,
            read: number("pages read:")?,
            refused: number("pages refused:")?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_with_no_count_is_not_taken_for_no_matches() {
        let counts = "pages read: 7\npages refused: 3\n";
        assert!(Search::parse(counts).is_err());
        let search = Search::parse(&format!("matches: 0\n{counts}")).unwrap();
        assert_eq!(search, Search { matches: 0, read: 7, refused: 3 });
    }
}
