//! What a trace tells, as numbers.

use redoubt_abi::call::Status;

use crate::{Caller, Exit};

/// One thing that happened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// When it began, in nanoseconds of the machine's counter.
    pub time: u64,
    /// The machine's CPU on which it began.
    pub cpu: u16,
    /// Who made the call, or whose REC exited.
    pub caller: Caller,
    /// What it was.
    pub what: What,
}

/// The kinds of event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum What {
    /// The monitor started, at power-on or after a reset.
    Boot,
    /// A call.
    Call(Call),
    /// A REC exited to the host.
    Exit(Exit),
}

/// A call, from its start to its end.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// Its function number, without the SVE hint.
    pub number: u32,
    /// X1 and up, as far as the call has arguments.
    pub arguments: Vec<u64>,
    /// What became of it.
    pub end: End,
}

/// What became of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum End {
    /// The caller got an answer.
    Answered(Answer),
    /// The caller lost its CPU in place of an answer. It asked to be turned off, or it is a realm
    /// that lacks a page, and makes the call again.
    Left,
    /// The machine, the realm or the trace ended first.
    Unfinished,
}

/// What a caller got back.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Answer {
    /// When.
    pub time: u64,
    /// X0.
    pub status: Status,
    /// The specification's name for the failure condition that held, if it has one.
    pub condition: Option<String>,
    /// X1 and up, as far as the call has results. Those of a secret are zero.
    pub results: Vec<u64>,
}

impl Event {
    /// The answer, if this is a call that got one.
    pub fn answer(&self) -> Option<&Answer> {
        match &self.what {
            What::Call(Call { end: End::Answered(answer), .. }) => Some(answer),
            _ => None,
        }
    }

    /// How many nanoseconds that answer took.
    pub fn duration(&self) -> Option<u64> {
        self.answer().map(|answer| answer.time.saturating_sub(self.time))
    }
}
