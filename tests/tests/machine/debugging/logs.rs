//! Each layer's console, while the machine is up and afterwards.

use std::process::Command;
use std::{env, fs, thread};

use serde_json::Value;

use super::{assert_in_order, with_payload};
use crate::kept;
use crate::payloads::{SYSTEM_OFF, assemble};
use crate::sandbox::{Sandbox, wait_until};

#[test]
fn logs_show_each_console_while_the_machine_is_up_and_afterwards() {
    let sandbox = Sandbox::new();
    let logs = |rest: &[&str]| sandbox.redoubt("logs", rest).success();
    sandbox.redoubt("logs", &[]).fails_naming(&["no machine has been booted"]);
    sandbox.redoubt("start web --machine m --append loglevel=7", &[]).success();
    let say = r"echo private-$((6 * 7)); echo private-$((6 * 7)) >&2; printf '<2>\033[2J%s\n'";
    sandbox.script("run --on-host --machine m", &format!("{say} host-says >/dev/kmsg"));
    sandbox.script("exec web --machine m", &format!("{say} guest-says >/dev/kmsg"));
    wait_until("both have said it", || logs(&[]).matches("-says").count() == 2);

    #[rustfmt::skip]
    let layers = [
        "==> emulator <==",
        "==> monitor <==", " MiB of RAM",
        "==> host <==", "host-says",
        "==> guest-web <==", "Run /init", "guest-says",
    ];
    assert_in_order(&logs(&[]), &[&["/m was booted", "is up"], &layers[..]].concat());
    sandbox.redoubt("start b --machine m --gdb", &[]).fails_naming(&["already up", "--gdb"]);
    sandbox.redoubt("stop web --machine m", &[]).success();

    // A later run becomes the last one, and the machine and the guest can still be asked for.
    assemble(&sandbox, "payload", &format!("ldr x1, =0x2d65746176697270; print 1\n{SYSTEM_OFF}"));
    assert_eq!(sandbox.redoubt("run --payload payload", &[]).success(), "private-");
    assert_in_order(&logs(&[]), &["A throwaway machine", "is off", "==> monitor <==", "Redoubt"]);
    for choice in [&["web"][..], &["--machine", "m"], &["web", "--machine", "./m/"]] {
        assert_in_order(&logs(choice), &[&["is off"], &layers[..]].concat());
    }
    sandbox.redoubt("logs db", &[]).fails_naming(&["no logs of a guest named db"]);
    sandbox.redoubt("logs --machine n", &[]).fails_naming(&["no logs of the machine n"]);
    let json: Value = serde_json::from_str(&logs(&["web", "--json"])).unwrap();
    assert_eq!((&json["up"], &json["consoles"][3]["layer"]), (&false.into(), &"guest-web".into()));

    for (path, content) in sandbox.logs() {
        let text = String::from_utf8(content).unwrap();
        assert!(!text.contains("private-") && !text.contains('\x1b'), "{path:?} has:\n{text}");
    }
}

#[test]
fn a_run_goes_on_where_no_log_can_be_written() {
    let sandbox = with_payload();
    sandbox.write("redoubt/logs", "a file in the folder's place");
    sandbox.redoubt("run --payload payload", &[]).success();
    sandbox.redoubt("logs", &[]).fails_naming(&["cannot read the logs"]);
}

/// The test runs itself as the one that fails.
#[test]
fn a_failed_test_keeps_the_consoles_and_says_where() {
    const FAIL: &str = "REDOUBT_TEST_FAILS";
    let _ = fs::remove_dir_all(kept::folder());
    let sandbox = with_payload();
    sandbox.redoubt("run --payload payload", &[]).success();
    assert!(env::var_os(FAIL).is_none(), "as it was asked to");
    drop(sandbox);
    assert!(!kept::folder().exists(), "a test that passes keeps nothing");

    let mut again = Command::new(env::current_exe().unwrap());
    again.args(["--exact", thread::current().name().unwrap()]).env(FAIL, "1");
    let report = again.env_remove("RUST_TEST_NOCAPTURE").output().unwrap().stdout;
    let kept = format!("The consoles are kept in {}", kept::folder().display());
    assert_in_order(&String::from_utf8_lossy(&report), &["as it was asked to", &kept]);
    let boot = fs::read_dir(kept::folder()).unwrap().next().unwrap().unwrap().path();
    assert!(fs::read_to_string(boot.join("monitor.log")).unwrap().starts_with("Redoubt"));
    fs::remove_dir_all(kept::folder()).unwrap();
}

mod slow {
    use super::*;

    #[test]
    fn a_flood_and_a_console_that_is_stdout_fill_no_disk() {
        let sandbox = Sandbox::new();
        let flood = "yes $(seq -s x 300) | head -n 600 >/dev/console; echo the-end >/dev/console";
        sandbox.redoubt("start web", &[]).success();
        sandbox.script("exec web", flood);
        wait_until("it has come", || sandbox.redoubt("logs", &[]).success().contains("the-end"));
        let sizes = sandbox.logs().into_iter().map(|(_, content)| content.len());
        assert!((100 << 10..=256 << 10).contains(&sizes.max().unwrap()));

        let initrd = crate::sandbox::images().guest_initrd();
        let options = ["--append", "rdinit=/bin/uname", "--initrd", initrd.to_str().unwrap()];
        let own = sandbox.redoubt("run --machine redoubt/machine", &options);
        assert!(String::from_utf8_lossy(&own.stdout).contains("Linux version"), "{own}");
        assert!(!sandbox.redoubt("logs", &[]).success().contains("Linux version"));
    }
}
