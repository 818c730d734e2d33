//! A lock and a state for each granule of RAM, and access to its content while the lock is held.
//!
//! Both live in one byte. What the states mean is `redoubt-core`'s business; all start as 0.

mod range;

use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;
use core::sync::atomic::Ordering;
#[cfg(target_os = "none")]
use core::{hint::spin_loop, sync::atomic::AtomicU8};

use redoubt_abi::{GRANULE_SIZE, Pa};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

pub use self::range::RangeLock;
use crate::Cpu;
use crate::engine::Key;
#[cfg(not(target_os = "none"))]
use crate::fake::schedule::{AtomicU8, spin_loop};
use crate::layout::{GRANULE, RAM_BASE};

const LOCKED: u8 = 0x80;
/// The byte of the RMM's own granules, so that no safe code can map them.
#[cfg(target_os = "none")]
pub(crate) const LOCKED_FOR_EVER: u8 = 0xff;

/// The content of a granule.
pub type Bytes = [u8; GRANULE_SIZE];

/// A type that a granule can hold: it has no padding, and its bytes can be checked.
pub trait Storable: TryFromBytes + IntoBytes + KnownLayout {}
impl<T: TryFromBytes + IntoBytes + KnownLayout> Storable for T {}

/// What is wrong with a granule that a caller named.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GranuleError {
    /// The address is not the start of a granule.
    Align,
    /// The address is not in RAM.
    Bound,
    /// The granule is in another state or, if it should be the host's, in another address space.
    State,
}

/// A physical address space that the RMM can reach.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Space {
    Realm,
    NonSecure,
}

/// A granule's place in this CPU's virtual memory, for as long as this value lives.
struct Window<'a> {
    cpu: &'a Cpu,
    address: NonNull<Bytes>,
}

impl<'a> Window<'a> {
    #[inline]
    fn open(cpu: &'a Cpu, pa: Pa, space: Space) -> Self {
        Self { cpu, address: cpu.map(pa, space) }
    }
}

impl Drop for Window<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `map` gave this address, and every reference into it borrowed the window.
        unsafe { self.cpu.vacate(self.address) }
    }
}

/// Waits for a granule's lock, as long as it is in `state`.
#[inline]
fn acquire(word: &AtomicU8, state: u8) -> Result<(), GranuleError> {
    let (free, held) = (state & !LOCKED, state | LOCKED);
    loop {
        match word.compare_exchange(free, held, Ordering::Acquire, Ordering::Relaxed) {
            Ok(_) => return Ok(()),
            Err(found) if found == held => spin_loop(),
            Err(_) => return Err(GranuleError::State),
        }
    }
}

impl Cpu {
    /// The bytes of the granule at `pa` and of all those after it.
    #[inline]
    fn words_from(&self, pa: Pa) -> Result<&[AtomicU8], GranuleError> {
        if !pa.is_granule_aligned() {
            return Err(GranuleError::Align);
        }
        let index = (pa.0.wrapping_sub(RAM_BASE) / GRANULE) as usize;
        let words = self.granule_table().get(index..);
        words.filter(|words| !words.is_empty()).ok_or(GranuleError::Bound)
    }

    /// Locks the granule at `pa` if it is in `state`.
    ///
    /// This waits only while the granule is in that state. So a lock order can be written in terms
    /// of states, and holds whichever addresses a caller passes.
    #[inline]
    pub fn lock(&self, pa: Pa, state: u8) -> Result<Lock<'_>, GranuleError> {
        let word = &self.words_from(pa)?[0];
        acquire(word, state)?;
        Ok(Lock { cpu: self, word, pa })
    }

    /// Copies the start of the host's granule at `pa`. On an error, `into` may be partly written.
    #[inline]
    pub fn read_host<T>(&self, pa: Pa, into: &mut T) -> Result<(), GranuleError>
    where
        T: FromBytes + IntoBytes,
    {
        const { assert!(size_of::<T>() <= GRANULE_SIZE) };
        self.words_from(pa)?;
        let host = Window::open(self, pa, Space::NonSecure);
        // SAFETY: a `T` fits in the window, and `into` can take any bytes.
        unsafe { self.copy_with_host(pa, host.address.cast().as_ptr(), into) }
    }

    /// Copies `from` to the end of the host's granule at `pa`.
    #[inline]
    pub fn write_host_tail<T>(&self, pa: Pa, from: &T) -> Result<(), GranuleError>
    where
        T: IntoBytes + Immutable,
    {
        let offset = const { GRANULE_SIZE - size_of::<T>() };
        self.words_from(pa)?;
        let host = Window::open(self, pa, Space::NonSecure);
        // SAFETY: a `T` fits in the window at `offset`, and no reference points to host memory.
        unsafe { self.copy_with_host(pa, from, host.address.byte_add(offset).cast().as_ptr()) }
    }
}

