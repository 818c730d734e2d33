//! The cargo: what a package holds for the runtime, and not for the program's own memory.
//!
//! It is a [`Manifest`], its [`Region`]s, its [`Node`]s, and then the bytes that those point at.

use core::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Key;
use crate::tree::Tree;

/// The addresses that a program can have.
pub const ADDRESSES: Range<u64> = 0x1000..1 << 39;
/// The program's stack, at the top of those.
pub const STACK: Range<u64> = ADDRESSES.end - (8 << 20)..ADDRESSES.end;
/// The address of the cargo's first block, which is no program's.
pub const ADDRESS: u64 = 1 << 48;

/// The bits of [`Region::protection`], as `mmap` has them.
pub mod protection {
    /// It can be read.
    pub const READ: u64 = 1;
    /// It can be written.
    pub const WRITE: u64 = 2;
    /// It can be run.
    pub const EXECUTE: u64 = 4;
}

/// The parts of a cargo.
pub struct Cargo<'a> {
    /// How the program starts.
    pub manifest: &'a Manifest,
    /// Its memory.
    pub regions: &'a [Region],
    /// Its files.
    pub tree: Tree<'a>,
}

impl<'a> Cargo<'a> {
    /// `None` if the `bytes` are malformed, or not aligned to 8.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (manifest, rest) = Manifest::ref_from_prefix(bytes).ok()?;
        let (regions, rest) =
            FromBytes::ref_from_prefix_with_elems(rest, manifest.regions as _).ok()?;
        let (nodes, rest) = <[Node]>::ref_from_prefix_with_elems(rest, manifest.nodes as _).ok()?;
        Some(Self { manifest, regions, tree: Tree::new(nodes, rest)? })
    }
}

/// How the program starts.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Manifest {
    /// What the key of the results derives from.
    pub results_secret: Key,
    /// The first instruction.
    pub entry: u64,
    /// The stack pointer. The arguments and the environment are above it.
    pub stack: u64,
    /// Where `brk` starts.
    pub heap: u64,
    /// When it was sealed, in seconds since 1970.
    pub date: u64,
    /// How many regions follow.
    pub regions: u64,
    /// How many nodes follow those.
    pub nodes: u64,
}

/// Whole pages that the program has. Those that no block fills start as zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Region {
    /// The first address.
    pub start: u64,
    /// The address after the last.
    pub end: u64,
    /// What the program may do there.
    pub protection: u64,
}

/// A file or a folder.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Node {
    /// Its type and permissions, as `stat` gives them.
    pub mode: u32,
    /// The index of its folder.
    pub parent: u32,
    /// Its name, among the bytes.
    pub name: Span,
    /// A file's content among the bytes, or a folder's among the nodes, sorted by name.
    pub content: Span,
}

impl Node {
    /// The index of standard input, a file that is in no folder.
    pub const STDIN: u32 = 0;
    /// The index of the root folder.
    pub const ROOT: u32 = 1;
    /// The type of a folder, in a mode.
    pub const FOLDER: u32 = 0o040_000;
    /// The type of a file.
    pub const FILE: u32 = 0o100_000;

    /// Whether it is a folder.
    pub fn is_folder(&self) -> bool {
        self.mode & Self::FOLDER != 0
    }
}

/// Consecutive bytes or nodes.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Span {
    /// The index of the first.
    pub start: u32,
    /// Their number.
    pub length: u32,
}

impl Span {
    /// As indices.
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.length as usize
    }
}
