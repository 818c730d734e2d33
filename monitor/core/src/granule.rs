//! The granule state machine.
//!
//! ```text
//!                 delegate             become_*      Rd | Rec | RecAux
//!   Undelegated ----------> Delegated ---------->       Rtt | Data | Pal
//!               <----------           <----------
//!                undelegate             release
//! ```
//!
//! Locking a granule in a state gives a [`Guard`], the only way to what it holds. Nothing can read
//! a delegated granule, and every way out of that state overwrites all of it. So a granule is wiped
//! once each time that it changes hands. A PAL's granules skip that state: see `protected`.
//!
//! On a machine that encrypts memory, a `Data` granule has its realm's key, and any other the
//! monitor's.
//!
//! # Lock order
//!
//! `Delegated` < `Rec` < `RecAux` < `Rd` < `Pal` < `Rtt` < `Data`. Tables are locked from the root
//! down, and other granules of one state by rising address. A command takes all its locks before its
//! first transition. A lock waits only for a granule that is in the state asked for, so the host
//! cannot upset this order with its choice of addresses.

#[cfg(feature = "pal")]
mod protected;
mod range;

use core::ops::{Deref, DerefMut};
use core::sync::atomic::AtomicU64;

use arrayvec::ArrayVec;
use redoubt_abi::call::Refusal;
use redoubt_abi::rmi::ERROR_INPUT;
use redoubt_abi::{GRANULE_SIZE, Pa};
use redoubt_hal::Cpu;
use redoubt_hal::engine::Key;
use redoubt_hal::granule::{Bytes, GranuleError, Lock, Mapped, Storable};
use redoubt_hal::vcpu::{Vcpu, Vectors};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

#[cfg(feature = "pal")]
pub use self::protected::{Protected, unprotect};
pub use self::range::{DataRange, DelegatedRange, delegate, undelegate};
use crate::realm::{Extended, Realm};
use crate::rec::Rec;
use crate::rtt::{ENTRIES, Table};
use crate::token::Token;

/// What a granule is used for. Only `Undelegated` ones are outside the Realm address space.
#[derive(Clone, Copy)]
pub enum State {
    Undelegated = 0,
    Delegated,
    Rd,
    Rec,
    RecAux,
    Rtt,
    Data,
    Pal,
}

/// What a granule that belongs to a realm holds.
pub trait Content: Storable {
    const STATE: State;
}

macro_rules! contents {
    ($($state:ident: $content:ty,)*) => {
        $(impl Content for $content { const STATE: State = State::$state; })*
    };
}

contents! {
    Rd: Realm,
    Rd: Extended,
    Rec: Rec,
    RecAux: Vcpu,
    RecAux: Vectors,
    RecAux: Token,
    Rtt: Table,
    Data: Data,
}
#[cfg(feature = "pal")]
contents! { Pal: crate::pal::Pal, }

/// A realm's memory, which its CPUs may be using.
#[derive(FromBytes, IntoBytes, KnownLayout)]
#[repr(transparent)]
pub struct Data(pub [AtomicU64; GRANULE_SIZE / 8]);

impl Data {
    /// Its content, once no CPU of the realm can write to it.
    pub fn bytes(&mut self) -> &mut Bytes {
        self.0.as_mut_bytes().try_into().expect("it is a granule")
    }
}

/// The specification's names for the three ways in which a granule argument can be wrong.
pub struct Conditions {
    pub align: &'static str,
    pub bound: &'static str,
    pub state: &'static str,
}

impl Conditions {
    pub fn refuse(&self, error: GranuleError) -> Refusal {
        ERROR_INPUT.because(match error {
            GranuleError::Align => self.align,
            GranuleError::Bound => self.bound,
            GranuleError::State => self.state,
        })
    }
}

/// `conditions!(rd)` is `rd_align`, `rd_bound` and `rd_state`. A second name replaces `state`.
macro_rules! conditions {
    ($argument:ident) => {
        $crate::granule::conditions!($argument, state)
    };
    ($argument:ident, $state:ident) => {
        &$crate::granule::Conditions {
            align: concat!(stringify!($argument), "_align"),
            bound: concat!(stringify!($argument), "_bound"),
            state: concat!(stringify!($argument), "_", stringify!($state)),
        }
    };
}
pub(crate) use conditions;

#[inline]
fn lock<'a>(cpu: &'a Cpu, pa: Pa, state: State, names: &Conditions) -> Result<Lock<'a>, Refusal> {
    cpu.lock(pa, state as u8).map_err(|error| names.refuse(error))
}

/// A locked granule in the `Delegated` state.
pub struct Delegated<'a>(Mapped<'a, Bytes>);

/// The most granules that one argument names: root tables, or a REC's auxiliary granules.
pub const MAX_GROUP: usize = 16;

