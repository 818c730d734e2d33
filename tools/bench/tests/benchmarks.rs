//! The benchmarks, through QEMU. No test looks at how long anything took.

use redoubt_bench::{Group, Lab, Page};

#[test]
fn no_call_takes_over_two_percent_more_instructions_than_is_recorded() {
    let counts = Group::Calls.measure(&Lab::from_env(1, None).unwrap()).unwrap().figures;
    let complaints = Page::of_checkout().recorded().unwrap().outgrown_by(&counts);
    let advice = "If that is worth it, record the new counts with `cargo xtask bench calls`";
    assert!(complaints.is_empty(), "{}\n{advice}", complaints.join("\n"));
}

#[test]
fn the_performance_page_shows_the_recorded_results() {
    let advice = "docs/performance.md has been edited between its marks, or the tables have a new \
                  form. Rewrite them with `cargo xtask bench calls`";
    assert!(Page::of_checkout().is_current().unwrap(), "{advice}");
}

#[test]
fn a_wrong_argument_is_refused_before_anything_runs() {
    for (arguments, cause) in [
        (&["cals"][..], "calls"),
        (&["--rounds", "0"], "--rounds"),
        (&["--reference", "/no/such/flash"], "no file"),
        (&["calls", "--reference", "/no/such/flash"], "`emulator`"),
    ] {
        let output = bench().args(arguments).output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && errors.contains(cause), "{arguments:?}: {errors}");
    }
}

fn bench() -> std::process::Command {
    std::process::Command::new(env!("CARGO_BIN_EXE_redoubt-bench"))
}

mod slow {
    use std::process::Stdio;

    use redoubt_bench::{Kind, Report};

    #[test]
    fn one_round_of_every_benchmark_gives_tables_json_and_plots() {
        let out = tempfile::tempdir().unwrap();
        let mut bench = super::bench();
        // Our own firmware stands in for Arm's.
        let flash = std::env::var("REDOUBT_IMAGES").unwrap() + "/flash.bin";
        bench.args(["--rounds", "1", "--reference", &flash, "--out"]).arg(out.path());
        let output = bench.stderr(Stdio::inherit()).output().unwrap();
        assert!(output.status.success());

        let (report, printed) = (Report::load(out.path()).unwrap(), output.stdout);
        assert_eq!(Kind::ALL.map(|kind| report.figures(kind).len()), [11, 7, 25, 4, 4, 20]);
        for kind in Kind::ALL {
            assert!(String::from_utf8_lossy(&printed).contains(&report.table(kind).unwrap()));
            let plot = out.path().join(kind.name()).with_extension("svg");
            assert_eq!(plot.exists(), !matches!(kind, Kind::Share | Kind::Pal));
        }
        // An engine that is nearer to the memory is used less often.
        let costs: Vec<f64> =
            report.figures(Kind::Model).iter().map(|it| it.value().median).collect();
        let [units, buffered, registers, caches] = costs.as_chunks::<5>().0 else { panic!() };
        for at in 0..5 {
            assert!(units[at] > buffered[at] && registers[at] > caches[at] && caches[at] > 1.0);
        }
        let shares = report.figures(Kind::Share);
        assert!(shares.iter().all(|share| share.unit == "s" || share.is_met()));
    }
}
