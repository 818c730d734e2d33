//! PALs compute, keep a secret and watch the kernel, and a host that cheats is found out.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use redoubt_launcher::{Images, Machine, MachineOptions, Needs, Pal, PalCall, PalRun, PalState};
use redoubt_verifier::{Anchors, Check, ExpectedQuote, PalInput, PalStatus, QuotedRun};

use super::say;
use crate::{pal::password, run, scope::Scope, session::capture};

/// The largest prime of 64 bits, which takes `factor` longest.
const PRIME: &str = "18446744073709551557";

pub fn run(scope: &Scope) -> Result<()> {
    say("A PAL is one function that the untrusted host runs with no guest and no kernel.")?;
    say("The monitor hides it from the host, and signs what it made of its input.")?;
    let images = Images::get()?;
    let machine =
        run::get_machine(scope, None, &MachineOptions::default(), Needs::default(), &images)?;
    proves_its_work(&machine, &Pal::built_in("factor", &images)?)?;
    keeps_a_password(&machine)?;
    watches_the_kernel(&machine, &Pal::built_in("rootkit", &images)?)?;
    say("\n`redoubt pal new` starts a PAL of your own.")
}

fn proves_its_work(machine: &Machine, factor: &Pal) -> Result<()> {
    let anchor = machine.anchor().context("the machine has no root of trust")?;
    let anchors = Anchors::from_sec1(anchor.public_key())?;
    let refuse = |run: &PalRun, call: &PalCall, output: &[u8], check: Check| {
        let input = PalInput::new(&call.arguments, &call.data)?;
        let mut expected = ExpectedQuote::new(call.nonce, factor.identity(), &input, output);
        expected.tolerance.debug = !anchor.secure_boot();
        match QuotedRun::verify(&run.quote, &anchors, &expected) {
            Err(failure) if failure.check == check => say(&format!("   REFUSED: {failure}.")),
            other => bail!("a false claim was not refused as it should be: {other:?}"),
        }
    };

    say("\n1. The host factors a number for you: redoubt pal run factor -- 8051")?;
    let call = PalCall::new(&["8051"], b"")?;
    let run = factor.run(machine, &call, &mut PalState::default())?;
    show(&run, PalStatus::Success)?;
    say("   VERIFIED: the quote covers the PAL's code, its input and this output.")?;

    say("\n2. With the same quote, it claims that 8051 is prime")?;
    refuse(&run, &call, b"8051\n", Check::Sepcr)?;

    say("\n3. It saves work on a large number: it kills the PAL, and claims that this is prime")?;
    let mut call = PalCall::new(&[PRIME], b"")?;
    call.time_limit = Duration::ZERO;
    let run = factor.run(machine, &call, &mut PalState::default())?;
    refuse(&run, &call, format!("{PRIME}\n").as_bytes(), Check::Ending)
}

fn keeps_a_password(machine: &Machine) -> Result<()> {
    let state = &mut PalState::default();
    say("\n4. You encrypt a password to a key that a quote shows to be the `password` PAL's.")?;
    say("   The host gets only a salted hash to keep:")?;
    let record = password::submit(machine, state, b"open sesame", None)?;
    let record = show(&record, PalStatus::Success)?;
    for (attempt, status) in
        [("open barley", PalStatus::Negative), ("open sesame", PalStatus::Success)]
    {
        say(&format!("   You log in with `{attempt}`:"))?;
        show(&password::submit(machine, state, attempt.as_bytes(), Some(&record))?, status)?;
    }
    Ok(())
}

fn watches_the_kernel(machine: &Machine, rootkit: &Pal) -> Result<()> {
    let look = |arguments: &[&str], status| {
        show(
            &rootkit.run(machine, &PalCall::new(arguments, b"")?, &mut PalState::default())?,
            status,
        )
    };
    say("\n5. The `rootkit` PAL hashes the code of the host's kernel")?;
    let report = look(&[], PalStatus::Success)?;
    let field = |name| report.lines().find_map(|line| line.strip_prefix(name)).context(name);

    say("\n6. Root changes one byte of that code, and the PAL looks again")?;
    let last = format!("$(({} + {} - 1))", field("address: ")?, field("bytes: ")?);
    let change = format!("devmem {last} 8 $(($(devmem {last} 8) ^ 1))");
    capture(machine.connect_agent()?, &["sh", "-ec", &change], |error| machine.explain(error))?;
    look(&[field("sha256: ")?], PalStatus::Negative).map(drop)
}

/// Prints and returns the output of a PAL, which must have ended with `status`.
fn show(run: &PalRun, status: PalStatus) -> Result<String> {
    let output = String::from_utf8_lossy(&run.output).into_owned();
    ensure!(run.ending == Ok(status), "a PAL ended unexpectedly: {:?} {output}", run.ending);
    output.lines().try_for_each(|line| say(&format!("   pal> {line}")))?;
    Ok(output)
}
