//! Calls on what is open. The package's files are read-only, and the two outputs are like pipes.

use redoubt_program::PAGE;
use redoubt_program::cargo::protection::READ;
use zerocopy::{Immutable, IntoBytes};

use super::descriptors::{Object, OpenFile};
use super::{Answer, Errno};
use crate::process::Process;

/// `struct stat`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
struct Stat {
    device: u64,
    inode: u64,
    mode: u32,
    links: u32,
    _owner_and_device: [u64; 3],
    size: u64,
    block_size: u64,
    sectors: u64,
    times: [[u64; 2]; 3],
    _unused: u64,
}

impl Process {
    /// The content of an open file from `offset` on, up to `size` bytes.
    pub(super) fn content(
        &mut self,
        file: u64,
        offset: u64,
        size: u64,
    ) -> Result<&'static [u8], Errno> {
        let Object::Node(node) = self.descriptors.get(file)?.object else {
            return Err(Errno::BADF);
        };
        let rest =
            self.tree.content(node).ok_or(Errno::ISDIR)?.get(offset as usize..).unwrap_or_default();
        Ok(&rest[..rest.len().min(size as usize)])
    }

    pub(super) fn pread64(&mut self, file: u64, buffer: u64, size: u64, offset: u64) -> Answer {
        Errno::INVAL.when(offset.cast_signed() < 0)?;
        let bytes = self.content(file, offset, size)?;
        self.space.write(buffer, bytes)?;
        Ok(bytes.len() as u64)
    }

    pub(super) fn read(&mut self, file: u64, buffer: u64, size: u64) -> Answer {
        let position = self.descriptors.get(file)?.position;
        let done = self.pread64(file, buffer, size, position)?;
        self.descriptors.get(file)?.position += done;
        Ok(done)
    }

    pub(super) fn write(&mut self, file: u64, buffer: u64, size: u64) -> Answer {
        let Object::Output(kind) = self.descriptors.get(file)?.object else {
            return Err(Errno::BADF);
        };
        let mut done = 0;
        let written = self.space.visit((buffer, size), READ, |part| {
            self.results.record(kind, part);
            done += part.len() as u64;
        });
        if done == 0 {
            written?;
        }
        Ok(done)
    }

    /// Does `transfer` for each `struct iovec`, until one falls short.
    pub(super) fn each_buffer(
        &mut self,
        transfer: fn(&mut Self, u64, u64, u64) -> Answer,
        file: u64,
        vectors: u64,
        count: u64,
    ) -> Answer {
        const MOST_VECTORS: u64 = 1024;
        Errno::INVAL.when(count > MOST_VECTORS)?;
        let mut total = 0;
        for index in 0..count {
            let [buffer, size] = self.space.read::<[u64; 2]>(vectors.wrapping_add(16 * index))?;
            match transfer(self, file, buffer, size) {
                Ok(done) if done == size => total += done,
                Err(error) if total == 0 => return Err(error),
                short => return Ok(total + short.unwrap_or(0)),
            }
        }
        Ok(total)
    }

    pub(super) fn lseek(&mut self, file: u64, offset: u64, whence: u64) -> Answer {
        let OpenFile { object, position } = self.descriptors.get(file)?;
        let Object::Node(node) = *object else { return Err(Errno::SPIPE) };
        let origins = [0, *position, self.tree.node(node).content.length.into()];
        let origin = origins.get(whence as u32 as usize).ok_or(Errno::INVAL)?;
        let target = origin.cast_signed().checked_add(offset.cast_signed());
        *position = target.and_then(|target| target.try_into().ok()).ok_or(Errno::INVAL)?;
        Ok(*position)
    }

    pub(super) fn fstat(&mut self, file: u64, buffer: u64) -> Answer {
        let object = self.descriptors.get(file)?.object;
        self.describe(object, buffer)
    }

    pub(super) fn describe(&mut self, object: Object, buffer: u64) -> Answer {
        const PIPE: u32 = 0o010_600;
        let (device, inode, mode, size) = match object {
            Object::Output(kind) => (2, kind.into(), PIPE, 0),
            Object::Node(index) => {
                let node = self.tree.node(index);
                (1, inode(index), node.mode, node.content.length.into())
            }
        };
        let (sectors, times) = (u64::div_ceil(size, 512), [[self.clocks.sealed, 0]; 3]);
        let (links, block_size) = (1, PAGE);
        let stat = Stat {
            device,
            inode,
            mode,
            links,
            size,
            block_size,
            sectors,
            times,
            ..Stat::default()
        };
        self.space.write(buffer, &stat)?;
        Ok(0)
    }

    pub(super) fn getdents64(&mut self, file: u64, buffer: u64, size: u64) -> Answer {
        /// `struct linux_dirent64`, before its name.
        #[derive(IntoBytes, Immutable)]
        #[repr(C, packed)]
        struct Entry {
            inode: u64,
            next: u64,
            size: u16,
            kind: u8,
        }

        let (tree, OpenFile { object, position }) = (self.tree, self.descriptors.get(file)?);
        let Object::Node(index) = *object else { return Err(Errno::NOTDIR) };
        let folder = tree.node(index);
        Errno::NOTDIR.when(!folder.is_folder())?;
        let children = folder.content.range().map(|child| (child as u32, tree.name(child as u32)));
        let entries = [(index, &b"."[..]), (folder.parent, b"..")].into_iter().chain(children);

        let mut used = 0;
        for (node, name) in entries.skip(*position as usize) {
            let length = (size_of::<Entry>() + name.len() + 1).next_multiple_of(8) as u64;
            if used + length > size {
                Errno::INVAL.when(used == 0)?;
                break;
            }
            let kind = (tree.node(node).mode >> 12) as u8;
            let entry =
                Entry { inode: inode(node), next: *position + 1, size: length as u16, kind };
            let mut at = buffer.wrapping_add(used);
            for part in [entry.as_bytes(), name, &[0]] {
                self.space.write(at, part)?;
                at = at.wrapping_add(part.len() as u64);
            }
            (used, *position) = (used + length, *position + 1);
        }
        Ok(used)
    }

    /// Whatever is open is always ready.
    pub(super) fn ppoll(&mut self, requests: u64, count: u64, timeout: u64) -> Answer {
        const IN: u16 = 1;
        const OUT: u16 = 4;
        const INVALID: u16 = 0x20;
        let mut ready = 0;
        for request in (0..count).map(|index| requests.wrapping_add(8 * index)) {
            let [file, wanted] = self.space.read::<[u32; 2]>(request)?;
            let events = match self.descriptors.get(file.into()).map(|open| open.object) {
                _ if file.cast_signed() < 0 => 0,
                Ok(Object::Node(_)) => wanted as u16 & (IN | OUT),
                Ok(Object::Output(_)) => wanted as u16 & OUT,
                Err(_) => INVALID,
            };
            self.space.write(request.wrapping_add(6), &events)?;
            ready += u64::from(events != 0);
        }
        if ready == 0 {
            self.wait_in_vain(super::time::MONOTONIC, 0, timeout)?;
        }
        Ok(ready)
    }
}

/// C libraries skip an entry whose inode is 0.
fn inode(node: u32) -> u64 {
    u64::from(node) + 1
}
