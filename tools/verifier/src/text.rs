//! Files that have been through editors, shells and mail.

use std::borrow::Cow;

use base64ct::{Base64Unpadded, Encoding};
use redoubt_protocol::hex;

/// The most bytes that a token may have as text.
pub const MAX_TEXT_SIZE: usize = 1 << 20;

/// Decodes UTF-8, or the UTF-16 with a byte-order mark that PowerShell writes.
pub fn decode(file: &[u8]) -> Option<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| match bytes.as_chunks() {
        (units, []) => String::from_utf16(&Vec::from_iter(units.iter().copied().map(unit))).ok(),
        _ => None,
    };
    match file {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).ok(),
    }
}

/// Decodes base64 in either alphabet, padded or not, and wrapped or not.
pub fn base64(text: &str) -> Option<Vec<u8>> {
    let unwrapped: String = text.split_whitespace().collect();
    let standard = unwrapped.trim_end_matches('=').replace('-', "+").replace('_', "/");
    Base64Unpadded::decode_vec(&standard).ok()
}

/// Takes any hex or base64 off a token.
///
/// No token is ambiguous. Its first bytes are `d9 01`, which is not text, and which in base64 is
/// `2Q`, which is not hex.
pub fn raw_token(file: &[u8]) -> Result<Cow<'_, [u8]>, String> {
    if file.len() > MAX_TEXT_SIZE {
        return Err(format!("the token is larger than {} MiB", MAX_TEXT_SIZE >> 20));
    }
    let Some(text) = decode(file) else { return Ok(file.into()) };
    let mut start = text.chars().filter(|character| !character.is_whitespace()).take(2);
    let bytes = if start.all(|character| character.is_ascii_hexdigit() || "xX".contains(character))
    {
        hex::decode(&text).map_err(|error| format!("the token {error}"))
    } else {
        base64(&text).ok_or_else(|| "the token is text, but neither hex nor whole base64".into())
    };
    bytes.map(Cow::from)
}
