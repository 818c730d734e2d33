//! The first sector of a disk that the monitor encrypts. Disks depend on every constant here.

use anyhow::{Context, Result, ensure};
use redoubt_abi::movable::disk::{SECTOR_SIZE, WrappedKey};
use sha2::{Digest, Sha256};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, LE, U32};

const MAGIC: [u8; 8] = *b"RDBTDISK";
const VERSION: u32 = 1;
const MAX_KEYS: usize = 31;

/// Aligned for direct I/O.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, align(4096))]
pub struct Header {
    magic: [u8; 8],
    version: U32<LE>,
    reserved: [u8; 116],
    /// The disk's one key, as each of its machines has stored it. Free places are zeros.
    keys: [WrappedKey; MAX_KEYS],
}

const _: () = assert!(size_of::<Header>() == SECTOR_SIZE);

/// What the monitor is given for the user's label.
pub fn monitor_label(label: &[u8]) -> [u8; 32] {
    Sha256::new_with_prefix(b"redoubt-guest disk\0").chain_update(label).finalize().into()
}

impl Header {
    /// Turns a sector of zeros into a header. Any other may be the start of someone's data.
    pub fn format(&mut self) -> Result<()> {
        ensure!(
            self.as_bytes().iter().all(|&byte| byte == 0),
            "it is not blank: to give up all that it holds, write zeros over its first \
            {SECTOR_SIZE} bytes"
        );
        (self.magic, self.version) = (MAGIC, VERSION.into());
        Ok(())
    }

    pub fn stored_keys(&self) -> Result<impl Iterator<Item = WrappedKey>> {
        ensure!(self.magic == MAGIC, "it has not been formatted");
        ensure!(
            self.version == VERSION,
            "it is in format {}, and this program reads format {VERSION}",
            self.version
        );
        Ok(self.keys.into_iter().filter(|key| !is_free(key)))
    }

    pub fn add(&mut self, stored: WrappedKey) -> Result<()> {
        let place = self.keys.iter_mut().find(|key| is_free(key));
        *place.with_context(|| format!("it has {MAX_KEYS} stored keys, which is the limit"))? =
            stored;
        Ok(())
    }
}

fn is_free(key: &WrappedKey) -> bool {
    *key == WrappedKey::new_zeroed()
}

#[cfg(test)]
mod tests {
    use redoubt_protocol::hex;
    use zerocopy::transmute;

    use super::*;

    fn key(byte: u8) -> WrappedKey {
        transmute!([byte; 128])
    }

    #[test]
    fn format_1_never_changes() {
        let mut header = Header::new_zeroed();
        header.format().unwrap();
        header.add(key(7)).unwrap();
        let expected = [&b"RDBTDISK\x01"[..], &[0; 119], &[7; 128], &[0; 3840]].concat();
        assert_eq!(header.as_bytes(), expected);
        let label = "8c05469b9ffa12e4cbc64c30d4024fbdc81427f6159dff2fa2e08254bd0691bf";
        assert_eq!(Ok(monitor_label(b"data")), hex::decode_array(label));
    }

    #[test]
    fn used_foreign_later_and_full_headers_are_refused() {
        let mut header = Header::new_zeroed();
        let refusal = |header: &Header| header.stored_keys().err().unwrap().to_string();
        assert!(refusal(&header).contains("not been formatted"));
        header.format().unwrap();
        assert!(header.format().unwrap_err().to_string().contains("not blank"));
        (1..=31).for_each(|byte| header.add(key(byte)).unwrap());
        assert!(header.add(key(32)).unwrap_err().to_string().contains("the limit"));
        assert!(header.stored_keys().unwrap().eq((1..=31).map(key)));
        header.version = 2.into();
        assert!(refusal(&header).contains("format 2"));
    }
}
