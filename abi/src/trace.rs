//! The trace file: [`MAGIC`], [`FORMAT`], and then the monitor's [`Record`]s, in little-endian.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::call::Registers;
use crate::catalog::{self, Call, Field, Form, Side};
use crate::rmi::RecExit;
use crate::{Pa, assert_layout, smccc};

/// How the file starts.
pub const MAGIC: [u8; 8] = *b"RDBTTRAC";
/// The version of its layout.
pub const FORMAT: u64 = 1;

/// What a record tells, and what its words are.
pub mod kind {
    /// The monitor has started. No words.
    pub const BOOT: u8 = 1;
    /// A call begins: its number, and its arguments.
    pub const CALL: u8 = 2;
    /// The caller's call is about to fail: the name of the condition, padded with zeros.
    pub const REFUSAL: u8 = 3;
    /// The caller's call ends: X0, and its results.
    pub const ANSWER: u8 = 4;
    /// A REC exits: the words of an [`Exit`](super::Exit).
    pub const EXIT: u8 = 5;
}

/// A realm's virtual CPU, or the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Caller {
    /// The address of the realm's descriptor, or 0.
    pub realm: Pa,
    /// The position of the REC among the realm's, or 0.
    pub vcpu: u16,
}

impl Caller {
    /// The host.
    pub const HOST: Self = Self { realm: Pa(0), vcpu: 0 };

    /// Whose calls it has.
    pub fn side(self) -> Side {
        if self == Self::HOST { Side::Host } else { Side::Realm }
    }
}

/// One step of a trace. The file holds its [`bytes`](Self::bytes).
#[derive(Clone, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Record {
    /// See [`Self::checksum`].
    pub check: u16,
    /// A [`kind`].
    pub kind: u8,
    /// How many of `words` count.
    pub length: u8,
    /// The machine's CPU.
    pub cpu: u16,
    /// See [`Caller`].
    pub vcpu: u16,
    /// See [`Caller`].
    pub realm: Pa,
    /// The generic counter, in nanoseconds.
    pub time: u64,
    /// What its kind says.
    pub words: Registers,
}

assert_layout!(Record, 112, { kind @ 2, cpu @ 4, realm @ 8, time @ 16, words @ 24 });

/// What a trace has of an exit. It has nothing that the host does not see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Exit {
    /// An [`ExitReason`](crate::rmi::ExitReason).
    pub reason: u64,
    /// 1 if the REC is in a call that the host has to help finish, and otherwise 0.
    pub in_call: u64,
    /// As in [`RecExit`].
    pub esr: u64,
    /// As in [`RecExit`].
    pub far: u64,
    /// As in [`RecExit`].
    pub hpfar: u64,
    /// As in [`RecExit`].
    pub imm: u64,
    /// The first of the exit's `gprs`.
    pub gpr0: u64,
    /// The base, the top and the value of a RIPAS change.
    pub ripas: [u64; 3],
}

impl Record {
    /// The size of all before the words.
    pub const HEADER_SIZE: usize = core::mem::offset_of!(Self, words);

    /// A record with no CPU, time or checksum yet. It takes as much of `bytes` as fits.
    pub fn new(kind: u8, Caller { realm, vcpu }: Caller, bytes: &[u8]) -> Self {
        let mut record = Self { kind, realm, vcpu, ..Self::default() };
        let size = bytes.len().min(size_of::<Registers>());
        record.words.as_mut_bytes()[..size].copy_from_slice(&bytes[..size]);
        record.length = size.div_ceil(8) as u8;
        record
    }

    /// The call that `registers` hold.
    pub fn call(caller: Caller, registers: &Registers) -> Self {
        let number = smccc::function(registers);
        let mut words = core::array::from_fn(|index| smccc::argument(registers, index));
        words[0] = number.into();
        Self::declared(kind::CALL, caller, number, words, |call| call.arguments)
    }

    /// The answer in `registers` to the call with this `number`.
    pub fn answer(caller: Caller, number: u32, registers: &Registers) -> Self {
        Self::declared(kind::ANSWER, caller, number, *registers, |call| call.results)
    }

    /// X0, and the registers that the call declares, with zeros in place of secrets. The others
    /// are none of the monitor's business, and may hold anything.
    fn declared(
        kind: u8,
        caller: Caller,
        number: u32,
        mut words: Registers,
        fields: fn(&Call) -> &[Field],
    ) -> Self {
        let mut end = 1;
        for field in catalog::find(caller.side(), number).map_or(&[][..], |found| fields(found.1)) {
            if field.form == Form::Secret {
                words[end..][..field.words].fill(0);
            }
            end += field.words;
        }
        Self::new(kind, caller, words[..end].as_bytes())
    }

    /// The exit that the host gets.
    pub fn exit(caller: Caller, exit: &RecExit, in_call: bool) -> Self {
        let &RecExit { exit_reason: reason, esr, far, hpfar, imm, .. } = exit;
        let ripas = [exit.ripas_base.0, exit.ripas_top.0, exit.ripas_value];
        let (in_call, gpr0) = (in_call.into(), exit.gprs[0]);
        let exit = Exit { reason, in_call, esr, far, hpfar, imm, gpr0, ripas };
        Self::new(kind::EXIT, caller, exit.as_bytes())
    }

    /// The header, and the words that count.
    ///
    /// # Panics
    ///
    /// If `length` is more than there is room for.
    pub fn bytes(&self) -> &[u8] {
        &self.as_bytes()[..Self::HEADER_SIZE + 8 * usize::from(self.length)]
    }

    /// What `check` must be. A change of any one byte changes it.
    pub fn checksum(&self) -> u16 {
        let rest = &self.bytes()[size_of_val(&self.check)..];
        rest.iter().fold(1, |sum: u16, &byte| sum.wrapping_mul(257).wrapping_add(byte.into()))
    }
}
