//! From records to events: each call waits here for its answer, and all later events behind it.

use std::{
    collections::{BTreeMap, VecDeque},
    io::Read,
    mem,
};

use redoubt_abi::{
    call::Status,
    psci,
    trace::{Record, kind},
};
use zerocopy::{FromBytes, IntoBytes};

use crate::{Answer, Call, Caller, End, Error, Event, Exit, What, records::Records};

/// A call counts as unfinished if this many events begin before it ends. That bounds the memory.
pub const MAX_WAITING: usize = 1 << 20;

/// What makes one call at a time: a REC, whichever CPU it is on, or the host on one CPU.
type Thread = (Caller, Option<u16>);

/// A call that has no answer yet.
struct Open {
    /// Its position among all events.
    position: usize,
    condition: Option<String>,
}

/// The events of a trace. If it is damaged, they are those before the damage, and then an error.
pub struct Trace<R> {
    /// `None` once there is no more to read.
    records: Option<Records<R>>,
    error: Option<Error>,
    /// How many events have been handed out.
    passed: usize,
    waiting: VecDeque<Event>,
    open: BTreeMap<Thread, Open>,
}

impl<R: Read> Trace<R> {
    /// Checks how `source` starts. It needs no buffer of its own.
    pub fn new(source: R) -> Result<Self, Error> {
        let (waiting, open) = Default::default();
        Ok(Self { records: Some(Records::new(source)?), error: None, passed: 0, waiting, open })
    }

    fn is_first_complete(&self) -> bool {
        self.waiting.front().is_some_and(|first| {
            let open = self.open.get(&thread(first.caller, first.cpu));
            open.is_none_or(|open| open.position != self.passed)
        })
    }

    /// An error says what is wrong with the record.
    fn take(&mut self, record: &Record) -> Result<(), &'static str> {
        let caller = Caller { realm: record.realm, vcpu: record.vcpu };
        let thread = thread(caller, record.cpu);
        let words = &record.words[..record.length.into()];
        let what = match (record.kind, words) {
            (kind::BOOT, []) => {
                self.open.clear();
                What::Boot
            }
            (kind::CALL, &[number, ref arguments @ ..]) => {
                let number = u32::try_from(number).map_err(|_| "has no call's number")?;
                let position = self.passed + self.waiting.len();
                let mut end = End::Left;
                if (caller, number) != (Caller::HOST, psci::CPU_OFF) {
                    self.open.insert(thread, Open { position, condition: None });
                    end = End::Unfinished;
                }
                What::Call(Call { number, arguments: arguments.to_vec(), end })
            }
            (kind::REFUSAL, _) => {
                let open = self.open.get_mut(&thread).ok_or("refuses no call")?;
                open.condition = Some(text(words).ok_or("names no condition")?);
                return Ok(());
            }
            (kind::ANSWER, &[status, ref results @ ..]) => {
                let Open { position, condition } =
                    self.open.remove(&thread).ok_or("answers no call")?;
                let (time, status, results) = (record.time, Status(status), results.to_vec());
                self.finish(position, End::Answered(Answer { time, status, condition, results }));
                return Ok(());
            }
            (kind::EXIT, _) => {
                let exit = Exit::read_from_bytes(words.as_bytes()).map_err(|_| "is no exit")?;
                if exit.in_call == 0
                    && let Some(open) = self.open.remove(&thread)
                {
                    self.finish(open.position, End::Left);
                }
                What::Exit(exit)
            }
            _ => return Err("is of no known kind"),
        };
        self.waiting.push_back(Event { time: record.time, cpu: record.cpu, caller, what });
        Ok(())
    }

    fn finish(&mut self, position: usize, end: End) {
        let event = position.checked_sub(self.passed).map(|index| &mut self.waiting[index]);
        if let Some(Event { what: What::Call(call), .. }) = event {
            call.end = end;
        }
    }
}

impl<R: Read> Iterator for Trace<R> {
    type Item = Result<Event, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.is_first_complete()
            && self.waiting.len() < MAX_WAITING
            && let Some(mut records) = self.records.take()
        {
            match records.read() {
                Ok(Some(record)) => match self.take(&record) {
                    Ok(()) => self.records = Some(records),
                    Err(fault) => self.error = Some(records.damage(fault)),
                },
                end => self.error = end.err(),
            }
        }
        self.passed += 1;
        self.waiting.pop_front().map(Ok).or_else(|| mem::take(&mut self.error).map(Err))
    }
}

fn thread(caller: Caller, cpu: u16) -> Thread {
    (caller, (caller == Caller::HOST).then_some(cpu))
}

/// A terminal will show it, so it must be plain.
fn text(words: &[u64]) -> Option<String> {
    let text = str::from_utf8(words.as_bytes()).ok()?.trim_end_matches('\0');
    text.bytes().all(|byte| matches!(byte, b' '..=b'~')).then(|| text.to_owned())
}
