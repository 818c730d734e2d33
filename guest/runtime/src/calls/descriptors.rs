//! The program's file descriptors, and its working folder.

use redoubt_program::cargo::Node;
use redoubt_program::results::Record;

use super::{Answer, Errno};

const MOST_DESCRIPTORS: usize = 256;

/// What is open.
#[derive(Clone, Copy)]
pub enum Object {
    Node(u32),
    /// The records of this kind, in the results.
    Output(u16),
}

/// The copies of a descriptor share this.
#[derive(Clone, Copy)]
pub struct OpenFile {
    pub object: Object,
    /// In a file's bytes, or in a folder's entries.
    pub position: u64,
}

pub struct Descriptors {
    /// The index of each one's open file.
    table: [Option<u8>; MOST_DESCRIPTORS],
    /// Those that the table does not name are free.
    files: [OpenFile; MOST_DESCRIPTORS],
    pub working_folder: u32,
}

impl Descriptors {
    pub fn standard() -> Self {
        let files = [OpenFile { object: Object::Node(Node::STDIN), position: 0 }; _];
        let mut this = Self { table: [None; _], files, working_folder: Node::ROOT };
        this.table[..3].copy_from_slice(&[Some(0), Some(1), Some(2)]);
        this.files[1].object = Object::Output(Record::STDOUT);
        this.files[2].object = Object::Output(Record::STDERR);
        this
    }

    pub fn get(&mut self, descriptor: u64) -> Result<&mut OpenFile, Errno> {
        let index = self.slot(descriptor)?.ok_or(Errno::BADF)?;
        Ok(&mut self.files[usize::from(index)])
    }

    /// A descriptor is a C `int`, so the upper half of its register means nothing.
    fn slot(&mut self, descriptor: u64) -> Result<&mut Option<u8>, Errno> {
        self.table.get_mut(descriptor as u32 as usize).ok_or(Errno::BADF)
    }

    pub fn open(&mut self, node: u32) -> Answer {
        let free = (0..=u8::MAX).find(|&index| !self.table.contains(&Some(index)));
        let index = free.ok_or(Errno::MFILE)?;
        self.files[usize::from(index)] = OpenFile { object: Object::Node(node), position: 0 };
        self.install(index, 0)
    }

    fn install(&mut self, index: u8, lowest: u64) -> Answer {
        let mut slots = (0..).zip(&mut self.table).skip(lowest as u32 as usize);
        let (descriptor, slot) = slots.find(|(_, slot)| slot.is_none()).ok_or(Errno::MFILE)?;
        *slot = Some(index);
        Ok(descriptor)
    }

    pub fn close(&mut self, descriptor: u64) -> Answer {
        self.slot(descriptor)?.take().map(|_| 0).ok_or(Errno::BADF)
    }

    pub fn dup(&mut self, descriptor: u64, lowest: u64) -> Answer {
        let index = self.slot(descriptor)?.ok_or(Errno::BADF)?;
        self.install(index, lowest)
    }

    pub fn dup3(&mut self, old: u64, new: u64) -> Answer {
        Errno::INVAL.when(old as u32 == new as u32)?;
        *self.slot(new)? = Some(self.slot(old)?.ok_or(Errno::BADF)?);
        Ok(u64::from(new as u32))
    }

    /// Nothing blocks and nothing calls `exec`, so the flags that can be set make no difference.
    pub fn fcntl(&mut self, descriptor: u64, command: u64, argument: u64) -> Answer {
        const DUPFD: u32 = 0;
        const GETFD: u32 = 1;
        const SETFD: u32 = 2;
        const GETFL: u32 = 3;
        const SETFL: u32 = 4;
        const DUPFD_CLOEXEC: u32 = 1030;
        let is_write_only = matches!(self.get(descriptor)?.object, Object::Output(_));
        match command as u32 {
            DUPFD | DUPFD_CLOEXEC => self.dup(descriptor, argument),
            GETFD | SETFD | SETFL => Ok(0),
            GETFL => Ok(is_write_only.into()),
            _ => Err(Errno::INVAL),
        }
    }
}
