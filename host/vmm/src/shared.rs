//! Copying the memory that a realm shares with its host.
//!
//! KVM keeps no dirty log of it, and the devices write to it too. But there is little of it, so a
//! pass compares each page that has ever been touched with what was last sent.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use vm_memory::{Bytes, GuestAddress, GuestMemoryBackend};
use zerocopy::IntoBytes;

use crate::memory::Memory;

const PAGE_SIZE: usize = redoubt_abi::GRANULE_SIZE;
const PAGES_IN_A_PART: usize = 64;

/// Twice the largest bounce pool. What a realm shares beyond this waits for the last pass.
const MAX_REMEMBERED: usize = (32 << 20) / PAGE_SIZE;

/// In `/proc/self/pagemap`: the page is in memory, or in swap.
const IS_TOUCHED: u64 = 0b11 << 62;
const ENTRIES_IN_A_READ: usize = 8192;

type Page = [u8; PAGE_SIZE];

/// Some shared pages. Those that a stream never names hold zeros.
#[derive(Default, Serialize, Deserialize)]
pub struct Pages {
    /// Where each is.
    pub addresses: Vec<u64>,
    /// What they hold.
    #[serde(with = "serde_bytes")]
    pub content: Vec<u8>,
}

impl Pages {
    /// Writes them to the destination's `memory`.
    pub fn restore(&self, memory: Memory) -> Result<()> {
        let is_whole = self.content.len() == self.addresses.len() * PAGE_SIZE;
        ensure!(is_whole, "the stream's shared pages have the wrong size");
        for (&address, page) in self.addresses.iter().zip(self.content.chunks(PAGE_SIZE)) {
            let written = memory.write_slice(page, GuestAddress(address));
            written.ok().context("the stream has a shared page outside the guest's memory")?;
        }
        Ok(())
    }
}

/// What one stream has of the shared memory.
pub struct Copier {
    memory: Memory,
    ram: Range<u64>,
    sent: BTreeMap<u64, Box<Page>>,
}

impl Copier {
    /// Starts with nothing sent.
    pub fn new(memory: Memory, ram: Range<u64>) -> Self {
        Self { memory, ram, sent: BTreeMap::new() }
    }

    /// Sends the pages that differ from the destination's, and counts them. Nothing may write to
    /// the memory during the pass that `is_last`.
    pub fn pass(
        &mut self,
        is_last: bool,
        mut send: impl FnMut(Pages) -> Result<()>,
    ) -> Result<u64> {
        let (mut pages, mut count) = (Pages::default(), 0);
        let mut page: Page = [0; _];
        for address in self.candidates().context("cannot find the guest's shared pages")? {
            self.memory.read_slice(&mut page, GuestAddress(address))?;
            let sent = self.sent.get(&address);
            if page == *sent.map_or(&[0; PAGE_SIZE], |sent| &**sent) {
                continue;
            }
            if !is_last {
                if sent.is_none() && self.sent.len() == MAX_REMEMBERED {
                    continue;
                }
                self.sent.insert(address, Box::new(page));
            }
            pages.addresses.push(address);
            pages.content.extend_from_slice(&page);
            count += 1;
            if pages.addresses.len() == PAGES_IN_A_PART {
                send(std::mem::take(&mut pages))?;
            }
        }
        if !pages.addresses.is_empty() {
            send(pages)?;
        }
        Ok(count)
    }

    /// The pages that may hold something but zeros, here or at the destination.
    fn candidates(&self) -> Result<Vec<u64>> {
        let map = File::open("/proc/self/pagemap")?;
        let mapping = self.memory.get_host_address(GuestAddress(self.ram.start))? as u64;
        let mut found: Vec<u64> = self.sent.keys().copied().collect();
        let mut buffer = vec![0_u64; ENTRIES_IN_A_READ];
        for start in self.ram.clone().step_by(ENTRIES_IN_A_READ * PAGE_SIZE) {
            let left = (self.ram.end - start) as usize / PAGE_SIZE;
            let entries = &mut buffer[..left.min(ENTRIES_IN_A_READ)];
            let first = (mapping + (start - self.ram.start)) / PAGE_SIZE as u64;
            map.read_exact_at(entries.as_mut_bytes(), first * size_of::<u64>() as u64)?;
            let touched = entries.iter().enumerate().filter(|(_, entry)| **entry & IS_TOUCHED != 0);
            found.extend(touched.map(|(index, _)| start + (index * PAGE_SIZE) as u64));
        }
        found.sort();
        found.dedup();
        Ok(found)
    }
}
