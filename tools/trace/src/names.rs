//! The decoder: names for an event's numbers, from the calls' declarations.

use std::{borrow::Cow, fmt};

use redoubt_abi::{
    call::Status,
    catalog::{self, Field, Form, INTERFACES, Interface, Side},
    rmi::ExitReason,
};
use zerocopy::IntoBytes;

use crate::{Event, Exit, What};

const BOOT: &str = "BOOT";
const EXITS: [(ExitReason, &str); 7] = [
    (ExitReason::Sync, "EXIT_SYNC"),
    (ExitReason::Irq, "EXIT_IRQ"),
    (ExitReason::Fiq, "EXIT_FIQ"),
    (ExitReason::Psci, "EXIT_PSCI"),
    (ExitReason::RipasChange, "EXIT_RIPAS_CHANGE"),
    (ExitReason::HostCall, "EXIT_HOST_CALL"),
    (ExitReason::SError, "EXIT_SERROR"),
];
/// These say "call again", and not "no".
const NOT_FAILURES: [&str; 3] = ["SUCCESS", "INCOMPLETE", "ASK_TPM"];

/// An argument or a result, under its name.
pub type Named = (Cow<'static, str>, Value);

/// What some registers hold.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Value {
    /// A count, an index or the like.
    Number(u64),
    /// A level.
    Signed(i64),
    /// An address, or flags.
    Bits(u64),
    /// A measurement, a challenge or the like.
    Bytes(Vec<u8>),
    /// Something that the monitor has left out.
    Secret,
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(small @ ..0x1_0000) => write!(f, "{small}"),
            Self::Number(bits) | Self::Bits(bits) => write!(f, "{bits:#x}"),
            Self::Signed(number) => write!(f, "{number}"),
            Self::Bytes(bytes) => f.write_str(&hex::encode(bytes)),
            Self::Secret => f.write_str("secret"),
        }
    }
}

/// Every name that [`Event::name`] gives to something that it knows.
pub fn known_names() -> impl Iterator<Item = String> {
    let calls = INTERFACES.iter().flat_map(|of| of.calls.iter().map(move |call| name(of, call)));
    calls.chain(EXITS.iter().map(|exit| exit.1).chain([BOOT]).map(String::from))
}

fn name(interface: &Interface, call: &catalog::Call) -> String {
    format!("{}_{}", interface.prefix, call.name)
}

/// The name of the call that `side` makes with this `number`, or such as `SMC_0x82000000`.
pub fn call_name(side: Side, number: u32) -> String {
    let known = catalog::find(side, number).map(|(interface, call)| name(interface, call));
    known.unwrap_or_else(|| format!("SMC_{number:#010x}"))
}

/// The name of a `status` of that call. That of PSCI may be a value, and is then a number.
pub fn status_name(side: Side, number: u32, status: Status) -> String {
    let known = catalog::find(side, number).map_or(&[][..], |(interface, _)| interface.statuses);
    let named = |status| known.iter().find(|known| known.1 == status).map(|known| known.0);
    // The second byte of RMI's status is an index: for `ERROR_RTT`, the level.
    let (code, index) = (Status(status.0 & !0xff00), (status.0 >> 8) as i8);
    match (status, named(status), named(code)) {
        (Status::SUCCESS, ..) => "SUCCESS".to_owned(),
        (Status::NOT_SUPPORTED, ..) => "NOT_SUPPORTED".to_owned(),
        (_, Some(name), _) if name != "ERROR_RTT" => name.to_owned(),
        (.., Some(name)) => format!("{name}({index})"),
        _ => Value::Number(status.0).to_string(),
    }
}

impl Event {
    /// Such as `RMI_REC_ENTER` or `EXIT_IRQ`, or `SMC_0x82000000` if the caller has no such call.
    pub fn name(&self) -> String {
        match &self.what {
            What::Call(call) => call_name(self.caller.side(), call.number),
            What::Exit(exit) => known_exit(exit)
                .map_or_else(|| format!("EXIT_{}", exit.reason), |(_, name)| name.to_owned()),
            What::Boot => BOOT.to_owned(),
        }
    }

    /// A call's arguments, or what an exit shows.
    pub fn arguments(&self) -> Vec<Named> {
        match &self.what {
            What::Call(call) => {
                decode(self.declaration().map(|it| it.1.arguments), &call.arguments)
            }
            What::Exit(exit) => exit_fields(exit),
            What::Boot => Vec::new(),
        }
    }

    /// The results in its answer.
    pub fn results(&self) -> Vec<Named> {
        let fields = self.declaration().map(|(_, call)| call.results);
        self.answer().map_or(Vec::new(), |answer| decode(fields, &answer.results))
    }

    /// The name of its answer's status. That of PSCI may be a value, and is then a number.
    pub fn status(&self) -> Option<String> {
        let What::Call(call) = &self.what else { return None };
        Some(status_name(self.caller.side(), call.number, self.answer()?.status))
    }

    /// Whether it is a call that was refused.
    pub fn has_failed(&self) -> bool {
        let Some((answer, status)) = self.answer().zip(self.status()) else { return false };
        match self.declaration() {
            // PSCI and its like return values in X0, and their errors are negative.
            Some((Interface { numbers: None, .. }, _)) => answer.status.0.cast_signed() < 0,
            _ => !NOT_FAILURES.contains(&status.as_str()),
        }
    }

    fn declaration(&self) -> Option<(&'static Interface, &'static catalog::Call)> {
        let What::Call(call) = &self.what else { return None };
        catalog::find(self.caller.side(), call.number)
    }
}

/// Another build may have recorded a call that this one lacks, or declares in another way. Its
/// registers then keep their own names.
fn decode(fields: Option<&[Field]>, mut words: &[u64]) -> Vec<Named> {
    let Some(fields) = fields.filter(|fields| catalog::words(fields) == words.len()) else {
        let register = |(index, &word)| (format!("x{index}").into(), Value::Bits(word));
        return (1..).zip(words).map(register).collect();
    };
    let next = |field: &Field| {
        let own;
        (own, words) = words.split_at(field.words);
        let value = match (field.form, own) {
            (Form::Secret, _) => Value::Secret,
            (Form::Number, &[word]) => Value::Number(word),
            (Form::Signed, &[word]) => Value::Signed(word.cast_signed()),
            (Form::Bits, &[word]) => Value::Bits(word),
            _ => Value::Bytes(own.as_bytes().to_vec()),
        };
        (field.name.into(), value)
    };
    fields.iter().map(next).collect()
}

fn known_exit(exit: &Exit) -> Option<(ExitReason, &'static str)> {
    EXITS.into_iter().find(|&(reason, _)| reason as u64 == exit.reason)
}

fn exit_fields(exit: &Exit) -> Vec<Named> {
    let &Exit { esr, far, hpfar, imm, gpr0, ripas: [base, top, ripas], .. } = exit;
    let fields = match known_exit(exit).map(|(reason, _)| reason) {
        Some(ExitReason::Sync) => {
            vec![("esr", esr), ("far", far), ("hpfar", hpfar), ("gpr0", gpr0)]
        }
        Some(ExitReason::Psci) => vec![("function", gpr0)],
        Some(ExitReason::RipasChange) => vec![("base", base), ("top", top), ("ripas", ripas)],
        Some(ExitReason::HostCall) => vec![("imm", imm), ("gpr0", gpr0)],
        Some(ExitReason::SError) => vec![("esr", esr)],
        Some(ExitReason::Irq | ExitReason::Fiq) | None => Vec::new(),
    };
    fields.into_iter().map(|(name, bits)| (name.into(), Value::Bits(bits))).collect()
}
