//! The bytes to look for. They are only ever held inverted, so the search cannot find itself.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::mapping::Mapping;

const WORD: usize = size_of::<u64>();
const MIN_LENGTH: usize = 16;
const MAX_LENGTH: usize = 256;
const FILTER_BITS: u32 = 12;

/// Memory is sampled one aligned word in every `stride` bytes. Any copy of the needle holds such
/// a word within its first `stride` offsets, and `filter` rules out nearly all other words.
pub struct Needle {
    inverted: Vec<u8>,
    stride: usize,
    filter: [bool; 1 << FILTER_BITS],
}

impl Needle {
    pub fn from_hex(hex: &str) -> Result<Self> {
        let hex = hex.trim();
        let digits =
            hex.strip_prefix("0x").unwrap_or(hex).chars().filter(|digit| !digit.is_whitespace());
        let nibbles: Vec<u32> = digits
            .map(|digit| digit.to_digit(16))
            .collect::<Option<_>>()
            .context("the secret is not in hexadecimal")?;
        let (pairs, odd) = nibbles.as_chunks::<2>();
        ensure!(
            odd.is_empty() && (MIN_LENGTH..=MAX_LENGTH).contains(&pairs.len()),
            "the secret must have {MIN_LENGTH} to {MAX_LENGTH} bytes, of two hexadecimal digits each"
        );
        let inverted: Vec<u8> =
            pairs.iter().map(|[high, low]| !(((high << 4) | low) as u8)).collect();

        let stride = (inverted.len() - WORD + 1) / WORD * WORD;
        let mut filter = [false; 1 << FILTER_BITS];
        for word in inverted.array_windows().take(stride) {
            filter[hash(u64::from_ne_bytes(*word))] = true;
        }
        Ok(Self { inverted, stride, filter })
    }

    /// Counts the copies whose sampled word lies in `part`. It reads from every page of `part`.
    pub fn count(&self, memory: &Mapping, part: Range<usize>) -> usize {
        let mut copies = 0;
        // Much of memory is one word repeated, which must be quick even if it passes the filter.
        let mut ruled_out = None;
        for position in (part.start.next_multiple_of(self.stride)..part.end).step_by(self.stride) {
            let inverted = !memory.read::<u64>(position);
            if !self.filter[hash(inverted)] || ruled_out == Some(inverted) {
                continue;
            }
            ruled_out = Some(inverted);
            for (offset, word) in self.inverted.array_windows().take(self.stride).enumerate() {
                if u64::from_ne_bytes(*word) == inverted {
                    ruled_out = None;
                    let start = position.checked_sub(offset);
                    copies += usize::from(start.is_some_and(|start| self.is_at(memory, start)));
                }
            }
        }
        copies
    }

    fn is_at(&self, memory: &Mapping, start: usize) -> bool {
        start + self.inverted.len() <= memory.len()
            && (start..).zip(&self.inverted).all(|(at, &byte)| !memory.read::<u8>(at) == byte)
    }
}

/// Fibonacci hashing.
fn hash(word: u64) -> usize {
    (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - FILTER_BITS)) as usize
}
