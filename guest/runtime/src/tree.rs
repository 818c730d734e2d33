//! The files and folders of the package. A node is its index.

use redoubt_program::cargo::Node;

use crate::calls::Errno;

#[derive(Clone, Copy)]
pub struct Tree {
    nodes: &'static [Node],
    bytes: &'static [u8],
}

impl Tree {
    /// `None` if a node points outside these.
    pub fn new(nodes: &'static [Node], bytes: &'static [u8]) -> Option<Self> {
        let is_sound = |node: &Node| {
            let limit = if node.is_folder() { nodes.len() } else { bytes.len() };
            (node.parent as usize) < nodes.len()
                && node.name.range().end <= bytes.len()
                && node.content.range().end <= limit
        };
        let has_root = nodes.get(Node::ROOT as usize)?.is_folder();
        (has_root && nodes.iter().all(is_sound)).then_some(Self { nodes, bytes })
    }

    pub fn node(&self, index: u32) -> &'static Node {
        &self.nodes[index as usize]
    }

    pub fn name(&self, index: u32) -> &'static [u8] {
        &self.bytes[self.node(index).name.range()]
    }

    pub fn content(&self, index: u32) -> Result<&'static [u8], Errno> {
        let node = self.node(index);
        if node.is_folder() { Err(Errno::ISDIR) } else { Ok(&self.bytes[node.content.range()]) }
    }

    /// Where `path` leads from the folder `start`.
    pub fn find(&self, start: u32, path: &[u8]) -> Result<u32, Errno> {
        let start = if *path.first().ok_or(Errno::NOENT)? == b'/' { Node::ROOT } else { start };
        path.split(|&byte| byte == b'/').try_fold(start, |here, name| {
            let folder = Some(self.node(here)).filter(|it| it.is_folder()).ok_or(Errno::NOTDIR)?;
            match name {
                b"" | b"." => Ok(here),
                b".." => Ok(folder.parent),
                _ => self.nodes[folder.content.range()]
                    .binary_search_by_key(&name, |child| &self.bytes[child.name.range()])
                    .map(|position| folder.content.start + position as u32)
                    .map_err(|_| Errno::NOENT),
            }
        })
    }
}
