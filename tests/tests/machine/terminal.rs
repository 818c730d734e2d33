//! The interactive shell, on a real pseudo-terminal.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Child;

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcgetattr, tcsetwinsize};

use crate::sandbox::{Capture, Sandbox, status_of};

/// The user's side of a terminal.
struct Terminal {
    keyboard: File,
    screen: Capture,
}

impl Terminal {
    /// Also returns the side that programs use.
    fn open() -> (Self, File) {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&keyboard).unwrap();
        let device = pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap();
        let screen = Capture::of(keyboard.try_clone().unwrap());
        (Self { keyboard, screen }, device.into())
    }

    fn resize(&self, ws_row: u16, ws_col: u16) {
        let size = Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 };
        tcsetwinsize(&self.keyboard, size).unwrap();
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    fn expect(&self, text: &str) {
        assert!(self.screen.shows(text), "no {text:?} in:\n{}", self.screen.text());
    }

    fn modes(&self) -> String {
        format!("{:?}", tcgetattr(&self.keyboard).unwrap())
    }
}

fn spawn_in_foreground(sandbox: &Sandbox, line: &str, device: File) -> Child {
    let mut command = sandbox.command(line, &[]);
    command.stdin(device.try_clone().unwrap()).stdout(device.try_clone().unwrap()).stderr(device);
    let take_terminal = || {
        rustix::process::setsid()?;
        Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
    };
    // SAFETY: the closure only makes system calls, which is allowed between fork and exec.
    unsafe { command.pre_exec(take_terminal) };
    command.spawn().unwrap()
}

/// The terminal echoes what is typed, so each expected text is one that the shell must compute.
#[test]
fn the_interactive_shell_follows_ctrl_c_and_resizing_and_restores_the_terminal() {
    let sandbox = Sandbox::new();
    let (mut terminal, device) = Terminal::open();
    terminal.resize(31, 101);
    let modes = terminal.modes();
    let mut redoubt = spawn_in_foreground(&sandbox, "run", device);
    terminal.expect("# ");
    assert_ne!(terminal.modes(), modes);

    terminal.press("stty size\r");
    terminal.expect("31 101");
    terminal.press(
        "sh -c 'trap \"stty size; exit\" WINCH; echo $((6*7))nd; while :; do sleep 1; done'\r",
    );
    terminal.expect("42nd");
    terminal.resize(52, 132);
    terminal.expect("52 132");

    terminal.press("sh -c 'echo $((6*8))th; exec sleep 100000'\r");
    terminal.expect("48th");
    terminal.press("\x03");
    terminal.expect("^C");
    terminal.press("echo status=$?\r");
    terminal.expect("status=130");

    terminal.press("exit 7\r");
    assert_eq!(status_of(&mut redoubt).code(), Some(7), "{}", terminal.screen.text());
    assert_eq!(terminal.modes(), modes);
    sandbox.assert_nothing_is_left_running();
}

#[test]
fn without_a_terminal_the_shell_reads_a_script_from_stdin() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.spawn("run", &[]).feed(b"echo $((6*7))\nexit 3\n").finish();
    assert_eq!(outcome.exits(3), "42\n");
}
