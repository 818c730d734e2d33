//! A firmware update.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::sandbox::image;

/// A folder of images whose monitor was built from a copy of the source with a changed `hal`.
pub fn images() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| image("updated"));
    &FOLDER
}
