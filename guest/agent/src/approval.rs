//! The owner's approval of this guest, which the agent gets and sealing needs.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Once;

use redoubt_abi::ultra::Approval;
use zerocopy::{FromBytes, IntoBytes};

use crate::NAME;

/// What it means for a guest to have none.
pub const MISSING: &str =
    "the owner has not approved this guest, so it has only the keys of --this-guest";

const FOLDER: &str = "/run/redoubt";
const FILE: &str = "approval";

/// Stores the approval. The first comes before any command, and later ones are the same.
pub fn keep(approval: &Approval) {
    static KEPT: Once = Once::new();
    let store = || -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(FOLDER)?;
        fs::write(Path::new(FOLDER).join(FILE), approval.as_bytes())
    };
    KEPT.call_once(|| {
        if let Err(error) = store() {
            eprintln!("{NAME}: cannot keep the owner's approval in {FOLDER}: {error}");
        }
    });
}

/// The stored approval, if there is one. Only the monitor can tell whether it is good.
pub fn load() -> Option<Approval> {
    Approval::read_from_bytes(&fs::read(Path::new(FOLDER).join(FILE)).ok()?).ok()
}
