//! Joining the standard streams to a command, or to a console.

use std::{
    env,
    ffi::OsString,
    io::{self, ErrorKind, IsTerminal, Read, Write},
    os::unix::{ffi::OsStringExt, net::UnixStream},
    thread,
};

use anyhow::{Error, Result, ensure};
use redoubt_launcher::{Agent, Unattested};
use redoubt_protocol::{
    command::{ByteBuf, Command, Event, Pipe},
    message::MAX_CHUNK,
};
use signal_hook::{consts::SIGWINCH, iterator::Signals};

use crate::{
    progress,
    scope::Scope,
    stdio,
    terminal::{self, Mode},
};

const SHELL: &str = "sh";

/// Runs `argv`, or a shell if it is empty, through `agent`, and returns its status.
///
/// If the agent is lost, `explain` finds out why.
pub fn run_command(
    scope: &Scope,
    agent: Agent,
    argv: &[OsString],
    explain: impl Fn(Error) -> Error,
) -> Result<u8> {
    run_with_environment(scope, agent, argv, Vec::new(), explain)
}

/// The same, with these names and values in the command's environment.
pub fn run_with_environment(
    scope: &Scope,
    agent: Agent,
    argv: &[OsString],
    environment: Vec<(OsString, OsString)>,
    explain: impl Fn(Error) -> Error,
) -> Result<u8> {
    progress::clear();
    warn_if_unattested(agent.unattested())?;
    let bytes = |text: OsString| ByteBuf::from(text.into_vec());
    let mut command =
        Command { argv: argv.iter().cloned().map(bytes).collect(), ..Command::default() };
    command.environment.extend(environment.into_iter().map(|pair| (bytes(pair.0), bytes(pair.1))));
    if argv.is_empty() {
        command.argv.push(ByteBuf::from(SHELL));
    }

    let resized = Signals::new([SIGWINCH])?;
    if argv.is_empty() && io::stdin().is_terminal() {
        command.terminal = Some(terminal::size());
        command
            .environment
            .extend(env::var_os("TERM").map(|name| (ByteBuf::from("TERM"), bytes(name))));
        terminal::enter(Mode::Raw)?;
    }
    converse(scope, agent, &command, command.terminal.map(|_| resized), explain)
}

/// As [`run_command`], for the command of the guest's sealed image, which only its agent knows.
pub fn run_own_command(
    scope: &Scope,
    agent: Agent,
    explain: impl Fn(Error) -> Error,
) -> Result<u8> {
    progress::clear();
    warn_if_unattested(agent.unattested())?;
    converse(scope, agent, &Command::default(), None, explain)
}

fn converse(
    scope: &Scope,
    agent: Agent,
    command: &Command,
    resized: Option<Signals>,
    explain: impl Fn(Error) -> Error,
) -> Result<u8> {
    let lost = |error| lost_agent(error, &explain);
    let (controls, mut events) = agent.start(command).map_err(lost)?;
    if let Some(mut resized) = resized {
        let controls = controls.clone();
        thread::spawn(move || {
            resized.forever().try_for_each(|_| controls.resize(terminal::size()))
        });
    }
    stdio::forward_input(scope, move |input| match input {
        Some(bytes) => controls.write_stdin(bytes),
        None => controls.close_stdin(),
    });
    loop {
        match events.wait().map_err(lost)? {
            Event::Data(pipe, bytes) => stdio::write(pipe, &bytes)?,
            Event::Exited(status) => return Ok(status),
        }
    }
}

/// Says so on stderr if the user has chosen a guest that nothing vouches for.
pub fn warn_if_unattested(cause: Option<Unattested>) -> Result<()> {
    let Some(cause) = cause else { return Ok(()) };
    stdio::note(format_args!("the channel is unattested: {cause}"))
}

/// Runs `argv` with no input, and returns its stdout. Any status but 0 is an error.
pub fn capture(agent: Agent, argv: &[&str], explain: impl Fn(Error) -> Error) -> Result<Vec<u8>> {
    let output = agent.output(argv).map_err(|error| lost_agent(error, explain))?;
    stdio::write(Pipe::Stderr, &output.stderr)?;
    ensure!(output.status == 0, "`{}` ended with status {}", argv.join(" "), output.status);
    Ok(output.stdout)
}

/// Finds out why a connection to an agent failed.
pub fn lost_agent(error: io::Error, explain: impl Fn(Error) -> Error) -> Error {
    match error.kind() {
        // The agent is there, and has said what is wrong.
        ErrorKind::Other => Error::new(error).context("the agent failed"),
        ErrorKind::InvalidData => Error::new(error).context("gave the command up"),
        _ => explain(Error::new(error).context("lost the agent before the command ended")),
    }
}

/// Copies `screen` to stdout until it ends, and stdin to `keyboard`.
pub fn attach_console(
    scope: &Scope,
    mut screen: impl Read,
    keyboard: Option<UnixStream>,
) -> Result<()> {
    terminal::enter(Mode::Console)?;
    if let Some(mut keyboard) = keyboard {
        // A serial line has no end of file.
        stdio::forward_input(scope, move |input| keyboard.write_all(input.unwrap_or_default()));
    }
    let mut buffer = vec![0; MAX_CHUNK];
    loop {
        match screen.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            // The caller asks the other side why it ended.
            Ok(0) | Err(_) => return Ok(()),
            Ok(length) => stdio::write(Pipe::Stdout, &buffer[..length])?,
        }
    }
}
