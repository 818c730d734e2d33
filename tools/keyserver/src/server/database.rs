//! The server's records, in SQLite.

use std::{fs::File, os::unix::fs::OpenOptionsExt, path::Path};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, Params};

use super::hsm;

pub const FILE: &str = "records.sqlite";
/// `RDKS`, in the file's header.
const APPLICATION: i64 = 0x5244_4b53;
const VERSION: i64 = 1;

/// Opens the records in `folder`, and makes them if there are none.
pub fn open(folder: &Path) -> Result<Connection> {
    let open = || {
        // An absolute path is never taken for a URI.
        let path = std::path::absolute(folder.join(FILE))?;
        File::options().append(true).create(true).mode(0o600).open(&path)?;
        let mut database = Connection::open(&path)?;
        // A commit is on the disk before its reply leaves, and a deleted seed is overwritten.
        database.execute_batch(
            "PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON; PRAGMA foreign_keys = ON",
        )?;
        if !exists(&database, "SELECT 1 FROM sqlite_schema", [])? {
            // The token is made later. To start anew would destroy it, and forget revocations.
            ensure!(!folder.join(hsm::OWN).exists(), "it has been emptied");
            let set_up = database.transaction()?;
            set_up.execute_batch(include_str!("schema.sql"))?;
            set_up.pragma_update(None, "application_id", APPLICATION)?;
            set_up.pragma_update(None, "user_version", VERSION)?;
            set_up.commit()?;
        }
        let number = |name| database.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
        ensure!(number("application_id")? == APPLICATION, "it is not a key server's");
        let version = number("user_version")?;
        ensure!(
            version == VERSION,
            "it has version {version}, and this program knows only {VERSION}"
        );
        Ok(database)
    };
    open().with_context(|| format!("its file `{FILE}`"))
}

/// Whether `query` gives a row.
pub fn exists(database: &Connection, query: &str, values: impl Params) -> rusqlite::Result<bool> {
    database.prepare(query)?.exists(values)
}
