//! Recognising a kernel file, and taking off its compression.

use std::io::{self, Read};

use flate2::bufread::GzDecoder;
use ruzstd::decoding::StreamingDecoder;

use crate::MIB;
use crate::bytes::{has_at, u16_at, u32_at};
use crate::image::{self, Header, PeHeader};

/// The most bytes that a kernel may have, packed or unpacked.
pub const MAX_KERNEL_SIZE: u64 = 256 * MIB;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const ZBOOT_MAGIC: &[u8] = b"MZ\0\0zimg";

/// Why a file cannot be booted. Each message reads well after the file's name and a colon.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KernelError {
    /// The file has no bytes.
    #[error("the kernel file is empty")]
    Empty,
    /// The file is over [`MAX_KERNEL_SIZE`], or unpacks to more.
    #[error("the kernel is larger than the limit of {} MiB", MAX_KERNEL_SIZE / MIB)]
    TooLarge,
    /// The file refers to bytes beyond its end.
    #[error("the kernel is truncated: it has {size} bytes, and needs at least {needed}")]
    Truncated {
        /// The bytes that are there.
        size: u64,
        /// A lower bound on the size of the whole file.
        needed: u64,
    },
    /// The compressed data stops before its end.
    #[error("the kernel is truncated: its {0} data ends early")]
    TruncatedStream(&'static str),
    /// The file contradicts itself.
    #[error("the kernel is corrupt: {0}")]
    Corrupt(String),
    /// The file is for the named architecture.
    #[error("the kernel is for the wrong architecture: it is {0}, and the guest is arm64")]
    WrongArchitecture(&'static str),
    /// The file is an arm64 ELF file, such as `vmlinux`.
    #[error("this is an ELF file, not a bootable kernel: use arch/arm64/boot/Image")]
    Elf,
    /// The file is packed with the named method.
    #[error("the kernel is compressed with {0}, which is not supported: unpack it first")]
    UnsupportedCompression(String),
    /// Nothing in the file is recognised.
    #[error("this is not a kernel: expected an arm64 Linux Image, plain, gzipped or EFI zboot")]
    NotAKernel,
}

/// An arm64 Linux `Image` that passed every check.
pub struct Kernel {
    image: Vec<u8>,
    pub(crate) header: Header,
}

impl Kernel {
    /// Takes an `Image`, a gzipped `Image`, or an EFI zboot file with a gzip or zstd payload.
    pub fn unpack(mut file: Vec<u8>) -> Result<Self, KernelError> {
        if file.len() as u64 > MAX_KERNEL_SIZE {
            return Err(KernelError::TooLarge);
        }
        // Each wrapping comes off at most once, so a file that unpacks to itself ends here too.
        if file.starts_with(GZIP_MAGIC) {
            file = gunzip(&file)?;
        }
        if file.starts_with(ZBOOT_MAGIC) {
            file = unpack_zboot(&file)?;
        }
        if !image::has_magic(&file) {
            return Err(diagnose(&file));
        }
        let header = Header::parse(&file)?;
        Ok(Self { image: file, header })
    }

    /// The plain `Image`, which [`Kernel::unpack`] takes back unchanged.
    pub fn image(&self) -> &[u8] {
        &self.image
    }
}

/// Fails unless `file` has at least `needed` bytes.
pub(crate) fn require_size(file: &[u8], needed: u64) -> Result<(), KernelError> {
    let size = file.len() as u64;
    if size < needed {
        return Err(KernelError::Truncated { size, needed });
    }
    Ok(())
}

/// Linux's `zboot-header.S` gives the payload's place and the name of its compression.
fn unpack_zboot(file: &[u8]) -> Result<Vec<u8>, KernelError> {
    require_size(file, image::HEADER_SIZE)?;
    if let Some(architecture) = PeHeader::find(file).and_then(|pe| pe.foreign_architecture()) {
        return Err(KernelError::WrongArchitecture(architecture));
    }
    let field = |offset| u64::from(u32_at(file, offset).unwrap_or_default());
    let (start, end) = (field(8), field(8) + field(12));
    require_size(file, end)?;
    // The size leaves out a four-byte trailer, which for gzip is part of the stream. Both
    // decoders find their own end.
    let payload = &file[start as usize..];
    match file[24..56].split(|&byte| byte == 0).next().unwrap_or_default() {
        b"gzip" => gunzip(payload),
        b"zstd" | b"zstd22" => unzstd(payload),
        other => Err(KernelError::UnsupportedCompression(other.escape_ascii().to_string())),
    }
}

fn gunzip(packed: &[u8]) -> Result<Vec<u8>, KernelError> {
    read_bounded(GzDecoder::new(packed), "gzip")
}

fn unzstd(packed: &[u8]) -> Result<Vec<u8>, KernelError> {
    // Linux packs with the highest level, whose window is larger than the decoder's default limit.
    let mut decoder = StreamingDecoder::new_with_max_window_size(packed, MAX_KERNEL_SIZE)
        .map_err(|error| KernelError::Corrupt(format!("bad zstd data: {error}")))?;
    let image = read_bounded(&mut decoder, "zstd")?;
    let frame = decoder.into_frame_decoder();
    match frame.get_checksum_from_data() {
        Some(sum) if Some(sum) != frame.get_calculated_checksum() => {
            Err(KernelError::Corrupt("bad zstd data: wrong checksum".into()))
        }
        _ => Ok(image),
    }
}

fn read_bounded(decoder: impl Read, method: &'static str) -> Result<Vec<u8>, KernelError> {
    let mut image = Vec::new();
    match decoder.take(MAX_KERNEL_SIZE + 1).read_to_end(&mut image) {
        Ok(size) if size as u64 > MAX_KERNEL_SIZE => Err(KernelError::TooLarge),
        Ok(_) => Ok(image),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Err(KernelError::TruncatedStream(method))
        }
        Err(error) => Err(KernelError::Corrupt(format!("bad {method} data: {error}"))),
    }
}

