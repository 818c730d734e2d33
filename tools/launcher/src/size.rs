//! Amounts of memory, as people type and read them.

use std::{fmt, str::FromStr};

use anyhow::{Context, Error, Result};

/// Each unit's letter and its power of two, largest first.
const UNITS: [(char, u32); 4] = [('T', 40), ('G', 30), ('M', 20), ('K', 10)];

/// An amount of memory.
///
/// It parses from a decimal number and a unit: `512M`, `512m`, `512MB`, `512MiB` or `1.5G`. Units
/// are powers of 1024, and a number without one counts bytes.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct Size(u64);

impl Size {
    /// That many bytes.
    pub const fn from_bytes(bytes: u64) -> Self {
        Self(bytes)
    }

    /// That many mebibytes.
    pub const fn from_mib(mib: u32) -> Self {
        Self((mib as u64) << 20)
    }

    /// The size in bytes.
    pub const fn bytes(self) -> u64 {
        self.0
    }
}

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let number = &text[..text.len() - unit.len()];
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits = format!("{whole}{fraction}");
        let shift = unit_shift(unit.trim_start())
            .filter(|_| !digits.is_empty() && !fraction.contains('.'))
            .context("a size is a number and a unit, such as 512M or 1.5G")?;
        let bytes = || {
            let scaled = digits.parse::<u128>().ok()?.checked_mul(1 << shift)?;
            let scale = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
            u64::try_from(scaled / scale).ok()
        };
        bytes().map(Self).context("the size is too large")
    }
}

fn unit_shift(unit: &str) -> Option<u32> {
    let unit = unit.to_ascii_uppercase();
    if matches!(unit.as_str(), "" | "B") {
        return Some(0);
    }
    UNITS.into_iter().find_map(|(letter, shift)| {
        matches!(unit.strip_prefix(letter)?, "" | "B" | "IB").then_some(shift)
    })
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match UNITS.into_iter().find(|&(_, shift)| self.0 >> shift > 0) {
            Some((letter, shift)) => {
                let number = format!("{:.2}", self.0 as f64 / (1u64 << shift) as f64);
                let number = number.trim_end_matches('0').trim_end_matches('.');
                write!(f, "{number} {letter}iB")
            }
            None => write!(f, "{} bytes", self.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_spelling_gives_the_same_size() {
        for text in ["512M", "512m", "512MiB", "512mb", "512 MiB", "0.5G", ".5g", "536870912"] {
            assert_eq!(text.parse::<Size>().unwrap(), Size::from_mib(512), "{text}");
        }
    }

    #[test]
    fn what_is_no_size_is_refused() {
        for text in ["", "M", ".", "-1G", "+1G", "1.2.3G", "1e3M", "12X", "1Gi", "1GG", "１G"] {
            let error = text.parse::<Size>().unwrap_err().to_string();
            assert!(error.contains("such as 512M"), "{text}: {error}");
        }
    }

    #[test]
    fn a_size_beyond_64_bits_does_not_wrap() {
        for text in ["16777216T", "18446744073709551616", &"9".repeat(60)] {
            let error = text.parse::<Size>().unwrap_err().to_string();
            assert!(error.contains("too large"), "{text}: {error}");
        }
    }

    #[test]
    fn a_size_is_shown_in_its_largest_unit() {
        assert_eq!(Size::from_mib(1536).to_string(), "1.5 GiB");
        assert_eq!(Size::from_mib(100).to_string(), "100 MiB");
        assert_eq!(Size::from_bytes(512).to_string(), "512 bytes");
    }
}
