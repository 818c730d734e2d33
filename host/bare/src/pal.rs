//! Launching a PAL that obeys its host. A call that the monitor refuses fails the test.
//!
//! The PAL yields when it is idle, and finds its next order in the first page of its window. As a
//! [`Conduit`] it makes a PAL's calls.

use alloc::vec::Vec;
use core::mem::offset_of;
use core::sync::atomic::{AtomicU16, Ordering};

use redoubt_abi::call::{Conduit, Registers, Status};
use redoubt_abi::movable::AGAIN;
use redoubt_abi::pal::quote::Quote;
use redoubt_abi::pal::{self, ControlBlock, Event, Header, IMAGE_BASE, Identity, WINDOW_BASE};
use redoubt_abi::ultra::host::Client as _;
use redoubt_abi::{Ipa, Pa};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use crate::arch::{Smc, wait_until};
use crate::check::{is_wiped, write_pattern};
use crate::cpus::Cpus;
use crate::memory::{self, PAGE, granules, read, read64, write, write64};

/// The code with which the PAL yields when it has carried out an order.
pub const IDLE: u64 = 0x1d1e;
/// The nonce of [`Pal::quote`].
pub const NONCE: [u64; 4] = [1, 2, 3, 4];
/// The first of the two work pages of a PAL whose file fills one page.
pub const WORK: Ipa = Ipa(IMAGE_BASE.0 + PAGE);
/// Its only stack page.
pub const STACK: Ipa = Ipa(IMAGE_BASE.0 - PAGE);
/// The second and last page of the window, through which [`Pal::put`] and [`Pal::get`] copy.
pub const TRAY: Ipa = Ipa(WINDOW_BASE.0 + PAGE);

/// What the PAL can do with its X0 to X5.
#[derive(Clone, Copy, Debug)]
pub enum Routine {
    /// An SMC.
    Call,
    /// Copies X2 bytes from X1 to X0.
    Copy,
    /// Spins until the host lets it go on.
    Linger,
    /// Puts X0 into a general register, a system register and two vectors.
    Keep,
    /// Gives those four.
    Recall,
    /// Branches to X0.
    Jump,
    ReadIdRegister,
    Undefined,
}

/// The start of the window.
#[repr(C)]
struct Mailbox {
    registers: [u64; 6],
    routine_and_times: [u64; 2],
    lingers: u64,
    /// X0 to X2 and SP at the PAL's start.
    initial: [u64; 4],
}

core::arch::global_asm!(
    include_str!("pal.s"),
    header = const size_of::<Header>(),
    window = const WINDOW_BASE.0,
    routine = const offset_of!(Mailbox, routine_and_times),
    lingers = const offset_of!(Mailbox, lingers),
    initial = const offset_of!(Mailbox, initial),
    syield = const pal::SYIELD,
    idle = const IDLE,
);

unsafe extern "C" {
    static pal_program: u8;
    static pal_program_end: u8;
}

/// A PAL, as its host knows it.
pub struct Pal {
    /// Its first page.
    pub base: Pa,
    pub block: ControlBlock,
    pub header: Header,
    /// Its file, after the header.
    pub body: Vec<u8>,
    /// The handle of its sePCR, once it has started.
    pub sepcr: u64,
}

impl Pal {
    /// One that has not started, whose file is the program and then zeros, up to `size` bytes.
    pub fn of_size(size: u32) -> Self {
        static VMID: AtomicU16 = AtomicU16::new(0x8000);
        let (magic, format, entry) = (Header::MAGIC, Header::FORMAT, size_of::<Header>() as u32);
        let header =
            Header { magic, format, size, entry, work_pages: 2, stack_pages: 1, reserved: 0 };
        let program = &raw const pal_program as u64..&raw const pal_program_end as u64;
        let mut body: Vec<u8> = program.skip(entry as usize).map(read).collect();
        body.resize((size - entry) as usize, 0);

        let mut block = ControlBlock::new(&header, VMID.fetch_add(1, Ordering::Relaxed));
        (block.window, block.window_pages) = (memory::pages(2), 2);
        let pal = Self { base: memory::pages(block.pages), block, header, body, sepcr: 0 };
        // The monitor must not rely on the host for any zeros.
        pal.pages().for_each(|page| write_pattern(page.0, 77));
        pal
    }

    /// One that has not started, whose file fills a quarter of a page.
    pub fn new() -> Self {
        Self::of_size(1024)
    }

    /// An idle one.
    pub fn running() -> Self {
        Self::new().start()
    }

    pub fn pages(&self) -> impl Iterator<Item = Pa> + use<> {
        granules(self.base, self.header.pages())
    }

    /// The granule behind [`WORK`].
    pub fn work_page(&self) -> Pa {
        self.base + ControlBlock::FILE_OFFSET + PAGE
    }

    pub fn identity(&self) -> Identity {
        pal::identity(&[self.header.as_bytes(), &self.body].concat())
    }

