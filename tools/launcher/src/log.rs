//! The end of what a console printed, kept to explain a failure.

use std::{
    collections::VecDeque,
    env,
    io::{self, Write},
    mem,
    sync::{Arc, Mutex},
};

use crate::log_store::LogFile;

/// If this environment variable is set, every log is also copied to stderr.
const ECHO_VARIABLE: &str = "REDOUBT_LOG";

const KEPT_LINES: usize = 10_000;
const LONGEST_LINE: usize = 1024;
const QUOTED_LINES: usize = 12;

/// The last lines of a console. Clones share them.
///
/// Control characters are dropped, because an untrusted party wrote the text and a terminal will
/// show it.
#[derive(Clone)]
pub(crate) struct Log {
    source: &'static str,
    alarm: &'static str,
    echo: bool,
    lines: Arc<Mutex<Lines>>,
}

#[derive(Default)]
struct Lines {
    finished: VecDeque<String>,
    unfinished: Vec<u8>,
    alarm: Option<String>,
    file: Option<LogFile>,
}

impl Log {
    /// An empty log of `source`, which watches for a line that holds `alarm`.
    pub fn new(source: &'static str, alarm: &'static str) -> Self {
        Self { source, alarm, echo: echoing(), lines: Arc::default() }
    }

    /// Also writes the lines to `file`. Nothing fails for want of that copy.
    pub fn copied_to(self, file: Option<LogFile>) -> Self {
        self.lines.lock().unwrap().file = file;
        self
    }

    /// Ends a last line that has no line break, as nothing more will come.
    pub fn finish(&self) {
        let mut lines = self.lines.lock().unwrap();
        if !lines.unfinished.is_empty() {
            self.finish_line(&mut lines);
        }
    }

    pub fn push(&self, bytes: &[u8]) {
        let mut lines = self.lines.lock().unwrap();
        for &byte in bytes {
            if byte != b'\n' {
                lines.unfinished.push(byte);
            }
            if byte == b'\n' || lines.unfinished.len() == LONGEST_LINE {
                self.finish_line(&mut lines);
            }
        }
    }

    fn finish_line(&self, lines: &mut Lines) {
        let line = printable(&mem::take(&mut lines.unfinished));
        if self.echo {
            let _ = write!(io::stderr(), "[{}] {line}\r\n", self.source);
        }
        lines.file.take_if(|file| file.append(&line).is_err());
        if lines.alarm.is_none() {
            lines.alarm = self.alarm_in(&line);
        }
        if lines.finished.len() == KEPT_LINES {
            lines.finished.pop_front();
        }
        lines.finished.push_back(line);
    }

    fn alarm_in(&self, line: &str) -> Option<String> {
        Some(line[line.find(self.alarm)?..].to_owned())
    }

    /// The first line that held the alarm, from the alarm on.
    pub fn alarm(&self) -> Option<String> {
        let lines = self.lines.lock().unwrap();
        lines.alarm.clone().or_else(|| self.alarm_in(&printable(&lines.unfinished)))
    }

    /// All that is kept.
    pub fn text(&self) -> String {
        let lines = self.lines.lock().unwrap();
        let finished = lines.finished.iter().flat_map(|line| [line, "\n"]);
        finished.collect::<String>() + &printable(&lines.unfinished)
    }

    /// The last lines under a heading, to append to a message. Empty if there are none.
    pub fn quote(&self) -> String {
        let text = self.text();
        let lines: Vec<_> = text.lines().filter(|line| !line.trim().is_empty()).collect();
        match &lines[lines.len().saturating_sub(QUOTED_LINES)..] {
            [] => String::new(),
            last => format!("\nthe {} last printed:\n  {}", self.source, last.join("\n  ")),
        }
    }
}

/// Whether logs are copied to stderr.
pub(crate) fn echoing() -> bool {
    env::var_os(ECHO_VARIABLE).is_some_and(|value| !value.is_empty())
}

/// `bytes` as text that cannot steer a terminal.
pub(crate) fn printable(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).chars().filter(|&c| c == '\t' || !c.is_control()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alarm_is_found_across_reads_and_outlives_the_kept_lines() {
        let log = Log::new("host", "Kernel panic");
        log.push(b"[ 1.0] Kernel pa");
        assert_eq!(log.alarm(), None);
        log.push(b"nic - not syncing: no init\r\n");
        log.push(&b"more\n".repeat(KEPT_LINES));
        assert_eq!(log.alarm().unwrap(), "Kernel panic - not syncing: no init");
        assert_eq!(log.text(), "more\n".repeat(KEPT_LINES));
    }

    #[test]
    fn a_quote_cannot_steer_the_terminal() {
        let log = Log::new("host", "Kernel panic");
        assert_eq!(log.quote(), "");
        log.push(b"\x1b[2Jone\r\n\ntwo\x07");
        assert_eq!(log.quote(), "\nthe host last printed:\n  [2Jone\n  two");
    }
}
