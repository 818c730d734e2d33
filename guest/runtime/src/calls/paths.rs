//! Calls that take a path.

use arrayvec::ArrayVec;
use redoubt_program::cargo::Node;

use super::descriptors::Object;
use super::{Answer, Errno};
use crate::process::Process;

/// With its zero byte.
const LONGEST_PATH: usize = 4096;
/// `AT_FDCWD`.
const WORKING_FOLDER: u64 = -100_i32 as u32 as u64;

type Path = ArrayVec<u8, LONGEST_PATH>;

impl Process {
    fn read_path(&mut self, address: u64) -> Result<Path, Errno> {
        let mut path = Path::new();
        while !path.is_full() {
            match self.space.read(address.wrapping_add(path.len() as u64))? {
                0 => return Ok(path),
                byte => path.push(byte),
            }
        }
        Err(Errno::NAMETOOLONG)
    }

    /// What the first argument of a call such as `openat` names.
    fn base(&mut self, folder: u64) -> Result<Object, Errno> {
        match u64::from(folder as u32) {
            WORKING_FOLDER => Ok(Object::Node(self.descriptors.working_folder)),
            _ => Ok(self.descriptors.get(folder)?.object),
        }
    }

    /// The node that the path at `address` leads to.
    pub(super) fn find(&mut self, folder: u64, address: u64) -> Result<u32, Errno> {
        let path = self.read_path(address)?;
        match self.base(if path.starts_with(b"/") { WORKING_FOLDER } else { folder })? {
            Object::Node(start) => Ok(self.tree.find(start, &path)?),
            Object::Output(_) => Err(Errno::NOTDIR),
        }
    }

    pub(super) fn openat(&mut self, folder: u64, path: u64, flags: u64) -> Answer {
        const WRITES: u64 = 0o3;
        const CREATE: u64 = 0o100;
        const TRUNCATE: u64 = 0o1000;
        const DIRECTORY: u64 = 0o40000;
        let found = self.find(folder, path);
        Errno::ROFS.when(found == Err(Errno::NOENT) && flags & CREATE != 0)?;
        let node = found?;
        Errno::ROFS.when(flags & (WRITES | TRUNCATE) != 0)?;
        Errno::NOTDIR.when(flags & DIRECTORY != 0 && !self.tree.node(node).is_folder())?;
        self.descriptors.open(node)
    }

    pub(super) fn newfstatat(&mut self, folder: u64, path: u64, buffer: u64, flags: u64) -> Answer {
        const EMPTY_PATH: u64 = 0x1000;
        let object = if flags & EMPTY_PATH != 0 && self.read_path(path)?.is_empty() {
            self.base(folder)?
        } else {
            Object::Node(self.find(folder, path)?)
        };
        self.describe(object, buffer)
    }

    pub(super) fn faccessat(&mut self, folder: u64, path: u64, wanted: u64) -> Answer {
        const RUN: u64 = 1;
        const WRITE: u64 = 2;
        let node = self.find(folder, path)?;
        Errno::ROFS.when(wanted & WRITE != 0)?;
        Errno::ACCES.when(wanted & RUN != 0 && self.tree.node(node).mode & 0o111 == 0)?;
        Ok(0)
    }

    pub(super) fn chdir(&mut self, path: u64) -> Answer {
        let node = self.find(WORKING_FOLDER, path)?;
        Errno::NOTDIR.when(!self.tree.node(node).is_folder())?;
        self.descriptors.working_folder = node;
        Ok(0)
    }

    pub(super) fn getcwd(&mut self, buffer: u64, size: u64) -> Answer {
        // It grows from its end.
        let (mut path, mut node) = (Path::from_iter([0]), self.descriptors.working_folder);
        loop {
            for &byte in self.tree.name(node).iter().rev().chain(b"/") {
                path.try_push(byte).map_err(|_| Errno::NAMETOOLONG)?;
            }
            node = self.tree.node(node).parent;
            if node == Node::ROOT {
                break;
            }
        }
        path.reverse();
        Errno::RANGE.when(path.len() as u64 > size)?;
        self.space.write(buffer, &path[..])?;
        Ok(path.len() as u64)
    }
}