    /// Writes the control block and the file to its pages.
    pub fn load(&self) {
        let file = self.base + ControlBlock::FILE_OFFSET;
        write(self.base.0, &self.block);
        write(file.0, &self.header);
        let places = (file.0 + size_of::<Header>() as u64..).step_by(8);
        places.zip(self.body.as_chunks::<8>().0).for_each(|(place, word)| write(place, word));
    }

    /// Loads and launches it, and runs it until it is idle.
    #[track_caller]
    pub fn start(mut self) -> Self {
        self.load();
        let (event, _, sepcr) = Smc.slaunch(self.base).ok().unwrap();
        self.sepcr = sepcr;
        if event != Event::Yielded as u64 {
            self.finish();
        }
        self
    }

    /// Runs it until an event, and returns that with its code.
    #[track_caller]
    pub fn resume(&self) -> (Event, u64) {
        let (event, code, sepcr) = Smc.slaunch(self.base).ok().unwrap();
        assert_eq!(sepcr, self.sepcr);
        (Event::from_number(event).unwrap(), code)
    }

    /// X0 to X2 and SP, as it found them.
    pub fn initial(&self) -> [u64; 4] {
        read(self.block.window.0 + offset_of!(Mailbox, initial) as u64)
    }

    /// Gives an idle PAL something to do several `times`, once it is resumed.
    pub fn order(&self, routine: Routine, arguments: &[u64], times: u64) {
        let mut order = [0, 0, 0, 0, 0, 0, routine as u64, times];
        order[..arguments.len()].copy_from_slice(arguments);
        write(self.block.window.0, &order);
    }

    /// Runs it until it is idle, and returns its X0 to X5.
    #[track_caller]
    pub fn finish(&self) -> [u64; 6] {
        let exit = core::iter::repeat_with(|| self.resume()).find(|it| it.0 != Event::Preempted);
        assert_eq!(exit, Some((Event::Yielded, IDLE)));
        read(self.block.window.0)
    }

    /// Has it carry out an order that causes no event.
    #[track_caller]
    pub fn obey(&self, routine: Routine, arguments: &[u64]) -> [u64; 6] {
        self.order(routine, arguments, 1);
        self.finish()
    }

    /// Has it start on an order, and returns the event.
    #[track_caller]
    pub fn attempt(&self, routine: Routine, arguments: &[u64]) -> (Event, u64) {
        self.order(routine, arguments, 1);
        self.resume()
    }

    /// Has it write `value` to its memory.
    pub fn put<T: IntoBytes + Immutable>(&self, at: Ipa, value: &T) {
        write(self.block.window.0 + PAGE, value);
        self.obey(Routine::Copy, &[at.0, TRAY.0, size_of::<T>() as u64]);
    }

    /// Has it show its memory.
    pub fn get<T: FromBytes>(&self, at: Ipa) -> T {
        self.obey(Routine::Copy, &[TRAY.0, at.0, size_of::<T>() as u64]);
        read(self.block.window.0 + PAGE)
    }

    /// Has it extend its sePCR.
    pub fn extend_with(&self, digest: [u8; 32]) {
        pal::Client::extend(self, transmute!(digest)).ok().unwrap();
    }

    /// Does `meanwhile` while it runs on another CPU.
    pub fn during(&self, cpus: &Cpus<2>, meanwhile: impl FnOnce() + Send) {
        let lingers = self.block.window.0 + offset_of!(Mailbox, lingers) as u64;
        write64(lingers, 0);
        let here = || {
            wait_until(|| read64(lingers) != 0);
            meanwhile();
            write64(lingers, 0);
        };
        cpus.both(here, || _ = self.obey(Routine::Linger, &[]));
    }

    /// Has it call `SFREE`.
    #[track_caller]
    pub fn end(&self, code: u64) {
        assert_eq!(self.attempt(Routine::Call, &[pal::SFREE.into(), code]), (Event::Freed, code));
    }

    /// Kills it, and frees its sePCR.
    #[track_caller]
    pub fn discard(&self) {
        Smc.skill(self.base).ok().unwrap();
        Smc.sepcr_free(self.sepcr).ok().unwrap();
    }

    /// The quote of its sePCR, for [`NONCE`].
    pub fn quote(&self) -> Result<Quote, Status> {
        let page = memory::pages(1);
        let mut replies = core::iter::repeat_with(|| Smc.sepcr_quote(self.sepcr, page, NONCE));
        replies.find(|reply| reply.status != AGAIN).unwrap().ok()?;
        Ok(read(page.0))
    }

    /// Checks that all its pages are the host's again, and wiped.
    #[track_caller]
    pub fn assert_gone(&self) {
        assert!(self.pages().all(|page| is_wiped(page.0)), "a page was not wiped");
    }
}

impl Conduit for Pal {
    fn call(&self, x: &mut Registers) {
        let results = self.obey(Routine::Call, &x[..6]);
        x[..6].copy_from_slice(&results);
    }
}
