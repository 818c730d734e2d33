//! The system calls of arm64 Linux that a program has. `docs/programs.md` lists them.

pub mod descriptors;
mod files;
mod mapping;
mod paths;
pub mod signals;
pub mod time;

use redoubt_program::cargo::protection::WRITE;
use redoubt_program::tree::DeadEnd;

use crate::cpu;
use crate::memory::Fault;
use crate::process::Process;

/// The number of the only process, and of its only thread.
const ID: u64 = 1;

/// Why the program ends.
pub enum Stop {
    Exit(u8),
    Signal(u8),
}

/// Linux's number of an error.
#[derive(Clone, Copy, PartialEq)]
pub struct Errno(u64);

impl Errno {
    const NOENT: Self = Self(2);
    const SRCH: Self = Self(3);
    const BADF: Self = Self(9);
    const AGAIN: Self = Self(11);
    const NOMEM: Self = Self(12);
    const ACCES: Self = Self(13);
    const FAULT: Self = Self(14);
    const EXIST: Self = Self(17);
    const NODEV: Self = Self(19);
    const NOTDIR: Self = Self(20);
    const ISDIR: Self = Self(21);
    const INVAL: Self = Self(22);
    const MFILE: Self = Self(24);
    const NOTTY: Self = Self(25);
    const SPIPE: Self = Self(29);
    const ROFS: Self = Self(30);
    const RANGE: Self = Self(34);
    const DEADLK: Self = Self(35);
    const NAMETOOLONG: Self = Self(36);
    const NOSYS: Self = Self(38);
    const TIMEDOUT: Self = Self(110);

    fn when(self, holds: bool) -> Result<(), Self> {
        if holds { Err(self) } else { Ok(()) }
    }
}

impl From<Fault> for Errno {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Denied => Self::FAULT,
            Fault::Exhausted => Self::NOMEM,
        }
    }
}

impl From<DeadEnd> for Errno {
    fn from(end: DeadEnd) -> Self {
        match end {
            DeadEnd::Missing => Self::NOENT,
            DeadEnd::NoFolder => Self::NOTDIR,
        }
    }
}

type Answer = Result<u64, Errno>;

/// Returns what the call leaves in X0.
pub fn serve(p: &mut Process, number: u64, [a, b, c, d, e, f]: [u64; 6]) -> Result<u64, Stop> {
    let answer = match number {
        17 => p.getcwd(a, b),
        23 => p.descriptors.dup(a, 0),
        24 => p.descriptors.dup3(a, b),
        25 => p.descriptors.fcntl(a, b, c),
        29 => p.descriptors.get(a).and(Err(Errno::NOTTY)), // ioctl
        48 => p.faccessat(a, b, c),
        49 => p.chdir(a),
        56 => p.openat(a, b, c),
        57 => p.descriptors.close(a),
        61 => p.getdents64(a, b, c),
        62 => p.lseek(a, b, c),
        63 => p.read(a, b, c),
        64 => p.write(a, b, c),
        65 => p.each_buffer(Process::read, a, b, c), // readv
        66 => p.each_buffer(Process::write, a, b, c), // writev
        67 => p.pread64(a, b, c, d),
        73 => p.ppoll(a, b, c),
        78 => p.find(a, b).and(Err(Errno::INVAL)), // readlinkat
        79 => p.newfstatat(a, b, c, d),
        80 => p.fstat(a, b),
        93 | 94 => return Err(Stop::Exit(a as u8)), // exit, exit_group
        96 | 172 | 178 => Ok(ID),                   // set_tid_address, getpid, gettid
        98 => p.futex(a, b, c, d),
        101 => p.clock_nanosleep(time::MONOTONIC, 0, a), // nanosleep
        113 => p.clock_gettime(a, b),
        114 => p.clock_getres(a, b),
        115 => p.clock_nanosleep(a, b, c),
        124 => Ok(0),                 // sched_yield
        129 => p.signals.send(a, b)?, // kill
        131 => p.signals.send(b, c)?, // tgkill
        134 => p.rt_sigaction(a, b, c),
        135 => p.rt_sigprocmask(a, b, c)?,
        160 => p.uname(a),
        169 => p.gettimeofday(a),
        173..=177 => Ok(0), // getppid, getuid, geteuid, getgid, getegid
        214 => Ok(p.brk(a)),
        215 => p.munmap(a, b),
        222 => p.mmap(a, b, c, d, e, f),
        226 => p.mprotect(a, b, c),
        233 => p.madvise(a, b, c),
        278 => p.getrandom(a, b),
        _ => Err(Errno::NOSYS),
    };
    Ok(answer.unwrap_or_else(|Errno(number)| number.wrapping_neg()))
}

impl Process {
    fn getrandom(&mut self, buffer: u64, size: u64) -> Answer {
        self.space.visit((buffer, size), WRITE, cpu::fill_random)?;
        Ok(size)
    }

    /// C libraries refuse a kernel that seems too old.
    fn uname(&mut self, buffer: u64) -> Answer {
        let fields =
            ["Linux", "program", "6.1.0", "Redoubt's runtime", "aarch64", ""].map(|text| {
                let mut field = [0; 65];
                field[..text.len()].copy_from_slice(text.as_bytes());
                field
            });
        self.space.write(buffer, &fields)?;
        Ok(0)
    }
}
