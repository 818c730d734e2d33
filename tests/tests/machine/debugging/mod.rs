//! `--gdb`, the backtrace of a panic, `logs`, and what xtask does for a firmware developer.

mod breakpoints;
mod logs;
mod one_test;
mod panics;
mod sizes;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use redoubt_launcher::Images;

use crate::payloads::{SYSTEM_OFF, assemble};
use crate::sandbox::{Running, Sandbox};

/// What `run` takes to boot [`with_payload`]'s payload under gdb.
const PAYLOAD: &str = "run --gdb --payload payload";

/// A user with a payload that asks the RMM for its version, and powers off.
fn with_payload() -> Sandbox {
    let sandbox = Sandbox::new();
    let code = format!("ldr x0, =0xc4000150; mov x1, #0x10000; smc #0\n{SYSTEM_OFF}");
    assemble(&sandbox, "payload", &code);
    sandbox
}

/// The command that a `redoubt --gdb` has printed.
struct Gdb(String);

impl Gdb {
    fn of(redoubt: &Running) -> Self {
        let messages = redoubt.wait_for_message("/socket'\n");
        Self(messages.lines().find(|line| line.contains("gdb-multiarch")).unwrap().to_owned())
    }

    /// The folder of the socket.
    fn folder(&self) -> PathBuf {
        self.0.rsplit(' ').next().unwrap().strip_suffix("/socket'").unwrap().into()
    }

    /// Runs it as a shell would, types these commands, and returns all that gdb said. As gdb ends,
    /// it lets the machine go on.
    fn session(&self, commands: &[&str]) -> String {
        let mut shell = Command::new("sh");
        shell
            .arg("-c")
            .arg(format!("exec timeout 600 {} -nx -batch \"$@\" 2>&1", self.0))
            .arg("sh");
        shell.args(commands.iter().flat_map(|command| ["-ex", command]));
        String::from_utf8_lossy(&shell.output().unwrap().stdout).into_owned()
    }
}

/// What `cargo xtask` prints with these arguments. It must succeed.
fn xtask(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO")).arg("xtask").args(arguments).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    printed
}

/// The images that ship. Those of a test that was asked for by name have a draft of the monitor.
fn shipped() -> PathBuf {
    Path::new(&env::var_os("REDOUBT_BIN").unwrap()).ancestors().nth(2).unwrap().join("images")
}

/// The address of `symbol` in the monitor's image `stage`. The stages have some names in common.
fn address(images: &Images, stage: &str, symbol: &str) -> u64 {
    let file = images.firmware().with_file_name(format!("symbols/{stage}.elf"));
    let symbols = Command::new("aarch64-linux-gnu-nm").arg(file).output().unwrap().stdout;
    let symbols = String::from_utf8_lossy(&symbols);
    let line = symbols.lines().find(|line| line.ends_with(&format!(" {symbol}"))).unwrap();
    u64::from_str_radix(&line[..16], 16).unwrap()
}

/// Requires these parts of `text`, in this order.
#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        let found = rest.split_once(part);
        rest = found.unwrap_or_else(|| panic!("no {part:?} where it is due, in:\n{text}")).1;
    }
}
