//! `redoubt keyserver` with no verb.

use std::{fs, net::SocketAddr, path::PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use redoubt_identity::{Hex, default_path};
use redoubt_keyserver::{Config, Server, Token, api::Key, use_own_softhsm};

use crate::{args::IdentityArgs, stdio};

#[derive(Debug, Args)]
#[command(about = None, long_about = None)]
pub struct Serve {
    /// The server's folder, set up on first use [default: $XDG_DATA_HOME/redoubt/keyserver]
    #[arg(long, value_name = "DIR")]
    folder: Option<PathBuf>,
    /// Where to listen. Port 0 takes a free one. Any address but loopback needs TLS
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:7390")]
    listen: SocketAddr,
    /// The administrator's public key, from `keyserver key` [default: that of --key]
    #[arg(long, value_name = "HEX")]
    administrator: Option<Key>,
    /// How many requests one address may make in a minute
    #[arg(long, value_name = "N", default_value_t = 600, value_parser = value_parser!(u32).range(1..))]
    rate: u32,
    /// Speak TLS, with this certificate chain in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_certificate: Option<PathBuf>,
    /// That certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_certificate")]
    tls_key: Option<PathBuf>,
    /// Keep the seeds' key behind this PKCS#11 module [default: a SoftHSM2 in the folder]
    #[arg(long, value_name = "FILE", requires_all = ["token", "pin_file"])]
    pkcs11: Option<PathBuf>,
    /// The label of that module's token
    #[arg(long, value_name = "LABEL", requires = "pkcs11")]
    token: Option<String>,
    /// A file with that token's user PIN
    #[arg(long, value_name = "FILE", requires = "pkcs11")]
    pin_file: Option<PathBuf>,
    #[command(flatten)]
    identity: IdentityArgs,
}

pub fn serve(args: &Serve) -> Result<u8> {
    let folder = args.folder.clone().map_or_else(|| default_path("keyserver", "--folder"), Ok)?;
    let token = args.pkcs11.clone().zip(args.token.clone()).zip(args.pin_file.clone());
    let token = token.map(|((module, label), pin)| Token { module, label, pin });
    if token.is_none() {
        ensure!(fs::read_dir("/proc/self/task")?.count() == 1, "the server must start alone");
        // SAFETY: the process has no other thread, as was just checked.
        unsafe { use_own_softhsm(&folder)? };
    }
    let administrator = match args.administrator {
        Some(key) => key,
        None => Hex(args.identity.owner()?.public_key()),
    };
    let tls = args.tls_certificate.clone().zip(args.tls_key.clone());
    let config =
        Config { folder, address: args.listen, tls, token, administrator, rate: args.rate };
    let server = Server::new(&config)?;
    stdio::print(server.url()?)?;
    server.run()
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use crate::args::{Cli, Verb};

    #[test]
    fn the_server_listens_on_loopback_by_default() {
        let Verb::Keyserver(args) = Cli::parse_from(["redoubt", "keyserver"]).verb else {
            panic!()
        };
        assert!(args.serve.listen.ip().is_loopback());
    }
}
