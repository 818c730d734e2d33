//! The model takes each command in one step. The monitor does not: it has a lock for each granule,
//! and walks tables hand over hand. So commands race here under `shuttle`, which may switch CPUs at
//! every use of a lock. They must never deadlock, and must end as some serial order does.

mod scene;

use std::cell::RefCell;
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use redoubt_hal::Cpu;
use redoubt_hal::fake::schedule::{Event, SCHEDULER};
use shuttle::scheduler::{DfsScheduler, PctScheduler, Scheduler};
use shuttle::sync::mpsc;
use shuttle::{Config, Runner, thread};

use self::scene::{COMMANDS, Command, Scene};
use crate::monitor::Results;

const SCHEDULES_FOR_A_PAIR: usize = 50;
const TRIPLES: usize = 500;
const SCHEDULES_FOR_A_TRIPLE: usize = 20;

/// What each CPU got back, and a hash of the whole abstract state.
type Ending = (Vec<(Results, &'static str)>, u64);

/// Races each command against each, itself included, and then some in threes.
pub fn run() -> Result<()> {
    let (mut pairs, mut schedules) = (0, 0);
    for (index, &first) in COMMANDS.iter().enumerate() {
        for &second in &COMMANDS[index..] {
            schedules += race(&[first, second], SCHEDULES_FOR_A_PAIR)?;
            pairs += 1;
        }
    }
    let of_host: Vec<_> = COMMANDS.iter().filter(|it| matches!(it, Command::Host(..))).collect();
    for _ in 0..TRIPLES {
        let three = [(); 3].map(|()| *of_host[fastrand::usize(..of_host.len())]);
        schedules += race(&three, SCHEDULES_FOR_A_TRIPLE)?;
    }
    println!(
        "{} commands raced in all {pairs} pairs and in {TRIPLES} triples. \
         All {schedules} schedules ended as a serial order does.",
        COMMANDS.len()
    );
    Ok(())
}

/// Returns how many schedules it has tried. `shuttle` panics at a deadlock.
fn race(commands: &[Command], schedules: usize) -> Result<usize> {
    let serial = endings(commands, DfsScheduler::new(None, false), at_spins);
    let serial: HashSet<_> = serial.into_iter().collect();
    let random = PctScheduler::new_from_seed(fastrand::u64(..), 3, schedules);
    let raced = endings(commands, random, at_every_lock);
    for ending in &raced {
        ensure!(
            serial.contains(ending),
            "{commands:x?}\nended with {ending:x?},\nbut serial orders end with {serial:x?}"
        );
    }
    Ok(raced.len())
}

/// Runs each command on a CPU of its own, once for each schedule.
fn endings(
    commands: &[Command],
    schedules: impl Scheduler + 'static,
    switch: fn(Event),
) -> Vec<Ending> {
    let mut config = Config::new();
    config.stack_size = 1 << 20;
    let (commands, endings) = (commands.to_vec(), Arc::new(Mutex::new(Vec::new())));
    let found = Arc::clone(&endings);
    Runner::new(schedules, config).run(move || {
        let scene = Arc::new(Scene::new());
        let on_a_cpu = |command: Command| {
            let scene = Arc::clone(&scene);
            move || scene.perform(&Cpu::new(&scene.monitor.machine), command, may_switch)
        };
        let usual = SCHEDULER.replace(switch);
        let cpus: Vec<_> =
            commands.iter().map(|&command| thread::spawn(on_a_cpu(command))).collect();
        let results = cpus.into_iter().map(|cpu| cpu.join().expect("no CPU panics")).collect();
        SCHEDULER.set(usual);

        let mut hash = DefaultHasher::new();
        scene.state().hash(&mut hash);
        found.lock().expect("no CPU panics").push((results, hash.finish()));
    });
    std::mem::take(&mut endings.lock().expect("no CPU panics"))
}

fn may_switch() {
    thread::sleep(Duration::ZERO);
}

// `shuttle` runs all its threads on one of the system's, so they share this.
thread_local! {
    static SPINNING: RefCell<Vec<mpsc::Sender<()>>> = const { RefCell::new(Vec::new()) };
}

/// A CPU that spins is blocked until a lock changes. So `shuttle` sees a deadlock for what it is.
fn at_spins(event: Event) {
    match event {
        Event::Touches => {}
        Event::Spins => {
            let (wake, woken) = mpsc::channel();
            SPINNING.with_borrow_mut(|all| all.push(wake));
            woken.recv().expect("a sender is dropped only after it has sent");
        }
        Event::Changed => {
            SPINNING.take().iter().for_each(|wake| wake.send(()).expect("it is waiting"));
        }
    }
}

fn at_every_lock(event: Event) {
    match event {
        // After a deadlock the CPUs let go of their locks, but no type of `shuttle` works any more.
        _ if std::thread::panicking() => std::mem::forget(SPINNING.take()),
        Event::Touches => may_switch(),
        _ => at_spins(event),
    }
}

#[cfg(test)]
mod slow {
    use super::*;

    /// For `cargo xtask mutants`. Neighbours in the list meet at the same granules.
    #[test]
    fn neighbours_end_as_a_serial_order_does() {
        fastrand::seed(1);
        for pair in COMMANDS.windows(2) {
            race(pair, SCHEDULES_FOR_A_PAIR).unwrap();
        }
    }
}

/// The controls: commands that break the rules are found out.
#[cfg(test)]
mod tests {
    use redoubt_abi::Pa;

    use super::*;
    use crate::state::{DELEGATED, address};

    /// Locks two free granules, in this order.
    fn lock_both(cpu: &Cpu, order: [u64; 2]) -> u64 {
        order.map(|index| cpu.lock(Pa(address(index)), DELEGATED).unwrap()).len() as u64
    }

    #[test]
    #[should_panic(expected = "deadlock")]
    fn locks_in_the_wrong_order_deadlock() {
        let up = Command::Other(|cpu| lock_both(cpu, [scene::FREE, scene::FREE + 1]));
        let down = Command::Other(|cpu| lock_both(cpu, [scene::FREE + 1, scene::FREE]));
        race(&[up, up], 200).unwrap();
        let _ = race(&[up, down], 200);
    }

    #[test]
    fn a_lock_that_is_let_go_between_a_read_and_a_write_ends_as_no_serial_order_does() {
        let count = Command::Other(|cpu| {
            let page = || cpu.lock(Pa(address(scene::FREE)), DELEGATED).unwrap().map();
            let old = page()[0];
            page()[0] = old.wrapping_add(1);
            old.into()
        });
        let failure = race(&[count, count], 200).unwrap_err().to_string();
        assert!(failure.contains("but serial orders end with"), "{failure}");
    }
}
