//! Why there is no sealed plan.

use super::{MAX_ENCRYPTED, MAX_LOADER_SIZE, Role};
use crate::{MIB, PlanError};

/// Why a sealed plan cannot be made, read or promoted.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SealedPlanError {
    /// No guest can be like this, sealed or not.
    #[error(transparent)]
    Guest(#[from] PlanError),
    /// The guest is an ordinary VM.
    #[error("only a realm can be sealed")]
    NotARealm,
    /// The loader has this many bytes.
    #[error("a loader has 1 to {MAX_LOADER_SIZE} bytes, not {0}")]
    LoaderSize(usize),
    /// This many bytes would be encrypted.
    #[error("a sealed image can have {} MiB encrypted, not {} MiB", MAX_ENCRYPTED / MIB, u64::div_ceil(*.0, MIB))]
    TooMuchEncrypted(u64),
    /// The bytes do not start as a plan does.
    #[error("this is not a sealed boot plan")]
    NotAPlan,
    /// The plan is of this version.
    #[error("the boot plan is of version {0}, and this program knows only version 1")]
    Version(u32),
    /// The plan is truncated, or something follows it.
    #[error("the boot plan has {size} bytes, and should have {needed}")]
    Size {
        /// The bytes that are there.
        size: u64,
        /// The bytes that it describes.
        needed: u64,
    },
    /// A field has a value that no plan of its version has.
    #[error("the boot plan asks for something that this program does not know")]
    Unknown,
    /// A part is wrong in the way that the text says.
    #[error("the boot plan is corrupt: its {0} {1}")]
    Part(Role, &'static str),
    /// The realm would not start in its loader.
    #[error("the boot plan is corrupt: its entry point is outside its loader")]
    Entry,
    /// Promotion was asked for with an encrypted kernel.
    #[error(
        "--promote and --encrypt-kernel do not go together: an ordinary VM cannot run an \
         encrypted kernel, so nothing would ask to become secure"
    )]
    PromotedCiphertext,
    /// Promotion was asked for with a kernel that does not know it.
    #[error("this kernel cannot ask to become secure: build it with guest-kernel-patches")]
    KernelCannotAsk,
}
