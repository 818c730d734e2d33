//! dm-verity's hash tree: format 1, SHA-256, no salt and no superblock.

use std::iter;

use sha2::{Digest, Sha256};

use crate::BLOCK_SIZE;

const HASHES_PER_BLOCK: u64 = BLOCK_SIZE as u64 / 32;

/// The hashes of the blocks so far.
#[derive(Default)]
pub struct Tree {
    leaves: Vec<u8>,
}

impl Tree {
    pub fn add(&mut self, blocks: &[u8]) {
        self.leaves.extend(hash_each(blocks));
    }

    /// The tree as it lies on the disk, with its top first, and the root hash.
    pub fn finish(self) -> (Vec<u8>, [u8; 32]) {
        let (mut level, mut tree) = (self.leaves, Vec::new());
        loop {
            level.resize(level.len().next_multiple_of(BLOCK_SIZE), 0);
            tree = [&level[..], &tree].concat();
            if level.len() == BLOCK_SIZE {
                return (tree, Sha256::digest(&level).into());
            }
            level = hash_each(&level).collect();
        }
    }
}

/// The size of the tree of `blocks` blocks.
pub fn tree_blocks(blocks: u64) -> u64 {
    let above = |&level: &u64| (level > 1).then(|| level.div_ceil(HASHES_PER_BLOCK));
    iter::successors(above(&blocks), above).sum()
}

fn hash_each(blocks: &[u8]) -> impl Iterator<Item = u8> {
    blocks.chunks(BLOCK_SIZE).flat_map(Sha256::digest)
}
