//! A program's standard input and its files, as the nodes and the bytes of its cargo.

use std::{
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use redoubt_program::cargo::{Node, Span};
use zeroize::Zeroizing;

use super::LARGEST_CONTENT;
use crate::{
    Addition, additions,
    tree::{Escapes, Kind, Tree},
};

#[derive(Default)]
pub struct Files {
    pub nodes: Vec<Node>,
    pub bytes: Zeroizing<Vec<u8>>,
}

impl Files {
    pub fn gather(stdin: &[u8], additions: &[Addition]) -> Result<Self> {
        let mut tree = Tree::new(LARGEST_CONTENT);
        tree.spend(stdin.len() as u64)?;
        additions::add_all(&mut tree, additions)?;

        let mut this = Self::default();
        let (name, content) = (Span::default(), this.store(stdin)?);
        this.nodes.push(Node { mode: Node::FILE | 0o400, parent: Node::ROOT, name, content });
        this.nodes.push(Node { mode: Node::FOLDER | 0o555, content: name, ..this.nodes[0] });
        let mut folders = vec![(Node::ROOT, PathBuf::new())];
        while let Some((parent, folder)) = folders.pop() {
            let Some(Kind::Folder(children)) = tree.get(&folder).map(|it| &it.kind) else {
                continue;
            };
            let (start, length) = (this.nodes.len() as u32, children.len() as u32);
            this.nodes[parent as usize].content = Span { start, length };
            for (index, (name, child)) in (start..).zip(children) {
                let path = folder.join(name);
                let (mode, content) = if child.is_folder() {
                    folders.push((index, path));
                    (Node::FOLDER | child.mode & 0o555, Span::default())
                } else {
                    let (mode, content) = file_at(&tree, &path)?;
                    (Node::FILE | mode & 0o555, this.store(content)?)
                };
                let name = this.store(name.as_bytes())?;
                this.nodes.push(Node { mode, parent, name, content });
            }
        }
        Ok(this)
    }

    fn store(&mut self, bytes: &[u8]) -> Result<Span> {
        let start = self.bytes.len();
        if (start + bytes.len()) as u64 > LARGEST_CONTENT.bytes() {
            bail!("the files may take {LARGEST_CONTENT} at most");
        }
        self.bytes.extend(bytes);
        Ok(Span { start: start as u32, length: bytes.len() as u32 })
    }
}

/// The runtime has no symbolic links, so each becomes a copy of its file.
fn file_at<'a>(tree: &'a Tree, path: &Path) -> Result<(u32, &'a [u8])> {
    let link = || format!("the symbolic link /{} leads to no file of the package", path.display());
    let node = tree.get(&tree.resolve(path, Escapes::StayInRoot).with_context(link)?);
    match node.map(|node| (node.mode, &node.kind)) {
        Some((mode, Kind::File(content))) => Ok((mode, content.as_slice())),
        _ => bail!(link()),
    }
}
