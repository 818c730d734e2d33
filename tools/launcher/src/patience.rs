//! Waiting for a peer, but not for ever.

use std::{
    io::{self, ErrorKind},
    net::Shutdown,
    os::{fd::AsFd, unix::net::UnixStream},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Waits until `file` can be read, for `patience` at most.
pub(crate) fn wait_readable(file: impl AsFd, patience: Duration) -> io::Result<()> {
    let timeout = Timespec::try_from(patience).ok();
    let wait = || poll(&mut [PollFd::new(&file, PollFlags::IN)], timeout.as_ref());
    match rustix::io::retry_on_intr(wait)? {
        0 => Err(silence(patience)),
        _ => Ok(()),
    }
}

/// Runs `exchange`, and fails if the peer is ever silent for `patience`.
pub(crate) fn within<T>(
    patience: Duration,
    stream: &mut UnixStream,
    exchange: impl FnOnce(&mut UnixStream) -> io::Result<T>,
) -> io::Result<T> {
    limit(stream, Some(patience))?;
    let answer = exchange(stream).map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => silence(patience),
        _ => error,
    })?;
    limit(stream, None)?;
    Ok(answer)
}

/// Makes each read and write of `stream` fail with `WouldBlock` after `patience`.
pub(crate) fn limited(stream: UnixStream, patience: Duration) -> io::Result<UnixStream> {
    limit(&stream, Some(patience)).map(|()| stream)
}

fn limit(stream: &UnixStream, limit: Option<Duration>) -> io::Result<()> {
    stream.set_read_timeout(limit).and_then(|()| stream.set_write_timeout(limit))
}

/// Runs `exchange`, and shuts `stream` down if that takes longer than `patience` in all.
pub(crate) fn or_hang_up<T>(
    patience: Duration,
    stream: &UnixStream,
    exchange: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let watchdog = scope.spawn(move || {
            let is_late = ended.recv_timeout(patience) == Err(RecvTimeoutError::Timeout);
            is_late.then(|| stream.shutdown(Shutdown::Both)).is_some()
        });
        let answer = exchange();
        drop(running);
        if watchdog.join().is_ok_and(|is_late| !is_late) { answer } else { Err(silence(patience)) }
    })
}

fn silence(patience: Duration) -> io::Error {
    io::Error::new(ErrorKind::TimedOut, format!("no answer in {} s", patience.as_secs()))
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[test]
    fn a_silent_peer_is_a_time_out() {
        let (mut ours, _silent) = UnixStream::pair().unwrap();
        let patience = Duration::from_millis(10);
        assert_eq!(wait_readable(&ours, patience).unwrap_err().kind(), ErrorKind::TimedOut);
        let read = within(patience, &mut ours, |stream| stream.read(&mut [0]));
        assert_eq!(read.unwrap_err().kind(), ErrorKind::TimedOut);
    }

    #[test]
    fn a_peer_that_stops_halfway_is_a_time_out() {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        theirs.write_all(b"abc").unwrap();
        let read_two = |patience| or_hang_up(patience, &ours, || (&ours).read_exact(&mut [0; 2]));
        read_two(Duration::from_secs(60)).unwrap();
        assert_eq!(read_two(Duration::from_millis(10)).unwrap_err().kind(), ErrorKind::TimedOut);
    }
}
