//! The monitor takes random steps, and the model takes the same. They must agree in every reply,
//! and in the whole state after every step.

use std::process::Command;
use std::rc::Rc;

use anyhow::{Result, ensure};
use redoubt_abi::{Pa, rmi};
use redoubt_replay::Checker;

use crate::host;
use crate::pick::{GRANULES, chance};
use crate::state::address;
use crate::world::World;

/// How many calls a machine takes before a new one starts.
const EPISODE: u64 = 2000;

/// Makes at least so many `calls`, of the host and of realms. `program` is the checker.
pub fn run(program: &str, calls: u64) -> Result<()> {
    control(Checker::start(&mut Command::new(program))?)?;
    compare(Checker::start(Command::new(program).arg("--every-branch"))?, calls)
}

fn compare(mut checker: Checker, calls: u64) -> Result<()> {
    let (mut made, mut machines) = (0, 0);
    while made < calls && !checker.has_stopped() {
        // Few granules make calls meet, and are quick to compare. A block needs more.
        let granules = if machines % 100 == 10 { 1024 } else { GRANULES };
        let more;
        (checker, more) = World::run(checker, granules, |world| episode(world, granules));
        (made, machines) = (made + more, machines + 1);
    }
    let (checker, more) = World::run(checker, 3200, host::fill_with_recs);
    let report = checker.finish()?;
    print!("The monitor took {} calls, on {} machines.\n{report}", made + more, machines + 1);
    Ok(())
}

fn episode(world: &Rc<World>, granules: u64) {
    if chance(30) {
        host::connect_two_realms(world);
    }
    while world.calls.get() < EPISODE {
        if granules > GRANULES && chance(1) {
            host::fold_a_block(world);
        }
        host::act(world, world.calls.get() > EPISODE * 7 / 8);
    }
}

/// Shows that the comparison can fail: one byte changes behind the model's back.
fn control(checker: Checker) -> Result<()> {
    let (checker, _) = World::run(checker, GRANULES, |world| {
        world.monitor.machine.host_access(Pa(address(GRANULES - 1)), |bytes| bytes[4095] = 1);
        world.call(rmi::GRANULE_DELEGATE, &[address(0)]);
    });
    let outcome = checker.finish();
    let has_noticed = matches!(&outcome, Err(error) if error.to_string().contains("in granule"));
    ensure!(has_noticed, "the checker has missed a change of state: {outcome:?}");
    Ok(())
}

#[cfg(test)]
mod slow {
    use super::*;

    /// For `cargo xtask mutants`, which needs a test. It is too short to reach every branch.
    #[test]
    fn the_model_agrees_in_a_short_comparison() {
        let images = std::env::var_os("REDOUBT_IMAGES").expect("use `cargo xtask test`");
        let checker =
            Checker::start(&mut Command::new(std::path::Path::new(&images).join("model")));
        fastrand::seed(1);
        compare(checker.unwrap(), 100_000).unwrap();
    }
}