impl<'a> Delegated<'a> {
    #[inline]
    pub fn lock(cpu: &'a Cpu, pa: Pa, names: &Conditions) -> Result<Self, Refusal> {
        Ok(Self(lock(cpu, pa, State::Delegated, names)?.map()))
    }

    /// Locks the granule `one` and a `group` of others, which come back sorted by address. Refuses
    /// with the condition `alias` if any granule is named twice.
    pub fn lock_with_group(
        cpu: &'a Cpu,
        (one, one_names): (Pa, &Conditions),
        (mut group, group_names): (ArrayVec<Pa, MAX_GROUP>, &Conditions),
        alias: &'static str,
    ) -> Result<(Self, ArrayVec<Self, MAX_GROUP>), Refusal> {
        group.sort_unstable();
        ERROR_INPUT.when(alias, group.contains(&one) || !group.is_sorted_by(|a, b| a < b))?;

        let (below, above) = group.split_at(group.partition_point(|&pa| pa < one));
        let mut locked = ArrayVec::new();
        for &pa in below {
            locked.push(Self::lock(cpu, pa, group_names)?);
        }
        let one = Self::lock(cpu, one, one_names)?;
        for &pa in above {
            locked.push(Self::lock(cpu, pa, group_names)?);
        }
        Ok((one, locked))
    }

    pub fn pa(&self) -> Pa {
        self.0.lock().pa()
    }

    /// To the state of `content`, which is all that it then holds.
    pub fn become_holding<T: Content + Immutable>(mut self, content: &T) {
        self.0.fill(0);
        self.0[..size_of::<T>()].copy_from_slice(content.as_bytes());
        self.0.lock().set_state(T::STATE as u8);
    }

    /// To `Rtt`, with these descriptors.
    #[inline]
    pub fn become_table(self, descriptor: impl Fn(usize) -> u64) {
        let mut table = self.0.cast::<[u64; ENTRIES]>();
        // The compiler unrolls a row, but not the whole table.
        const ROW: usize = 32;
        for (row, slots) in table.as_chunks_mut::<ROW>().0.iter_mut().enumerate() {
            *slots = core::array::from_fn(|column| descriptor(row * ROW + column));
        }
        table.lock().set_state(State::Rtt as u8);
    }

    /// Overwrites it with the host's granule at `source`. Until [`Filled::become_data`], that has
    /// no effect that anything could see.
    pub fn fill(mut self, source: Pa, names: &Conditions) -> Result<Filled<'a>, Refusal> {
        let cpu = self.0.lock().cpu();
        cpu.read_host(source, &mut *self.0).map_err(|error| names.refuse(error))?;
        Ok(Filled(self.0))
    }
}

/// A `Delegated` granule that holds a copy of the host's data, out of the host's reach.
pub struct Filled<'a>(Mapped<'a, Bytes>);

impl Filled<'_> {
    pub fn content(&self) -> &Bytes {
        &self.0
    }

    pub fn content_mut(&mut self) -> &mut Bytes {
        &mut self.0
    }

    /// To `Data` of the realm that has `key`.
    #[inline(always)]
    pub fn become_data(self, key: Key) {
        self.0.lock().select_key(key);
        self.0.lock().set_state(State::Data as u8);
    }
}

/// A locked granule that belongs to a realm.
pub struct Guard<'a, T>(Mapped<'a, T>);

impl<'a, T: Content> Guard<'a, T> {
    /// Locks a granule that the host named.
    #[inline]
    pub fn lock(cpu: &'a Cpu, pa: Pa, names: &Conditions) -> Result<Self, Refusal> {
        Ok(Self(lock(cpu, pa, T::STATE, names)?.map().cast()))
    }

    /// Locks a granule that the monitor's own records name, and keep in its state.
    #[inline(always)]
    pub fn follow(cpu: &'a Cpu, pa: Pa) -> Self {
        Self(cpu.lock(pa, T::STATE as u8).expect("a record names a granule in use").map().cast())
    }

    pub fn cpu(&self) -> &'a Cpu {
        self.0.lock().cpu()
    }

    pub fn pa(&self) -> Pa {
        self.0.lock().pa()
    }

    /// Back to `Delegated`. No record may name it any more, and no TLB map it.
    pub fn release(self) {
        match T::STATE {
            State::Data => self.0.drop_key().set_state(State::Delegated as u8),
            _ => self.0.lock().set_state(State::Delegated as u8),
        }
    }
}

impl<'a> Guard<'a, Data> {
    /// Locks a page that a locked table names, for the monitor to use. `None` if it has been
    /// changed in DRAM, which must be the end of its realm.
    #[inline(always)]
    pub fn follow_intact(cpu: &'a Cpu, pa: Pa) -> Option<Self> {
        Some(Self::follow(cpu, pa)).filter(|page| page.0.is_intact())
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
