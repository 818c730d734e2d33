//! `redoubt`: runs Linux guests in Arm CCA realms, on an emulated machine.

mod args;
mod background;
mod demo;
mod named;
mod progress;
mod run;
mod scope;
mod session;
mod stdio;
mod terminal;

use std::process;

use clap::Parser;

use self::{
    args::{Cli, Verb},
    scope::FAILURE,
};

fn main() {
    let Cli { keeper, verb } = Cli::try_parse().unwrap_or_else(|error| {
        let _ = error.print();
        process::exit(if error.use_stderr() { FAILURE.into() } else { 0 })
    });
    match verb {
        Verb::Run(args) => scope::enter(args.timeout, move |scope| run::run(scope, &args)),
        Verb::Start(args) if keeper => {
            let keeper = background::Keeper::new();
            scope::enter(None, move |scope| named::keep(scope, &args, keeper))
        }
        Verb::Start(args) => scope::enter(args.timeout, background::start_keeper),
        Verb::Exec(args) => scope::enter(args.timeout, move |_| named::exec(&args)),
        Verb::Ps { machine } => scope::enter(None, move |_| named::ps(&machine)),
        Verb::Stop { name, machine } => scope::enter(None, move |_| named::stop(&name, &machine)),
        Verb::Demo { name } => scope::enter(None, move |scope| demo::run(scope, name)),
        Verb::Supervise => scope::finish(background::supervise().map(|()| 0)),
    }
}
