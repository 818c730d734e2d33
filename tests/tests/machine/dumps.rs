//! `dump`, `core` and `audit`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;

use crate::sandbox::{Sandbox, images};

const SECRET: &str = "only the owner may read this line";
const START: &str = "start db --movable --memory 96M";

fn holds_secret(sandbox: &Sandbox, file: &str) -> bool {
    let mut grep = Command::new("grep");
    grep.args(["-qaF", SECRET]).arg(sandbox.path(file)).status().unwrap().success()
}

/// What gdb prints for `commands`, with the kernel's symbols and the file `core`.
fn gdb(sandbox: &Sandbox, commands: &[&str]) -> String {
    let mut gdb = Command::new("gdb-multiarch");
    gdb.args(["-nx", "-batch"]).arg(images().kernel().with_file_name("symbols/linux.elf"));
    gdb.arg(sandbox.path("core")).args(commands.iter().flat_map(|command| ["-ex", command]));
    let output = gdb.output().unwrap();
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

fn json(sandbox: &Sandbox, line: &str) -> Value {
    serde_json::from_str(&sandbox.redoubt(line, &["--json"]).success()).unwrap()
}

fn edit(sandbox: &Sandbox, from: &str, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(sandbox.path(from)).unwrap();
    change(&mut bytes);
    sandbox.write("edited", bytes);
}

#[test]
fn gdb_shows_a_variable_in_a_dump_that_only_the_owner_can_read() {
    let sandbox = Sandbox::new();
    sandbox.redoubt(START, &["--cpus", "2"]).success();
    let script = format!("echo {SECRET} > /tmp/note; echo 271828 > /proc/sys/kernel/panic");
    sandbox.script("exec db", &script);
    let dump = json(&sandbox, "dump db db.dump");
    assert_eq!(sandbox.script("exec db", "cat /tmp/note"), format!("{SECRET}\n"));
    assert_eq!(json(&sandbox, "audit db")["refused"], 0, "an honest host is refused nothing");
    sandbox.redoubt("stop db", &[]).success();

    assert_eq!(json(&sandbox, "core db.dump core"), dump);
    assert!(!holds_secret(&sandbox, "db.dump") && holds_secret(&sandbox, "core"));
    assert_eq!(fs::metadata(sandbox.path("core")).unwrap().permissions().mode() & 0o777, 0o600);
    let said = gdb(&sandbox, &["print (int) panic_timeout", "thread 2", "print/x $pc", "x/g $sp"]);
    assert!(said.contains("$1 = 271828"), "{said}");
    assert!(said.contains(&format!("$2 = {}", dump["pcs"][1].as_str().unwrap())), "{said}");
    assert!(!said.contains("Cannot access memory"), "{said}");

    sandbox.redoubt("core db.dump none --key other.key", &[]).fails_naming(&["another owner"]);
    sandbox.redoubt("core db.dump none --cpu 2", &[]).fails_naming(&["CPUs are 0 to 1"]);
    sandbox.redoubt("core db.dump db.dump", &[]).fails_naming(&["replace the dump"]);
    edit(&sandbox, "db.dump", |bytes| bytes[1 << 20] ^= 1);
    sandbox.redoubt("core edited none", &[]).fails_naming(&["changed"]);
    edit(&sandbox, "db.dump", |bytes| bytes.truncate(bytes.len() - 1));
    sandbox.redoubt("core edited none", &[]).fails_naming(&["truncated"]);
    assert!(!sandbox.path("none").exists());
}

#[test]
fn a_refused_dump_is_in_the_audit_log_and_an_edited_log_fails() {
    let sandbox = Sandbox::new();
    sandbox.redoubt(START, &[]).success();
    sandbox.redoubt("start pinned --memory 96M", &[]).success();
    sandbox.redoubt("dump pinned none", &[]).fails_naming(&["consent", "--movable"]);
    sandbox.redoubt("dump db none --key thief.key", &[]).fails_naming(&["owner"]);
    assert!(!sandbox.path("none").exists());

    let log = json(&sandbox, "audit db --out report");
    assert_eq!(log["refused"], 1, "{log}");
    let named = ["call", "status", "condition"].map(|field| log["attempts"][0][field].clone());
    assert_eq!(named, ["ULTRA_EXPORT_BEGIN", "ERROR_NOT_APPROVED", "owner"]);
    assert!(sandbox.redoubt("audit db", &[]).success().contains("ULTRA_EXPORT_BEGIN"));
    sandbox.redoubt("audit db --key thief.key", &[]).fails_naming(&["name check"]);
    let other = json(&sandbox, "audit pinned")["realm"].as_str().unwrap().to_owned();

    sandbox.write("anchors", sandbox.redoubt("anchors", &[]).success());
    assert_eq!(json(&sandbox, "audit --anchors anchors --report report"), log);
    let check = |file| sandbox.redoubt("audit --anchors anchors --report", &[file]);
    // The count follows the magic, the challenge and the name.
    edit(&sandbox, "report", |bytes| bytes[80] = 0);
    check("edited").fails_naming(&["signature"]);
    let misnamed = "audit --anchors anchors --report report --realm";
    sandbox.redoubt(misnamed, &[&other]).fails_naming(&["name check"]);
    sandbox.write("anchors", sandbox.redoubt("anchors --machine another", &[]).success());
    check("report").fails_naming(&["anchor"]);
}

mod slow {
    use std::io;
    use std::os::unix::net::UnixStream;
    use std::sync::Arc;

    use redoubt_protocol::message::{receive, receive_first, send_reply};
    use redoubt_protocol::transfer::Request;
    use redoubt_protocol::transfer::export::{Progress, Word};
    use redoubt_protocol::transfer::file::{Item, Reader};

    use super::*;
    use crate::hostile_host::{Conduct, HostileHost};

    /// Answers a request for a dump from the file `old`, with each part so many `times`.
    fn replay(mut owner: &UnixStream, old: &[u8], times: usize) -> io::Result<()> {
        let (mut reader, header, _) = Reader::new(old)?;
        receive_first::<Request>(&mut owner)?;
        send_reply(&mut owner, Ok(header))?;
        while receive::<Word>(&mut owner)? == Word::Pass {
            send_reply(&mut owner, Ok(Progress::Done { pages: 0 }))?;
        }
        loop {
            match reader.next_item()? {
                Item::Part(part) => {
                    let part = Progress::Part(part);
                    (0..times).try_for_each(|_| send_reply(&mut owner, Ok(&part)))?;
                }
                Item::Closing(closing) => {
                    send_reply(&mut owner, Ok(Progress::Done { pages: 0 }))?;
                    receive::<Word>(&mut owner)?;
                    return send_reply(&mut owner, Ok(closing));
                }
            }
        }
    }

    #[test]
    fn a_host_serves_neither_an_older_dump_nor_an_endless_one() {
        let sandbox = Sandbox::new();
        sandbox.redoubt("start db --movable --memory 64M", &[]).success();
        let host = HostileHost::of(&sandbox);
        sandbox.redoubt("dump db old", &[]).success();
        for (times, cause) in [(1, "an older dump"), (1000, "more than the realm can hold")] {
            let old = fs::read(sandbox.path("old")).unwrap();
            host.behave(Conduct::PlayVmm(Arc::new(move |owner| replay(owner, &old, times))));
            sandbox.redoubt("dump db new", &[]).fails_naming(&[cause]);
            assert!(!sandbox.path("new").exists());
        }
    }
}
