//! A tar file: a whole root file system, or one layer of an image.

use std::{
    cell::Cell,
    ffi::OsStr,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use tar::EntryType;

use super::compression::decompress;
use crate::{
    additions::is_hidden,
    tree::{Escapes, Node, Tree},
};

/// The most that may lie between two files' contents. The `tar` crate holds it all in memory.
const LARGEST_HEADERS: u64 = 1 << 20;

/// In a layer, a file whose name starts so deletes its namesake from the layers below.
const WHITEOUT: &[u8] = b".wh.";
/// And one of this name deletes all that they have in its folder.
const OPAQUE: &[u8] = b".wh..wh..opq";

enum Item {
    Node(Node),
    HardLink(PathBuf),
    /// A device or a pipe.
    Special,
}

pub struct Layer(Vec<(PathBuf, Item)>);

impl Layer {
    /// Reads a tar file, within the limit of the `tree` that it is meant for.
    pub fn read(source: impl Read, tree: &mut Tree) -> Result<Self> {
        let ration = Cell::new(LARGEST_HEADERS);
        let mut archive = tar::Archive::new(Rationed(decompress(source)?, &ration));
        let mut items = Vec::new();
        for entry in archive.entries()? {
            // The crate's message quotes the bad header's bytes.
            let mut entry = entry.map_err(|error| {
                let cause = error.to_string().escape_debug().take(100).collect::<String>();
                anyhow!("it is damaged, or is no tar file, plain or in gzip or zstd: {cause}")
            })?;
            tree.spend(LARGEST_HEADERS - ration.replace(entry.size()))?;
            if entry.header().entry_type() != EntryType::XGlobalHeader {
                let name = entry.path()?.into_owned();
                let item = read_item(&mut entry, tree);
                let both = item.and_then(|item| Ok((confine(&name)?, item)));
                items.push(both.with_context(|| describe(&name))?);
            }
            ration.set(LARGEST_HEADERS);
        }
        // The checksum of a compressed stream comes last.
        io::copy(&mut archive.into_inner(), &mut io::sink()).context("its end is damaged")?;
        tree.spend(LARGEST_HEADERS - ration.get())?;
        Ok(Self(items))
    }

    /// Deletes from `tree` what the whiteouts name, and leaves the other entries.
    pub fn apply_whiteouts(mut self, tree: &mut Tree) -> Self {
        self.0.retain(|(path, _)| {
            let name = path.file_name().unwrap_or_default().as_bytes();
            let Some(deleted) = name.strip_prefix(WHITEOUT) else { return true };
            match path.parent().and_then(|parent| tree.children_mut(parent)) {
                Some(siblings) if name == OPAQUE => siblings.clear(),
                Some(siblings) => drop(siblings.remove(OsStr::from_bytes(deleted))),
                None => {}
            }
            false
        });
        self
    }

    pub fn unpack(self, tree: &mut Tree) -> Result<()> {
        let mut items = self.0.into_iter();
        items.try_for_each(|(path, item)| put(&path, item, tree).with_context(|| describe(&path)))
    }
}

fn read_item(entry: &mut tar::Entry<impl Read>, tree: &mut Tree) -> Result<Item> {
    let mut extensions = entry.pax_extensions()?.into_iter().flatten().flatten();
    ensure!(
        !extensions.any(|extension| extension.key_bytes().starts_with(b"GNU.sparse.")),
        "it is a sparse file in the pax format: pack it without --sparse"
    );
    let (mode, size) = (entry.header().mode()?, entry.size());
    let target = entry.link_name()?.unwrap_or_default().into_owned();
    Ok(match entry.header().entry_type() {
        EntryType::Directory => Item::Node(Node::folder(mode)),
        EntryType::Regular if entry.path_bytes().ends_with(b"/") => Item::Node(Node::folder(mode)),
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            Item::Node(tree.read_file(entry, size, mode)?)
        }
        EntryType::Symlink => Item::Node(Node::link(target)),
        EntryType::Link => Item::HardLink(confine(&target).context("it is a hard link")?),
        _ => Item::Special,
    })
}

fn put(path: &Path, item: Item, tree: &mut Tree) -> Result<()> {
    let place = tree.place(path, Escapes::Refuse)?;
    let node = match item {
        _ if is_hidden(&place) => return Ok(()),
        Item::Node(node) => node,
        Item::HardLink(target) => {
            let file = tree.get(&tree.place(&target, Escapes::Refuse)?);
            let file = file.filter(|file| !file.is_folder());
            file.context("it is a hard link to no earlier file")?.clone()
        }
        Item::Special => bail!("it is not a file, a folder or a link"),
    };
    tree.put(&place, node)
}

/// `path` as names below the root.
fn confine(path: &Path) -> Result<PathBuf> {
    let is_absolute = path.has_root() && path.parent().is_some();
    ensure!(!is_absolute, "its absolute path would land outside the root");
    ensure!(!path.iter().any(|part| part == ".."), "its `..` could land outside the root");
    Ok(path.components().filter(|part| matches!(part, Component::Normal(_))).collect())
}

/// A name may be long, and may hold what a terminal would obey.
fn describe(name: &Path) -> String {
    format!("the entry {:?}", name.to_string_lossy().chars().take(200).collect::<String>())
}

/// A stream that fails once it has given as many bytes as its cell allows.
struct Rationed<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(source, ration) = self;
        if ration.get() == 0 && !buffer.is_empty() {
            return Err(io::Error::other("headers and padding may take 1 MiB at most"));
        }
        let length = source.take(ration.get()).read(buffer)?;
        ration.set(ration.get() - length as u64);
        Ok(length)
    }
}
