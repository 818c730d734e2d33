//! `redoubt-guest call`: makes any of a realm's ultracalls, as its declaration describes it.

use anyhow::{Context, Result, bail, ensure};
use redoubt_abi::call::{Registers, Status};
use redoubt_abi::catalog::{self, Call, Field, REALM_ULTRACALLS};

use crate::driver::Driver;

/// A call, and the registers that make it.
#[derive(Debug, PartialEq, Eq)]
pub struct Request(&'static Call, Registers);

impl Request {
    /// Reads a call's name, and a number for each register of its arguments.
    pub fn parse(words: &[String]) -> Result<Self> {
        let calls = REALM_ULTRACALLS.calls;
        let name = words.first().map_or("", String::as_str).replace('-', "_");
        let Some(call) = calls.iter().find(|call| call.name.eq_ignore_ascii_case(&name)) else {
            let forms: Vec<_> = calls.iter().map(form).collect();
            bail!("name one of a realm's ultracalls:\n  {}", forms.join("\n  "));
        };
        ensure!(words.len() == 1 + catalog::words(call.arguments), "say `call {}`", form(call));
        let mut registers = Registers::default();
        registers[0] = call.number.into();
        for (register, text) in registers.iter_mut().zip(words).skip(1) {
            let (digits, radix) = text.strip_prefix("0x").map_or((&text[..], 10), |hex| (hex, 16));
            *register = u64::from_str_radix(digits, radix)
                .with_context(|| format!("{text:?} is not a number of 64 bits"))?;
        }
        Ok(Self(call, registers))
    }

    /// Makes the call. Returns a line for each result.
    pub fn make(self) -> Result<String> {
        let Self(call, mut registers) = self;
        Driver::open()?.ultracall(&mut registers)?;
        let status = Status(registers[0]);
        if status != Status::SUCCESS {
            let known = REALM_ULTRACALLS.statuses.iter().find(|known| known.1 == status);
            let name = known.map_or(format!("{:#x}", status.0), |known| known.0.to_owned());
            bail!("{} returned {name}", call.name);
        }
        let mut words = registers[1..].iter().map(|word| format!("{word:#x}"));
        let line = |field: &Field| {
            let value: Vec<_> = words.by_ref().take(field.words).collect();
            format!("{}={}\n", field.name, value.join(","))
        };
        Ok(call.results.iter().map(line).collect())
    }
}

/// Such as `discover FUNCTION`.
fn form(call: &Call) -> String {
    let word = |field: &Field| format!(" {}", field.name.to_uppercase()).repeat(field.words);
    call.name.to_lowercase() + &call.arguments.iter().map(word).collect::<String>()
}
