//! A sealed image's root disk, which `redoubt seal` [writes](write()) and the guest's agent opens.
//!
//! ```text
//! | LUKS2 header | file system, in AES-XTS | dm-verity's hash tree of all that precedes it |
//! ```
//!
//! The host holds the disk, so nothing on it is trusted. The [`RootKey`], which travels in the
//! image's operand, both opens it and says what it must hold.

mod cipher;
mod keyslot;
mod luks;
mod verity;

use std::io::{Read, Write};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use zerocopy::{FromBytes, Immutable, IntoBytes, little_endian::U64};
use zeroize::{Zeroize, Zeroizing};

use crate::cipher::{Cipher, Key};

/// The unit of encryption, of hashing and of the file system.
pub const BLOCK_SIZE: usize = 4096;
/// The unit in which device-mapper counts.
const SECTOR_SIZE: usize = 512;
const SECTORS_PER_BLOCK: u64 = (BLOCK_SIZE / SECTOR_SIZE) as u64;
/// The size of the LUKS2 header, with its second copy and its key slot.
pub const HEADER_SIZE: usize = luks::SIZE;
const HEADER_BLOCKS: u64 = (HEADER_SIZE / BLOCK_SIZE) as u64;

const VERSION: u64 = 1;

/// All that a guest knows about its root disk. It is a secret.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct RootKey {
    version: U64,
    /// How many blocks precede the hash tree.
    blocks: U64,
    header_digest: [u8; 32],
    root_hash: [u8; 32],
    /// 256 random bits, in hex so that a person can type them.
    passphrase: [u8; 64],
}

/// A device-mapper table of one line.
pub struct Table {
    /// The driver.
    pub target: &'static str,
    /// The size of the new device.
    pub sectors: u64,
    /// The driver's arguments, which may hold a key.
    pub arguments: Zeroizing<String>,
}

/// Writes a disk that holds the first `blocks` of `file_system`, under new keys.
pub fn write(mut file_system: impl Read, blocks: u64, mut disk: impl Write) -> Result<RootKey> {
    let mut passphrase = Zeroizing::new([0; 64]);
    hex::encode_to_slice(&random::<32>()?[..], &mut passphrase[..])?;
    let volume_key: Key = random()?;

    let header = luks::format(&volume_key, &passphrase[..], blocks * BLOCK_SIZE as u64)?;
    disk.write_all(&header)?;
    let mut tree = verity::Tree::default();
    tree.add(&header);

    let cipher = Cipher::new(&volume_key);
    let mut block = Zeroizing::new([0; BLOCK_SIZE]);
    for index in 0..blocks {
        file_system.read_exact(&mut block[..])?;
        cipher.encrypt(index * SECTORS_PER_BLOCK, &mut block[..]);
        disk.write_all(&block[..])?;
        tree.add(&block[..]);
    }
    let (hashes, root_hash) = tree.finish();
    disk.write_all(&hashes)?;
    disk.flush()?;
    Ok(RootKey {
        version: VERSION.into(),
        blocks: (HEADER_BLOCKS + blocks).into(),
        header_digest: Sha256::digest(&header).into(),
        root_hash,
        passphrase: *passphrase,
    })
}

impl RootKey {
    /// Its file among those that a sealed image gives its guest.
    pub const NAME: &str = "root-disk";

    /// The content of that file.
    pub fn encode(&self) -> Zeroizing<Vec<u8>> {
        Zeroizing::new(self.as_bytes().to_vec())
    }

