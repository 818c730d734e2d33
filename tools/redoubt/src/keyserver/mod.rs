//! `redoubt keyserver`: the server, and the verbs that ask one.

mod client;
mod launch;
mod serve;

use std::path::PathBuf;

use clap::Args;
use redoubt_keyserver::{Client, Url};
use redoubt_launcher::Owner;

pub use self::launch::LaunchArgs;
use crate::scope;

#[derive(Debug, Args)]
#[command(args_conflicts_with_subcommands = true)]
#[command(subcommand_value_name = "VERB", subcommand_help_heading = "Verbs")]
pub struct Keyserver {
    #[command(subcommand)]
    verb: Option<client::Verb>,
    #[command(flatten)]
    serve: serve::Serve,
}

/// How to trust a key server.
#[derive(Debug, Args)]
#[command(about = None, long_about = None)]
struct TrustArgs {
    /// Take the key server's TLS certificate only from the authorities in this PEM file
    /// [default: the system's]
    #[arg(long, value_name = "FILE", requires = "keyserver")]
    keyserver_ca: Option<PathBuf>,
}

impl TrustArgs {
    fn client(&self, url: &Url, key: Owner) -> Client {
        Client { url: url.clone(), authorities: self.keyserver_ca.clone(), key }
    }
}

/// Does the work, and ends the process. The process must have no other thread.
pub fn enter(args: Keyserver) -> ! {
    match args.verb {
        Some(verb) => scope::enter(None, move |scope| client::run(scope, &verb).map(|()| 0)),
        // A server has nothing to undo, so any signal may simply end it.
        None => scope::finish(serve::serve(&args.serve)),
    }
}
