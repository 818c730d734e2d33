//! Every system register that the CPU has, found by trying each encoding and not from a list.

use alloc::vec::Vec;
use core::arch::asm;
use core::fmt;

use redoubt_abi::rmi::DataFlags;
use redoubt_abi::{Ipa, Pa};

use super::noise;
use crate::arch::in_realm;
use crate::fault::EXPECTED;
use crate::memory::{self, PAGE, granules, read32, read64, write64};
use crate::realm::{READ_WRITE, Realm, UNPROTECTED};
use crate::rec::Rec;

/// A register's number, as `MRS` and `MSR` hold it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Encoding(u32);

impl Encoding {
    /// All 32,768 of them.
    pub fn all() -> impl Iterator<Item = Self> {
        (1 << 15..1 << 16).map(Self)
    }

    /// `op0`, `op1`, `CRn`, `CRm` and `op2`.
    pub fn fields(self) -> [u32; 5] {
        [self.0 >> 14, self.0 >> 11 & 7, self.0 >> 7 & 15, self.0 >> 3 & 15, self.0 & 7]
    }

    /// Whether two reads may differ with no write between them.
    fn is_restless(self) -> bool {
        match self.fields() {
            // The counters, and the timers' views of them.
            [3, 3, 14, 0, 1..=7] | [3, 3..=7, 14, 2..=5, 0] => true,
            // Random numbers.
            [3, 3, 2, 4, _] => true,
            // PSTATE, which each exception that the sweep catches resets.
            [3, 0 | 3, 4, 2 | 3, _] => true,
            _ => false,
        }
    }

    /// The bits that the sweep leaves alone, as it could not go on or compare otherwise.
    fn vital_bits(self) -> u64 {
        match self.fields() {
            // SCTLR_ELx: the MMU and the byte order.
            [3, 0 | 4, 1, 0, 0] => 1 << 25 | 1,
            // VBAR_ELx.
            [3, 0 | 4, 12, 0, 0] => u64::MAX,
            // CPACR_EL1 and CPTR_EL2: the traps that would hide the registers of FP and SVE.
            [3, 0, 1, 0, 2] => 1 << 20 | 1 << 16,
            [3, 4, 1, 1, 2] => 1 << 10 | 1 << 8,
            // HCR_EL2: E2H, which renames registers.
            [3, 4, 1, 1, 0] => 1 << 34,
            // CNTPOFF_EL2, which QEMU leaves out of a timer's status if the RMM restores the timer.
            [3, 4, 14, 0, 6] => u64::MAX,
            // PMCR_EL0 and MDCR_EL2: what starts the PMU's counters.
            [3, 3, 9, 12, 0] => 1,
            [3, 4, 1, 1, 1] => 1 << 7,
            _ => 0,
        }
    }

    /// `mrs x0`, `ret`, `msr x0`, `ret`.
    fn stub(self) -> [u32; 4] {
        const RET: u32 = 0xd65f_03c0;
        // OSLSR_EL1 shows what is written to OSLAR_EL1.
        let written = if self.fields() == [2, 0, 1, 1, 4] { self.0 - 8 } else { self.0 };
        [0xd520_0000 | self.0 << 5, RET, 0xd500_0000 | written << 5, RET]
    }
}

impl fmt::Debug for Encoding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [op0, op1, crn, crm, op2] = self.fields();
        write!(f, "s{op0}_{op1}_c{crn}_c{crm}_{op2}")
    }
}

/// A register's value, or the syndrome of the exception that the access caused.
pub type Reading = Result<u64, u64>;

/// What each register of a [`Sweep`] read as.
#[derive(Clone)]
pub struct Snapshot(pub Vec<(Encoding, Reading)>);

impl Snapshot {
    /// The registers that read otherwise in `later`, with both readings.
    pub fn changes(&self, later: &Self) -> Vec<(Encoding, Reading, Reading)> {
        let pairs = self.0.iter().zip(&later.0).filter(|(old, new)| old != new);
        pairs.map(|(old, new)| (old.0, old.1, new.1)).collect()
    }
}

/// The size of a register's stub, and of the note of its reading.
const STRIDE: u64 = 16;

/// Code that reads and writes some registers, for the host, its VM and its realms alike.
#[derive(Clone, Copy)]
pub struct Sweep {
    stubs: Pa,
    notes: Pa,
    count: u64,
    at_el0: bool,
}

impl Sweep {
    /// A sweep of these registers.
    pub fn of(encodings: &[Encoding]) -> Self {
        let count = encodings.len() as u64;
        let [stubs, notes] = [(); 2].map(|()| memory::pages((count * STRIDE).div_ceil(PAGE)));
        for (encoding, index) in encodings.iter().zip(0..) {
            memory::write(stubs.0 + index * STRIDE, &encoding.stub());
        }
        Self { stubs, notes, count, at_el0: false }
    }

