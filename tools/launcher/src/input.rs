//! Reading the files that a user names.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};

use crate::Size;

/// Reads a file or a pipe that holds between one byte and `limit`. Errors call it `what`.
pub(crate) fn read(what: &str, path: &Path, limit: Size) -> Result<Vec<u8>> {
    let bytes = read_any(what, path, limit)?;
    ensure!(!bytes.is_empty(), "the {what} {} is empty", path.display());
    Ok(bytes)
}

/// The same, but it may be empty.
pub(crate) fn read_any(what: &str, path: &Path, limit: Size) -> Result<Vec<u8>> {
    let name = || format!("the {what} {}", path.display());
    let unreadable = || format!("cannot read {}", name());
    let too_large = || format!("{} is larger than {limit}", name());

    let file = File::open(path).with_context(unreadable)?;
    ensure!(file.metadata().with_context(unreadable)?.len() <= limit.bytes(), too_large());
    let mut bytes = Vec::new();
    let mut bounded = file.take(limit.bytes().saturating_add(1));
    bounded.read_to_end(&mut bytes).with_context(unreadable)?;
    ensure!(bytes.len() as u64 <= limit.bytes(), too_large());
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_cannot_serve_is_refused_with_its_name_and_the_cause() {
        for (path, cause) in [
            ("/dev/zero", "larger than 1 MiB"),
            ("/dev/null", "empty"),
            ("/no/such/file", "No such file"),
            ("/", "Is a directory"),
        ] {
            let error = read("payload", Path::new(path), Size::from_mib(1)).unwrap_err();
            let error = format!("{error:#}");
            assert!(error.contains(&format!("the payload {path}")), "{error}");
            assert!(error.contains(cause), "{error}");
        }
    }
}
