//! Several guests on one machine: `start`, `exec`, `ps` and `stop`.

use crate::command::IN_A_REALM;
use crate::sandbox::Sandbox;

#[test]
fn two_realms_and_an_ordinary_vm_run_at_once() {
    let sandbox = Sandbox::new();
    assert!(sandbox.guests().is_empty());
    let guests = [("one", ""), ("plain", "--normal"), ("two", "")];
    for (name, kind) in guests {
        sandbox.redoubt(&format!("start {name} {kind}"), &[]).success();
        sandbox.script(&format!("exec {name}"), &format!("echo {name} >/tmp/name"));
    }
    let mut names = sandbox.guests();
    names.sort();
    assert_eq!(names, ["one", "plain", "two"]);
    assert_eq!(sandbox.emulators().len(), 1);

    // Each command ends only after all three have begun.
    let script = "cat /tmp/name; dmesg; echo began; cat";
    let commands = guests.map(|(name, _)| sandbox.spawn("exec", &[name, "--", "sh", "-c", script]));
    commands.iter().for_each(|command| command.wait_for("began"));
    for (command, (name, kind)) in commands.into_iter().zip(guests) {
        let output = command.finish().success();
        assert!(output.starts_with(&format!("{name}\n")), "{output}");
        assert_eq!(output.contains(IN_A_REALM), kind.is_empty(), "{output}");
    }

    sandbox.redoubt("start one", &[]).fails_naming(&["one", "already"]);
    sandbox.redoubt("stop one", &[]).success();
    sandbox.redoubt("exec one -- true", &[]).fails_naming(&["one"]);
    assert_eq!(sandbox.script("exec two", "cat /tmp/name"), "two\n");
    sandbox.redoubt("stop two", &[]).success();
    sandbox.redoubt("stop plain", &[]).success();
    assert!(sandbox.guests().is_empty());
    sandbox.assert_nothing_is_left_running();
}

#[test]
fn a_plain_run_has_a_machine_of_its_own() {
    let sandbox = Sandbox::new();
    let runs = [(); 2].map(|()| sandbox.spawn("run --on-host -- sh -c", &["echo began; cat"]));
    runs.iter().for_each(|run| run.wait_for("began"));
    assert_eq!(sandbox.emulators().len(), 2);
    assert!(sandbox.guests().is_empty());
    for run in runs {
        run.finish().success();
    }
}
