//! A command's standard streams: three pipes, or one pseudo-terminal.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::pty::{PtyMaster, posix_openpt, ptsname_r, unlockpt};
use redoubt_protocol::command::{Pipe, TerminalSize};

/// The agent's ends, none of which blocks. A stream is `None` once it has been closed.
pub struct Streams {
    pub stdin: Option<File>,
    pub stdout: Option<File>,
    pub stderr: Option<File>,
    pub terminal: Option<Terminal>,
}

/// The command's stdin, stdout and stderr.
pub type ChildStreams = [OwnedFd; 3];

impl Streams {
    pub fn new(terminal: Option<TerminalSize>) -> io::Result<(Self, ChildStreams)> {
        terminal.map_or_else(Self::pipes, Self::terminal)
    }

    pub fn output(&mut self, pipe: Pipe) -> &mut Option<File> {
        match pipe {
            Pipe::Stdout => &mut self.stdout,
            Pipe::Stderr => &mut self.stderr,
        }
    }

    fn pipes() -> io::Result<(Self, ChildStreams)> {
        let (child_stdin, stdin) = io::pipe()?;
        let (stdout, child_stdout) = io::pipe()?;
        let (stderr, child_stderr) = io::pipe()?;
        let streams = Self {
            stdin: Some(nonblocking(stdin.into())?),
            stdout: Some(nonblocking(stdout.into())?),
            stderr: Some(nonblocking(stderr.into())?),
            terminal: None,
        };
        Ok((streams, [child_stdin.into(), child_stdout.into(), child_stderr.into()]))
    }

    fn terminal(size: TerminalSize) -> io::Result<(Self, ChildStreams)> {
        let terminal = Terminal(posix_openpt(OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC)?);
        unlockpt(&terminal.0)?;
        terminal.resize(size)?;
        let child: OwnedFd = OpenOptions::new()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NOCTTY)
            .open(ptsname_r(&terminal.0)?)?
            .into();
        let master = nonblocking(terminal.0.as_fd().try_clone_to_owned()?)?;
        let streams = Self {
            stdin: Some(master.try_clone()?),
            stdout: Some(master),
            stderr: None,
            terminal: Some(terminal),
        };
        Ok((streams, [child.try_clone()?, child.try_clone()?, child]))
    }
}

/// The master side of a pseudo-terminal. Dropping the last copy hangs it up.
pub struct Terminal(PtyMaster);

impl Terminal {
    pub fn resize(&self, size: TerminalSize) -> io::Result<()> {
        let size =
            libc::winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: `TIOCSWINSZ` only reads one `winsize`, which outlives the call.
        Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::TIOCSWINSZ, &size) })?;
        Ok(())
    }
}

fn nonblocking(descriptor: OwnedFd) -> io::Result<File> {
    fcntl(&descriptor, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(descriptor.into())
}
