//! `cargo xtask build --sizes`, held against the images and against a machine that runs.

use std::fs;
use std::path::Path;

use redoubt_launcher::Images;

use super::{shipped, xtask};

/// The numbers in the report's row that has this name.
#[track_caller]
fn row<const N: usize>(report: &str, name: &str) -> [u64; N] {
    let numbers = |line: &str| {
        let cells = line.strip_prefix(name)?.split_whitespace().map(|cell| cell.parse().ok());
        cells.collect::<Option<Vec<_>>>()?.try_into().ok()
    };
    report.lines().find_map(numbers).unwrap_or_else(|| panic!("no row {name:?} in:\n{report}"))
}

#[test]
fn the_report_of_sizes_fits_the_flash_and_the_source() {
    let report = xtask(&["build", "--sizes"]);
    let [rom, el3, rmm]: [[u64; 5]; 3] = ["ROM", "EL3", "RMM"].map(|layer| row(&report, layer));
    // After the ROM's mebibyte come a manifest, and the two images with their initial variables.
    let flash = fs::metadata(Images::new(shipped()).firmware()).unwrap().len();
    let rest = flash - (1 << 20) - (el3[0] + el3[1] + rmm[0] + rmm[1]);
    assert!(rest < 4096 && rom[0] > 0, "{rest} bytes of the flash are not in:\n{report}");

    for stack in ["ROM CPU", "EL3 CPU", "EL3 task", "EL3 exception", "RMM CPU", "RMM exception"] {
        let [depth, size] = row(&report, stack);
        assert!(0 < depth && depth <= size, "{report}");
    }

    let main = Path::new(env!("CARGO_MANIFEST_DIR")).join("../monitor/rmm/src/main.rs");
    let main = fs::read_to_string(main).unwrap();
    let code = main.lines().filter(|line| !line.is_empty() && !line.trim().starts_with("//"));
    assert_eq!(row(&report, "monitor/rmm"), [code.count() as u64]);
    let ([together, crates], [core]) = (row(&report, "Together"), row(&report, "monitor/core"));
    assert!(core < rmm[3] && rmm[3] < together && together < el3[3] + rmm[3], "{report}");
    assert!(0 < rmm[4] && rmm[4] < crates, "{report}");
}

mod slow {
    use super::super::{Gdb, address};
    use super::*;
    use crate::sandbox::Sandbox;

    /// RAM starts as zeros, so the lowest other byte of a stack shows how deep it has been.
    #[test]
    fn no_stack_gets_deeper_than_the_report_says() {
        xtask(&["build"]);
        let report = xtask(&["build", "--sizes"]);
        let sandbox = Sandbox::new().with_images(&shipped());
        let run = sandbox.spawn("run --gdb -- sh -c", &["echo up; while :; do sleep 0.1; done"]);
        let (gdb, images) = (Gdb::of(&run), Images::new(shipped()));
        let dump_at = |place: &str, layer: &str| {
            let [_, size] = row(&report, &format!("{layer} CPU"));
            let start = address(&images, &layer.to_lowercase(), "__stacks") + 0x1000;
            // gdb takes no space in a file's name.
            let enter = format!("cd {}", sandbox.path("").display());
            let dump = format!("dump binary memory {layer} {start} {}", start + size);
            gdb.session(&[&format!("break {place}"), "continue", &enter, &dump])
        };
        // The ROM wipes its stack as it hands over.
        let mut said = dump_at("redoubt_hal::arm::root::stage::FirstStage::hand_over", "ROM");
        run.wait_for("up");
        said += &dump_at(&format!("*{}", address(&images, "el3", "run_from_el3")), "EL3");
        said += &dump_at("*run_from_el2", "RMM");

        for layer in ["ROM", "EL3", "RMM"] {
            let stack = fs::read(sandbox.path(layer)).unwrap_or_else(|_| panic!("{said}"));
            let used = stack.iter().skip_while(|&&byte| byte == 0).count() as u64;
            let [bound, _] = row(&report, &format!("{layer} CPU"));
            println!("{layer} has used {used} bytes of at most {bound}");
            assert!(bound / 4 < used && used <= bound, "{layer} has used {used} bytes:\n{report}");
        }
    }
}
