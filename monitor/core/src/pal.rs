//! PALs: realms with one CPU and a fixed shape, which one call builds and one call takes apart.
//!
//! Their memory is protected by the same granule states and tables as any realm's, and their CPU is
//! entered in the same way. `docs/pal-calls.md` has the life cycle.

mod freshness;
mod launch;
mod memory;
mod run;
mod sealing;
mod sepcr;

use redoubt_abi::Pa;
use redoubt_abi::call::Refusal;
use redoubt_abi::measurement::{HashAlgorithm, Hasher};
use redoubt_abi::pal::{ControlBlock, ERROR_RUNNING, Event, Identity};
use redoubt_hal::Cpu;
use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes};

use self::freshness::Ledger;
use self::memory::Layout;
use self::sealing::Sealer;
use self::sepcr::{Ending, SePcrs};
use crate::granule::{Guard, conditions};
use crate::rmi::Rmm;

/// What all PALs of a machine share.
#[derive(Default)]
pub struct Pals {
    pub(crate) sepcrs: SePcrs,
    pub(crate) ledger: Ledger,
}

impl Pals {
    /// All sePCRs are free.
    pub const fn new() -> Self {
        Self { sepcrs: SePcrs::new(), ledger: Ledger::new() }
    }
}

/// What the granule of a control block holds once its PAL has been measured.
#[derive(TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Pal {
    block: ControlBlock,
    identity: Identity,
    /// The handle of its sePCR.
    sepcr: u64,
    /// How many ticks of its time slice it has used.
    time_used: u64,
    sealer: Sealer,
    /// A CPU is running it or taking it apart, and no other may.
    is_taken: bool,
    _padding: [u8; 7],
}

/// The sole right to run a PAL or to end it, with copies that spare the lock of its record.
struct Taken {
    layout: Layout,
    sepcr: u64,
    time_left: Option<u64>,
}

impl Pal {
    fn take(&mut self, base: Pa) -> Result<Taken, Refusal> {
        ERROR_RUNNING.when("running", self.is_taken)?;
        self.is_taken = true;
        let slice = self.block.time_slice;
        let time_left = (slice != 0).then(|| slice.saturating_sub(self.time_used));
        Ok(Taken { layout: Layout::new(base, &self.block), sepcr: self.sepcr, time_left })
    }
}

/// `SLAUNCH`. The granule's state is the paper's measured flag, so no host can set that.
#[inline(never)]
pub fn launch(rmm: &Rmm, block: Pa) -> Result<(u64, u64, u64), Refusal> {
    let pal = match Guard::<Pal>::lock(rmm.cpu, block, conditions!(block)) {
        Ok(mut suspended) => suspended.take(block)?,
        Err(_) => launch::protect_and_measure(rmm, block)?,
    };
    let (event, code, ticks) = run::run(rmm, &pal);
    match event {
        Event::Freed => end(rmm, &pal, Ending::Freed(code)),
        Event::Faulted => end(rmm, &pal, Ending::Killed),
        Event::Interrupted | Event::Preempted | Event::Yielded => {
            let mut record = Guard::<Pal>::follow(rmm.cpu, block);
            let slice_goes_on = event == Event::Interrupted;
            record.time_used = if slice_goes_on { record.time_used + ticks } else { 0 };
            record.is_taken = false;
        }
    }
    Ok((event as u64, code, pal.sepcr))
}

/// `SKILL`.
#[inline(never)]
pub fn kill(rmm: &Rmm, block: Pa) -> Result<(), Refusal> {
    let pal = Guard::<Pal>::lock(rmm.cpu, block, conditions!(block))?.take(block)?;
    end(rmm, &pal, Ending::Killed);
    Ok(())
}

#[inline(never)]
fn end(rmm: &Rmm, pal: &Taken, ending: Ending) {
    let translation = pal.layout.stage2().0;
    // The next realm with this VMID must find nothing of this one.
    rmm.cpu.invalidate_realm(&translation);
    pal.layout.give_back(rmm.cpu);
    if let Some(engine) = rmm.cpu.engine() {
        engine.forget(translation.key());
    }
    rmm.shared.vmids.free(translation.vmid);
    rmm.shared.pals.sepcrs.close(rmm.cpu, pal.sepcr, ending);
}

fn sha256(cpu: &Cpu, head: &[u8], tail: &[u8]) -> [u8; 32] {
    let padded = cpu.hasher(HashAlgorithm::Sha256).hash(head, tail);
    *padded.as_bytes().first_chunk().expect("a measurement has room for any digest")
}
