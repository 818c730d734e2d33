//! SVE, pointer authentication, the PMU, breakpoints and watchpoints, as Linux programs use them.
//! The program in `tests/exercise` checks each, and prints how much of it there is.

use crate::sandbox::Sandbox;

const CASES: &str = "sve pauth pmu breakpoints watchpoints";
/// What the machine's own CPUs have. The PMU has six counters and the cycle counter.
const OF_THE_HOST: &str = "sve 2048\npauth 1\npmu 7\nbreakpoints 6\nwatchpoints 4\n";

#[test]
fn realms_use_the_features_that_they_were_given_and_the_hosts_own_use_goes_on() {
    let sandbox = Sandbox::new();
    sandbox.compile("exercise");
    // On one CPU, each of them finds the registers as the others left them.
    let machine = "--machine shared --host-cpus 1 --add exercise:/exercise";
    let shell = |options: &str, script: &str| {
        sandbox.spawn(&format!("run {machine} {options} -- sh -ec"), &[script])
    };
    let script = format!("echo ready; read go; exec /exercise repeat {CASES}");
    let users = [
        ("--on-host", OF_THE_HOST),
        ("--sve 384 --pmu", "sve 384\npauth 1\npmu 7\nbreakpoints 2\nwatchpoints 2\n"),
        ("", "sve 0\npauth 1\npmu 0\nbreakpoints 2\nwatchpoints 2\n"),
    ];
    let mut runs = users.map(|(options, _)| {
        let run = shell(options, &script);
        run.wait_for("ready\n");
        run
    });
    runs.iter_mut().for_each(|run| run.type_in("go\n"));
    // None stops before all have been through their cases twice.
    runs.iter().for_each(|run| run.wait_for_repeats("watchpoints", 2));
    for (run, (_, round)) in runs.into_iter().zip(users) {
        assert_eq!(run.finish().success().replace(round, ""), "ready\n");
    }
}

mod slow {
    use super::*;

    #[test]
    fn an_ordinary_vm_takes_the_same_options() {
        let sandbox = Sandbox::new();
        sandbox.compile("exercise");
        let run = |options| {
            sandbox.script(
                &format!("run --normal --add exercise {options}"),
                "/exercise sve pauth pmu",
            )
        };
        assert_eq!(run("--sve 256 --pmu"), "sve 256\npauth 1\npmu 7\n");
        assert_eq!(run(""), "sve 0\npauth 1\npmu 0\n");
    }

    #[test]
    fn every_cpu_of_a_busy_realm_has_its_own_vectors_counters_and_breakpoints() {
        let sandbox = Sandbox::new();
        sandbox.compile("exercise");
        let script = format!(
            "for cpu in 0 1 2; do taskset -c $cpu /exercise {CASES} >/tmp/$cpu & done
            /exercise load; wait; cat /tmp/0 /tmp/1 /tmp/2"
        );
        let round = "sve 2048\npauth 1\npmu 7\nbreakpoints 2\nwatchpoints 2\n";
        let output =
            sandbox.script("run --cpus 3 --host-cpus 2 --sve 2048 --pmu --add exercise", &script);
        assert_eq!(output, format!("load 3\n{}", round.repeat(3)));
    }
}
