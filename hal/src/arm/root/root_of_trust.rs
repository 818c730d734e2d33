//! The root-of-trust device, as the first stage uses it, with the MMU off.

use core::arch::global_asm;
use core::ptr::NonNull;

use redoubt_abi::boot::{BootFlags, Digest};
use zeroize::Zeroizing;

use super::device;
use crate::layout::ROOT_OF_TRUST;

const MAGIC: u32 = u32::from_le_bytes(*b"RoT1");

/// Offsets in bytes.
pub(super) mod register {
    pub const STATUS: usize = 0x004;
    pub const COMMAND: usize = 0x008;
    pub const COUNTER: usize = 0x00c;
    pub const SLOTS: usize = 0x014;
    pub const INDEX: usize = 0x018;
    pub const SECRET: usize = 0x100;
    pub const SIGNER: usize = 0x200;
    pub const RECORDS: usize = 0x300;
    pub const STAGED: usize = 0x400;
    pub const SLOT: usize = 0x500;
}

const STATUS_SECURE_BOOT: u32 = 1 << 0;
const STATUS_COPY: u32 = 1 << 1;
const STATUS_LOCKED: u32 = 1 << 2;
pub(super) const STATUS_WRITE_FAILED: u32 = 1 << 3;
const STATUS_DEBUGGED: u32 = 1 << 4;
const COMMAND_LOCK: u32 = 1;

unsafe extern "C" {
    /// The word at `address`, or 0 if reading that aborts.
    pub(super) fn probe(address: NonNull<u32>) -> u32;
}

global_asm!(
    ".section .text.probe, \"ax\"",
    ".global probe",
    ".balign 2048",
    "probe:",
    // This function is also a vector table, in which only the synchronous entry can be reached.
    "    mrs x2, vbar_el3",
    "    adr x1, probe",
    "    msr vbar_el3, x1",
    "    isb",
    "    ldr w0, [x0]",
    "1:  msr vbar_el3, x2",
    "    isb",
    "    ret",
    ".balign 0x200",
    "    mov w0, #0",
    "    b 1b",
);

/// Whether a debugger can reach the CPUs. This is for EL3's boot, on a machine that has the device.
pub fn is_debugged() -> bool {
    RootOfTrust(device(ROOT_OF_TRUST)).read(register::STATUS) & STATUS_DEBUGGED != 0
}

/// The device, before it is locked.
pub struct RootOfTrust(NonNull<u32>);

impl RootOfTrust {
    /// The device, if this QEMU has it.
    pub fn find() -> Option<Self> {
        let registers = device(ROOT_OF_TRUST);
        // SAFETY: nothing else is ever at this address, and the first register has no side effect.
        (unsafe { probe(registers) } == MAGIC).then_some(Self(registers))
    }

    /// What the fuses say of this boot.
    pub fn flags(&self) -> BootFlags {
        let status = self.read(register::STATUS);
        let mut flags = BootFlags::ROOT_OF_TRUST;
        flags.set(BootFlags::SECURE_BOOT, status & STATUS_SECURE_BOOT != 0);
        flags.set(BootFlags::COPY, status & STATUS_COPY != 0);
        flags
    }

    /// The digest of the firmware signer's key.
    pub fn signer(&self) -> Digest {
        let mut signer = Digest::default();
        self.read_bytes(register::SIGNER, &mut signer);
        signer
    }

    /// The lowest security version that may boot.
    pub fn counter(&self) -> u32 {
        self.read(register::COUNTER)
    }

    /// Raises the counter to `version`. False if that could not be stored.
    pub fn raise_counter(&self, version: u32) -> bool {
        self.write(register::COUNTER, version);
        self.read(register::STATUS) & STATUS_WRITE_FAILED == 0
    }

    /// Reads the unique secret, and locks it and the counter until the next reset.
    pub fn lock(self) -> Zeroizing<[u8; 32]> {
        assert!(self.read(register::STATUS) & STATUS_LOCKED == 0, "the fuses are locked already");
        let mut secret = Zeroizing::new([0; 32]);
        self.read_bytes(register::SECRET, &mut secret);
        self.write(register::COMMAND, COMMAND_LOCK);
        assert!(self.read(register::STATUS) & STATUS_LOCKED != 0, "the fuses did not lock");
        secret
    }

    fn read(&self, offset: usize) -> u32 {
        // SAFETY: the first stage has found the device, and this is one of its registers.
        unsafe { self.0.byte_add(offset).read_volatile() }
    }

    fn write(&self, offset: usize, value: u32) {
        // SAFETY: as for `read`.
        unsafe { self.0.byte_add(offset).write_volatile(value) }
    }

    fn read_bytes(&self, offset: usize, bytes: &mut [u8; 32]) {
        for (index, chunk) in bytes.as_chunks_mut().0.iter_mut().enumerate() {
            *chunk = self.read(offset + 4 * index).to_le_bytes();
        }
    }
}
