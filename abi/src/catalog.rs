//! Every call that the host or a realm can make, as data.
//!
//! The tracer, its decoder, the kernels' header and `docs/calls.md` all read this, so they follow a
//! `calls!` table by themselves. The build checks the tables against each other.

mod check;

use core::ops::RangeInclusive;

use crate::call::Status;
use crate::{esm, movable, pal, psci, rmi, rsi, smccc, trng, ultra};

/// Who makes a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The normal world.
    Host,
    /// A realm.
    Realm,
}

/// A table of calls.
#[derive(Debug)]
#[non_exhaustive]
pub struct Interface {
    /// What the full names of its calls start with, before an underscore.
    pub prefix: &'static str,
    /// Who has these calls.
    pub sides: &'static [Side],
    /// Its calls.
    pub calls: &'static [Call],
    /// The names of what they return in X0.
    pub statuses: &'static [(&'static str, Status)],
    /// The numbers that are set aside for it. `None` if it has no `calls!` table.
    pub numbers: Option<RangeInclusive<u32>>,
}

/// A call's declaration.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// The name of its number.
    pub name: &'static str,
    /// That number.
    pub number: u32,
    /// Its doc comment, on one line.
    pub doc: &'static str,
    /// What it takes, from X1 up.
    pub arguments: &'static [Field],
    /// What it gives, from X1 up.
    pub results: &'static [Field],
}

/// An argument or a result.
#[derive(Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Field {
    /// Its name.
    pub name: &'static str,
    /// How many registers it takes.
    pub words: usize,
    /// How to show it.
    pub form: Form,
}

/// What kind of value a field holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A `u64`.
    Number,
    /// An `i64`.
    Signed,
    /// An address, or flags.
    Bits,
    /// An array of words, which stands for its little-endian bytes.
    Bytes,
    /// A [`Secret`](crate::call::Secret), which no trace holds.
    Secret,
}

impl Form {
    /// The form of the type that a declaration spells like this.
    pub(crate) const fn of(mut spelling: &[u8]) -> Self {
        let form = match spelling {
            b"u64" => Self::Number,
            b"i64" => Self::Signed,
            [b'[', ..] => Self::Bytes,
            _ => Self::Bits,
        };
        while let [_, rest @ ..] = spelling {
            if let [b'S', b'e', b'c', b'r', b'e', b't', ..] = spelling {
                return Self::Secret;
            }
            spelling = rest;
        }
        form
    }
}

/// How many registers these fields take.
pub const fn words(fields: &[Field]) -> usize {
    match fields {
        [] => 0,
        [first, rest @ ..] => first.words + words(rest),
    }
}

/// The [`Field`]s of a list of names and types.
macro_rules! fields {
    ($($name:ident: $Type:ty),*) => {
        &[$($crate::catalog::Field {
            name: stringify!($name),
            words: <$Type as $crate::call::Words>::COUNT,
            form: $crate::catalog::Form::of(stringify!($Type).as_bytes()),
        }),*]
    };
}
pub(crate) use fields;

/// Calls that have no `calls!` table, as X0 is their only result, or the only one worth showing.
macro_rules! plain_calls {
    ($module:ident: $($NAME:ident($($argument:ident),*)),*) => {
        &[$(Call {
            name: stringify!($NAME),
            number: $module::$NAME,
            doc: "",
            arguments: fields!($($argument: u64),*),
            results: &[],
        }),*]
    };
}

macro_rules! statuses {
    ($($module:ident::$NAME:ident),*) => { &[$((stringify!($NAME), $module::$NAME)),*] };
}

/// RMI's, and any more.
macro_rules! rmi_statuses {
    ($($module:ident::$NAME:ident),*) => {
        &[
            ("ERROR_INPUT", rmi::ERROR_INPUT),
            ("ERROR_REALM", rmi::ERROR_REALM),
            ("ERROR_REC", rmi::ERROR_REC),
            ("ERROR_RTT", rmi::error_rtt(0)),
            $((stringify!($NAME), $module::$NAME)),*
        ]
    };
}

