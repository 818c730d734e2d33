//! The files and folders of the package. A node is its index.

use crate::cargo::Node;

/// Why a path leads to no node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeadEnd {
    /// It is empty, or a folder lacks one of its names.
    Missing,
    /// It goes on after a file.
    NoFolder,
}

/// Nodes that point only at each other and at their bytes.
#[derive(Clone, Copy)]
pub struct Tree<'a> {
    nodes: &'a [Node],
    bytes: &'a [u8],
}

impl<'a> Tree<'a> {
    /// `None` if a node points outside these.
    pub fn new(nodes: &'a [Node], bytes: &'a [u8]) -> Option<Self> {
        let is_sound = |node: &Node| {
            let limit = if node.is_folder() { nodes.len() } else { bytes.len() };
            (node.parent as usize) < nodes.len()
                && node.name.range().end <= bytes.len()
                && node.content.range().end <= limit
        };
        let has_root = nodes.get(Node::ROOT as usize)?.is_folder();
        (has_root && nodes.iter().all(is_sound)).then_some(Self { nodes, bytes })
    }

    /// The node with this index, which must be one of them.
    pub fn node(&self, index: u32) -> &'a Node {
        &self.nodes[index as usize]
    }

    /// Its name.
    pub fn name(&self, index: u32) -> &'a [u8] {
        &self.bytes[self.node(index).name.range()]
    }

    /// Its content, unless it is a folder.
    pub fn content(&self, index: u32) -> Option<&'a [u8]> {
        let node = self.node(index);
        (!node.is_folder()).then(|| &self.bytes[node.content.range()])
    }

    /// Where `path` leads from the folder `start`.
    pub fn find(&self, start: u32, path: &[u8]) -> Result<u32, DeadEnd> {
        let start = if *path.first().ok_or(DeadEnd::Missing)? == b'/' { Node::ROOT } else { start };
        path.split(|&byte| byte == b'/').try_fold(start, |here, name| {
            let folder =
                Some(self.node(here)).filter(|it| it.is_folder()).ok_or(DeadEnd::NoFolder)?;
            match name {
                b"" | b"." => Ok(here),
                b".." => Ok(folder.parent),
                _ => self.nodes[folder.content.range()]
                    .binary_search_by_key(&name, |child| &self.bytes[child.name.range()])
                    .map(|position| folder.content.start + position as u32)
                    .map_err(|_| DeadEnd::Missing),
            }
        })
    }
}
