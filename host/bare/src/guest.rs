//! What runs inside a realm.
//!
//! A realm holds a copy of the bare host's code and constants, at the same addresses. So the host
//! can send it any closure that captures only plain values. Closures and their results travel in
//! the registers of host calls. A realm has no heap, and none of the host's variables.

use core::fmt::Write;
use core::panic::PanicInfo;

use arrayvec::ArrayString;
use redoubt_abi::rsi::{Client, HostCall};
use redoubt_abi::{Ipa, Pa};
use zerocopy::{FromZeros, IntoBytes};

use crate::arch::{Gprs, Smc};
use crate::memory::{self, PAGE};

/// How many RECs of one realm can run: each needs a stack.
pub const MAX_RECS: u64 = 4;
/// The room for each stack. The realm lacks its lowest page, so that an overflow faults.
pub const STACK_SLOT: u64 = 4 * PAGE;

/// The immediate of the host call that carries a result, and asks for the next closure.
pub const DONE: u16 = 0xd09e;
/// The immediate of the host call that carries a panic's text.
pub const PANIC: u16 = 0xdead;

unsafe extern "C" {
    static program_start: u8;
    static program_end: u8;
    static rec_stacks: u8;
    fn rec_start();
}

/// The granules that a realm needs a copy of, each at the IPA that equals its address.
pub fn program() -> impl Iterator<Item = Pa> {
    let (start, end) = (&raw const program_start as u64, &raw const program_end as u64);
    let stacks = &raw const rec_stacks as u64;
    let is_guard = move |page: Pa| page.0 >= stacks && (page.0 - stacks).is_multiple_of(STACK_SLOT);
    memory::granules(Pa(start), (end - start) / PAGE).filter(move |&page| !is_guard(page))
}

/// Where a REC starts.
pub fn entry() -> u64 {
    rec_start as *const () as u64
}

/// A host call's structure, with the alignment that RSI demands.
#[repr(C, align(256))]
pub struct Message(pub HostCall);

impl Message {
    /// A call with these arguments.
    pub fn new(imm: u16, gprs: Gprs) -> Self {
        let mut call = HostCall::new_zeroed();
        (call.imm, call.gprs) = (imm, gprs);
        Self(call)
    }

    /// Calls the host, whose answer replaces the arguments.
    pub fn send(&mut self) {
        Smc.host_call(Ipa(&raw mut *self as u64)).ok().unwrap();
    }
}

type Runner = unsafe fn(&mut Gprs);

/// Puts `work` into the answer to a [`DONE`] call: the function that runs it, then what it captured.
pub fn pack<F: FnOnce() -> R + Copy + 'static, R: Copy + 'static>(work: F, gprs: &mut Gprs) {
    /// # Safety
    ///
    /// `gprs` come from `pack::<F, R>`.
    unsafe fn run<F: FnOnce() -> R, R>(gprs: &mut Gprs) {
        // SAFETY: `pack` wrote an `F` there, and checked that an `R` fits.
        unsafe {
            let result = gprs[1..].as_ptr().cast::<F>().read()();
            gprs.as_mut_ptr().cast::<R>().write(result);
        }
    }

    const { assert!(size_of::<F>() < size_of::<Gprs>() && align_of::<F>() <= 8) };
    const { assert!(size_of::<R>() <= size_of::<Gprs>() && align_of::<R>() <= 8) };
    gprs[0] = run::<F, R> as Runner as usize as u64;
    // SAFETY: it fits, as checked above.
    unsafe { gprs[1..].as_mut_ptr().cast::<F>().write(work) };
}

/// A REC's life. Its first result is the registers that it started with.
pub extern "C" fn serve(initial: &Gprs) -> ! {
    let mut message = Message::new(DONE, *initial);
    loop {
        message.send();
        let gprs = &mut message.0.gprs;
        // SAFETY: the host answers with `pack`, and its code is at the same addresses here.
        unsafe { core::mem::transmute::<u64, Runner>(gprs[0])(gprs) };
    }
}

/// Tells the host of a panic.
pub fn report(info: &PanicInfo) -> ! {
    let mut text = ArrayString::<{ size_of::<Gprs>() }>::new();
    // What does not fit is lost.
    _ = write!(text, "{info}");
    let mut message = Message::new(PANIC, [0; _]);
    message.0.gprs.as_mut_bytes()[..text.len()].copy_from_slice(text.as_bytes());
    loop {
        message.send();
    }
}
