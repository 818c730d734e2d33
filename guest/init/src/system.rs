//! The life of process 1.

use std::convert::Infallible;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use nix::sys::reboot::{RebootMode, reboot};
use nix::sys::signal::{Signal, kill};
use nix::time::ClockId;
use nix::unistd::{Pid, sethostname, sync};
use redoubt_protocol::mux::{Listener, Stream};
use redoubt_protocol::sync::lock;

use crate::{mounts, network, process};

/// How long processes get to obey each signal on the way down.
const SIGNAL_GRACE: Duration = Duration::from_secs(2);

/// Whether the next command sets the date.
static DATE_IS_BEHIND: Mutex<bool> = Mutex::new(true);

/// Whether this process is the system's `/init`.
pub fn is_init() -> bool {
    std::process::id() == 1
}

/// Brings the system up under the host name `name`, runs `agent`, and powers off when it fails.
pub fn run(name: &str, agent: fn() -> Result<Infallible>) -> ! {
    let Err(error) = bring_up(name).and_then(|()| agent());
    eprintln!("{name}: {error:#}");
    // The host can cause this, by ending a guest's link. So no process gets to act on it.
    end_with(&[Signal::SIGKILL])
}

fn bring_up(name: &str) -> Result<()> {
    mounts::mount_standard()?;
    sethostname(name).context("cannot set the host name")?;
    // A user's kernel may have no networking, and commands run all the same.
    if let Err(error) = network::bring_up("lo") {
        eprintln!("{name}: cannot bring up lo: {error}");
    }
    Ok(())
}

/// Has the next command set the date again: a realm's clock stands still while it is moved.
pub fn note_lost_time() {
    *lock(&DATE_IS_BEHIND) = true;
}

/// Sets the date, which starts in 1970. It is set only once, so that it never jumps under a command
/// but after a move, and then only forwards.
pub(crate) fn set_clock_once(now: Duration) {
    let mut is_behind = lock(&DATE_IS_BEHIND);
    if is_init()
        && std::mem::take(&mut *is_behind)
        && UNIX_EPOCH.elapsed().is_ok_and(|date| date < now)
        && let Err(error) = ClockId::CLOCK_REALTIME.set_time(now.into())
    {
        eprintln!("cannot set the clock: {error}");
    }
}

/// Gives each stream of a link a thread that runs `handle`, until the link ends.
pub fn serve(
    listener: &Listener,
    handle: impl Fn(Stream) + Clone + Send + 'static,
) -> Result<Infallible> {
    loop {
        let stream = listener.accept().context("the link has ended")?;
        let handle = handle.clone();
        // Without a thread the stream is dropped, which tells its client.
        if let Err(error) = thread::Builder::new().spawn(move || handle(stream)) {
            eprintln!("cannot start a thread for a request: {error}");
        }
    }
}

/// Ends every other process, unmounts the disks and powers off.
pub fn power_off() -> ! {
    end_with(&[Signal::SIGTERM, Signal::SIGKILL])
}

fn end_with(signals: &[Signal]) -> ! {
    assert!(is_init(), "only process 1 may end the system");
    let everyone = Pid::from_raw(-1);
    for &signal in signals {
        if process::wait_until_childless(Duration::ZERO) {
            break;
        }
        let _ = kill(everyone, signal);
        process::wait_until_childless(SIGNAL_GRACE);
    }
    mounts::unmount_added();
    sync();
    let Err(error) = reboot(RebootMode::RB_POWER_OFF);
    panic!("cannot power off: {error}")
}
