//! Entropy for the normal world.

use redoubt_abi::call::{Registers, Status, answer};
use redoubt_abi::{smccc, trng};
use redoubt_hal::root;

/// Names this source: 6f1c52d4-83b7-4e0a-9d35-c2a7e41b5f68.
const UUID: [u64; 4] = [0xd452_1c6f, 0x0a4e_b783, 0xa7c2_359d, 0x685f_1be4];

/// Answers a TRNG call, and any other call with `NOT_SUPPORTED`.
pub fn serve(registers: &mut Registers) {
    let argument = smccc::argument(registers, 1);
    let (status, results) = match smccc::function(registers) {
        trng::VERSION => (Status(trng::REVISION), [0; 3]),
        trng::FEATURES if matches!(argument as u32, trng::VERSION..=trng::RND32 | trng::RND64) => {
            (Status::SUCCESS, [0; 3])
        }
        trng::GET_UUID => (Status(UUID[0]), [UUID[1], UUID[2], UUID[3]]),
        trng::RND32 => entropy(argument, 32),
        trng::RND64 => entropy(argument, 64),
        _ => (Status::NOT_SUPPORTED, [0; 3]),
    };
    answer(registers, status, results);
}

/// `bits` random bits in three registers of `width` bits each, from the last one up.
fn entropy(mut bits: u64, width: u64) -> (Status, [u64; 3]) {
    let mut words = [0; 3];
    if !(1..=3 * width).contains(&bits) {
        return (trng::INVALID_PARAMETERS, words);
    }
    for word in words.iter_mut().rev().take(bits.div_ceil(width) as usize) {
        let Some(random) = root::random() else { return (trng::NO_ENTROPY, [0; 3]) };
        let taken = bits.min(width);
        *word = random >> (64 - taken);
        bits -= taken;
    }
    (Status::SUCCESS, words)
}
