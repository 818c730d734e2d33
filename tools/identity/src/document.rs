//! Public JSON files, which say what they are and in which version.

use std::{fs::File, path::Path};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::folder::read_up_to;

const VERSION: u32 = 1;
const LIMIT: usize = 16 << 10;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Serialize, Deserialize)]
struct Document<T> {
    format: String,
    version: u32,
    #[serde(flatten)]
    content: T,
}

pub(crate) fn encode(format: &str, content: impl Serialize) -> String {
    let document = Document { format: format.to_owned(), version: VERSION, content };
    serde_json::to_string_pretty(&document).expect("it has only text, numbers and lists")
}

pub(crate) fn read<T: DeserializeOwned>(format: &str, path: &Path) -> Result<T> {
    let read = || {
        let file = read_up_to(File::open(path)?, LIMIT + 1)?;
        ensure!(file.len() <= LIMIT, "it has over {LIMIT} bytes");
        let json = file.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&file);
        let head: Document<()> =
            serde_json::from_slice(json).context("it is damaged, or not one")?;
        ensure!(head.format == format, "it says that it is {:?}", head.format);
        let version = head.version;
        ensure!(
            version == VERSION,
            "it has version {version}, and this program knows only {VERSION}"
        );
        Ok(serde_json::from_slice::<Document<T>>(json).context("it is damaged")?.content)
    };
    read().with_context(|| format!("cannot use {} as a {format} file", path.display()))
}
