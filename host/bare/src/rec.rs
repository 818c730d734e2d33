//! Running a REC, and closures in it.

use alloc::string::String;
use alloc::vec::Vec;
use core::marker::PhantomData;
use core::mem::offset_of;

use redoubt_abi::Pa;
use redoubt_abi::call::Status;
use redoubt_abi::rmi::{Client, EnterFlags, ExitReason, RecEnter, RecExit, RecRun};
use zerocopy::{FromZeros, IntoBytes};

use crate::arch::{Gprs, Smc};
use crate::{guest, memory};

/// A virtual CPU of a realm.
pub struct Rec {
    pub granule: Pa,
    pub aux: Vec<Pa>,
    /// Its run page.
    pub run: Pa,
    /// What the next entry passes in. Its list registers follow each exit, and its flags last
    /// for one entry.
    pub next: RecEnter,
}

/// A closure that a REC has been given, and that will return an `R`.
#[must_use]
pub struct Job<R>(PhantomData<R>);

impl Rec {
    /// The host's side of a REC that has been created.
    pub fn new(granule: Pa, aux: Vec<Pa>) -> Self {
        Self { granule, aux, run: memory::pages(1), next: RecEnter::new_zeroed() }
    }

    /// Runs the REC until it exits, unless the monitor refuses.
    pub fn try_enter(&mut self) -> Result<RecExit, Status> {
        let exit_address = self.run.0 + offset_of!(RecRun, exit) as u64;
        memory::write(self.run.0, &self.next);
        self.next.flags = EnterFlags::empty();
        // A field that the monitor forgets must not look like a zero.
        memory::write(exit_address, &[u64::MAX; size_of::<RecExit>() / 8]);
        Smc.rec_enter(self.granule, self.run).ok()?;
        let exit: RecExit = memory::read(exit_address);
        self.next.gic.lrs = exit.gic.lrs;
        if is_host_call(&exit, guest::PANIC) {
            let text = String::from_utf8_lossy(exit.gprs.as_bytes());
            panic!("the realm {}", text.trim_end_matches('\0'));
        }
        Ok(exit)
    }

    /// Runs the REC until it exits.
    #[track_caller]
    pub fn enter(&mut self) -> RecExit {
        self.try_enter().expect("REC_ENTER failed")
    }

    /// Sets the flags of the next entry.
    pub fn with(&mut self, flags: EnterFlags) -> &mut Self {
        self.next.flags = flags;
        self
    }

    /// Runs a REC from [`guest::entry`] until it is idle. Returns the registers it started with.
    #[track_caller]
    pub fn boot(&mut self) -> Gprs {
        self.finish(Job(PhantomData))
    }

    /// Gives an idle REC a closure to run from the next entry on.
    pub fn start<R: Copy + 'static>(&mut self, work: impl Fn() -> R + Copy + 'static) -> Job<R> {
        guest::pack(work, &mut self.next.gprs);
        Job(PhantomData)
    }

    /// Enters the REC once, and expects its closure to return.
    #[track_caller]
    pub fn finish<R: Copy>(&mut self, _: Job<R>) -> R {
        let exit = self.enter();
        let RecExit { exit_reason, esr, hpfar, .. } = exit;
        assert!(
            is_host_call(&exit, guest::DONE),
            "an unexpected exit: reason {exit_reason}, esr {esr:#x}, hpfar {hpfar:#x}"
        );
        // SAFETY: the job shows that the realm wrote an `R` there.
        unsafe { exit.gprs.as_ptr().cast::<R>().read() }
    }

    /// Runs a closure that causes no exit.
    #[track_caller]
    pub fn call<R: Copy + 'static>(&mut self, work: impl Fn() -> R + Copy + 'static) -> R {
        let job = self.start(work);
        self.finish(job)
    }

    /// Runs a closure as far as its first exit.
    #[track_caller]
    pub fn until_exit<R: Copy + 'static>(
        &mut self,
        work: impl Fn() -> R + Copy + 'static,
    ) -> (Job<R>, RecExit) {
        let (job, exit) = (self.start(work), self.enter());
        assert!(!is_host_call(&exit, guest::DONE), "the realm went on without an exit");
        (job, exit)
    }

    /// Destroys the REC, and returns its granules, which are still delegated.
    pub fn destroy(mut self) -> Vec<Pa> {
        Smc.rec_destroy(self.granule).ok().unwrap();
        self.aux.push(self.granule);
        self.aux
    }
}

fn is_host_call(exit: &RecExit, imm: u16) -> bool {
    exit.exit_reason == ExitReason::HostCall as u64 && exit.imm == imm.into()
}
