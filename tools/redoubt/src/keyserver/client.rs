//! The verbs that ask a key server.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::{ArgGroup, Args, Subcommand};
use redoubt_identity::{Enrolment, FirmwareKeys, Hex};
use redoubt_image::Image;
use redoubt_keyserver::{
    Client, Url,
    api::{self, Key},
};
use redoubt_launcher::{Images, MachineOptions, Needs};
use serde_json::json;

use super::TrustArgs;
use crate::{args::IdentityArgs, authorize::Target, machine, progress, run, scope::Scope, stdio};

#[derive(Debug, Subcommand)]
pub enum Verb {
    /// Print the public half of --key, by which a server knows you
    Key {
        #[command(flatten)]
        identity: IdentityArgs,
    },
    /// Trust a vendor, and the firmware keys on its list (administrator)
    Trust {
        /// A list from `redoubt firmware-keys` [default: a new one from --vendor]
        #[arg(value_name = "FILE")]
        list: Option<PathBuf>,
        /// End the trust in that vendor
        #[arg(long)]
        remove: bool,
        #[command(flatten)]
        server: ServerArgs,
    },
    /// Enrol a machine, whose TPM must answer a challenge (administrator)
    #[command(alias = "enroll")]
    Enrol {
        /// Join or boot the machine in this folder [default: a throwaway copy of the default one]
        #[arg(long, value_name = "DIR")]
        machine: Option<PathBuf>,
        /// Present this file from `machine export` [default: what the machine exports now]
        #[arg(long, value_name = "FILE")]
        enrolment: Option<PathBuf>,
        #[command(flatten)]
        server: ServerArgs,
    },
    /// Refuse a machine from now on, for good (administrator)
    #[command(group(ArgGroup::new("named").args(["machine", "serial"]).required(true)))]
    Revoke {
        #[command(flatten)]
        machine: Target,
        #[command(flatten)]
        server: ServerArgs,
    },
    /// Let an owner deposit seeds (administrator)
    Allow {
        /// The owner's public key, from `keyserver key`
        #[arg(value_name = "HEX")]
        owner: Key,
        /// End that, and delete the owner's seeds
        #[arg(long)]
        remove: bool,
        #[command(flatten)]
        server: ServerArgs,
    },
    /// List the enrolled and the revoked machines (administrator)
    Machines(Listing),
    /// Print the server's decisions (administrator)
    Log {
        /// Leave out the entries up to this number
        #[arg(long, value_name = "N", default_value_t = 0)]
        after: i64,
        #[command(flatten)]
        listing: Listing,
    },
    /// Give the server an image's seed (owner)
    Deposit {
        /// The sealed image
        image: PathBuf,
        /// Let this public key launch it too. Up to 64
        #[arg(long, value_name = "HEX")]
        launcher: Vec<Key>,
        /// Accept this value of PCR 6. Up to 8 [default: each machine's, after a secure boot]
        #[arg(long, value_name = "HEX")]
        pcr6: Vec<Hex<32>>,
        /// Have the server delete the seed
        #[arg(long, conflicts_with_all = ["launcher", "pcr6"])]
        remove: bool,
        #[command(flatten)]
        server: ServerArgs,
    },
}

#[derive(Debug, Args)]
#[command(about = None, long_about = None)]
pub struct ServerArgs {
    /// The key server
    #[arg(long, value_name = "URL")]
    keyserver: Url,
    #[command(flatten)]
    trust: TrustArgs,
    #[command(flatten)]
    identity: IdentityArgs,
}

impl ServerArgs {
    fn client(&self) -> Result<Client> {
        Ok(self.trust.client(&self.keyserver, self.identity.owner()?))
    }
}

#[derive(Debug, Args)]
pub struct Listing {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: ServerArgs,
}

pub fn run(scope: &Scope, verb: &Verb) -> Result<()> {
    match verb {
        Verb::Key { identity } => stdio::print(Hex(identity.owner()?.public_key())),
        Verb::Trust { list, remove, server } => trust(list.as_deref(), *remove, server),
        Verb::Enrol { machine, enrolment, server } => {
            enrol(scope, machine.as_deref(), enrolment.as_deref(), server)
        }
        Verb::Revoke { machine, server } => {
            let machine = machine.serial()?;
            server.client()?.ask(&api::Revoke { machine })?;
            stdio::note(format_args!("revoked the machine {machine}, for good"))
        }
        Verb::Allow { owner, remove, server } => {
            server.client()?.ask(&api::Allow { owner: *owner, allowed: !remove })
        }
        Verb::Machines(listing) => {
            listing.print("machines", |last: Option<&api::MachineRecord>| api::ListMachines {
                after: last.map(|record| record.machine),
            })
        }
        Verb::Log { after, listing } => listing.print("log", |last: Option<&api::Decision>| {
            api::ReadLog { after: last.map_or(*after, |entry| entry.number) }
        }),
        Verb::Deposit { image, launcher, pcr6, remove, server } => {
            let (image, client) = (Image::read(image)?, server.client()?);
            if *remove {
                return client.ask(&api::Withdraw { image: Hex(image.id()) });
            }
            client.ask(&api::Deposit {
                image: Hex(image.id()),
                seed: *image.seed(&client.key)?,
                launchers: launcher.clone(),
                pcr6: pcr6.clone(),
            })
        }
    }
}

fn trust(list: Option<&Path>, remove: bool, server: &ServerArgs) -> Result<()> {
    let (client, identity) = (server.client()?, &server.identity);
    let list = list.map(FirmwareKeys::read).transpose()?;
    if remove {
        let vendor = list.map_or_else(|| identity.vendor_key(), |list| Ok(list.vendor))?;
        return client.ask(&api::Distrust { vendor });
    }
    client.ask(&list.map_or_else(|| machine::list_firmware_keys(&[], identity), Ok)?)
}

fn enrol(
    scope: &Scope,
    folder: Option<&Path>,
    file: Option<&Path>,
    server: &ServerArgs,
) -> Result<()> {
    let (client, identity) = (server.client()?, &server.identity);
    let enrolment = match file {
        Some(file) => Enrolment::read(file)?,
        None => machine::open_or_make(folder, identity)?.enrolment()?,
    };
    let challenge = client.ask(&enrolment)?;

    let options = MachineOptions { vendor: identity.vendor_path(), ..MachineOptions::default() };
    let host = run::get_machine(scope, folder, &options, Needs::default(), &Images::get()?)?;
    let answer = challenge.answer(host.tpm()?).context(
        "the machine's TPM cannot answer the challenge: it lacks that endorsement key or that \
        storage key, or has been retired since",
    )?;
    progress::clear();
    let answer =
        Hex(answer.try_into().map_err(|_| anyhow!("the machine's answer is malformed"))?);
    client.ask(&api::Enrol { machine: enrolment.serial()?, answer })
}

impl Listing {
    /// Asks for pages until one is not full. `name` is the list's in JSON, and
    /// `page` gives the request for what follows an item.
    fn print<T, R>(&self, name: &str, page: impl Fn(Option<&T>) -> R) -> Result<()>
    where
        T: std::fmt::Display + serde::Serialize,
        R: api::Request<Reply = Vec<T>>,
    {
        let client = self.server.client()?;
        let (mut request, mut for_json) = (Some(page(None)), Vec::new());
        while let Some(next) = request {
            let items = client.ask(&next)?;
            request = (items.len() >= api::PAGE).then(|| page(items.last()));
            match self.json {
                true => for_json.extend(items),
                false => items.iter().try_for_each(stdio::print)?,
            }
        }
        if self.json { stdio::print_json(json!({ name: for_json })) } else { Ok(()) }
    }
}
