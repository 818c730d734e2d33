//! A root file system of the user's own, in place of BusyBox's.
//!
//! Its files go into the initrd below [`NEW_ROOT`], and the agent makes that the root once it
//! runs. So none of them can take the agent's place.

mod compression;
mod image;
mod layer;

use std::{
    collections::HashMap,
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use redoubt_protocol::guest::{ENVIRONMENT, NEW_ROOT, OWN_FOLDER, OWN_PROGRAMS};

use self::layer::Layer;
use crate::{
    Addition, Size,
    additions::{self, inside_root, is_hidden},
    cpio::Archive,
    tree::{Escapes, Node, Packed, Tree},
    walk::walk,
};

/// The root file system in which a guest's commands run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Root {
    /// A folder, a tar file or a container image. Its files are part of the measurement.
    Files(PathBuf),
    /// A sealed image's root disk, which is made from this folder.
    Disk(PathBuf),
}

/// Packs `root`, with `additions` over it. For a disk those are the overlay's upper layer.
pub(crate) fn pack(root: &Root, additions: &[Addition], limit: Size) -> Result<Packed> {
    let (Root::Files(path) | Root::Disk(path)) = root;
    let (mut tree, environment) = match root {
        Root::Files(_) => read(path, limit),
        Root::Disk(_) => outline(path, limit).map(|tree| (tree, Vec::new())),
    }
    .and_then(|(mut tree, environment)| furnish(&mut tree).map(|()| (tree, environment)))
    .with_context(|| format!("cannot use {} as the root file system", path.display()))?;
    additions::add_all(&mut tree, additions)?;
    ensure!(
        !tree.get(inside_root(OWN_FOLDER)).is_some_and(|node| node.is_new),
        "{OWN_FOLDER} is Redoubt's own, and would hide the files that are there"
    );

    let mut archive = Archive::new();
    archive.directory(inside_root(OWN_FOLDER), 0o755)?;
    archive.directory(inside_root(NEW_ROOT), 0o755)?;
    archive.file(inside_root(ENVIRONMENT), 0o644, environment.join("\0").as_bytes())?;
    tree.pack(archive, inside_root(NEW_ROOT), true)
}

/// The files at `path`, and the environment that they ask for.
fn read(path: &Path, limit: Size) -> Result<(Tree, Vec<String>)> {
    let mut files = Tree::new(limit);
    if path.is_dir() {
        read_folder(path, &mut files)?;
    } else {
        Layer::read(File::open(path)?, &mut files)?.unpack(&mut files)?;
    }
    ensure!(files.children_mut(Path::new("")).is_some_and(|top| !top.is_empty()), "it is empty");
    let mut root = Tree::new(limit);
    Ok(match image::unpack(&files, &mut root)? {
        Some(environment) => (root, environment),
        None => (files, Vec::new()),
    })
}

fn read_folder(folder: &Path, tree: &mut Tree) -> Result<()> {
    let mut linked = HashMap::<_, Node>::new();
    walk(folder, |found| {
        if is_hidden(found.path) {
            return Ok(false);
        }
        let inode = (found.metadata.dev(), found.metadata.ino());
        let node = linked.get(&inode).cloned().map_or_else(|| tree.read(found), Ok)?;
        if found.metadata.is_file() && found.metadata.nlink() > 1 {
            linked.insert(inode, node.clone());
        }
        tree.put(found.path, node).map(|()| true)
    })
}

/// The names and links in `folder`, which say where an addition goes.
fn outline(folder: &Path, limit: Size) -> Result<Tree> {
    ensure!(folder.metadata()?.is_dir(), "it is not a folder");
    let mut tree = Tree::new(limit);
    walk(folder, |found| {
        let target = found.metadata.is_symlink().then(|| fs::read_link(found.source));
        tree.put(found.path, Node::present(found.metadata.mode(), target.transpose()?))?;
        Ok(true)
    })?;
    Ok(tree)
}

/// Adds the few links that every root needs.
fn furnish(tree: &mut Tree) -> Result<()> {
    // Packages that are unpacked by hand count on these, and do not bring them.
    for name in ["bin", "lib", "sbin"].map(Path::new) {
        let merged = Path::new("usr").join(name);
        if tree.get(name).is_none() && tree.get(&merged).is_some_and(Node::is_folder) {
            tree.put(name, Node::link(merged))?;
        }
    }
    let bin = tree.resolve(Path::new("bin"), Escapes::StayInRoot)?;
    let own = |name| Node::link(Path::new(OWN_PROGRAMS).join(name));
    if tree.get(&bin.join("sh")).is_none() {
        tree.put(&bin.join("sh"), own("sh"))?;
    }
    tree.put(&bin.join("redoubt-guest"), own("redoubt-guest"))
}
