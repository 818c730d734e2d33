//! The fuzzer's bytes, as values. Past their end come zeros, so that every input means something.

use zerocopy::{FromBytes, IntoBytes};

pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn bytes(&mut self, most: usize) -> &'a [u8] {
        self.0.split_off(..most.min(self.0.len())).unwrap_or_default()
    }

    pub fn take<T: FromBytes + IntoBytes>(&mut self) -> T {
        padded(self.bytes(size_of::<T>()))
    }

    pub fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.take::<u8>()) % choices.len()]
    }

    /// What [`sized`] has made.
    pub fn sized(&mut self) -> &'a [u8] {
        let size = self.take::<u16>();
        self.bytes(size.into())
    }
}

/// `bytes` after their size.
pub fn sized(bytes: &[u8]) -> Vec<u8> {
    [u16::try_from(bytes.len()).unwrap().as_bytes(), bytes].concat()
}

/// A value that starts with as many of `bytes` as fit, and ends with zeros.
pub fn padded<T: FromBytes + IntoBytes>(bytes: &[u8]) -> T {
    let (mut value, size) = (T::new_zeroed(), bytes.len().min(size_of::<T>()));
    value.as_mut_bytes()[..size].copy_from_slice(&bytes[..size]);
    value
}

/// Without the zeros at its end, which [`padded`] puts back.
pub fn trimmed(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}
