//! Clocks, and calls that wait.

use core::time::Duration;

use super::{Answer, Errno};
use crate::process::Process;
use crate::{cpu, host};

const REALTIME: u64 = 0;
pub const MONOTONIC: u64 = 1;
/// `TIMER_ABSTIME`.
const ABSOLUTE: u64 = 1;

pub struct Clocks {
    /// When the package was sealed, in seconds since 1970.
    pub sealed: u64,
    /// The date at the machine's reset.
    reset: Duration,
}

impl Clocks {
    /// Asks the host for the date, once. It cannot put that before the sealing.
    pub fn new(sealed: u64) -> Self {
        let now = host::date().max(Duration::from_secs(sealed));
        Self { sealed, reset: now.saturating_sub(cpu::uptime()) }
    }

    fn read(&self, clock: u64) -> Result<Duration, Errno> {
        match clock as u32 {
            // The date, and its coarse form.
            0 | 5 => Ok(self.reset.saturating_add(cpu::uptime())),
            // The monotonic clock, its raw and coarse forms, and the time since boot.
            1 | 4 | 6 | 7 => Ok(cpu::uptime()),
            // The process's and the thread's own time. The processor runs at 1 GHz.
            2 | 3 => Ok(Duration::from_nanos(cpu::cycles())),
            _ => Err(Errno::INVAL),
        }
    }
}

impl Process {
    pub(super) fn clock_gettime(&mut self, clock: u64, buffer: u64) -> Answer {
        let now = self.clocks.read(clock)?;
        self.space.write(buffer, &[now.as_secs(), now.subsec_nanos().into()])?;
        Ok(0)
    }

    pub(super) fn clock_getres(&mut self, clock: u64, buffer: u64) -> Answer {
        self.clocks.read(clock)?;
        if buffer != 0 {
            self.space.write(buffer, &[0_u64, 1])?;
        }
        Ok(0)
    }

    pub(super) fn gettimeofday(&mut self, buffer: u64) -> Answer {
        let now = self.clocks.read(REALTIME)?;
        if buffer != 0 {
            self.space.write(buffer, &[now.as_secs(), now.subsec_micros().into()])?;
        }
        Ok(0)
    }

    /// The host can make a sleep longer, but not shorter, and cannot have it billed.
    pub(super) fn clock_nanosleep(&mut self, clock: u64, flags: u64, time: u64) -> Answer {
        let [seconds, nanoseconds] = self.space.read::<[u64; 2]>(time)?;
        Errno::INVAL.when(seconds.cast_signed() < 0 || nanoseconds >= 1_000_000_000)?;
        let now = self.clocks.read(clock)?;
        let start = if flags & ABSOLUTE != 0 { now } else { Duration::ZERO };
        let length = Duration::new(seconds, nanoseconds as u32).saturating_sub(start);
        let end = cpu::uptime().saturating_add(length);
        cpu::uncounted(|| {
            while cpu::uptime() < end {
                host::nap();
            }
        });
        Ok(0)
    }

    /// Waits for what only another thread could bring about: until the `timeout`, if there is one.
    pub(super) fn wait_in_vain(&mut self, clock: u64, flags: u64, timeout: u64) -> Answer {
        Errno::DEADLK.when(timeout == 0)?;
        self.clock_nanosleep(clock, flags, timeout)
    }

    pub(super) fn futex(&mut self, word: u64, operation: u64, value: u64, timeout: u64) -> Answer {
        const WAIT: u64 = 0;
        const WAKE: u64 = 1;
        const WAIT_BITSET: u64 = 9;
        const WAKE_BITSET: u64 = 10;
        const BY_THE_DATE: u64 = 0x100;
        let flags = match operation & 0x7f {
            WAKE | WAKE_BITSET => return Ok(0),
            WAIT => 0,
            WAIT_BITSET => ABSOLUTE,
            _ => return Err(Errno::NOSYS),
        };
        Errno::AGAIN.when(self.space.read::<u32>(word)? != value as u32)?;
        let clock = if operation & BY_THE_DATE != 0 { REALTIME } else { MONOTONIC };
        self.wait_in_vain(clock, flags, timeout).and(Err(Errno::TIMEDOUT))
    }
}
