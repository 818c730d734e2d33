//! Boots Redoubt's emulated machine, and runs payloads, guests and commands on it.
//!
//! | To | Use |
//! |---|---|
//! | Find QEMU, the monitor and Linux, or have them built | [`Images`] |
//! | Run a raw normal-world binary | [`run_payload`], or [`Emulator`] to talk to it |
//! | Boot the KVM host, or join one that is up | [`Machine`] |
//! | Start a realm or an ordinary VM on it | [`PreparedGuest`], then [`Guest`] |
//! | Make a sealed image, or start one | [`seal`], [`PreparedGuest::sealed`] |
//! | Seal an encrypted program, run it, or read its results | [`Program`], [`Package`], [`Results`] |
//! | Run a command in a guest | [`Agent`] |
//! | Run a PAL on the host | [`Pal`] |
//! | Reach a guest that another process started | [`MachineFolder`], [`NamedGuest`] |
//! | Suspend, resume or migrate a realm | [`Departure`], [`StoredRealm`] |
//! | Dump a realm, or read its audit log | [`NamedGuest::dump`], [`NamedGuest::audit`] |
//!
//! Whatever this library starts ends with the process that holds it, even after `kill -9`.
//! Errors are for people: print them with `{:#}`.
//!
//! ```no_run
//! use redoubt_launcher::{GuestOptions, Images, Machine, MachineOptions, Owner, PreparedGuest};
//!
//! let images = Images::get()?;
//! let prepared = PreparedGuest::new(&GuestOptions::default(), &images)?;
//! let machine = Machine::throwaway(&MachineOptions::default(), prepared.needs(), &images)?;
//! let guest = prepared.start(&machine, "example", &Owner::open(None)?, None)?;
//!
//! // This verifies the realm's token before it sends anything.
//! let output = guest.connect_agent()?.output(&["uname", "-m"])?;
//! assert_eq!(output.stdout, b"aarch64\n");
//! # anyhow::Ok(())
//! ```
//!
//! `examples/realm.rs` also checks a token with [`verifier`], as a third party would.

mod additions;
mod agent;
mod audit;
mod backtrace;
mod boot;
mod channel;
pub mod cpio;
mod disk;
mod dram;
mod dump;
mod emulator;
mod folder;
mod forward;
mod gdb;
mod guest;
mod hardware;
mod host;
mod images;
mod initrd;
mod input;
mod log;
mod log_store;
mod machine;
mod moving;
mod named;
mod options;
mod pal;
mod patience;
mod payload;
mod prepare;
mod probes;
mod process;
mod program;
mod qemu;
mod rootfs;
mod sealed;
mod size;
mod supervisor;
mod swap;
mod symbols;
mod trace;
mod tree;
mod trust;
mod walk;
mod wire;

pub use redoubt_channel::new_challenge;
pub use redoubt_dump::Dump;
pub use redoubt_identity::{Anchor, Owner};
pub use redoubt_layout::{CpuFeatures, HashAlgorithm, Rim};
pub use redoubt_protocol::{command, pal::Killed};
pub use redoubt_verifier as verifier;

pub use self::{
    additions::Addition,
    agent::{Agent, Outcome, Unattested, Visit},
    audit::Audit,
    dram::{Dram, DramFile},
    emulator::Emulator,
    folder::{Claim, MachineFolder},
    forward::Forward,
    gdb::Debugger,
    guest::Guest,
    hardware::Hardware,
    images::Images,
    log_store::{BootLogs, Console, LogStore},
    machine::Machine,
    moving::{Arrived, Departure, ResumeOptions, Step, StoredRealm, Transfer},
    named::{GuestRecord, NamedGuest},
    options::{MachineOptions, Needs},
    pal::{Pal, PalCall, PalRun, PalState},
    payload::{Transcript, run_payload},
    prepare::{GuestOptions, PreparedGuest},
    probes::Probes,
    program::{Bill, Executable, Package, Program, ProgramOptions, Results},
    rootfs::Root,
    sealed::{ImageOptions, SealOptions, Secret, root_disk_of, seal},
    size::Size,
    supervisor::supervise,
    trace::TraceFile,
    trust::Identity,
};
