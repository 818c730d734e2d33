//! Why a sealed image does not open, as a status and in words for the user.

use core::fmt;

use crate::call::Status;
use crate::ultra::ERROR_NO_ROOT_OF_TRUST;

macro_rules! failures {
    ($($name:ident = $status:expr, $text:literal;)*) => {
        /// Why `ESM` refuses a realm, for good.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Failure {
            $(#[doc = concat!("\"", $text, "\"")] $name,)*
        }

        impl Failure {
            /// Every one.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// What `ESM` returns.
            pub const fn status(self) -> Status {
                match self {
                    $(Self::$name => Status($status),)*
                }
            }

            /// What the user is told.
            pub const fn text(self) -> &'static str {
                match self {
                    $(Self::$name => $text,)*
                }
            }
        }
    };
}

failures! {
    NoRootOfTrust = ERROR_NO_ROOT_OF_TRUST.0, "this machine has no root of trust";
    SecureBootOff = 0x20, "secure boot is off on this machine";
    MalformedOperand = 0x21, "the image's operand is malformed";
    Unsupported = 0x22, "the image's operand needs a format or a feature that this machine lacks";
    Signature = 0x23, "the signature of the image's operand is wrong";
    NotOwner = 0x24, "the operand's signer is not the realm's owner";
    Measurement = 0x25, "the realm's measurement is not the one that its owner signed";
    NoLockbox = 0x26, "the image has no lockbox for this machine";
    OtherMachine = 0x27, "the lockbox is for another machine, or this machine has been retired";
    DamagedLockbox = 0x28, "the lockbox is damaged";
    Pcr = 0x29, "PCR 6 has no value that the lockbox accepts";
    TpmSilent = 0x2a, "the host gave no answer from the TPM";
    TpmRefused = 0x2b, "the TPM refused a command, or the host says so";
    TpmTampered = 0x2c, "the host has tampered with the TPM's messages or its storage key";
    OtherImage = 0x2d, "the lockbox belongs to another image or another owner";
    Ciphertext = 0x2e, "the image's encrypted pages have been changed";
    AlreadyOpen = 0x2f, "the realm has opened its image already";
    NoEntropy = 0x30, "the CPU has no entropy for a session with the TPM";
    Traced = 0x31, "the machine is traced";
    MemoryInClear = 0x32, "the image requires encrypted memory: boot the machine with --encrypt-memory";
}

impl Failure {
    /// The one that has this `status`.
    pub fn from_status(status: Status) -> Option<Self> {
        Self::ALL.iter().copied().find(|failure| failure.status() == status)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl core::error::Error for Failure {}
