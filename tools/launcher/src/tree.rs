//! A guest's files, gathered in memory.
//!
//! Nothing is unpacked on this computer, so no name or link can reach it. Links are followed here,
//! and Linux gets an archive in which every parent is a real folder.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::{OsStr, OsString},
    fs,
    io::Read,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Component, Path, PathBuf},
    rc::Rc,
};

use anyhow::{Context, Result, bail, ensure};

use crate::{Size, cpio::Archive, walk::Found};

pub(crate) const DEEPEST: usize = 256;
const MOST_ENTRIES: u32 = 500_000;
/// How many names one path may lead through, those in its links included. This also ends loops.
const MOST_STEPS: usize = 1024;
/// Linux's limits.
const LONGEST_NAME: usize = 255;
const LONGEST_LINK: usize = 4095;

const PAGE_SIZE: u64 = 4096;
/// About what Linux spends on a file beside its pages.
const ENTRY_COST: u64 = 1024;

pub(crate) type Children = BTreeMap<OsString, Node>;

#[derive(Clone)]
pub(crate) struct Node {
    pub kind: Kind,
    pub mode: u32,
    /// False for what the guest has already, which is not packed.
    pub is_new: bool,
}

#[derive(Clone)]
pub(crate) enum Kind {
    Folder(Children),
    /// Hard links share the content.
    File(Rc<Vec<u8>>),
    Link(PathBuf),
}

impl Node {
    pub fn folder(mode: u32) -> Self {
        Self { kind: Kind::Folder(Children::new()), mode, is_new: true }
    }

    pub fn link(target: impl Into<PathBuf>) -> Self {
        Self { kind: Kind::Link(target.into()), mode: 0, is_new: true }
    }

    /// What the guest has already: a link to `target`, or else a folder or a file, by its `mode`.
    pub fn present(mode: u32, target: Option<PathBuf>) -> Self {
        let kind = match target {
            Some(target) => Kind::Link(target),
            None if rustix::fs::FileType::from_raw_mode(mode).is_dir() => {
                Kind::Folder(Children::new())
            }
            None => Kind::File(Rc::default()),
        };
        Self { kind, mode, is_new: false }
    }

    pub fn is_folder(&self) -> bool {
        self.children().is_some()
    }

    fn children(&self) -> Option<&Children> {
        if let Kind::Folder(children) = &self.kind { Some(children) } else { None }
    }

    fn holds_news(&self) -> bool {
        self.is_new || self.children().is_some_and(|all| all.values().any(Self::holds_news))
    }
}

/// What to do with a link that is absolute, or climbs above the root.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Escapes {
    /// An archive's entry must not go through one.
    Refuse,
    /// As in the guest, it stays in the root.
    StayInRoot,
}

/// An archive for Linux, and the memory that its files will take.
pub(crate) struct Packed {
    pub archive: Vec<u8>,
    pub footprint: u64,
}

/// Paths are relative to its root, and hold only names.
pub(crate) struct Tree {
    root: Node,
    entries: u32,
    spent: u64,
    limit: Size,
}

impl Tree {
    /// An empty tree, into which `limit` may be read. What is replaced later still counts.
    pub fn new(limit: Size) -> Self {
        Self { root: Node { is_new: false, ..Node::folder(0o755) }, entries: 0, spent: 0, limit }
    }

    pub fn spend(&mut self, bytes: u64) -> Result<()> {
        self.spent = self.spent.saturating_add(bytes);
        ensure!(self.spent <= self.limit.bytes(), "the files may take {} at most", self.limit);
        Ok(())
    }

    /// Reads a file of `size` bytes, unless that would pass the limit.
    pub fn read_file(&mut self, source: impl Read, size: u64, mode: u32) -> Result<Node> {
        self.spend(cost(size))?;
        let mut content = Vec::with_capacity(size as usize);
        source.take(size).read_to_end(&mut content)?;
        ensure!(content.len() as u64 == size, "it is truncated");
        Ok(Node { kind: Kind::File(content.into()), mode, is_new: true })
    }

    /// Reads something from this computer. A folder comes back empty.
    pub fn read(&mut self, Found { source, metadata, .. }: &Found) -> Result<Node> {
        let mut read = || match metadata.file_type() {
            kind if kind.is_dir() => Ok(Node::folder(metadata.mode())),
            kind if kind.is_symlink() => Ok(Node::link(fs::read_link(source)?)),
            kind if kind.is_file() => {
                self.read_file(fs::File::open(source)?, metadata.len(), metadata.mode())
            }
            _ => bail!("it is not a file, a folder or a symbolic link"),
        };
        read().with_context(|| format!("cannot read {}", source.display()))
    }

    /// What is at `path`, with no link followed.
    pub fn get(&self, path: &Path) -> Option<&Node> {
        path.iter().try_fold(&self.root, |node, name| node.children()?.get(name))
    }

    /// What the folder at `path` holds, with no link followed.
    pub fn children_mut(&mut self, path: &Path) -> Option<&mut Children> {
        let mut kind = &mut self.root.kind;
        for name in path {
            let Kind::Folder(children) = kind else { return None };
            kind = &mut children.get_mut(name)?.kind;
        }
        if let Kind::Folder(children) = kind { Some(children) } else { None }
    }

