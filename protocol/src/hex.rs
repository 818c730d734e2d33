//! Hex as people type and paste it, read alike on the user's computer and in a guest.
//!
//! Digits may have either case. White space may stand anywhere, and `0x` before any word that
//! starts a byte.

use std::fmt;

/// Why text is not the hex that was wanted. It reads well after a subject, such as "the challenge".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HexError {
    /// This character is no hex digit.
    NotADigit(char),
    /// The digits, this many, do not make whole bytes.
    OddLength(usize),
    /// There are too few digits or too many.
    WrongLength {
        /// How many digits there are.
        digits: usize,
        /// How many bytes were wanted.
        needed: usize,
    },
}

impl fmt::Display for HexError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NotADigit(character) => write!(f, "is not hex: it has {character:?}"),
            Self::OddLength(digits) => write!(f, "has an odd number of hex digits, {digits}"),
            Self::WrongLength { digits, needed } => {
                write!(f, "needs {needed} bytes ({} hex digits), and has ", 2 * needed)?;
                match digits {
                    1 => write!(f, "1 digit"),
                    _ => write!(f, "{digits} digits"),
                }
            }
        }
    }
}

impl std::error::Error for HexError {}

/// Decodes any number of bytes.
pub fn decode(text: &str) -> Result<Vec<u8>, HexError> {
    let digits = digits(text)?;
    if !digits.len().is_multiple_of(2) {
        return Err(HexError::OddLength(digits.len()));
    }
    Ok(pair_up(&digits))
}

/// Decodes exactly `needed` bytes.
pub fn decode_exact(text: &str, needed: usize) -> Result<Vec<u8>, HexError> {
    let digits = digits(text)?;
    if digits.len() != 2 * needed {
        return Err(HexError::WrongLength { digits: digits.len(), needed });
    }
    Ok(pair_up(&digits))
}

/// Decodes exactly `N` bytes.
pub fn decode_array<const N: usize>(text: &str) -> Result<[u8; N], HexError> {
    let mut array = [0; N];
    array.copy_from_slice(&decode_exact(text, N)?);
    Ok(array)
}

fn digits(text: &str) -> Result<Vec<u8>, HexError> {
    const BYTE_ORDER_MARK: char = '\u{feff}';
    let mut digits = Vec::new();
    for word in text.trim_start_matches(BYTE_ORDER_MARK).split_whitespace() {
        // `0x1 0x2` is two bytes to its writer, and must not pass for the one byte 0x12.
        let starts_a_byte = digits.len().is_multiple_of(2);
        let bare = word.strip_prefix("0x").or_else(|| word.strip_prefix("0X"));
        for character in bare.filter(|_| starts_a_byte).unwrap_or(word).chars() {
            digits.push(character.to_digit(16).ok_or(HexError::NotADigit(character))? as u8);
        }
    }
    Ok(digits)
}

fn pair_up(digits: &[u8]) -> Vec<u8> {
    digits.as_chunks().0.iter().map(|[high, low]| high << 4 | low).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn case_prefixes_and_white_space_change_nothing() {
        for text in [
            "0aff",
            "0AFF",
            "0x0aFf",
            "0X0A 0xff",
            " 0a\r\nf\tf\n",
            "0x 0aff",
            "\u{feff}0a\u{a0}ff",
        ] {
            assert_eq!(decode_array(text), Ok([0x0a, 0xff]), "{text:?}");
        }
    }

    #[test]
    fn what_is_not_hex_is_refused() {
        for (text, character) in [("0g", 'g'), ("+1", '+'), ("0x0x11", 'x'), ("0x1 0x2", 'x')] {
            assert_eq!(decode(text), Err(HexError::NotADigit(character)), "{text:?}");
        }
        assert_eq!(decode("abc"), Err(HexError::OddLength(3)));
    }

    #[test]
    fn a_wrong_length_is_refused_with_the_length_needed() {
        for text in ["", "0x", "abc", "abcd", &"0".repeat(129)] {
            let message = decode_array::<64>(text).unwrap_err().to_string();
            assert!(message.starts_with("needs 64 bytes (128 hex digits)"), "{message}");
        }
    }
}
