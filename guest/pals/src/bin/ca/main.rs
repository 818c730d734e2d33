//! A certificate authority whose key never leaves it, and which signs only what its policy allows.

#![no_std]
#![no_main]

extern crate alloc;

mod authority;
mod policy;
mod request;

use redoubt_pal::{Context, Freshness, Pal, Result, Status, bail, ensure};

use self::authority::Authority;
use self::policy::Policy;
use self::request::Request;

redoubt_pal::pal!(main, stack = 96 << 10, heap = 256 << 10);

const USAGE: &str = "usage: ca -- init [days=N] DOMAIN... | root | sign";

fn main(pal: &mut Pal) -> Result<Status> {
    let state = pal.unseal(Freshness::Any)?;
    let existing = || Authority::decode(state.as_ref().context("there is no CA yet: run `init`")?);
    let certificate = match pal.arguments() {
        ["init", policy @ ..] => {
            ensure!(state.is_none(), "this state has a CA already, whose key would be lost");
            let authority = Authority::create(pal, Policy::parse(policy)?);
            let root = authority.root()?;
            pal.seal(&authority.encode(), Freshness::Any)?;
            root
        }
        ["root"] => existing()?.root()?,
        ["sign"] => existing()?.sign(pal, Request::verify(pal.data())?)?,
        _ => bail!(USAGE),
    };
    pal.write(certificate.as_bytes())?;
    Ok(Status::Success)
}
