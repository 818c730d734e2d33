//! `redoubt-guest secret`, `token`, `seal`, `unseal`, `disk` and `call`.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use lexopt::{Arg, Parser, ValueExt};
use redoubt_abi::ultra::{Approval, SealingFlags};
use redoubt_channel::Challenge;
use redoubt_protocol::hex;
use zerocopy::FromZeros;

use crate::driver::Driver;
use crate::seal::{self, Kind, MAX_SIZE};
use crate::{NAME, approval, disk, grant, sealed, token, ultracall};

const USAGE: &str = "\
usage: redoubt-guest secret NAME
       redoubt-guest token CHALLENGE_HEX
       redoubt-guest seal [--label TEXT] [--this-guest]
       redoubt-guest unseal [--label TEXT] [--this-guest]
       redoubt-guest disk format|open|keep DEVICE [--label TEXT] [--this-guest]
       redoubt-guest disk close DEVICE
       redoubt-guest call NAME [NUMBER...]

secret  Writes a secret of the sealed image that this guest was started from.
token   Writes the realm's attestation token for a challenge of 64 bytes.
seal    Encrypts stdin, up to 64 MiB, so that it opens only on this machine, in
        the guests that this realm's owner runs.
unseal  Decrypts stdin. It writes nothing unless all of it is intact.
disk    Has the monitor encrypt a disk, in a guest that is --movable. `open`
        prints the device of its plaintext. After a migration, `keep` lets it
        open on this machine too.
call    Makes an ultracall, and prints its results. With no name, lists them.

--label TEXT  Uses the key of that name. Opening needs the same label.
--this-guest  Seals to guests with this very measurement. `unseal` then takes
              nothing else.";

const MISUSE: u8 = 2;

#[derive(Debug, PartialEq, Eq)]
enum Verb {
    Help,
    Grant(grant::Request),
    Secret(String),
    Token(Challenge),
    Seal(Sealing),
    Unseal(Sealing),
    Disk(disk::Request),
    Call(ultracall::Request),
}

#[derive(Debug, Default, PartialEq, Eq)]
struct Sealing {
    label: Vec<u8>,
    this_guest: bool,
}