    /// Undoes [`Self::encode`].
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let key = Self::read_from_bytes(bytes).ok().filter(|key| key.version == VERSION);
        let key = key.with_context(|| format!("its key is not of version {VERSION}"))?;
        let sizes = HEADER_BLOCKS + 1..u32::MAX.into();
        ensure!(sizes.contains(&key.blocks.get()), "its key gives an impossible size");
        Ok(key)
    }

    /// What opens the disk's key slot, here or in `cryptsetup`.
    pub fn passphrase(&self) -> &[u8] {
        &self.passphrase
    }

    /// The size of the whole disk, in bytes.
    pub fn disk_size(&self) -> u64 {
        (self.blocks.get() + verity::tree_blocks(self.blocks.get())) * BLOCK_SIZE as u64
    }

    /// The table of a device that has the blocks of `disk`, each checked whenever it is read.
    ///
    /// A bad or missing block ends the guest. A mere error would let the host choose which files
    /// a program does without.
    pub fn verity_table(&self, disk: &str) -> Table {
        let (blocks, root_hash) = (self.blocks.get(), hex::encode(self.root_hash));
        let arguments = format!(
            "1 {disk} {disk} {BLOCK_SIZE} {BLOCK_SIZE} {blocks} {blocks} sha256 {root_hash} - \
            2 panic_on_corruption panic_on_error"
        );
        Table { target: "verity", sectors: blocks * SECTORS_PER_BLOCK, arguments: arguments.into() }
    }

    /// The table of a device that has the file system, decrypted from the device `verified`.
    ///
    /// `header` is the caller's own copy. Nothing in it is parsed unless it is the pinned one.
    pub fn crypt_table(&self, header: &[u8], verified: &str) -> Result<Table> {
        ensure!(
            Sha256::digest(header)[..] == self.header_digest,
            "its LUKS2 header is not the one that the image pins: \
            it was changed, or this is another or an older disk"
        );
        let volume_key = luks::open(header, &self.passphrase)?;
        let digits = Zeroizing::new(hex::encode(&volume_key[..]));
        let start = HEADER_BLOCKS * SECTORS_PER_BLOCK;
        let rest = format!("0 {verified} {start} 1 sector_size:{BLOCK_SIZE}");
        Ok(Table {
            target: "crypt",
            sectors: (self.blocks.get() - HEADER_BLOCKS) * SECTORS_PER_BLOCK,
            arguments: [cipher::NAME, &digits, &rest].join(" ").into(),
        })
    }
}

impl Drop for RootKey {
    fn drop(&mut self) {
        self.passphrase.zeroize();
    }
}

fn random<const N: usize>() -> Result<Zeroizing<[u8; N]>> {
    let mut bytes = Zeroizing::new([0; N]);
    getrandom::fill(&mut bytes[..]).ok().context("this computer gives no random numbers")?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: [u8; 2 * BLOCK_SIZE] = [7; 2 * BLOCK_SIZE];

    fn disk() -> (Vec<u8>, RootKey) {
        let mut disk = Vec::new();
        let key = write(&PLAIN[..], 2, &mut disk).unwrap();
        (disk, RootKey::decode(&key.encode()).unwrap())
    }

    fn refusal(key: &RootKey, header: &[u8]) -> String {
        key.crypt_table(header, "device").err().unwrap().to_string()
    }

    #[test]
    fn only_the_pinned_header_gives_the_volume_key() {
        let (mut disk, key) = disk();
        assert_eq!(disk.len() as u64, key.disk_size());
        let (header, data) = disk.split_at_mut(HEADER_SIZE);
        let table = key.crypt_table(header, "device").unwrap();
        let volume_key = hex::decode(table.arguments.split(' ').nth(1).unwrap()).unwrap();
        let second = &mut data[BLOCK_SIZE..][..BLOCK_SIZE];
        Cipher::new(&volume_key.try_into().unwrap()).decrypt(SECTORS_PER_BLOCK, second);
        assert_eq!(second, &PLAIN[BLOCK_SIZE..]);

        for at in [0, 5000, 20_000, 40_000, HEADER_SIZE - 1] {
            header[at] ^= 1;
            assert!(refusal(&key, header).contains("not the one that the image pins"));
            header[at] ^= 1;
        }
    }

    #[test]
    fn even_a_pinned_header_must_name_our_cipher() {
        let (mut disk, mut key) = disk();
        let (header, name) = (&mut disk[..HEADER_SIZE], cipher::NAME.as_bytes());
        let in_segment = header[..16384].windows(name.len()).rposition(|text| text == name);
        header[in_segment.unwrap()..][..name.len()].copy_from_slice(b"cipher_null-ecb");
        key.header_digest = Sha256::digest(&header).into();
        assert!(refusal(&key, header).contains("cipher_null-ecb"));
    }

    #[test]
    fn a_key_of_another_version_or_size_is_refused() {
        let good = disk().1.encode();
        let changed = |at: usize| [&good[..at], &[0xff], &good[at + 1..]].concat();
        for bad in [changed(0), changed(15), good[1..].to_vec(), Vec::new()] {
            assert!(RootKey::decode(&bad).is_err());
        }
    }
}
