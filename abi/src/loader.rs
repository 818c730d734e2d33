//! How a sealed guest talks to its VMM before Linux runs.
//!
//! A sealed image holds its own loader and kernel, so none of this can change.

/// The address of the VMM's mailbox, a device with 64-bit registers that are only written.
pub const MAILBOX: u64 = 0x0902_0000;

/// The mailbox's register that sends the TPM a command of this many bytes, from [`TPM_BUFFER`].
/// The response has replaced the command when the write completes.
pub const TPM_COMMAND: u64 = 0;
/// The mailbox's register that takes the last status of ESM. Any but success ends the guest.
pub const OUTCOME: u64 = 8;

/// The address of the granule whose shared view holds a TPM message: the first of RAM.
pub const TPM_BUFFER: u64 = 0x8000_0000;

/// A realm sets this bit to reach devices and the memory that it shares with the host.
pub const UNPROTECTED_BIT: u64 = 1 << 39;

/// In X1 at Linux's entry, this tells it to call [`PROMOTE`] before it does anything else.
pub const PROMOTE_MAGIC: u64 = u64::from_le_bytes(*b"promote?");
/// The hypercall by which an ordinary VM asks to become a realm. It returns only if that failed.
pub const PROMOTE: u32 = 0xc600_0200;
