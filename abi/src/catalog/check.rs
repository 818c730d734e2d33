//! What the compiler checks of the tables. It runs this code, so there are no iterators here.

use super::{Call, Interface, Side, words};
use crate::call::Registers;
use crate::el3::{HOST_ARGUMENTS, HOST_RESULTS};

/// Panics if a call is misplaced, does not fit its registers, or clashes with another.
pub const fn all(mut interfaces: &[Interface]) {
    while let [interface, later @ ..] = interfaces {
        let mut calls = interface.calls;
        while let [call, rest @ ..] = calls {
            fits(call, interface);
            differs(call, rest, false);
            let mut others = later;
            while let [other, rest @ ..] = others {
                differs(call, other.calls, same(interface.prefix, other.prefix));
                others = rest;
            }
            calls = rest;
        }
        interfaces = later;
    }
}

const fn fits(call: &Call, interface: &Interface) {
    if let Some(numbers) = &interface.numbers
        && (call.number < *numbers.start() || call.number > *numbers.end())
    {
        fail(&["the number of ", call.name, " is outside the range of ", interface.prefix]);
    }
    // X0 is among these. EL3 passes on no more of the host's.
    let (arguments, results) = match interface.sides {
        [Side::Host, ..] => (HOST_ARGUMENTS, HOST_RESULTS),
        _ => (size_of::<Registers>() / 8, size_of::<Registers>() / 8),
    };
    if words(call.arguments) >= arguments || words(call.results) >= results {
        fail(&[call.name, " needs more registers than its caller has"]);
    }
}

/// In `twin` tables, which have one prefix, a call may stand twice with one name and one number.
const fn differs(call: &Call, mut others: &[Call], twin: bool) {
    while let [other, rest @ ..] = others {
        let is_namesake = twin && same(call.name, other.name);
        if call.number == other.number && !is_namesake {
            fail(&[call.name, " and ", other.name, " have the same number"]);
        }
        if call.number != other.number && is_namesake {
            fail(&[call.name, " has two numbers"]);
        }
        others = rest;
    }
}

const fn same(one: &str, other: &str) -> bool {
    one.as_bytes().eq_ignore_ascii_case(other.as_bytes())
}

/// The compiler prints a panic's message, but cannot format one.
const fn fail(mut parts: &[&str]) -> ! {
    let (mut buffer, mut length) = ([0; 256], 0);
    while let [part, rest @ ..] = parts {
        let room = buffer.split_at_mut(length).1.split_at_mut(part.len()).0;
        room.copy_from_slice(part.as_bytes());
        (length, parts) = (length + part.len(), rest);
    }
    match str::from_utf8(buffer.split_at(length).0) {
        Ok(message) => panic!("{}", message),
        Err(_) => unreachable!(),
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::string::String;
    use std::vec::Vec;
    use std::{panic, vec};

    use super::*;
    use crate::catalog::{HOST_ULTRACALLS, REALM_ULTRACALLS, fields};

    /// The complaint about these ultracalls of the host's, beside the realm's real ones.
    fn complaint(calls: Vec<Call>) -> Option<String> {
        let tables = [Interface { calls: calls.leak(), ..HOST_ULTRACALLS }, REALM_ULTRACALLS];
        panic::catch_unwind(|| all(&tables)).err().map(|panic| *panic.downcast().unwrap())
    }

    fn call(name: &'static str, number: u32) -> Call {
        Call { name, number: 0xc700_0000 + number, doc: "", arguments: &[], results: &[] }
    }

    #[test]
    fn a_table_that_cannot_work_is_refused_with_the_calls_name() {
        let widest = Call {
            arguments: const { fields!(a: [u64; 6]) },
            results: const { fields!(r: [u64; 4]) },
            ..call("A", 0x2ff)
        };
        assert_eq!(complaint(vec![call("DISCOVER", 0x200), widest]), None);

        let taking = Call { arguments: const { fields!(a: [u64; 7]) }, ..call("A", 0x2ff) };
        let giving = Call { results: const { fields!(r: [u64; 5]) }, ..call("A", 0x2ff) };
        for (calls, expected) in [
            (vec![call("A", 0x2ff), call("B", 0x2ff)], "A and B have the same number"),
            (vec![call("A", 0x201)], "A and SEALING_KEY have the same number"),
            (vec![call("DISCOVER", 0x2ff)], "DISCOVER has two numbers"),
            (vec![call("A", 0x1ff)], "the number of A is outside the range of ULTRA"),
            (vec![call("A", 0x300)], "the number of A is outside the range of ULTRA"),
            (vec![taking], "A needs more registers than its caller has"),
            (vec![giving], "A needs more registers than its caller has"),
        ] {
            assert_eq!(complaint(calls).as_deref(), Some(expected));
        }
    }
}
