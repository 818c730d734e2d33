//! A connection to the agent of a guest or of the host.

use std::{
    ffi::OsStr,
    fmt,
    io::{self, Read, Write},
    os::unix::{ffi::OsStrExt, net::UnixStream},
};

use redoubt_protocol::{
    command::{self, ByteBuf, Command, Controls, Event, Events, Output, Pipe},
    message::{printable, receive},
};

/// How much [`Agent::output`] keeps: a guest must not be able to fill this computer's memory.
const MAX_OUTPUT: usize = 64 << 20;

/// A connection that runs one command.
pub struct Agent {
    pub(crate) reader: Box<dyn Read + Send>,
    pub(crate) writer: Box<dyn Write + Send>,
    pub(crate) unattested: Option<Unattested>,
}

/// A connection on which a sealed image's own command runs, for someone who is not its owner. The
/// command runs on if this is dropped.
pub struct Visit(pub(crate) Agent);

/// All that a command did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// Its exit status, as a shell gives it.
    pub status: u8,
    /// What it wrote to stdout.
    pub stdout: Vec<u8>,
    /// What it wrote to stderr.
    pub stderr: Vec<u8>,
}

/// Why nothing vouches for an agent. Each cause is the user's choice, and never the host's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unattested {
    /// It is the host's own.
    OnHost,
    /// Its guest is an ordinary VM.
    OrdinaryVm,
    /// Its machine has no root of trust.
    NoRootOfTrust,
    /// Its token is good, but its machine boots any firmware.
    SecureBootOff,
    /// There is no agent, and only a console.
    OwnInitrd,
    /// Its token is good, but its machine records every call.
    Traced,
    /// Its token is good, but its machine has a debugger.
    Debugged,
}

impl fmt::Display for Unattested {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OnHost => "--on-host runs the command on the untrusted host",
            Self::OrdinaryVm => "--normal makes an ordinary VM",
            Self::NoRootOfTrust => "with this --firmware or --qemu there is no root of trust",
            Self::SecureBootOff => {
                "the machine has secure boot off, so any firmware can sign its tokens"
            }
            Self::Traced => "the machine is traced, so its tokens say that it is being debugged",
            Self::Debugged => "with --gdb, a debugger can read and change the machine",
            Self::OwnInitrd => {
                "with --initrd there is only the console, which the host can read and write"
            }
        })
    }
}

impl Agent {
    /// There is nobody to hide anything from between the host and us, so this is in the clear.
    pub(crate) fn of_host(stream: UnixStream) -> io::Result<Self> {
        let (reader, writer) = (Box::new(stream.try_clone()?), Box::new(stream));
        Ok(Self { reader, writer, unattested: Some(Unattested::OnHost) })
    }

    /// `None` if a verified token vouches for the agent.
    pub fn unattested(&self) -> Option<Unattested> {
        self.unattested
    }

    /// Runs `command`, as [`command::start`] does.
    pub fn start(self, command: &Command) -> io::Result<(Controls, Events<impl Read + use<>>)> {
        command::start(self.reader, self.writer, command)
    }

    /// Runs a program with these arguments and no input, and waits for its end. It fails beyond
    /// 64 MiB of output: [`Self::start`] streams any amount.
    pub fn output(self, argv: &[impl AsRef<OsStr>]) -> io::Result<Outcome> {
        let argv = argv.iter().map(|word| ByteBuf::from(word.as_ref().as_bytes())).collect();
        let (controls, mut events) = self.start(&Command { argv, ..Command::default() })?;
        // The command may have ended already, and its events say so.
        let _ = controls.close_stdin();
        let mut output = Outcome::default();
        while output.stdout.len() + output.stderr.len() <= MAX_OUTPUT {
            match events.wait()? {
                Event::Data(Pipe::Stdout, bytes) => output.stdout.extend(bytes),
                Event::Data(Pipe::Stderr, bytes) => output.stderr.extend(bytes),
                Event::Exited(status) => return Ok(Outcome { status, ..output }),
            }
        }
        let cause = format!("it printed more than {} MiB", MAX_OUTPUT >> 20);
        Err(io::Error::new(io::ErrorKind::InvalidData, cause))
    }
}

impl Visit {
    /// `None` if a verified token vouches for the agent, and so for the status.
    pub fn unattested(&self) -> Option<Unattested> {
        self.0.unattested
    }

    /// Waits until the command runs. It fails if the command cannot be launched.
    pub fn started(&mut self) -> io::Result<()> {
        command::receive_started(&mut self.0.reader)
    }

    /// Waits for the command's exit status.
    pub fn status(mut self) -> io::Result<u8> {
        loop {
            match receive(&mut self.0.reader)? {
                Output::Started => {}
                Output::Exited(status) => return Ok(status),
                Output::Failed(reason) => return Err(io::Error::other(printable(&reason))),
                _ => return Err(io::Error::other("it sent more than a status")),
            }
        }
    }
}
