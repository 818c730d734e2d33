//! A PAL's input: arguments, as a command has them, and data.

use alloc::vec::Vec;
use core::fmt;

use crate::window;

/// An input as it is measured: the size of the arguments in 4 bytes, each argument with a zero byte
/// after it, and the data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input(Vec<u8>);

impl Input {
    /// The most bytes that it may have.
    pub const MAX_SIZE: usize = window::INPUT.end - window::INPUT.start;

    /// Encodes an input.
    pub fn new(arguments: &[impl AsRef<str>], data: &[u8]) -> Result<Self, BadInput> {
        let mut words = Vec::new();
        for argument in arguments.iter().map(AsRef::as_ref) {
            if argument.contains('\0') {
                return Err(BadInput::ZeroByte);
            }
            words.extend(argument.bytes().chain([0]));
        }
        if size_of::<u32>() + words.len() + data.len() > Self::MAX_SIZE {
            return Err(BadInput::TooLarge);
        }
        Ok(Self([&(words.len() as u32).to_le_bytes()[..], &words, data].concat()))
    }

    /// Its encoding.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The arguments and the data, if `encoded` is what [`Self::new`] makes of any.
    pub fn decode(encoded: &[u8]) -> Option<(Vec<&str>, &[u8])> {
        let (size, rest) = encoded.split_first_chunk()?;
        let (words, data) = rest.split_at_checked(u32::from_le_bytes(*size) as usize)?;
        let words = str::from_utf8(words).ok()?;
        let is_whole = words.is_empty() || words.ends_with('\0');
        is_whole.then(|| (words.split_terminator('\0').collect(), data))
    }
}

/// Why there can be no such input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadInput {
    /// An argument holds a zero byte.
    ZeroByte,
    /// It does not fit in the window.
    TooLarge,
}

impl fmt::Display for BadInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ZeroByte => write!(f, "a PAL's argument cannot hold a zero byte"),
            Self::TooLarge => {
                write!(f, "a PAL's input is limited to {} KiB", Input::MAX_SIZE >> 10)
            }
        }
    }
}

impl core::error::Error for BadInput {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_inputs_share_an_encoding() {
        let inputs: [(&[&str], &[u8]); 6] = [
            (&[], b""),
            (&[""], b""),
            (&["a", "b"], b""),
            (&["a b"], b""),
            (&["a"], b"b\0"),
            (&["", "é"], b"\0"),
        ];
        for (arguments, data) in inputs {
            let input = Input::new(arguments, data).unwrap();
            assert_eq!(Input::decode(input.as_bytes()), Some((arguments.to_vec(), data)));
        }
        for encoded in [&b""[..], b"\x01\0\0\0", b"\x01\0\0\0a", b"\x02\0\0\0\xff\0"] {
            assert_eq!(Input::decode(encoded), None);
        }
    }

    #[test]
    fn what_cannot_be_encoded_is_refused() {
        let data = [0; Input::MAX_SIZE];
        assert!(Input::new(&["a"], &data[6..]).is_ok());
        assert_eq!(Input::new(&["a"], &data[5..]), Err(BadInput::TooLarge));
        assert_eq!(Input::new(&["a\0b"], b""), Err(BadInput::ZeroByte));
    }
}
