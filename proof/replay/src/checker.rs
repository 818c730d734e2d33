//! The program that holds the model, and the pipe to it.

use std::io::{BufWriter, Write};
use std::process::{Child, ChildStdin, Command, Stdio};

use anyhow::{Context, Result, ensure};
use zerocopy::IntoBytes;

use crate::{PAGE, Reply, Step};

/// The first word of each. The rest is words, and lists that start with their lengths.
enum Message {
    End,
    Boot,
    Step,
    State,
    Words,
}

/// A running checker. It answers only once, when it [finishes](Self::finish).
pub struct Checker {
    child: Child,
    input: BufWriter<ChildStdin>,
    has_stopped: bool,
}

impl Checker {
    /// Starts the checker's `program`.
    pub fn start(program: &mut Command) -> Result<Self> {
        program.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = program.spawn().with_context(|| format!("cannot start {program:?}"))?;
        let input = child.stdin.take().context("the checker has no input")?;
        Ok(Self { child, input: BufWriter::with_capacity(1 << 15, input), has_stopped: false })
    }

    /// Whether it has found a difference, and reads no more.
    pub fn has_stopped(&self) -> bool {
        self.has_stopped
    }

    /// Gives the model a new machine, whose RAM has this many granules of zeros.
    pub fn boot(&mut self, granules: u64) {
        self.send(&[Message::Boot as u64, granules]);
    }

    /// The model must take `step` with this `reply`.
    pub fn step(&mut self, step: &Step, oracle: &[u64], reply: Reply) {
        let (reply, condition) = reply.words();
        self.send(&[Message::Step as u64]);
        for list in [&step.words(), oracle, &reply] {
            self.send_list(list);
        }
        self.send(&[condition.len() as u64]);
        self.send_bytes(condition.as_bytes());
    }

    /// The model's whole state must be as it was last said to be, but for these `changed` granules
    /// by their indexes, and with these `vmids` taken.
    pub fn expect_state(&mut self, changed: &[(usize, Vec<u64>)], vmids: &[u64]) {
        self.send(&[Message::State as u64, changed.len() as u64]);
        for (index, words) in changed {
            self.send(&[*index as u64]);
            self.send_list(words);
        }
        self.send_list(vmids);
    }

    /// The model's granule at `pa` must have these words, each after its index.
    pub fn expect_words(&mut self, pa: u64, words: &[u64]) {
        self.send(&[Message::Words as u64, pa / PAGE]);
        self.send_list(words);
    }

    /// Returns its report, or fails with the first difference.
    pub fn finish(mut self) -> Result<String> {
        self.send(&[Message::End as u64]);
        drop(self.input);
        let output = self.child.wait_with_output()?;
        let report = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(output.status.success(), "{report}The checker ended with {}", output.status);
        Ok(report)
    }

    fn send_list(&mut self, words: &[u64]) {
        self.send(&[words.len() as u64]);
        self.send(words);
    }

    fn send(&mut self, words: &[u64]) {
        self.send_bytes(words.as_bytes());
    }

    fn send_bytes(&mut self, bytes: &[u8]) {
        self.has_stopped = self.has_stopped || self.input.write_all(bytes).is_err();
    }
}
