//! The program's output on its way to the owner, and the receipt that follows it.

use redoubt_program::package::Header;
use redoubt_program::results::{self, END, Ending, Receipt, Record};
use redoubt_program::{Block, Key, PAGE};
use zerocopy::{FromZeros, IntoBytes};

use crate::crypto::{self, sha256};
use crate::host::Output;
use crate::{cpu, monitor};

pub struct Results {
    output: Output,
    key: Key,
    receipt: Receipt,
    /// Private until it is full and encrypted.
    block: Block,
    /// How many bytes of plaintext there have been.
    size: u64,
}

impl Results {
    pub fn begin(header: &Header, secret: &Key) -> Self {
        let (mut output, mut salt) = (Output::default(), [0; _]);
        cpu::fill_random(&mut salt);
        output.write(&salt);
        let key = results::block_key(sha256, secret, &salt);
        let receipt = Receipt::new(sha256, header, &salt);
        Self { output, key, receipt, block: Block::new_zeroed(), size: 0 }
    }

    /// Adds a record of up to a page.
    pub fn record(&mut self, kind: u16, bytes: &[u8]) {
        self.append(Record { kind, size: bytes.len() as u16 }.as_bytes());
        self.append(bytes);
    }

    fn append(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let room = &mut self.block.text[(self.size % PAGE) as usize..];
            let (now, later) = bytes.split_at(room.len().min(bytes.len()));
            room[..now.len()].copy_from_slice(now);
            (bytes, self.size) = (later, self.size + now.len() as u64);
            if self.size.is_multiple_of(PAGE) {
                self.block.address = self.size - PAGE;
                crypto::encrypt(&self.key, self.block.address / PAGE, &mut self.block);
                self.receipt.add(sha256, &self.block);
                self.output.write(self.block.as_bytes());
            }
        }
    }

    pub fn finish(&mut self, ending: Ending) {
        self.record(Record::ENDING, ending.as_bytes());
        while !self.size.is_multiple_of(PAGE) {
            self.append(&[0]);
        }
        self.output.write(END.as_bytes());
        self.receipt.cycles = cpu::cycles();
        monitor::attest(self.receipt.challenge(), |token| self.output.write(token));
        self.output.flush();
    }
}
