//! What the root of trust keeps for the RMM: counters that only rise, and slots.

use redoubt_abi::boot::BootFlags;
use redoubt_abi::call::Refusal;
use redoubt_abi::el3::ERROR_INDEX;
use redoubt_abi::movable::ERROR_NOT_STORED;
use redoubt_abi::ultra::ERROR_NO_ROOT_OF_TRUST;
use redoubt_hal::root::Records;
use spin::{Mutex, MutexGuard};
use zerocopy::transmute;

const NO_SUCH_COUNTER: Refusal = ERROR_INDEX.because("index");
/// A device from before there were slots has none.
const NO_SUCH_SLOT: Refusal = ERROR_NOT_STORED.because("index");

pub struct Counters(Result<Mutex<Records>, Refusal>);

impl Counters {
    /// A copy's counters are as old as the copy, so it has none.
    pub fn new(flags: BootFlags) -> Self {
        Self(if !flags.contains(BootFlags::ROOT_OF_TRUST) {
            Err(ERROR_NO_ROOT_OF_TRUST.because("root_of_trust"))
        } else if flags.contains(BootFlags::COPY) {
            Err(ERROR_NOT_STORED.because("copy"))
        } else {
            Ok(Mutex::new(Records::open()))
        })
    }

    fn lock(&self) -> Result<MutexGuard<'_, Records>, Refusal> {
        self.0.as_ref().map(Mutex::lock).map_err(|&refusal| refusal)
    }

    pub fn read(&self, index: u64) -> Result<u32, Refusal> {
        self.lock()?.read().get(index as usize).copied().ok_or(NO_SUCH_COUNTER)
    }

    /// Adds one to a counter if it is `count`, and says whether it was.
    pub fn raise(&self, index: u64, count: u64) -> Result<bool, Refusal> {
        let mut records = self.lock()?;
        let mut words = records.read();
        let word = words.get_mut(index as usize).ok_or(NO_SUCH_COUNTER)?;
        if u64::from(*word) != count || *word == u32::MAX {
            return Ok(false);
        }
        *word += 1;
        ERROR_NOT_STORED.when("commit", !records.commit(words))?;
        Ok(true)
    }

    pub fn read_slot(&self, index: u64) -> Result<[u64; 6], Refusal> {
        let words = self.lock()?.slot(index).ok_or(NO_SUCH_SLOT)?.read();
        let [content @ .., _, _]: [u64; 8] = transmute!(words);
        Ok(content)
    }

    pub fn write_slot(&self, index: u64, content: [u64; 6]) -> Result<(), Refusal> {
        let mut padded = [0_u64; 8];
        padded[..content.len()].copy_from_slice(&content);
        let is_stored = self.lock()?.slot(index).ok_or(NO_SUCH_SLOT)?.commit(transmute!(padded));
        ERROR_NOT_STORED.when("commit", !is_stored)
    }
}