    /// Where `path` leads, with every link followed. Nothing need be there.
    pub fn resolve(&self, path: &Path, escapes: Escapes) -> Result<PathBuf> {
        let mut ahead: Vec<Component> = path.components().rev().collect();
        let mut behind: Vec<(&OsStr, Option<&Node>)> = Vec::new();
        let mut steps = ahead.len();
        while let Some(step) = ahead.pop() {
            ensure!(steps <= MOST_STEPS, "it leads through too many folders or symbolic links");
            match step {
                Component::Normal(name) => {
                    let here = behind.last().map_or(Some(&self.root), |last| last.1);
                    match here.and_then(|here| here.children()?.get(name)) {
                        Some(Node { kind: Kind::Link(target), .. }) => {
                            steps += target.components().count();
                            ahead.extend(target.components().rev());
                        }
                        node => behind.push((name, node)),
                    }
                }
                Component::CurDir => {}
                Component::ParentDir if !behind.is_empty() => drop(behind.pop()),
                _ if escapes == Escapes::StayInRoot => behind.clear(),
                _ => bail!("a symbolic link would lead it outside the root"),
            }
        }
        Ok(behind.into_iter().map(|(name, _)| name).collect())
    }

    /// The same, but a link at the end of `path` is not followed.
    pub fn place(&self, path: &Path, escapes: Escapes) -> Result<PathBuf> {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else {
            return Ok(PathBuf::new());
        };
        Ok(self.resolve(parent, escapes)?.join(name))
    }

    /// Puts `node` at a [place](Self::place), and makes missing parents. It replaces what is
    /// there, but a folder over a folder changes only the mode.
    pub fn put(&mut self, place: &Path, mut node: Node) -> Result<()> {
        check(place, &node)?;
        let Some((parent, name)) = place.parent().zip(place.file_name()) else {
            ensure!(node.is_folder(), "/ is a folder");
            return Ok(());
        };
        if self.get(parent).is_none() {
            self.put(parent, Node::folder(0o755))?;
        }
        self.entries += 1;
        ensure!(self.entries <= MOST_ENTRIES, "there may be {MOST_ENTRIES} files at most");
        let siblings = self.children_mut(parent).with_context(|| {
            format!("/{} is there already, and is not a folder", parent.display())
        })?;
        if let Some(old) = siblings.remove(name).filter(|old| old.is_folder() && node.is_folder()) {
            node.kind = old.kind;
        }
        siblings.insert(name.to_owned(), node);
        Ok(())
    }

    /// Ends `archive` with all that is new, below its folder `top`.
    ///
    /// `with_parents` adds the folders above that, even if the guest has them.
    pub fn pack(&self, archive: Archive, top: &Path, with_parents: bool) -> Result<Packed> {
        let mut packer = Packer { archive, with_parents, footprint: 0, inodes: HashMap::new() };
        packer.add_children(&self.root, top)?;
        Ok(Packed { archive: packer.archive.finish(), footprint: packer.footprint })
    }
}

/// Refuses what Linux would skip in silence.
fn check(place: &Path, node: &Node) -> Result<()> {
    let fits = |text: &OsStr, longest| {
        (1..=longest).contains(&text.len()) && !text.as_bytes().contains(&0)
    };
    ensure!(place.iter().count() <= DEEPEST, "folders nest more than {DEEPEST} deep");
    ensure!(
        place.file_name().is_none_or(|name| fits(name, LONGEST_NAME)),
        "a name may have {LONGEST_NAME} bytes at most, and no NUL"
    );
    if let Kind::Link(target) = &node.kind {
        let is_good = fits(target.as_os_str(), LONGEST_LINK);
        ensure!(is_good, "a link's target must have 1 to {LONGEST_LINK} bytes, and no NUL");
    }
    Ok(())
}

fn cost(size: u64) -> u64 {
    size.div_ceil(PAGE_SIZE).saturating_mul(PAGE_SIZE).saturating_add(ENTRY_COST)
}

struct Packer {
    archive: Archive,
    with_parents: bool,
    footprint: u64,
    /// The files with several names that the archive has so far.
    inodes: HashMap<*const Vec<u8>, u32>,
}

impl Packer {
    fn add_children(&mut self, folder: &Node, path: &Path) -> Result<()> {
        for (name, node) in folder.children().into_iter().flatten() {
            let path = path.join(name);
            if node.is_new || self.with_parents && node.holds_news() {
                self.add(node, &path)?;
            }
            self.add_children(node, &path)?;
        }
        Ok(())
    }

    fn add(&mut self, node: &Node, path: &Path) -> Result<()> {
        let mut size = 0;
        match &node.kind {
            Kind::Folder(_) => self.archive.directory(path, node.mode)?,
            Kind::Link(target) => self.archive.symlink(path, target)?,
            Kind::File(content) if Rc::strong_count(content) == 1 => {
                size = content.len();
                self.archive.file(path, node.mode, content)?;
            }
            Kind::File(content) => match self.inodes.get(&Rc::as_ptr(content)) {
                Some(&inode) => self.archive.hard_link(path, node.mode, inode)?,
                None => {
                    size = content.len();
                    let inode = self.archive.linked_file(path, node.mode, content)?;
                    self.inodes.insert(Rc::as_ptr(content), inode);
                }
            },
        }
        self.footprint += cost(size as u64);
        Ok(())
    }
}
