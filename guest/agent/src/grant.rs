//! `redoubt-guest name`, `offer`, `accept`, `send` and `receive`. `docs/grants.md` describes them.

mod device;
mod pipe;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail, ensure};
use lexopt::{Arg, Parser, ValueExt};
use redoubt_abi::GRANULE_SIZE;
use redoubt_abi::movable::Name;
use redoubt_abi::movable::grant::GrantFlags;
use redoubt_protocol::hex;

use self::device::{Device, MAX_SIZE, Side, Terms};

pub const VERBS: [&str; 5] = ["name", "offer", "accept", "send", "receive"];

pub const USAGE: &str = "\
usage: redoubt-guest name
       redoubt-guest send|receive PEER [--label N]
       redoubt-guest offer|accept PEER [--label N] [--pages N] [--writable] -- COMMAND...

These share pages with another movable realm on this machine, whose name is PEER.
They wait until it has done its part, with this realm's name and the same options.

name     Prints this realm's name.
send     Sends stdin.
receive  Writes what PEER sends to stdout.
offer    Lends pages, and runs COMMAND with them as descriptor 3, to map.
accept   Borrows them, and does the same.

--label N   Tells the grants between two realms apart. The default is 0.
--pages N   1 to 512 pages of 4 KiB. The default is 1.
--writable  Lets the borrower write too.";

/// Where the command of `offer` or `accept` finds the grant.
const COMMANDS_DESCRIPTOR: i32 = 3;
const MAX_PAGES: usize = MAX_SIZE / GRANULE_SIZE;

#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    Help,
    Name,
    Run { side: Side, terms: Terms, program: OsString, arguments: Vec<OsString> },
    Send { peer: Name, label: u64 },
    Receive { peer: Name, label: u64 },
}

impl Request {
    /// Reads what follows one of the [`VERBS`].
    pub fn parse(verb: &str, parser: &mut Parser) -> Result<Self> {
        let runs = matches!(verb, "offer" | "accept");
        let (mut peer, mut program) = (None, None);
        let (mut pages, mut flags, mut label) = (1, GrantFlags::empty(), 0);
        while program.is_none()
            && let Some(argument) = parser.next()?
        {
            match argument {
                Arg::Short('h') | Arg::Long("help") => return Ok(Self::Help),
                _ if verb == "name" => bail!("`name` takes no arguments"),
                Arg::Long("label") => label = parser.value()?.parse()?,
                Arg::Long("pages") if runs => pages = parser.value()?.parse()?,
                Arg::Long("writable") if runs => flags = GrantFlags::WRITABLE,
                Arg::Value(word) if peer.is_none() => peer = Some(word.string()?),
                Arg::Value(word) if runs => program = Some(word),
                other => bail!("{}", other.unexpected()),
            }
        }
        if verb == "name" {
            return Ok(Self::Name);
        }
        let peer = peer.with_context(|| format!("`{verb}` needs the other realm's name"))?;
        let peer = hex::decode_array(&peer).map_err(|error| anyhow!("a realm's name {error}"))?;
        let side = match verb {
            "send" => return Ok(Self::Send { peer, label }),
            "receive" => return Ok(Self::Receive { peer, label }),
            "offer" => Side::Lender,
            _ => Side::Borrower,
        };
        ensure!((1..=MAX_PAGES).contains(&pages), "a grant has 1 to {MAX_PAGES} pages");
        let terms = Terms { size: pages * GRANULE_SIZE, flags, label, peer };
        let program = program.with_context(|| format!("`{verb}` needs a command to run"))?;
        Ok(Self::Run { side, terms, program, arguments: parser.raw_args()?.collect() })
    }

    /// Returns what is left to print.
    pub fn make(self) -> Result<String> {
        match self {
            Self::Help => Ok(format!("{USAGE}\n")),
            Self::Name => {
                Ok(Device::open()?.name()?.map(|byte| format!("{byte:02x}")).concat() + "\n")
            }
            Self::Send { peer, label } => pipe::send(peer, label).map(|()| String::new()),
            Self::Receive { peer, label } => pipe::receive(peer, label).map(|()| String::new()),
            Self::Run { side, terms, program, arguments } => {
                let grant = Device::open()?.connect(side, &terms)?;
                grant.pass_on_as(COMMANDS_DESCRIPTOR)?;
                let error = Command::new(&program).args(arguments).exec();
                Err(error).with_context(|| format!("cannot run {program:?}"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Request> {
        let line = line.replace("PEER", &"ab".repeat(32));
        let mut words = line.split(' ');
        Request::parse(words.next().unwrap(), &mut Parser::from_args(words))
    }

    #[test]
    fn the_options_after_a_commands_name_are_the_commands() {
        let terms = Terms { size: 8192, flags: GrantFlags::empty(), label: 7, peer: [0xab; 32] };
        let (program, arguments) = ("ls".into(), vec!["--writable".into()]);
        let expected = Request::Run { side: Side::Borrower, terms, program, arguments };
        assert_eq!(parse("accept --pages 2 PEER --label 7 -- ls --writable").unwrap(), expected);
    }

    #[test]
    fn misuse_is_refused_with_its_cause() {
        for (line, cause) in [
            ("name PEER", "no arguments"),
            ("send", "realm's name"),
            ("send abcd", "needs 32 bytes"),
            ("send PEER file", "file"),
            ("receive PEER --writable", "--writable"),
            ("receive PEER --label one", "one"),
            ("offer PEER", "a command"),
            ("offer PEER --pages 0 true", "1 to 512 pages"),
            ("accept PEER --pages 513 true", "1 to 512 pages"),
        ] {
            let error = parse(line).unwrap_err().to_string();
            assert!(error.contains(cause), "{line}: {error}");
        }
    }
}