/// Says what a file that is no arm64 `Image` is instead.
fn diagnose(file: &[u8]) -> KernelError {
    const FOREIGN_KERNELS: [(usize, &[u8], &str); 3] = [
        (0x202, b"HdrS", "an x86 bzImage"),
        (0x24, b"\x18\x28\x6f\x01", "a 32-bit Arm zImage"),
        (0x38, b"RSC\x05", "a RISC-V Image"),
    ];
    const COMPRESSIONS: [(&[u8], &str); 5] = [
        (GZIP_MAGIC, "gzip more than once"),
        (b"\xfd7zXZ\0", "xz"),
        (b"\x28\xb5\x2f\xfd", "zstd"),
        (b"\x02\x21\x4c\x18", "lz4"),
        (b"BZh", "bzip2"),
    ];

    if file.is_empty() {
        return KernelError::Empty;
    }
    if let Some((.., kind)) = FOREIGN_KERNELS.iter().find(|(at, magic, _)| has_at(file, *at, magic))
    {
        return KernelError::WrongArchitecture(kind);
    }
    if let Some((_, method)) = COMPRESSIONS.iter().find(|(magic, _)| file.starts_with(magic)) {
        return KernelError::UnsupportedCompression((*method).into());
    }
    if file.starts_with(b"\x7fELF") {
        return match u16_at(file, 18) {
            Some(183) | None => KernelError::Elf,
            Some(3 | 62) => KernelError::WrongArchitecture("an x86 ELF file"),
            Some(_) => KernelError::WrongArchitecture("an ELF file for another processor"),
        };
    }
    if let Some(architecture) = PeHeader::find(file).and_then(|pe| pe.foreign_architecture()) {
        return KernelError::WrongArchitecture(architecture);
    }
    match require_size(file, image::HEADER_SIZE) {
        Err(truncated) if image::starts_like_one(file) => truncated,
        _ => KernelError::NotAKernel,
    }
}
