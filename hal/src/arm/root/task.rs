//! Long computations that yield to interrupts, such as a signature.
//!
//! A task runs at EL3 on a stack of its own, with interrupts unmasked. To the vectors it is one more
//! lower level: an interrupt saves its registers and returns to whoever resumed it. The interrupt
//! stays pending for the host. So a library's code runs in slices without knowing.

use core::arch::asm;
use core::marker::PhantomData;
use core::ops::Range;
use core::ptr;
use core::sync::atomic::{AtomicUsize, Ordering};

use super::world;
use crate::arm::bytes;
use crate::arm::exception::{self, Vector};
use crate::arm::start::Image;
use crate::layout::MAX_CPUS;
use crate::vcpu::Context;

/// The room at the top of a task's stack, first for its closure and then for its result.
const MAILBOX: u64 = 256;

/// A stack, and perhaps an unfinished computation of a `T` on it. Any CPU may resume it.
pub struct Task<T> {
    stack: Range<u64>,
    /// Its registers and stack pointer, while it is unfinished.
    suspended: Option<(Context, u64)>,
    result: PhantomData<T>,
}

impl<T: Send> Task<T> {
    /// An idle task.
    ///
    /// # Panics
    ///
    /// If [`TASKS`](crate::layout::TASKS) have been made already.
    pub fn allocate() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(MAX_CPUS);
        let stack = Image::current().stacks[NEXT.fetch_add(1, Ordering::Relaxed)].clone();
        Self { stack, suspended: None, result: PhantomData }
    }

    /// Makes `work` the task's computation. It must take no lock, as it may stop for ever anywhere.
    ///
    /// # Panics
    ///
    /// If the last one is unfinished.
    pub fn start<F: FnOnce() -> T + Send + 'static>(&mut self, work: F) {
        /// EL3 on `SP_EL0`, with debug exceptions and system errors masked.
        const PSTATE: u64 = 0b1100 << 6 | 3 << 2;
        const { assert!(fits_mailbox::<F>() && fits_mailbox::<T>()) };
        assert!(self.suspended.is_none(), "the task is busy");

        let mailbox = self.stack.end - MAILBOX;
        // SAFETY: the stack is this task's, and the mailbox has the size and the alignment.
        unsafe { ptr::with_exposed_provenance_mut::<F>(mailbox as usize).write(work) };
        let entry = enter::<F, T> as *const () as u64;
        let context = Context { pstate: PSTATE, ..Context::new(3, entry, &[mailbox]) };
        self.suspended = Some((context, mailbox));
    }

    /// Runs the computation until it ends or an interrupt is pending. `None` if it has not ended.
    pub fn resume(&mut self) -> Option<T> {
        const INTERRUPTS_TO_EL3: u64 = 0b11 << 1;
        const SVC: u64 = 0x15;
        let (context, stack_pointer) = self.suspended.as_mut()?;
        let (scr, lower_stack_pointer) = (read_sysreg!(scr_el3), read_sysreg!(sp_el0));
        // SAFETY: the context is safe Rust on its own stack, and EL3 runs with interrupts masked.
        let vector = unsafe {
            write_sysreg!(scr_el3, scr | INTERRUPTS_TO_EL3);
            write_sysreg!(sp_el0, *stack_pointer);
            world::run(context)
        };
        *stack_pointer = read_sysreg!(sp_el0);
        // SAFETY: these are the values from before.
        unsafe {
            write_sysreg!(sp_el0, lower_stack_pointer);
            write_sysreg!(scr_el3, scr);
        }
        if vector != Vector::Sync {
            return None;
        }
        if exception::class(read_sysreg!(esr_el3)) != SVC {
            super::halt_on_exception(*stack_pointer, context.x[29], context.x[30]);
        }

        // Its registers and its stack have held secrets.
        context.x = [0; 31];
        core::hint::black_box(context);
        self.suspended = None;
        let mailbox = ptr::with_exposed_provenance::<T>((self.stack.end - MAILBOX) as usize);
        // SAFETY: `enter` has put the result in the mailbox, and nothing uses the stack any more.
        unsafe {
            let result = mailbox.read();
            bytes::wipe(self.stack.start, self.stack.end - self.stack.start);
            Some(result)
        }
    }
}

const fn fits_mailbox<T>() -> bool {
    size_of::<T>() <= MAILBOX as usize && align_of::<T>() <= 16
}

/// A task's first function. `mailbox` must hold an `F`, and have room for a `T`.
unsafe extern "C" fn enter<F: FnOnce() -> T, T>(mailbox: *mut F) -> ! {
    // SAFETY: the caller's promise. `resume` never returns to the SVC.
    unsafe {
        let result = mailbox.read()();
        mailbox.cast::<T>().write(result);
        asm!("svc #0", options(noreturn))
    }
}
