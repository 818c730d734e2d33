//! Where a failed test leaves its machines' consoles. Both suites include this file.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::{fs, thread};

/// The folder for the running test: `tmp/logs/SUITE/TEST` in Cargo's target folder.
pub fn folder() -> PathBuf {
    let test = thread::current().name().unwrap_or("unnamed").replace("::", ".");
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("logs").join(env!("CARGO_CRATE_NAME")).join(test)
}

/// Keeps these files in place of those from an earlier run of the test. Returns a line that says where.
///
/// It does not panic, as the test may be doing so already.
pub fn keep(files: impl IntoIterator<Item = (PathBuf, Vec<u8>)>) -> String {
    let folder = folder();
    thread_local!(static HAS_KEPT_SOME: Cell<bool> = const { Cell::new(false) });
    if !HAS_KEPT_SOME.replace(true) {
        let _ = fs::remove_dir_all(&folder);
    }
    let write = |(name, content): (PathBuf, Vec<u8>)| {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&folder))?;
        fs::write(path, content)
    };
    match files.into_iter().try_for_each(write) {
        Ok(()) => format!("The consoles are kept in {}", folder.display()),
        Err(error) => format!("The consoles cannot be kept in {}: {error}", folder.display()),
    }
}
