//! The stack with which Linux starts a program: its arguments, environment and auxiliary vector.

use std::{ffi::OsString, os::unix::ffi::OsStrExt};

use anyhow::{Result, ensure};
use redoubt_identity::random_secret;
use redoubt_program::{
    PAGE,
    cargo::{Region, STACK, protection},
};
use zerocopy::IntoBytes;

use super::executable::Executable;

/// For all the words and their pointers.
const MOST_BYTES: usize = 1 << 20;

/// FP, SIMD, AES, PMULL, SHA-1, SHA-2, CRC-32 and atomics, which every Redoubt machine has.
const CAPABILITIES: u64 = 0b1_1111_1011;

const AT_NULL: u64 = 0;
const AT_PHDR: u64 = 3;
const AT_PHENT: u64 = 4;
const AT_PHNUM: u64 = 5;
const AT_PAGESZ: u64 = 6;
const AT_ENTRY: u64 = 9;
const AT_HWCAP: u64 = 16;
const AT_SECURE: u64 = 23;
const AT_RANDOM: u64 = 25;

/// Gives `program` its stack, and returns the stack pointer.
pub fn add(
    program: &mut Executable,
    arguments: &[OsString],
    environment: &[OsString],
) -> Result<u64> {
    let words = || arguments.iter().chain(environment).map(|word| word.as_bytes());
    let size: usize = words().map(|word| word.len() + 9).sum();
    ensure!(size <= MOST_BYTES, "the arguments and the environment may have 1 MiB at most");
    ensure!(!words().any(|word| word.contains(&0)), "an argument holds a NUL character");

    let random = STACK.end - 32;
    program.pages.write(random, &*random_secret()?);
    let mut text = random - words().map(|word| word.len() as u64 + 1).sum::<u64>();
    let (text_start, mut table) = (text, vec![arguments.len() as u64]);
    for list in [arguments, environment] {
        for word in list {
            program.pages.write(text, word.as_bytes());
            table.push(text);
            text += word.len() as u64 + 1;
        }
        table.push(0);
    }
    let vector = [
        [AT_PHDR, program.headers.0],
        [AT_PHENT, 56],
        [AT_PHNUM, program.headers.1],
        [AT_PAGESZ, PAGE],
        [AT_ENTRY, program.entry],
        [AT_HWCAP, CAPABILITIES],
        [AT_SECURE, 0],
        [AT_RANDOM, random],
        [AT_NULL, 0],
    ];
    table.extend(vector.as_flattened());

    let pointer = (text_start - table.as_bytes().len() as u64) / 16 * 16;
    program.pages.write(pointer, table.as_bytes());
    let protection = protection::READ | protection::WRITE;
    program.regions.push(Region { start: STACK.start, end: STACK.end, protection });
    Ok(pointer)
}