    /// The registers that the host can read, and all other encodings. Neither has restless ones.
    pub fn discover() -> (Self, Self) {
        let steady: Vec<_> = Encoding::all().filter(|encoding| !encoding.is_restless()).collect();
        let readings = Self::of(&steady).read().0;
        let those = |readable| {
            let chosen = readings.iter().filter(|(_, reading)| reading.is_ok() == readable);
            Self::of(&chosen.map(|&(encoding, _)| encoding).collect::<Vec<_>>())
        };
        (those(true), those(false))
    }

    /// The same, for a realm to run at EL0.
    pub fn at_el0(self) -> Self {
        Self { at_el0: true, ..self }
    }

    /// A sweep for each of its registers.
    pub fn singles(self) -> impl Iterator<Item = Self> {
        (0..self.count).map(|index| index * STRIDE).map(move |offset| Self {
            stubs: self.stubs + offset,
            notes: self.notes + offset,
            count: 1,
            ..self
        })
    }

    /// Lets a new realm run it.
    pub fn give_to(self, realm: &Realm) {
        let pages = |start| granules(start, (self.count * STRIDE).div_ceil(PAGE));
        for (stubs, notes) in pages(self.stubs).zip(pages(self.notes)) {
            realm.add_data(Ipa(stubs.0), stubs, DataFlags::empty());
            realm.share(UNPROTECTED + notes.0, notes, READ_WRITE);
        }
    }

    fn stubs(self) -> impl Iterator<Item = (u64, Encoding)> {
        let addresses = (0..self.count).map(move |index| self.stubs.0 + index * STRIDE);
        addresses.map(|stub| (stub, Encoding(read32(stub) >> 5 & 0xffff)))
    }

    /// Writes noise to every register that takes it. Every bit differs between rounds 0 and 1.
    pub fn fill(self, seed: u64, round: u64) {
        for (stub, encoding) in self.stubs() {
            let vital = encoding.vital_bits();
            let old = if vital == 0 { 0 } else { self.execute(stub, 0).unwrap_or(0) };
            let new = noise(seed, encoding.0 as usize) ^ round.wrapping_neg();
            _ = self.execute(stub + 8, old & vital | new & !vital);
        }
    }

    /// Reads the host's registers.
    pub fn read(self) -> Snapshot {
        self.note(0, |stub| self.execute(stub, 0));
        self.noted()
    }

    /// Reads a REC's registers.
    pub fn read_in(self, rec: &mut Rec) -> Snapshot {
        rec.call(move || self.note(UNPROTECTED.0, |stub| self.execute(stub, 0)));
        self.noted()
    }

    /// In a realm, writes ones to every register. [`noted`](Self::noted) tells which took them.
    pub fn write_ones(self) {
        self.note(UNPROTECTED.0, |stub| self.execute(stub + 8, u64::MAX));
    }

    fn note(self, offset: u64, access: impl Fn(u64) -> Reading) {
        for (stub, _) in self.stubs() {
            let note = offset + self.notes.0 + (stub - self.stubs.0);
            let reading = access(stub);
            write64(note, reading.unwrap_or(0));
            write64(note + 8, reading.err().unwrap_or(0));
        }
    }

    /// The outcomes of the last pass.
    pub fn noted(self) -> Snapshot {
        let reading = |note| match read64(note + 8) {
            0 => Ok(read64(note)),
            syndrome => Err(syndrome),
        };
        let each = |(stub, encoding)| (encoding, reading(self.notes.0 + (stub - self.stubs.0)));
        Snapshot(self.stubs().map(each).collect())
    }

    /// Calls a stub. An exception leaves no trace in the registers that report it: they are swept too.
    fn execute(self, stub: u64, mut x0: u64) -> Reading {
        const SVC: u64 = 0x15;
        let syndrome: u64;
        macro_rules! call_at {
            ($el:literal, $call:literal) => {
                // SAFETY: the vectors change only these registers, and the stub no vital bit.
                unsafe {
                    asm!(
                        concat!("mrs x2, elr_", $el, "\n mrs x3, spsr_", $el),
                        concat!("mrs x4, esr_", $el, "\n mrs x5, far_", $el),
                        "adr x16, 2f",
                        $call,
                        "mov x17, #0",
                        "b 3f",
                        "2:",
                        concat!("msr elr_", $el, ", x2\n msr spsr_", $el, ", x3"),
                        concat!("msr esr_", $el, ", x4\n msr far_", $el, ", x5"),
                        "3: isb",
                        inout("x0") x0, in("x1") stub, inout("x17") EXPECTED => syndrome,
                        out("x2") _, out("x3") _, out("x4") _, out("x5") _, out("x13") _,
                        out("x14") _, out("x15") _, out("x16") _, out("x30") _,
                    )
                }
            };
        }
        if self.at_el0 {
            call_at!(
                "el1",
                "mov x13, #0x3c0
                msr spsr_el1, x13
                msr elr_el1, x1
                adr x30, 4f
                eret
                4: svc #0"
            );
        } else if in_realm() {
            call_at!("el1", "blr x1");
        } else {
            call_at!("el2", "blr x1");
        }
        if syndrome == 0 || syndrome >> 26 == SVC { Ok(x0) } else { Err(syndrome) }
    }
}
