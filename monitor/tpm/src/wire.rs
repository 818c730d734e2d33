//! The TPM's messages as bytes, which is what a session's HMAC covers. Numbers are big-endian.

use arrayvec::ArrayVec;
use redoubt_abi::esm::MAX_MESSAGE_SIZE;
use tpm2_protocol::data::{TpmCc, TpmSt};

const HEADER_SIZE: usize = 10;

/// A command, or a part of one. None that the firmware makes comes near the limit.
#[derive(Default)]
pub struct Writer(ArrayVec<u8, MAX_MESSAGE_SIZE>);

impl Writer {
    /// A whole command. `sessions` is empty if it has none.
    pub(crate) fn command(
        code: TpmCc,
        handles: &[u32],
        sessions: &[u8],
        parameters: &[u8],
    ) -> Self {
        let mut body = Self::default();
        for &handle in handles {
            body.u32(handle);
        }
        let mut tag = TpmSt::NoSessions;
        if !sessions.is_empty() {
            tag = TpmSt::Sessions;
            body.u32(sessions.len() as u32).put(sessions);
        }
        let body = body.put(parameters).bytes();
        let mut command = Self::default();
        command.u16(tag.value()).u32((HEADER_SIZE + body.len()) as u32).u32(code.value()).put(body);
        command
    }

    /// What has been written.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn put(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.try_extend_from_slice(bytes).expect("every part of a command has a bounded size");
        self
    }

    pub(crate) fn u16(&mut self, value: u16) -> &mut Self {
        self.put(&value.to_be_bytes())
    }

    pub(crate) fn u32(&mut self, value: u32) -> &mut Self {
        self.put(&value.to_be_bytes())
    }

    /// A `TPM2B`.
    pub(crate) fn sized(&mut self, bytes: &[u8]) -> &mut Self {
        self.u16(bytes.len() as u16).put(bytes)
    }
}

/// What is left of a response. Each method gives `None` if that is too little.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// The code of a whole response, and what follows its header. If it tells of success, it must
    /// have sessions just if its command `had_sessions`.
    pub fn response(response: &'a [u8], had_sessions: bool) -> Option<(u32, Self)> {
        let mut reader = Self(response);
        let (tag, size, code) = (u16::from_be_bytes(reader.array()?), reader.u32()?, reader.u32()?);
        let expected = if had_sessions && code == 0 { TpmSt::Sessions } else { TpmSt::NoSessions };
        let is_whole = size as usize == response.len() && (code == 0 || reader.0.is_empty());
        (tag == expected.value() && is_whole).then_some((code, reader))
    }

    pub fn take(&mut self, size: usize) -> Option<&'a [u8]> {
        self.0.split_off(..size)
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    /// The content of a `TPM2B`.
    pub fn sized(&mut self) -> Option<&'a [u8]> {
        let size = u16::from_be_bytes(self.array()?);
        self.take(size.into())
    }

    /// A `TPM2B` of 32 bytes: a digest, a nonce, a coordinate or a seed.
    pub fn sized_32(&mut self) -> Option<[u8; 32]> {
        self.sized()?.try_into().ok()
    }

    /// The parameters of a response that has sessions.
    pub fn parameters(&mut self) -> Option<&'a [u8]> {
        let size = self.u32()?;
        self.take(size as usize)
    }

    /// `None` if anything is left.
    pub fn end(self) -> Option<()> {
        self.0.is_empty().then_some(())
    }
}
