//! Starts a realm, checks its attestation token, and runs the command in this program's arguments.
//!
//! ```sh
//! cargo xtask build
//! REDOUBT_IMAGES=$PWD/target/images cargo run -p redoubt-launcher --example realm -- uname -a
//! ```

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use redoubt_launcher::verifier::{Anchors, Expected, Token};
use redoubt_launcher::{
    GuestOptions, Images, Machine, MachineOptions, Owner, PreparedGuest, new_challenge,
};

fn main() -> Result<ExitCode> {
    let command: Vec<_> = std::env::args_os().skip(1).collect();
    ensure!(!command.is_empty(), "usage: realm COMMAND...");

    // The measurement is worked out here, from the files, before the host sees any of them.
    let (images, owner) = (Images::get()?, Owner::open(None)?);
    let prepared = PreparedGuest::new(&GuestOptions::default(), &images)?;
    let rim = prepared.rim().context("an ordinary VM has no measurement")?;
    let machine = Machine::throwaway(&MachineOptions::default(), prepared.needs(), &images)?;
    let guest = prepared.start(&machine, "example", &owner, None)?;

    // `connect_agent` verifies a token of its own. This is how a third party would check the realm.
    let mut expected = Expected::new(new_challenge()?);
    expected.measurement = Some(rim.digest().to_vec());
    expected.owner = Some(owner.personalization());
    let answer =
        guest.connect_agent()?.output(&["redoubt-guest", "token", &hex(&expected.challenge)])?;
    ensure!(answer.status == 0, "no token: {}", String::from_utf8_lossy(&answer.stderr));
    let anchor = machine.anchor().context("the machine has no root of trust")?;
    let anchors = Anchors::from_sec1(anchor.public_key())?;
    let claims = Token::parse(&answer.stdout)?.verify(&anchors, &expected)?;
    eprintln!("verified a realm with the measurement {}", hex(&claims.realm.initial_measurement));

    let output = guest.connect_agent()?.output(&command)?;
    io::stdout().write_all(&output.stdout)?;
    io::stderr().write_all(&output.stderr)?;
    guest.stop()?;
    Ok(output.status.into())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
