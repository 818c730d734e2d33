//! The file in which swtpm keeps a TPM, and working on a copy of it that is only in memory.

use std::{
    fs::File,
    io::{Seek, Write},
};

use anyhow::{Context, Result};
use zeroize::Zeroizing;

use super::{Tpm, swtpm};
use crate::folder::read_up_to;

/// Where the linear store's table has the offset, the length and the room of the state.
const FIRST_ENTRY: usize = 12;

/// Whether `state` has the length that its own header gives.
pub(crate) fn is_whole(state: &[u8]) -> bool {
    state.get(6..10) == Some(&(state.len() as u32).to_be_bytes())
}

/// A TPM's `state` in swtpm's "linear" store, which is one file and so can live in memory.
pub(crate) fn linear_store(state: &[u8]) -> Zeroizing<Vec<u8>> {
    const MAGIC: u64 = u64::from_be_bytes(*b"swtpmlin");
    const VERSION: u16 = 1;
    const TABLE_END: u16 = 192;

    // Only the table's first entry is used: the offset, the length and the room of the state.
    let room = state.len().next_power_of_two();
    let entry = [TABLE_END.into(), state.len() as u32, room as u32].map(u32::to_le_bytes);
    let mut store = Zeroizing::new(Vec::with_capacity(usize::from(TABLE_END) + room));
    store.extend(MAGIC.to_le_bytes());
    store.extend([VERSION, TABLE_END].map(u16::to_le_bytes).concat());
    store.extend(entry.concat());
    store.resize(TABLE_END.into(), 0);
    store.extend(state);
    store.resize(usize::from(TABLE_END) + room, 0);
    store
}

/// Starts a copy of the TPM that has `state`. Returns the result of `work`, and the state after it.
pub(crate) fn with_copy<T>(
    state: &[u8],
    work: impl FnOnce(&mut Tpm) -> Result<T>,
) -> Result<(T, Zeroizing<Vec<u8>>)> {
    let mut file = swtpm::memory_file()?;
    file.write_all(&linear_store(state))?;
    let theirs = file.try_clone()?;
    let backend = format!("backend-uri=file://{}", swtpm::inherited(&theirs));
    let result = swtpm::talk(&backend, vec![theirs.into()], work)?;
    Ok((result, read_linear_store(file)?))
}

fn read_linear_store(mut file: File) -> Result<Zeroizing<Vec<u8>>> {
    file.rewind()?;
    let size = file.metadata()?.len() as usize;
    let store = read_up_to(file, size)?;
    let word = |at: usize| Some(u32::from_le_bytes(*store.get(at..)?.first_chunk()?) as usize);
    let state = || store.get(word(FIRST_ENTRY)?..)?.get(..word(FIRST_ENTRY + 4)?);
    let state = state().filter(|state| is_whole(state)).context("swtpm left a damaged state")?;
    Ok(Zeroizing::new(state.to_vec()))
}