/// The host's ultracalls.
pub const HOST_ULTRACALLS: Interface = Interface {
    prefix: "ULTRA",
    sides: &[Side::Host],
    calls: ultra::host::DECLARATIONS,
    statuses: rmi_statuses![
        ultra::ERROR_NOT_APPROVED,
        ultra::ERROR_NO_ROOT_OF_TRUST,
        movable::ERROR_NO_CONSENT,
        movable::ERROR_NOT_AUTHENTIC,
        movable::ERROR_OTHER_MACHINE,
        movable::ERROR_OTHER_VENDOR,
        movable::ERROR_TICKET_SPENT,
        movable::ERROR_NO_TICKET,
        movable::ERROR_NOT_STORED,
        movable::AGAIN,
        pal::ERROR_CONTROL_BLOCK,
        pal::ERROR_PAL_FILE,
        pal::ERROR_NO_SEPCR,
        pal::ERROR_RUNNING,
        pal::ERROR_SEPCR_STATE,
        pal::ERROR_VMID_TAKEN
    ],
    numbers: Some(ultra::FUNCTIONS),
};

/// A realm's ultracalls.
pub const REALM_ULTRACALLS: Interface = Interface {
    prefix: "ULTRA",
    sides: &[Side::Realm],
    calls: ultra::realm::DECLARATIONS,
    statuses: statuses![
        ultra::ERROR_INPUT,
        rsi::ERROR_STATE,
        esm::INCOMPLETE,
        ultra::ERROR_NOT_APPROVED,
        ultra::ERROR_NO_ROOT_OF_TRUST,
        esm::ASK_TPM,
        movable::ERROR_NO_CONSENT,
        movable::ERROR_NOT_AUTHENTIC,
        movable::ERROR_TICKET_SPENT,
        movable::ERROR_NOT_STORED,
        movable::AGAIN
    ],
    numbers: Some(ultra::FUNCTIONS),
};

/// A PAL's calls. A PAL is a tiny realm, but has no others, and no other realm has these.
pub const PAL_CALLS: Interface = Interface {
    prefix: "PAL",
    sides: &[Side::Realm],
    calls: pal::DECLARATIONS,
    statuses: statuses![
        ultra::ERROR_INPUT,
        rsi::ERROR_STATE,
        ultra::ERROR_NO_ROOT_OF_TRUST,
        movable::ERROR_NOT_STORED,
        movable::AGAIN,
        pal::ERROR_NOT_SEALED_HERE,
        pal::ERROR_STALE,
        pal::ERROR_NO_SLOT
    ],
    numbers: Some(pal::FUNCTIONS),
};

/// All of them.
pub const INTERFACES: &[Interface] = &[
    HOST_ULTRACALLS,
    REALM_ULTRACALLS,
    PAL_CALLS,
    Interface {
        prefix: "RMI",
        sides: &[Side::Host],
        calls: rmi::DECLARATIONS,
        statuses: rmi_statuses![],
        numbers: Some(rmi::FUNCTIONS),
    },
    Interface {
        prefix: "RSI",
        sides: &[Side::Realm],
        calls: rsi::DECLARATIONS,
        statuses: statuses![rsi::ERROR_INPUT, rsi::ERROR_STATE, rsi::INCOMPLETE],
        numbers: Some(rsi::FUNCTIONS),
    },
    Interface {
        prefix: "PSCI",
        sides: &[Side::Host, Side::Realm],
        calls: plain_calls![psci:
            VERSION(), CPU_SUSPEND(power_state, entry, context), CPU_OFF(),
            CPU_ON(target, entry, context), AFFINITY_INFO(target, level),
            SYSTEM_OFF(), SYSTEM_RESET(), FEATURES(function)
        ],
        statuses: statuses![
            psci::INVALID_PARAMETERS,
            psci::DENIED,
            psci::ALREADY_ON,
            psci::ON_PENDING,
            psci::INVALID_ADDRESS
        ],
        numbers: None,
    },
    Interface {
        prefix: "SMCCC",
        sides: &[Side::Host, Side::Realm],
        calls: plain_calls![smccc: VERSION(), ARCH_FEATURES(function)],
        statuses: &[],
        numbers: None,
    },
    Interface {
        prefix: "TRNG",
        sides: &[Side::Host],
        calls: plain_calls![trng: VERSION(), FEATURES(function), GET_UUID(), RND32(bits), RND64(bits)],
        statuses: statuses![trng::INVALID_PARAMETERS, trng::NO_ENTROPY],
        numbers: None,
    },
];

const _: () = check::all(INTERFACES);

/// The call that `side` makes with this number.
pub fn find(side: Side, number: u32) -> Option<(&'static Interface, &'static Call)> {
    INTERFACES.iter().filter(|interface| interface.sides.contains(&side)).find_map(|interface| {
        // PSCI's calls with arguments come in both widths.
        let wide = if interface.prefix == "PSCI" { number | smccc::SMC64 } else { number };
        let call = interface.calls.iter().find(|call| [number, wide].contains(&call.number))?;
        Some((interface, call))
    })
}