/// A locked granule.
pub struct Lock<'a> {
    cpu: &'a Cpu,
    word: &'a AtomicU8,
    pa: Pa,
}

impl<'a> Lock<'a> {
    /// The CPU that holds the lock.
    #[inline]
    pub fn cpu(&self) -> &'a Cpu {
        self.cpu
    }

    /// The granule's address.
    #[inline]
    pub fn pa(&self) -> Pa {
        self.pa
    }

    /// Changes the granule's state. Whoever waits for it in the old state now fails.
    #[inline]
    pub fn set_state(&self, state: u8) {
        self.word.store(state | LOCKED, Ordering::Relaxed);
    }

    /// On a machine with an engine, the granule has `key` from now on. It keeps its content.
    #[inline]
    pub fn select_key(&self, key: Key) {
        if let Some(engine) = self.cpu.engine() {
            engine.select(self.pa, 1, key);
        }
    }

    /// Maps the granule, which must be in the Realm physical address space.
    #[inline]
    pub fn map(self) -> Mapped<'a, Bytes> {
        let window = Window::open(self.cpu, self.pa, Space::Realm);
        Mapped { window, lock: self, content: PhantomData }
    }
}

impl Drop for Lock<'_> {
    #[inline]
    fn drop(&mut self) {
        self.word.store(self.word.load(Ordering::Relaxed) & !LOCKED, Ordering::Release);
    }
}

/// A locked granule that holds a valid `T`.
///
/// Table walks and realms may use it meanwhile. So a `T` that they share must take any bytes, and
/// be read through atomics.
pub struct Mapped<'a, T> {
    window: Window<'a>,
    lock: Lock<'a>,
    content: PhantomData<&'a mut T>,
}

impl<'a, T> Mapped<'a, T> {
    /// The granule's lock.
    #[inline]
    pub fn lock(&self) -> &Lock<'a> {
        &self.lock
    }

    /// False if it has a realm's key and was changed in DRAM, so that any use of it would fault.
    #[inline(always)]
    pub fn is_intact(&self) -> bool {
        let Lock { cpu, pa, .. } = self.lock;
        if cpu.engine().is_none() {
            return true;
        }
        core::hint::cold_path();
        let first = self.window.address.cast::<u8>().as_ptr();
        // SAFETY: the window is open.
        unsafe { cpu.can_read(pa, first) }
    }

    /// Takes a realm's key from the granule, which loses its content if it had one.
    #[inline]
    pub fn drop_key(self) -> Lock<'a> {
        if let Some(engine) = self.lock.cpu.engine() {
            engine.clear(self.lock.pa, 1, Key::MONITOR);
        }
        self.lock
    }
}

impl<'a> Mapped<'a, Bytes> {
    /// Takes the granule to hold a `T`.
    ///
    /// # Panics
    ///
    /// If it does not, which means that the monitor has mixed up its states.
    #[inline]
    pub fn cast<T: Storable>(mut self) -> Mapped<'a, T> {
        const { assert!(size_of::<T>() <= GRANULE_SIZE) };
        assert!(T::try_mut_from_prefix(&mut self[..]).is_ok(), "corrupt granule");
        Mapped { window: self.window, lock: self.lock, content: PhantomData }
    }
}

impl<T> Deref for Mapped<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the window is open, the lock keeps other CPUs out, and `cast` found a `T` here.
        unsafe { self.window.address.cast().as_ref() }
    }
}

impl<T> DerefMut for Mapped<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref`.
        unsafe { self.window.address.cast().as_mut() }
    }
}
