//! Waiting for a peer, but not for ever.

use std::{
    io::{self, ErrorKind},
    os::{fd::AsFd, unix::net::UnixStream},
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
    let limit = |stream: &UnixStream, limit| {
        stream.set_read_timeout(limit).and_then(|()| stream.set_write_timeout(limit))
    };
    limit(stream, Some(patience))?;
    let answer = exchange(stream).map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => silence(patience),
        _ => error,
    })?;
    limit(stream, None)?;
    Ok(answer)
}

fn silence(patience: Duration) -> io::Error {
    io::Error::new(ErrorKind::TimedOut, format!("no answer in {} s", patience.as_secs()))
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_silent_peer_is_a_time_out() {
        let (mut ours, _silent) = UnixStream::pair().unwrap();
        let patience = Duration::from_millis(10);
        assert_eq!(wait_readable(&ours, patience).unwrap_err().kind(), ErrorKind::TimedOut);
        let read = within(patience, &mut ours, |stream| stream.read(&mut [0]));
        assert_eq!(read.unwrap_err().kind(), ErrorKind::TimedOut);
    }
}
