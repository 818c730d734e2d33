//! Writes a flattened device tree. The crates that can do this need a heap, and EL3 has none.

use arrayvec::ArrayVec;

const MAGIC: u32 = 0xd00d_feed;
const VERSION: u32 = 17;
const COMPATIBLE_VERSION: u32 = 16;

const BEGIN_NODE: u32 = 1;
const END_NODE: u32 = 2;
const PROPERTY: u32 = 3;
const END: u32 = 9;

const HEADER_SIZE: usize = 40;
/// After the header comes an empty list of memory reservations.
const STRUCTURE_START: usize = HEADER_SIZE + 16;

pub struct Writer<'a> {
    buffer: &'a mut [u8],
    at: usize,
    /// The names of properties, each ended by a zero.
    names: ArrayVec<u8, 4096>,
}

impl<'a> Writer<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Self {
        buffer[..STRUCTURE_START].fill(0);
        Self { buffer, at: STRUCTURE_START, names: ArrayVec::new() }
    }

    pub fn node(&mut self, name: &str, content: impl FnOnce(&mut Self)) {
        self.words(&[BEGIN_NODE]);
        self.bytes(name.as_bytes());
        self.bytes(&[0]);
        self.pad();
        content(self);
        self.words(&[END_NODE]);
    }

    pub fn property(&mut self, name: &str, value: &[u8]) {
        let name = self.name_offset(name.as_bytes());
        self.words(&[PROPERTY, value.len() as u32, name as u32]);
        self.bytes(value);
        self.pad();
    }

    /// Ends the tree, and returns its size.
    pub fn finish(mut self) -> usize {
        self.words(&[END]);
        let names = self.names.take();
        let names_start = self.at;
        self.bytes(&names);
        let size = self.at;

        self.at = 0;
        self.words(&[MAGIC, size as u32]);
        self.words(&[STRUCTURE_START as u32, names_start as u32, HEADER_SIZE as u32]);
        self.words(&[VERSION, COMPATIBLE_VERSION, 0]);
        self.words(&[names.len() as u32, (names_start - STRUCTURE_START) as u32]);
        size
    }

    fn name_offset(&mut self, name: &[u8]) -> usize {
        let mut offset = 0;
        for known in self.names.split_inclusive(|&byte| byte == 0) {
            if known.strip_suffix(&[0]) == Some(name) {
                return offset;
            }
            offset += known.len();
        }
        self.names.extend(name.iter().copied().chain([0]));
        offset
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.buffer[self.at..][..bytes.len()].copy_from_slice(bytes);
        self.at += bytes.len();
    }

    fn words(&mut self, words: &[u32]) {
        words.iter().for_each(|word| self.bytes(&word.to_be_bytes()));
    }

    fn pad(&mut self) {
        self.bytes(&[0; 3][..self.at.next_multiple_of(4) - self.at]);
    }
}
