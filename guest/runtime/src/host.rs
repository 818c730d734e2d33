//! The runtime's side of the mailbox: all that reaches the host, and all that comes from it.

use core::arch::asm;
use core::time::Duration;

use redoubt_program::mailbox::{self, BUFFER_SIZE, Refusal};

use crate::memory::{DEVICES, SHARED};
use crate::monitor;

const WORD: usize = size_of::<u64>();

/// The package, as far as the host is honest.
#[derive(Default)]
pub struct Input {
    /// How much of the buffer is unread.
    left: usize,
}

impl Input {
    /// Copies the next bytes, in whole words, to where the host cannot change them.
    pub fn read(&mut self, bytes: &mut [u8]) {
        for word in bytes.as_chunks_mut::<WORD>().0 {
            if self.left == 0 {
                write_register(mailbox::RECEIVE, BUFFER_SIZE as u64);
                self.left = BUFFER_SIZE;
            }
            // SAFETY: the word is in the buffer, which holds nothing of Rust's.
            *word = unsafe { buffer(BUFFER_SIZE - self.left).read_volatile() }.to_le_bytes();
            self.left -= WORD;
        }
    }
}

/// The results. The host gets them only when the buffer is full, and at the end.
#[derive(Default)]
pub struct Output {
    used: usize,
}

impl Output {
    /// Only the last write may end within a word.
    pub fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks::<WORD>();
        words.iter().for_each(|&word| self.put(word, WORD));
        if !rest.is_empty() {
            let mut word = [0; WORD];
            word[..rest.len()].copy_from_slice(rest);
            self.put(word, rest.len());
        }
    }

    fn put(&mut self, word: [u8; WORD], size: usize) {
        assert!(self.used.is_multiple_of(WORD));
        if self.used == BUFFER_SIZE {
            self.flush();
        }
        // SAFETY: the word is aligned and in the buffer, which holds nothing of Rust's.
        unsafe { buffer(self.used).write_volatile(u64::from_le_bytes(word)) };
        self.used += size;
    }

    pub fn flush(&mut self) {
        write_register(mailbox::SEND, core::mem::take(&mut self.used) as u64);
    }
}

fn buffer(offset: usize) -> *mut u64 {
    (SHARED as usize + offset) as *mut u64
}

/// Gives the CPU up for a moment. The host is not told for how long the program wants to sleep.
pub fn nap() {
    write_register(mailbox::NAP, 0);
}

/// The time since 1970, if the host is to be believed.
pub fn date() -> Duration {
    let nanoseconds: u64;
    // SAFETY: this is a device's register. A plain `LDR` has a syndrome, so the host can emulate it.
    unsafe { asm!("ldr {}, [{}]", out(reg) nanoseconds, in(reg) register(mailbox::DATE)) };
    Duration::from_nanos(nanoseconds)
}

pub fn refuse(why: Refusal) -> ! {
    write_register(mailbox::REFUSE, why as u64);
    monitor::power_off()
}

/// The host gets `value`, and no other register.
fn write_register(offset: u64, value: u64) {
    // SAFETY: this is a device's register, and the device writes only to shared memory.
    unsafe { asm!("dmb sy", "str {}, [{}]", "dmb sy", in(reg) value, in(reg) register(offset)) };
}

fn register(offset: u64) -> u64 {
    DEVICES + mailbox::ADDRESS + offset
}