pub fn run() -> ExitCode {
    let verb = match parse(std::env::args_os().skip(1)) {
        Ok(verb) => verb,
        Err(error) => {
            eprintln!("{NAME}: {error:#}\nTry `{NAME} --help`.");
            return ExitCode::from(MISUSE);
        }
    };
    match output_of(verb).and_then(|output| write(&output).context("cannot write to stdout")) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{NAME}: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn parse(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Verb> {
    let mut parser = Parser::from_args(arguments);
    if let Some(verb) = parser.raw_args()?.next_if(|word| grant::VERBS.iter().any(|&v| word == v)) {
        return grant::Request::parse(&verb.string()?, &mut parser).map(Verb::Grant);
    }
    let (mut words, mut sealing) = (Vec::new(), None::<Sealing>);
    while let Some(argument) = parser.next()? {
        match argument {
            Arg::Short('h') | Arg::Long("help") => return Ok(Verb::Help),
            Arg::Long("label") => {
                let label = parser.value()?;
                sealing.get_or_insert_default().label = label.into_vec();
            }
            Arg::Long("this-guest") => sealing.get_or_insert_default().this_guest = true,
            Arg::Value(word) => words.push(word.string()?),
            other => bail!("{}", other.unexpected()),
        }
    }
    let (verb, rest) =
        words.split_first().context("say `token`, `secret`, `seal`, `unseal`, `disk` or `call`")?;
    match verb.as_str() {
        "secret" | "token" | "call" if sealing.is_some() => bail!("`{verb}` takes no options"),
        "secret" => match rest {
            [name] => Ok(Verb::Secret(name.clone())),
            _ => bail!("`secret` takes one name"),
        },
        "token" => hex::decode_array(&rest.join(" "))
            .map(Verb::Token)
            .map_err(|error| anyhow!("the challenge {error}")),
        "seal" | "unseal" if !rest.is_empty() => bail!("`{verb}` reads stdin, and takes no file"),
        "seal" => Ok(Verb::Seal(sealing.unwrap_or_default())),
        "unseal" => Ok(Verb::Unseal(sealing.unwrap_or_default())),
        "disk" => {
            let Sealing { label, this_guest } = sealing.unwrap_or_default();
            disk::Request::parse(rest, label, this_guest).map(Verb::Disk)
        }
        "call" => ultracall::Request::parse(rest).map(Verb::Call),
        _ => bail!("there is no verb {verb:?}"),
    }
}

fn output_of(verb: Verb) -> Result<Vec<u8>> {
    match verb {
        Verb::Help => Ok(format!("{USAGE}\n\n{}\n", grant::USAGE).into_bytes()),
        Verb::Grant(request) => request.make().map(String::into_bytes),
        Verb::Secret(name) => sealed::secret(&name),
        Verb::Disk(request) => request.make().map(String::into_bytes),
        Verb::Call(request) => request.make().map(String::into_bytes),
        Verb::Token(challenge) => token::request(&challenge),
        Verb::Seal(Sealing { label, this_guest }) => {
            let kind = if this_guest { Kind::ThisGuest } else { Kind::Owner };
            let key = key(&Driver::open()?, kind, &label)?;
            let mut salt = [0; 32];
            getrandom::fill(&mut salt).map_err(|error| anyhow!("there is no entropy: {error}"))?;
            seal::seal(&key, kind, salt, read(MAX_SIZE)?)
        }
        Verb::Unseal(Sealing { label, this_guest }) => {
            let driver = Driver::open()?;
            seal::unseal(read(MAX_SIZE + seal::OVERHEAD)?, |kind| {
                ensure!(
                    kind == Kind::ThisGuest || !this_guest,
                    "the data was sealed without --this-guest"
                );
                key(&driver, kind, &label)
            })
        }
    }
}

fn key(driver: &Driver, kind: Kind, label: &[u8]) -> Result<seal::Key> {
    let key = |flags, approval| driver.sealing_key(flags, seal::monitor_label(label), approval);
    let own_key = || key(SealingFlags::THIS_GUEST, Approval::new_zeroed());
    match (kind, approval::load()) {
        (Kind::ThisGuest, _) => own_key(),
        (Kind::Owner, Some(approval)) => key(SealingFlags::empty(), approval),
        // A machine with no keys at all is the deeper cause.
        (Kind::Owner, None) => own_key().and(Err(anyhow!(approval::MISSING))),
    }
}

fn read(limit: usize) -> Result<Vec<u8>> {
    let mut input = Vec::new();
    io::stdin().take(limit as u64 + 1).read_to_end(&mut input).context("cannot read stdin")?;
    ensure!(input.len() <= limit, "the data is over the limit of {} MiB", MAX_SIZE >> 20);
    Ok(input)
}

fn write(output: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(output).and_then(|()| stdout.flush())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_may_come_in_several_words() {
        let half = "aB".repeat(32);
        assert_eq!(parse(["token", &format!("0x{half}"), &half]).unwrap(), Verb::Token([0xab; 64]));
    }

    #[test]
    fn misuse_is_refused_with_its_cause() {
        for (line, cause) in [
            ("", "say `token`"),
            ("tokens", "no verb \"tokens\""),
            ("token", "needs 64 bytes"),
            ("token abcd", "needs 64 bytes"),
            ("token --this-guest", "no options"),
            ("secret", "one name"),
            ("secret a b", "one name"),
            ("seal secret.txt", "reads stdin"),
            ("disk open", "one device"),
            ("disk mount /dev/vda", "say `disk format`"),
            ("disk close /dev/vda --this-guest", "no options"),
            ("call", "discover FUNCTION"),
            ("call sealing-key 1", "say `call sealing_key FLAGS APPROVAL LABEL LABEL LABEL LABEL`"),
            ("call discover 0x1g", "not a number"),
            ("seal --label", "--label"),
            ("unseal --force", "--force"),
        ] {
            let error = parse(line.split_whitespace()).unwrap_err().to_string();
            assert!(error.contains(cause), "{line}: {error}");
        }
    }
}
