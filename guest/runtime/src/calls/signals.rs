//! Signals. A program can send them to itself, and ignore or block them. No handler ever runs: a
//! signal that has one ends the program.

use super::{Answer, Errno, ID, Stop};
use crate::process::Process;

pub const SIGILL: u8 = 4;
pub const SIGTRAP: u8 = 5;
pub const SIGBUS: u8 = 7;
pub const SIGKILL: u8 = 9;
pub const SIGSEGV: u8 = 11;
const SIGSTOP: u8 = 19;
/// `SIGCHLD`, `SIGCONT`, `SIGURG` and `SIGWINCH`.
const IGNORED_BY_DEFAULT: [u8; 4] = [17, 18, 23, 28];
const UNSTOPPABLE: u64 = bit(SIGKILL) | bit(SIGSTOP);

const SIG_DFL: u64 = 0;
const SIG_IGN: u64 = 1;

/// `struct sigaction`, which starts with the handler.
type Action = [u64; 4];

pub struct Settings {
    /// That of signal 1 is first.
    actions: [Action; 64],
    blocked: u64,
    pending: u64,
}

const fn bit(signal: u8) -> u64 {
    1 << (signal - 1)
}

fn signal(register: u64) -> Result<u8, Errno> {
    u8::try_from(register as u32).ok().filter(|it| (1..=64).contains(it)).ok_or(Errno::INVAL)
}

impl Settings {
    pub fn new() -> Self {
        Self { actions: [[SIG_DFL; 4]; _], blocked: 0, pending: 0 }
    }

    pub(super) fn send(&mut self, receiver: u64, number: u64) -> Result<Answer, Stop> {
        if ![0, ID].contains(&u64::from(receiver as u32)) {
            return Ok(Err(Errno::SRCH));
        }
        match signal(number) {
            Ok(signal) => self.pending |= bit(signal),
            Err(error) if number as u32 != 0 => return Ok(Err(error)),
            Err(_) => {}
        }
        self.deliver().map(|()| Ok(0))
    }

    fn deliver(&mut self) -> Result<(), Stop> {
        let due = self.pending & !self.blocked;
        self.pending &= self.blocked;
        let is_fatal = |&signal: &u8| match self.actions[usize::from(signal) - 1][0] {
            SIG_IGN => false,
            SIG_DFL => !IGNORED_BY_DEFAULT.contains(&signal),
            _ => true,
        };
        let fatal = (1..=64).filter(|&signal| due & bit(signal) != 0).find(is_fatal);
        fatal.map_or(Ok(()), |signal| Err(Stop::Signal(signal)))
    }
}

impl Process {
    pub(super) fn rt_sigaction(&mut self, number: u64, new: u64, old: u64) -> Answer {
        let signal = signal(number)?;
        let action = &mut self.signals.actions[usize::from(signal) - 1];
        let before = *action;
        if new != 0 {
            Errno::INVAL.when(bit(signal) & UNSTOPPABLE != 0)?;
            *action = self.space.read(new)?;
        }
        if old != 0 {
            self.space.write(old, &before)?;
        }
        Ok(0)
    }

    pub(super) fn rt_sigprocmask(&mut self, how: u64, new: u64, old: u64) -> Result<Answer, Stop> {
        let answer = self.change_mask(how, new, old);
        self.signals.deliver().map(|()| answer)
    }

    fn change_mask(&mut self, how: u64, new: u64, old: u64) -> Answer {
        let before = self.signals.blocked;
        if new != 0 {
            let set = self.space.read::<u64>(new)? & !UNSTOPPABLE;
            // Block, unblock or replace.
            let choices = [before | set, before & !set, set];
            self.signals.blocked = *choices.get(how as u32 as usize).ok_or(Errno::INVAL)?;
        }
        if old != 0 {
            self.space.write(old, &before)?;
        }
        Ok(0)
    }
}
