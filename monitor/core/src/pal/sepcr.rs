//! The sePCRs: one measurement for each PAL, from its launch until the host has had its quote.

use redoubt_abi::Pa;
use redoubt_abi::call::Refusal;
use redoubt_abi::movable::AGAIN;
use redoubt_abi::pal::quote::{KILLED, Quote, Statement};
use redoubt_abi::pal::{ERROR_NO_SEPCR, ERROR_SEPCR_STATE, Identity, SEPCRS};
use redoubt_hal::Cpu;
use spin::{Mutex, MutexGuard};
use zerocopy::FromZeros;

use super::sha256;
use crate::granule::conditions;

/// How a PAL has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// By its own `SFREE`, with this code.
    Freed(u64),
    Killed,
}

/// `Free` is zero, so that the sePCRs take no room in the flash.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum State {
    Free,
    /// Its PAL is running or suspended, and the host can do nothing with it.
    Exclusive,
    /// Its value is final.
    Quote(Ending),
}

struct SePcr {
    state: State,
    /// Its index, plus [`SEPCRS`] for each PAL that has had it. So no old handle fits a new PAL.
    handle: u64,
    identity: Identity,
    value: [u8; 32],
}

/// No other lock is taken while one of these is held.
pub struct SePcrs([Mutex<SePcr>; SEPCRS]);

impl SePcrs {
    pub const fn new() -> Self {
        const FREE: SePcr =
            SePcr { state: State::Free, handle: 0, identity: [0; _], value: [0; _] };
        Self([const { Mutex::new(FREE) }; _])
    }

    fn lock(&self, handle: u64) -> MutexGuard<'_, SePcr> {
        self.0[handle as usize % SEPCRS].lock()
    }

    /// Locks the `sepcr` argument of a call of the host's.
    fn lock_ended(&self, handle: u64) -> Result<(MutexGuard<'_, SePcr>, Ending), Refusal> {
        let sepcr = self.lock(handle);
        match sepcr.state {
            State::Quote(ending) if sepcr.handle == handle => Ok((sepcr, ending)),
            _ => Err(ERROR_SEPCR_STATE.because("sepcr_state")),
        }
    }

    /// Free to Exclusive. Returns the handle.
    pub fn allocate(&self) -> Result<u64, Refusal> {
        let count = SEPCRS as u64;
        let handle = (0..count).find_map(|index| {
            let mut sepcr = self.lock(index);
            (sepcr.state == State::Free).then(|| {
                sepcr.state = State::Exclusive;
                sepcr.handle = (sepcr.handle / count + 1) * count + index;
                sepcr.handle
            })
        });
        handle.ok_or(ERROR_NO_SEPCR.because("sepcr_free"))
    }

    /// Back to Free, for a launch that has failed.
    pub fn abandon(&self, handle: u64) {
        self.lock(handle).state = State::Free;
    }

    /// Resets it, and extends it with a PAL's measurement.
    pub fn start(&self, cpu: &Cpu, handle: u64, identity: &Identity) {
        let mut sepcr = self.lock(handle);
        (sepcr.identity, sepcr.value) = (*identity, sha256(cpu, &[0; 32], identity));
    }

    pub fn extend(&self, cpu: &Cpu, handle: u64, digest: &[u8; 32]) {
        let mut sepcr = self.lock(handle);
        sepcr.value = sha256(cpu, &sepcr.value, digest);
    }

    /// Exclusive to Quote.
    pub fn close(&self, cpu: &Cpu, handle: u64, ending: Ending) {
        if ending == Ending::Killed {
            self.extend(cpu, handle, &KILLED);
        }
        self.lock(handle).state = State::Quote(ending);
    }

    /// `SEPCR_FREE`: Quote to Free.
    pub fn free(&self, handle: u64) -> Result<(), Refusal> {
        self.lock_ended(handle)?.0.state = State::Free;
        Ok(())
    }

    /// `SEPCR_QUOTE`. A call that is made again signs the same statement, so the signature goes on.
    #[inline(never)]
    pub fn quote(&self, cpu: &Cpu, handle: u64, dst: Pa, nonce: [u8; 32]) -> Result<(), Refusal> {
        let refuse = |error| conditions!(dst, pas).refuse(error);
        cpu.read_host(dst, &mut 0_u8).map_err(refuse)?;
        let (sepcr, ending) = self.lock_ended(handle)?;
        let (killed, code) = match ending {
            Ending::Freed(code) => (0, code),
            Ending::Killed => (1, 0),
        };
        let (magic, identity) = (Statement::MAGIC, sepcr.identity);
        let statement = Statement { magic, nonce, identity, sepcr: sepcr.value, killed, code };
        drop(sepcr);

        let signature = cpu.sign(&statement.digest()).ok_or(AGAIN.because("interrupted"))?;
        let mut quote = Quote::new_zeroed();
        (quote.statement, quote.signature, quote.evidence) = (statement, signature, cpu.evidence());
        cpu.write_host_tail(dst, &quote).map_err(refuse)?;
        self.free(handle)
    }
}

impl Default for SePcrs {
    fn default() -> Self {
        Self::new()
    }
}
