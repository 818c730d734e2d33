//! Seeded dice, and the random realms and calls that several tests make with them.

use core::cell::Cell;

use redoubt_abi::call::Registers;
use redoubt_abi::rmi::{RealmFlags, RealmParams};
use redoubt_abi::smccc::{self, SMC64, SVE_HINT};
use redoubt_abi::{psci, rmi, rsi, ultra};
use zerocopy::FromZeros;

use crate::check::{feature, noise};
use crate::memory::PAGE;
use crate::realm::span;
use crate::{platform, puppet};

/// The seed that this test was given. It is printed at once, as the machine may never end.
pub fn seed() -> u64 {
    let (_, seed) = platform::test();
    println!("seed {seed}");
    seed.into()
}

/// A stream of random numbers.
pub struct Dice {
    key: u64,
    throws: Cell<usize>,
}

impl Dice {
    /// One of a seed's independent streams.
    pub fn new(seed: u64, stream: usize) -> Self {
        Self { key: noise(seed, stream), throws: Cell::new(0) }
    }

    pub fn word(&self) -> u64 {
        noise(self.key, self.throws.replace(self.throws.get() + 1))
    }

    pub fn below(&self, bound: u64) -> u64 {
        self.word() % bound
    }

    pub fn one_in(&self, count: u64) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize]
    }

    /// A wrong value for an argument that should be `valid`: a neighbour, an extreme, or anything.
    pub fn spoil(&self, valid: u64) -> u64 {
        match self.below(8) {
            0..=2 => valid ^ 1 << self.below(64),
            3 => valid.wrapping_add(self.pick(&[1, PAGE, u64::MAX, PAGE.wrapping_neg()])),
            4 => self.below(6),
            5 => u64::MAX << self.below(64),
            6 => u64::MAX >> self.below(64),
            _ => self.word(),
        }
    }
}

/// Parameters of any shape and with any features that the monitor offers. They lack only a VMID
/// and the address of the root tables.
pub fn realm_params(dice: &Dice) -> RealmParams {
    let mut params = RealmParams::new_zeroed();
    let up_to = |field: feature::Field| dice.below(field.read() + 1) as u8;
    let wants = |field: feature::Field| dice.one_in(2) && field.read() == 1;
    if wants(feature::SVE_EN) {
        params.flags |= RealmFlags::SVE;
        params.sve_vl = up_to(feature::SVE_VL);
    }
    if wants(feature::PMU_EN) {
        params.flags |= RealmFlags::PMU;
        params.pmu_num_ctrs = up_to(feature::PMU_NUM_CTRS);
    }
    let mut widest = 48;
    if wants(feature::LPA2) {
        params.flags |= RealmFlags::LPA2;
        widest = feature::S2SZ.read();
    }
    params.num_bps = up_to(feature::NUM_BPS).max(1);
    params.num_wps = up_to(feature::NUM_WPS).max(1);
    params.hash_algo = dice.below(2) as u8;
    params.s2sz = (32 + dice.below(widest - 31)) as u8;
    loop {
        let level = dice.pick(&[-1, 0, 1, 2]);
        let entries = (1 << params.s2sz) / span(level);
        if (2..=16 * 512).contains(&entries) {
            (params.rtt_level_start, params.rtt_num_start) = (level, entries.div_ceil(512) as u32);
            return params;
        }
    }
}

/// An RSI, PSCI or other call of a puppet with four RECs. Half of them are valid, and most others
/// have one wrong argument. A call may write to `page`, or change the RIPAS of `range`.
pub fn realm_call(dice: &Dice, page: u64, range: [u64; 2]) -> Registers {
    let ([base, top], below) = (range, |bound| dice.below(bound));
    let (function, arguments): (u32, &[u64]) = match below(400) {
        0..20 => (rsi::VERSION, &[rsi::REVISION]),
        20..30 => (rsi::FEATURES, &[0]),
        30..50 => (rsi::MEASUREMENT_READ, &[below(5)]),
        50..75 => (rsi::MEASUREMENT_EXTEND, &[1 + below(4), below(65)]),
        75..81 => (rsi::ATTESTATION_TOKEN_INIT, &[]),
        81..95 => (rsi::ATTESTATION_TOKEN_CONTINUE, &[page, below(PAGE / 2), below(PAGE / 2)]),
        95..120 => (rsi::REALM_CONFIG, &[page]),
        120..200 => (rsi::IPA_STATE_SET, &[base, top, below(4).min(1), below(4).min(1)]),
        200..225 => (rsi::IPA_STATE_GET, &[base, top]),
        225..250 => (rsi::HOST_CALL, &[page + 256 * below(16)]),
        250..285 => (psci::CPU_ON, &[1 + below(3), puppet::ENTRY]),
        285..320 => (psci::AFFINITY_INFO, &[below(4), 0]),
        320..330 => (psci::CPU_SUSPEND, &[0, puppet::ENTRY]),
        330..340 => (psci::FEATURES, &[(psci::VERSION + below(16) as u32).into()]),
        340..345 => (dice.pick(&[psci::VERSION, smccc::VERSION]), &[]),
        345..347 => (psci::CPU_OFF, &[]),
        347 => (dice.pick(&[psci::SYSTEM_OFF, psci::SYSTEM_RESET]), &[]),
        348..360 => (ultra::realm::DISCOVER, &[dice.pick(ultra::realm::CALLS).into()]),
        360..375 => (ultra::realm::SEALING_KEY, &[below(2), page + 128 * below(32)]),
        // The host's calls, and the numbers around a realm's own.
        375..385 => (dice.pick(&[rmi::CALLS, ultra::host::CALLS].map(|c| dice.pick(c))), &[page]),
        385..395 => {
            let first = dice.pick(&[rsi::VERSION, psci::FEATURES, ultra::realm::DISCOVER]);
            (first + below(64) as u32, &[page])
        }
        _ => (dice.word() as u32, &[]),
    };
    let mut x: Registers = core::array::from_fn(|_| dice.word());
    x[0] = match below(20) {
        0 => function | SVE_HINT,
        1 => function ^ SMC64,
        _ => function,
    }
    .into();
    x[1..=arguments.len()].copy_from_slice(arguments);
    while !arguments.is_empty() && dice.below(5) < 2 {
        let index = 1 + below(arguments.len() as u64) as usize;
        x[index] = dice.spoil(x[index]);
    }
    x
}
