//! Factors a number by trial division, a slice in each launch. The progress between two is sealed,
//! so the host can make it repeat work, but not skip any.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::string::{String, ToString};
use alloc::vec::Vec;

use redoubt_pal::{Context, Freshness, Pal, Result, Status, bail};

redoubt_pal::pal!(main, stack = 24 << 10, heap = 8 << 10);

/// How many divisors one launch tries.
const SLICE: usize = 1 << 23;

struct Progress {
    number: u64,
    /// The next one to try. No smaller one divides `rest`.
    divisor: u64,
    /// The number, divided by the factors.
    rest: u64,
    factors: Vec<u64>,
}

fn main(pal: &mut Pal) -> Result<Status> {
    let [number] = pal.arguments() else { bail!("usage: factor -- NUMBER") };
    let number = number.parse().ok().filter(|&number: &u64| number >= 2);
    let number = number.context("it takes a whole number from 2 to 18446744073709551615")?;

    let earlier = pal.unseal(Freshness::Any)?.and_then(|state| Progress::decode(&state));
    let start = Progress { number, divisor: 2, rest: number, factors: Vec::new() };
    let mut progress = earlier.filter(|earlier| earlier.number == number).unwrap_or(start);

    if !(0..SLICE).any(|_| progress.step()) {
        pal.seal(&progress.encode(), Freshness::Any)?;
        return Ok(Status::Unfinished);
    }
    let factors = progress.factors.iter().chain([&progress.rest]);
    writeln!(pal, "{}", factors.map(u64::to_string).collect::<Vec<String>>().join(" "))?;
    Ok(Status::Success)
}

impl Progress {
    /// Tries one divisor, and tells whether the rest is known to be prime.
    fn step(&mut self) -> bool {
        let quotient = self.rest / self.divisor;
        if quotient < self.divisor {
            return true;
        }
        if quotient * self.divisor == self.rest {
            self.factors.push(self.divisor);
            self.rest = quotient;
        } else {
            // After 2 and 3, a prime is next to a multiple of 6.
            self.divisor += match self.divisor {
                2 => 1,
                divisor if divisor % 6 == 1 => 4,
                _ => 2,
            };
        }
        false
    }

    fn encode(&self) -> Vec<u8> {
        let words = [self.number, self.divisor, self.rest].into_iter();
        words.chain(self.factors.iter().copied()).flat_map(u64::to_le_bytes).collect()
    }

    fn decode(state: &[u8]) -> Option<Self> {
        let mut words = state.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        let (number, divisor, rest) = (words.next()?, words.next()?, words.next()?);
        Some(Self { number, divisor, rest, factors: words.collect() })
    }
}
