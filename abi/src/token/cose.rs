//! Writes `COSE_Sign1` messages (RFC 9052) with ES384, for EL3 and the RMM alike.

use minicbor::Encoder;
pub use minicbor::data::Tag;
use minicbor::encode::write::{Cursor, EndOfSlice};
use sha2::{Digest, Sha384};

/// The size of an ES384 signature: r, then s.
pub const SIGNATURE_SIZE: usize = 96;

const SIGN1_TAG: u64 = 18;
/// The protected header: the algorithm (1) is ES384 (-35).
const PROTECTED: &[u8] = &[0xa1, 0x01, 0x38, 0x22];

/// Writes CBOR into a buffer.
pub type Writer<'a> = Encoder<Cursor<&'a mut [u8]>>;
/// What writing returns.
pub type Written = Result<(), minicbor::encode::Error<EndOfSlice>>;

/// The part of `buffer` that `write` has filled.
///
/// # Panics
///
/// If that does not fit. No caller's input changes the size of a token's claims.
pub fn encode(buffer: &mut [u8], write: impl FnOnce(&mut Writer) -> Written) -> &[u8] {
    let mut writer = Encoder::new(Cursor::new(&mut *buffer));
    assert!(write(&mut writer).is_ok(), "a token outgrew its buffer");
    let size = writer.writer().position();
    &buffer[..size]
}

/// The digest that the signature of a message with this `payload` is made over.
pub fn digest(payload: &[u8]) -> [u8; 48] {
    let mut buffer = [0; 32];
    let prefix = encode(&mut buffer, |writer| {
        writer.array(4)?.str("Signature1")?.bytes(PROTECTED)?.bytes(&[])?;
        writer.bytes_len(payload.len() as u64).map(drop)
    });
    Sha384::new().chain_update(prefix).chain_update(payload).finalize().into()
}

/// Writes a message. The signature is its last bytes.
pub fn sign1(writer: &mut Writer, payload: &[u8], signature: &[u8; SIGNATURE_SIZE]) -> Written {
    writer.tag(Tag::new(SIGN1_TAG))?.array(4)?.bytes(PROTECTED)?.map(0)?;
    writer.bytes(payload)?.bytes(signature).map(drop)
}
