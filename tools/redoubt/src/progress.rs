//! One line on stderr that says what is being waited for. Only a terminal gets it.

use std::{
    io::{self, Write},
    sync::Mutex,
};

use crate::terminal;

const ERASE_LINE: &str = "\r\x1b[K";

#[derive(PartialEq)]
enum Line {
    Blank,
    Shown,
    Ended,
}

static LINE: Mutex<Line> = Mutex::new(Line::Blank);

/// Shows `step` in place of the last one.
pub fn show(step: &str) {
    if terminal::shows_progress() {
        replace(&format!("redoubt: {step}..."), Line::Shown);
    }
}

/// Erases the line, before other output.
pub fn clear() {
    replace("", Line::Blank);
}

/// Erases the line for good.
pub fn end() {
    replace("", Line::Ended);
}

fn replace(text: &str, next: Line) {
    let mut line = LINE.lock().unwrap();
    if *line != Line::Ended {
        let erase = if *line == Line::Shown { ERASE_LINE } else { "" };
        let _ = io::stderr().write_all(format!("{erase}{text}").as_bytes());
        *line = next;
    }
}
