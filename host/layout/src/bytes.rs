//! Little-endian fields of a file that may be cut short anywhere.

fn array_at<const N: usize>(file: &[u8], offset: usize) -> Option<[u8; N]> {
    file.get(offset..)?.first_chunk().copied()
}

pub fn has_at(file: &[u8], offset: usize, magic: &[u8]) -> bool {
    file.get(offset..).is_some_and(|rest| rest.starts_with(magic))
}

pub fn u16_at(file: &[u8], offset: usize) -> Option<u16> {
    array_at(file, offset).map(u16::from_le_bytes)
}

pub fn u32_at(file: &[u8], offset: usize) -> Option<u32> {
    array_at(file, offset).map(u32::from_le_bytes)
}

pub fn u64_at(file: &[u8], offset: usize) -> Option<u64> {
    array_at(file, offset).map(u64::from_le_bytes)
}
