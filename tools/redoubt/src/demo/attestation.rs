//! A realm proves what it runs, and three ways of cheating fail.

use anyhow::{Context, Result, bail};
use redoubt_channel::new_challenge;
use redoubt_identity::Owner;
use redoubt_launcher::{GuestOptions, Images, Machine, MachineOptions, PreparedGuest};
use redoubt_verifier::{Anchors, Check, Expected, Token};

use super::say;
use crate::{run, scope::Scope, session::capture};

/// What the second realm's kernel is told, and the first one's is not.
const CHANGE: &str = "backdoor=1";

pub fn run(scope: &Scope) -> Result<()> {
    let (images, owner) = (Images::get()?, Owner::open(None)?);
    say("Your realm runs on a host that you do not trust. Before you hand it a secret,")?;
    say("you want proof that it is the guest that you built, on a machine that you know.")?;

    let genuine = PreparedGuest::new(&GuestOptions::default(), &images)?;
    let rim = genuine.rim().context("the default guest is no realm")?;
    let machine =
        run::get_machine(scope, None, &MachineOptions::default(), genuine.needs(), &images)?;
    let anchor = machine.anchor().context("the machine has no root of trust")?;
    let anchors = Anchors::from_sec1(anchor.public_key())?;
    let mut expected = Expected::new(new_challenge()?);
    expected.measurement = Some(rim.digest().to_vec());
    expected.owner = Some(owner.personalization());
    expected.allow_debug = !anchor.secure_boot();
    say("\n1. What you know without asking the host")?;
    show("the machine's key", &anchor.public_key()[1..], "from its vendor: redoubt anchors")?;
    show("the measurement", rim.digest(), "from your files: redoubt measure")?;
    show("the owner", &owner.personalization(), "the hash of your own key")?;
    show("the challenge", &expected.challenge, "made up just now")?;

    say("\n2. The realm asks the monitor for a token")?;
    let token = token_of(scope, genuine, &machine, &owner, &expected)?;
    say(&format!("   guest# redoubt-guest token {}", shortened(&expected.challenge)))?;
    say(&format!("   {} bytes, signed by a key that the host cannot reach.", token.len()))?;

    say("\n3. You verify it, as `redoubt verify` does")?;
    let claims = Token::parse(&token)?.verify(&anchors, &expected)?;
    for component in &claims.platform.components {
        let name = component.name.as_deref().unwrap_or("a stage");
        show(name, &component.measurement, "firmware, measured at boot")?;
    }
    show("the measurement", &claims.realm.initial_measurement, "as you predicted")?;
    show("the owner", &claims.realm.personalization, "you")?;
    show("the challenge", &claims.realm.challenge, "yours, so the token is new")?;
    say("   VERIFIED.")?;

    let refuse = |token: &[u8], expected: &Expected, check: Check| match Token::parse(token)?
        .verify(&anchors, expected)
    {
        Err(failure) if failure.check == check => {
            say(&format!("   REFUSED by the {} check.", check.name()))
        }
        Err(failure) => Err(failure).context("the token was refused for the wrong reason"),
        Ok(_) => bail!("a false token was accepted"),
    };
    say("\n4. The host keeps that token, and shows it to your next challenge")?;
    expected.challenge = new_challenge()?;
    refuse(&token, &expected, Check::Challenge)?;

    say(&format!("\n5. A realm boots with `{CHANGE}` added to its kernel's arguments"))?;
    let options = GuestOptions { append: vec![CHANGE.to_owned()], ..GuestOptions::default() };
    let changed = PreparedGuest::new(&options, &images)?;
    let mut token = token_of(scope, changed, &machine, &owner, &expected)?;
    let measured = Token::parse(&token)?.unverified_claims().realm.initial_measurement.clone();
    show("the measurement", &measured, "the monitor tells the truth")?;
    refuse(&token, &expected, Check::Measurement)?;

    say("\n6. The host writes the measurement that you expect into that token")?;
    let at = token.windows(measured.len()).position(|bytes| bytes == measured);
    let at = at.context("the token does not hold its own measurement")?;
    token[at..at + measured.len()].copy_from_slice(rim.digest());
    refuse(&token, &expected, Check::RealmSignature)?;

    say("\n`redoubt run` and `exec` make these checks before every command, and then talk")?;
    say("only to the key that the token vouches for. The host relays ciphertext.")
}

/// Boots a realm, and has it answer the challenge.
fn token_of(
    scope: &Scope,
    realm: PreparedGuest,
    machine: &Machine,
    owner: &Owner,
    expected: &Expected,
) -> Result<Vec<u8>> {
    let guest = run::start_guest(scope, realm, machine, "demo", owner, None)?;
    let command = ["redoubt-guest", "token", &hex::encode(expected.challenge)];
    let token = capture(guest.connect_agent()?, &command, |error| guest.explain(error))?;
    guest.stop().map(|()| token)
}

fn show(name: &str, value: &[u8], remark: &str) -> Result<()> {
    say(&format!("   {name:19}{}  {remark}", shortened(value)))
}

fn shortened(value: &[u8]) -> String {
    format!("{:.16}...", hex::encode(value))
}
