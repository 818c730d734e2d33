//! What follows from the declarations of calls, outside Rust: a C header, and a page of the docs.

use anyhow::Result;
use redoubt_abi::catalog::{Field, Form, HOST_ULTRACALLS, INTERFACES, Interface, REALM_ULTRACALLS};
use redoubt_abi::catalog::{PAL_CALLS, Side, words};
use redoubt_abi::movable::{AGAIN, ERROR_NO_CONSENT};
use redoubt_abi::pal::STATUSES;
use redoubt_abi::ultra::{REVISION, SIGNATURE};

use crate::checkout::Checkout;
use crate::files;

/// Where the header goes, in Linux's tree and under `abi`.
pub const HEADER: &str = "include/linux/redoubt-ultracalls.h";
const COMMAND: &str = "`cargo xtask build reference`";

/// Brings the checkout's copies up to date.
pub fn build(checkout: &Checkout) -> Result<()> {
    generated().iter().try_for_each(|(path, text)| files::write(&checkout.root.join(path), text))
}

fn generated() -> [(String, String); 2] {
    [(format!("abi/{HEADER}"), header()), ("docs/calls.md".into(), page())]
}

/// The ultracalls, for C.
pub fn header() -> String {
    let define = |name: &str, value: String| format!("#define ULTRA_{name:<28} {value}\n");
    let mut text = format!(
        "/* SPDX-License-Identifier: MIT OR Apache-2.0 */\n\
         /* clang-format off */\n\
         /* Redoubt's ultracalls. {COMMAND} writes this from abi/src/ultra.rs. */\n\n\
         #ifndef _LINUX_REDOUBT_ULTRACALLS_H\n#define _LINUX_REDOUBT_ULTRACALLS_H\n\n"
    );
    text += &define("SIGNATURE", format!("{SIGNATURE:#x}ULL"));
    text += &define("REVISION", format!("{REVISION:#x}"));
    text += "\n/* What a realm's calls return. The host's return what RMI does. */\n";
    for (name, status) in REALM_ULTRACALLS.statuses {
        text += &define(name, format!("{:#x}", status.0));
    }
    text += "\n/* What only the host's calls for movable realms return. */\n";
    let is_hosts_own = |status: &&(_, _)| !REALM_ULTRACALLS.statuses.contains(status);
    for (name, status) in HOST_ULTRACALLS.statuses.iter().filter(is_hosts_own) {
        if (ERROR_NO_CONSENT.0..=AGAIN.0).contains(&status.0) {
            text += &define(name, format!("{:#x}", status.0));
        }
    }
    text += "\n/* What the host's calls for PALs can return too. */\n";
    for (name, status) in HOST_ULTRACALLS.statuses.iter().filter(|it| STATUSES.contains(&it.1.0)) {
        text += &define(name, format!("{:#x}", status.0));
    }
    let hosts = HOST_ULTRACALLS.calls;
    let realms = REALM_ULTRACALLS.calls;
    for call in hosts.iter().chain(realms.iter().filter(|call| !hosts.contains(call))) {
        let caller = match (hosts.contains(call), realms.contains(call)) {
            (true, true) => "Host or realm",
            (true, false) => "Host",
            (false, _) => "Realm",
        };
        let [arguments, results] = [call.arguments, call.results].map(|list| registers(list, ""));
        text += &format!("\n/* {caller}: ({arguments}) -> ({results}) */\n");
        text += &define(call.name, format!("{:#x}", call.number));
    }
    text + "\n#endif\n"
}

fn page() -> String {
    let mut text = format!(
        "# Calls\n\n{COMMAND} writes this page from the declarations in `abi`.\n\n\
         A call is an SMC with its number in X0, and leaves its status there: 0 for success, and -1 if there is no such call.\n\
         [Ultracalls](ultracalls.md) are Redoubt's own. RMI and RSI are those of Arm's RMM specification, 1.0-rel0.\n"
    );
    // The others are Arm's alone, and have no declarations to speak of.
    for interface in INTERFACES.iter().filter(|interface| interface.numbers.is_some()) {
        text += &section(interface);
    }
    text
}

fn section(interface: &Interface) -> String {
    let caller = match interface.sides {
        [Side::Host] => "the host",
        _ if interface.prefix == PAL_CALLS.prefix => "a PAL",
        _ => "a realm",
    };
    let mut text = format!(
        "\n## `{}_*`, from {caller}\n\n| Number | Name | Arguments | Results | Meaning |\n|---|---|---|---|---|\n",
        interface.prefix
    );
    for call in interface.calls {
        let [arguments, results] = [call.arguments, call.results].map(|list| registers(list, "`"));
        let (number, name, doc) = (call.number, call.name, without_links(call.doc.trim()));
        text += &format!("| {number:#x} | `{name}` | {arguments} | {results} | {doc} |\n");
    }
    let statuses = interface.statuses.iter().map(|(name, code)| format!("`{name}` {:#x}", code.0));
    text + &format!("\nStatuses: {}.\n", statuses.collect::<Vec<_>>().join(", "))
}

/// Such as `X1 flags, X2-X5 label`, with each name between two of `quote`.
fn registers(fields: &[Field], quote: &str) -> String {
    let place = |(index, field): (usize, &Field)| {
        let first = 1 + words(&fields[..index]);
        let last =
            if field.words > 1 { format!("-X{}", first + field.words - 1) } else { "".into() };
        let note = if field.form == Form::Secret { " (secret)" } else { "" };
        format!("X{first}{last} {quote}{}{quote}{note}", field.name)
    };
    fields.iter().enumerate().map(place).collect::<Vec<_>>().join(", ")
}

/// A doc comment's links lead to Rust's items, so only their text is kept.
fn without_links(doc: &str) -> String {
    let mut parts = doc.split("`](");
    let first = parts.next().unwrap_or_default().to_owned();
    let text =
        parts.fold(first, |text, part| text + "`" + part.split_once(')').unzip().1.unwrap_or(part));
    text.replace("[`", "`").replace("`]", "`").replace('|', r"\|")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_c_header_and_the_reference_are_current() {
        let root = Checkout::open().unwrap().root;
        for (path, text) in generated() {
            assert!(files::holds(&root.join(&path), text), "{path} is stale: run {COMMAND}");
        }
    }

    #[test]
    fn a_link_to_a_rust_item_leaves_its_text() {
        assert_eq!(without_links("[`A`](crate::A) (so) or [`B`]."), "`A` (so) or `B`.");
    }
}
