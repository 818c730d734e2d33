//! A one-way stream between two realms, through a ring in a grant.
//!
//! The receiver lends the ring, so what it holds outlasts the sender. Neither side trusts the other's
//! count, and only the kernel touches the data, in `read` and `write`.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::libc;
use redoubt_abi::GRANULE_SIZE;
use redoubt_abi::movable::Name;
use redoubt_abi::movable::grant::GrantFlags;

use super::device::{Device, Grant, MAX_SIZE, Side, Terms};

/// The ring follows the header's page.
const CAPACITY: u64 = (MAX_SIZE - GRANULE_SIZE) as u64;
const FORMAT: u64 = u64::from_le_bytes(*b"pipe, v1");
/// Marks a count that has reached the end of the stream.
const FINAL: u64 = 1 << 63;

const BROKEN: &str = "the grant ended before the stream did";
const GARBLED: &str = "the other realm does not use the grant as a pipe of this version";

#[repr(C)]
struct Header {
    /// The sender writes [`FORMAT`] here before all else.
    format: AtomicU64,
    /// How many bytes each side has moved so far.
    sent: AtomicU64,
    received: AtomicU64,
}

/// Sends stdin. Succeeds once the other realm has written all of it out.
pub fn send(peer: Name, label: u64) -> Result<()> {
    report_revocation();
    let ring = Ring::connect(Side::Borrower, peer, label)?;
    ring.header.format.store(FORMAT, Release);
    let mut sent = 0;
    loop {
        let room = CAPACITY - backlog(sent, ring.header.received.load(Acquire))?;
        if room == 0 {
            ring.wait()?;
            continue;
        }
        let (start, length) = ring.stretch(sent, room);
        // SAFETY: the stretch is mapped, and no reference points into it.
        match moved(unsafe { libc::read(libc::STDIN_FILENO, start.cast(), length) }, "read stdin")?
        {
            0 => break,
            count => sent += count,
        }
        ring.publish(&ring.header.sent, sent)?;
    }
    ring.publish(&ring.header.sent, sent | FINAL)?;
    while ring.header.received.load(Acquire) != sent | FINAL {
        ring.wait()?;
    }
    Ok(())
}

/// Writes the stream to stdout. Succeeds only if it is whole.
pub fn receive(peer: Name, label: u64) -> Result<()> {
    let ring = Ring::connect(Side::Lender, peer, label)?;
    let (mut received, mut is_connected) = (0, true);
    loop {
        let sent = ring.header.sent.load(Acquire);
        ensure!(sent == 0 || ring.header.format.load(Acquire) == FORMAT, GARBLED);
        match backlog(sent & !FINAL, received)? {
            0 if sent & FINAL != 0 => break,
            0 => {
                ensure!(is_connected, BROKEN);
                is_connected = ring.grant.wait()?;
            }
            waiting => {
                let (start, length) = ring.stretch(received, waiting);
                // SAFETY: the stretch is mapped.
                let result = unsafe { libc::write(libc::STDOUT_FILENO, start.cast(), length) };
                received += moved(result, "write to stdout")?;
                ring.publish(&ring.header.received, received)?;
            }
        }
    }
    ring.publish(&ring.header.received, received | FINAL)?;
    // The sender has yet to read that, so it has to be the one that ends the grant.
    while ring.grant.wait()? {}
    Ok(())
}

struct Ring {
    grant: Grant,
    header: &'static Header,
    data: *mut u8,
}

impl Ring {
    fn connect(side: Side, peer: Name, label: u64) -> Result<Self> {
        let terms = Terms { size: MAX_SIZE, flags: GrantFlags::WRITABLE, label, peer };
        let grant = Device::open()?.connect(side, &terms)?;
        let start = grant.map(MAX_SIZE)?;
        // SAFETY: the mapping is aligned and stays. Any bytes are a `Header`, which others may change.
        let header = unsafe { &*start.cast::<Header>() };
        Ok(Self { grant, header, data: start.wrapping_add(GRANULE_SIZE) })
    }

    /// Where the stream's byte `position` is, and how many of the next `count` come before the wrap.
    fn stretch(&self, position: u64, count: u64) -> (*mut u8, usize) {
        let offset = position % CAPACITY;
        (self.data.wrapping_add(offset as usize), count.min(CAPACITY - offset) as usize)
    }

    fn publish(&self, field: &AtomicU64, count: u64) -> Result<()> {
        field.store(count, Release);
        self.grant.notify()
    }

    fn wait(&self) -> Result<()> {
        ensure!(self.grant.wait()?, BROKEN);
        Ok(())
    }
}

/// How many bytes are in the ring.
fn backlog(sent: u64, received: u64) -> Result<u64> {
    sent.checked_sub(received).filter(|&count| count <= CAPACITY).context(GARBLED)
}

/// The count that a `read` or a `write` has returned.
fn moved(result: isize, action: &str) -> Result<u64> {
    let result = Errno::result(result);
    ensure!(result != Err(Errno::EFAULT), BROKEN);
    Ok(result.with_context(|| format!("cannot {action}"))? as u64)
}

/// Makes the `SIGBUS` of a revoked header an ordinary failure.
fn report_revocation() {
    extern "C" fn fail(_: libc::c_int) {
        for text in [crate::NAME, ": ", BROKEN, "\n"] {
            // SAFETY: this reads only `text`, and may be called in a signal's handler.
            unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
        }
        // SAFETY: it may be called in a signal's handler.
        unsafe { libc::_exit(libc::EXIT_FAILURE) }
    }
    let handler: extern "C" fn(libc::c_int) = fail;
    // SAFETY: the handler makes only calls that are safe in one, and does not return.
    unsafe { libc::signal(libc::SIGBUS, handler as libc::sighandler_t) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_that_would_lead_out_of_the_ring_is_refused() {
        assert_eq!(backlog(7, 7).unwrap(), 0);
        assert_eq!(backlog(7 + CAPACITY, 7).unwrap(), CAPACITY);
        for (sent, received) in [(6, 7), (8 + CAPACITY, 7), (7, 7 | FINAL), (!FINAL, 0)] {
            assert_eq!(backlog(sent, received).unwrap_err().to_string(), GARBLED);
        }
    }
}
