//! How the process ends.
//!
//! A verb's work runs on a thread of its own, where it may block on anything. The main thread
//! waits for the first of its result, a signal and the time-out. It then undoes what the work has
//! set up, so that nothing is left when the process exits.

use std::{
    ffi::c_int,
    fs,
    io::{self, Write},
    iter, panic, process,
    sync::{
        Arc, Mutex,
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Error, Result, anyhow};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM},
    iterator::Signals,
    low_level::emulate_default_handler,
};

use crate::{progress, stdio::ReaderGone, terminal};

/// The status after a time-out.
pub const TIMED_OUT: u8 = 124;
/// The status of Redoubt's own failures and refusals.
pub const FAILURE: u8 = 125;

/// One interruption can arrive twice: `timeout` signals both a process and its group.
const SAME_INTERRUPTION: Duration = Duration::from_secs(1);

/// How long a run that has failed or been interrupted waits for the host, which may never answer.
const UNWIND_PATIENCE: Duration = Duration::from_secs(90);

type Undo = Box<dyn FnOnce() -> Result<()> + Send>;

enum Event {
    Finished(Result<u8>),
    Signal(c_int),
    Undone(Result<()>),
}

/// The work's handle on the end of the process.
#[derive(Clone)]
pub struct Scope {
    undo: Arc<Mutex<Vec<Undo>>>,
    events: Sender<Event>,
}

impl Scope {
    /// Has `undo` run before the process ends, ahead of all that was deferred earlier.
    pub fn defer(&self, undo: impl FnOnce() -> Result<()> + Send + 'static) {
        self.undo.lock().unwrap().push(Box::new(undo));
    }

    /// For work that must wind itself up: an early end calls `interrupt`, and then waits until the
    /// result has been dropped.
    pub fn await_work(&self, interrupt: impl FnOnce() + Send + 'static) -> Sender<()> {
        let (working, finished) = mpsc::channel();
        self.defer(move || {
            interrupt();
            let _ = finished.recv();
            Ok(())
        });
        working
    }

    /// Ends the process as `SIGTERM` would.
    pub fn terminate(&self) {
        let _ = self.events.send(Event::Signal(SIGTERM));
    }

    /// Ends the process as if the work had failed.
    pub fn fail(&self, error: Error) {
        let _ = self.events.send(Event::Finished(Err(error)));
    }

    fn listen_for_signals(&self) -> Result<()> {
        let hang_up = (!is_ignored(SIGHUP)).then_some(SIGHUP);
        let mut signals = Signals::new([SIGINT, SIGQUIT, SIGTERM].into_iter().chain(hang_up))?;
        let events = self.events.clone();
        thread::spawn(move || signals.forever().try_for_each(|n| events.send(Event::Signal(n))));
        Ok(())
    }

    /// Runs what was deferred. A further signal or the end of `patience` cuts that short, and
    /// leaves it to the kernel.
    fn unwind(self, events: &Receiver<Event>, patience: Duration) -> Result<()> {
        let started = Instant::now();
        thread::spawn(move || {
            let next = || self.undo.lock().unwrap().pop();
            let undone = iter::from_fn(next).map(|undo| undo()).fold(Ok(()), Result::and);
            self.events.send(Event::Undone(undone))
        });
        while let Ok(event) = events.recv_timeout(patience.saturating_sub(started.elapsed())) {
            match event {
                Event::Undone(undone) => return undone,
                Event::Signal(signal) if started.elapsed() > SAME_INTERRUPTION => die_of(signal),
                // The work fails because it is being undone.
                Event::Signal(_) | Event::Finished(_) => {}
            }
        }
        Err(anyhow!("the guest did not stop in {} s", patience.as_secs()))
    }
}

/// Does `work`, which returns the exit status, and ends the process.
pub fn enter(
    timeout: Option<Duration>,
    work: impl FnOnce(&Scope) -> Result<u8> + Send + 'static,
) -> ! {
    let report_panic = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        terminal::restore();
        report_panic(panic);
        process::exit(FAILURE.into())
    }));

    let (sender, events) = mpsc::channel();
    let scope = Scope { undo: Arc::default(), events: sender };
    let worker = scope.clone();
    thread::spawn(move || {
        let result = worker.listen_for_signals().and_then(|()| work(&worker));
        worker.events.send(Event::Finished(result))
    });

    let timeout = timeout.unwrap_or(Duration::MAX);
    let first = events.recv_timeout(timeout);
    terminal::restore();
    progress::end();
    let succeeded = matches!(first, Ok(Event::Finished(Ok(_))));
    let patience = if succeeded { Duration::MAX } else { UNWIND_PATIENCE };
    let undone = scope.unwind(&events, patience).inspect_err(report);
    match first {
        Ok(Event::Finished(Ok(_))) if undone.is_err() => finish(Ok(FAILURE)),
        Ok(Event::Finished(result)) => finish(result),
        Ok(Event::Signal(signal)) => die_of(signal),
        Ok(Event::Undone(_)) | Err(_) => {
            report(&anyhow!("timed out after {} s", timeout.as_secs_f64()));
            finish(Ok(TIMED_OUT))
        }
    }
}

/// Exits with the status, or reports the failure.
pub fn finish(result: Result<u8>) -> ! {
    let status = result.unwrap_or_else(|error| {
        if error.is::<ReaderGone>() {
            die_of(SIGPIPE);
        }
        report(&error);
        FAILURE
    });
    process::exit(status.into())
}

fn report(error: &Error) {
    let _ = io::stderr().write_all(format!("redoubt: {error:#}\n").as_bytes());
}

/// Dying of the signal, and not exiting, lets a shell's loop see that it was interrupted.
fn die_of(signal: c_int) -> ! {
    let _ = emulate_default_handler(signal);
    process::exit(128 + signal)
}

/// Whether the parent, such as `nohup`, has told this process to ignore `signal`.
fn is_ignored(signal: c_int) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}
