//! The user's terminal: its size, and its modes, which are put back however the process ends.

use std::{
    env,
    io::{self, IsTerminal},
    sync::Mutex,
    thread,
};

use anyhow::Result;
use redoubt_protocol::command::TerminalSize;
use rustix::{
    process::getpgrp,
    stdio::stdin,
    termios::{
        InputModes, LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcgetpgrp,
        tcgetwinsize, tcsetattr,
    },
};
use signal_hook::{consts::SIGCONT, iterator::Signals};

use crate::progress;

const USUAL_SIZE: TerminalSize = TerminalSize { rows: 24, columns: 80 };

/// How keys reach the other side.
#[derive(Clone, Copy)]
pub enum Mode {
    /// Every key does, Ctrl-C included.
    Raw,
    /// Keys do at once and without echo, but Ctrl-C still ends this process. A console has no
    /// `exit` to count on.
    Console,
}

struct Modes {
    /// `Some` while the terminal is changed.
    original: Option<Termios>,
    restored_for_good: bool,
}

static MODES: Mutex<Modes> = Mutex::new(Modes { original: None, restored_for_good: false });

/// Puts standard input, if it is a terminal, into `mode` until [`restore`].
pub fn enter(mode: Mode) -> Result<()> {
    progress::clear();
    if io::stdin().is_terminal() {
        // A shell resets the modes when it suspends a job, and a background job may not set them.
        let mut resumed = Signals::new([SIGCONT])?;
        apply(mode);
        thread::spawn(move || resumed.forever().for_each(|_| apply(mode)));
    }
    Ok(())
}

fn apply(mode: Mode) {
    let mut modes = MODES.lock().unwrap();
    if modes.restored_for_good || in_background() {
        return;
    }
    let Ok(current) = tcgetattr(stdin()) else { return };
    let mut changed = modes.original.get_or_insert(current).clone();
    match mode {
        Mode::Raw => changed.make_raw(),
        Mode::Console => {
            changed.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::IEXTEN;
            changed.input_modes -= InputModes::ICRNL;
            changed.special_codes[SpecialCodeIndex::VMIN] = 1;
            changed.special_codes[SpecialCodeIndex::VTIME] = 0;
        }
    }
    let _ = tcsetattr(stdin(), OptionalActions::Now, &changed);
}

/// Puts the terminal back as it was, for good.
pub fn restore() {
    let Ok(mut modes) = MODES.lock() else { return };
    modes.restored_for_good = true;
    if let Some(original) = modes.original.take().filter(|_| !in_background()) {
        let _ = tcsetattr(stdin(), OptionalActions::Now, &original);
    }
}

/// Whether standard input is this session's terminal, and another job has it.
pub fn in_background() -> bool {
    tcgetpgrp(stdin()).is_ok_and(|foreground| foreground != getpgrp())
}

/// Whether stderr is a terminal that can erase a line, and that no other job has.
pub fn shows_progress() -> bool {
    io::stderr().is_terminal()
        && env::var_os("TERM").is_none_or(|name| name != "dumb")
        && !in_background()
}

/// The size of the terminal on standard input.
pub fn size() -> TerminalSize {
    let size = tcgetwinsize(stdin()).ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
    size.map_or(USUAL_SIZE, |size| TerminalSize { rows: size.ws_row, columns: size.ws_col })
}
