//! `redoubt`: runs Linux guests in Arm CCA realms, on an emulated machine.

mod args;
mod audit;
mod authorize;
mod background;
mod cache;
mod completions;
mod demo;
mod doctor;
mod dump;
mod image;
mod inspect;
mod keyserver;
mod logs;
mod machine;
mod measure;
mod moving;
mod named;
mod pal;
mod program;
mod progress;
mod run;
mod runner;
mod scope;
mod seal;
mod session;
mod stdio;
mod terminal;
mod tickets;
mod trace;
mod verify;

use std::process;

use clap::Parser;
use redoubt_launcher::Images;

use self::{
    args::{Cli, Verb},
    scope::FAILURE,
};

fn main() {
    let Cli { keeper, verb } = Cli::try_parse().unwrap_or_else(|error| {
        let _ = error.print();
        process::exit(if error.use_stderr() { FAILURE.into() } else { 0 })
    });
    // The first build of the images must not count against `--timeout`.
    if !keeper
        && matches!(
            verb,
            Verb::Run(_) | Verb::Runner(_) | Verb::Start(_) | Verb::Resume(_) | Verb::Migrate(_)
        )
        && let Err(error) = Images::get()
    {
        scope::finish(Err(error));
    }
    match verb {
        Verb::Run(args) => scope::enter(args.timeout, move |scope| run::run(scope, &args)),
        Verb::Start(args) if keeper => {
            let keeper = background::Keeper::new();
            scope::enter(None, move |scope| named::keep(scope, &args, keeper))
        }
        Verb::Start(args) => scope::enter(args.timeout, background::start_keeper),
        Verb::Exec(args) => scope::enter(args.timeout, move |scope| named::exec(scope, &args)),
        Verb::Runner(args) => scope::enter(args.timeout, move |scope| runner::run(scope, &args)),
        Verb::Ps { machine, json, .. } => scope::enter(None, move |_| named::ps(&machine, json)),
        Verb::Stop { name, machine, .. } => {
            scope::enter(None, move |_| named::stop(&name, &machine))
        }
        Verb::Suspend(args) => scope::enter(None, move |scope| moving::suspend(scope, &args)),
        Verb::Resume(args) if keeper => {
            let keeper = background::Keeper::new();
            scope::enter(None, move |scope| moving::resume(scope, &args, keeper))
        }
        Verb::Migrate(args) if keeper => {
            let keeper = background::Keeper::new();
            scope::enter(None, move |scope| moving::migrate(scope, &args, keeper))
        }
        Verb::Resume(args) => scope::enter(args.timeout, background::start_keeper),
        Verb::Migrate(args) => scope::enter(args.timeout, background::start_keeper),
        Verb::Tickets(args) => scope::enter(None, move |scope| tickets::tickets(scope, &args)),
        Verb::Dump(args) => scope::enter(None, move |_| dump::dump(&args)),
        Verb::Core(args) => scope::enter(None, move |_| dump::core(&args)),
        Verb::Audit(args) => scope::enter(None, move |_| audit::audit(&args)),
        Verb::Logs(args) => scope::enter(None, move |_| logs::logs(&args)),
        Verb::Trace(args) => scope::enter(None, move |_| trace::trace(&args)),
        Verb::Measure { run, json } => {
            scope::enter(run.timeout, move |_| measure::measure(&run, json))
        }
        Verb::Seal(args) => scope::enter(None, move |_| seal::seal(&args)),
        Verb::Inspect(args) => scope::enter(None, move |_| inspect::inspect(&args)),
        Verb::Authorize(args) => scope::enter(None, move |_| authorize::authorize(&args)),
        Verb::Program(verb) => program::enter(verb),
        Verb::Retire { machine, .. } => scope::enter(None, move |_| authorize::retire(&machine)),
        Verb::Keyserver(args) => keyserver::enter(args),
        Verb::FirmwareKeys { keys, identity } => {
            scope::enter(None, move |_| machine::firmware_keys(&keys, &identity))
        }
        Verb::Verify(args) => scope::enter(None, move |_| verify::verify(&args)),
        Verb::Anchors { machine, identity } => {
            scope::enter(None, move |_| machine::anchors(&machine, &identity))
        }
        Verb::Pal(verb) => pal::enter(verb),
        Verb::Machine(verb) => scope::enter(None, move |_| machine::manage(&verb)),
        Verb::Demo { json: true, .. } => scope::finish(demo::list_as_json()),
        Verb::Demo { name, .. } => scope::enter(None, move |scope| demo::run(scope, name)),
        Verb::Doctor(args) => scope::finish(doctor::doctor(&args)),
        Verb::Images => scope::finish(cache::images()),
        Verb::Clean(args) => scope::finish(cache::clean(&args)),
        Verb::Completions(args) => scope::finish(completions::completions(&args)),
        Verb::Supervise => scope::finish(background::supervise().map(|()| 0)),
    }
}
