//! Follows `docs/tutorial.md` in a copy of the checkout, and then makes the mistakes it warns of.
//!
//! The copy shares the checkout's build folder, so only Redoubt's own code is compiled.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::sandbox::{Sandbox, images};

const TUTORIAL: &str = include_str!("../../../../docs/tutorial.md");
const DECLARATIONS: &str = "abi/src/ultra.rs";
/// The tutorial's own number, and the shortest of its commands that compiles the monitor.
const NUMBER: &str = "0xc700_02f0";
const COMPILE: &str = "cargo test -p redoubt-core rem_is_used";
/// These need no speed here, and optimizing them takes long.
const TOOLS: [&str; 7] = [
    "redoubt",
    "redoubt-identity",
    "redoubt-image",
    "redoubt-keyserver",
    "redoubt-launcher",
    "redoubt-lockbox",
    "redoubt-verifier",
];

struct Checkout {
    root: PathBuf,
    build_folder: PathBuf,
    home: Sandbox,
}

impl Checkout {
    fn copy() -> Self {
        let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
        let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
        let root = scratch.join("tutorial");
        let _ = fs::remove_dir_all(&root);
        let mut list = Command::new("git");
        list.args(["ls-files", "-z", "--cached", "--others", "--exclude-standard"]);
        let list = String::from_utf8(list.current_dir(checkout).output().unwrap().stdout).unwrap();
        for file in list.split_terminator('\0').filter(|file| checkout.join(file).exists()) {
            fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            fs::copy(checkout.join(file), root.join(file)).unwrap();
        }
        let build_folder = scratch.parent().unwrap().to_owned();
        let this = Self { root, build_folder, home: Sandbox::new() };
        // Another version keeps the copy's objects apart from those of the original.
        let version = format!("[workspace.package]\nversion = \"{}", env!("CARGO_PKG_VERSION"));
        this.edit("Cargo.toml", |text| text.replace(&version, &format!("{version}-tutorial")));
        let quick = TOOLS.map(|name| format!("[profile.release.package.{name}]\nopt-level = 0\n"));
        this.edit(".cargo/config.toml", |text| text.to_owned() + &quick.concat());
        this
    }

    #[track_caller]
    fn edit(&self, file: &str, change: impl FnOnce(&str) -> String) {
        let before = fs::read_to_string(self.root.join(file)).expect(file);
        let after = change(&before);
        assert!(after != before, "the edit of {file} changed nothing");
        fs::write(self.root.join(file), after).unwrap();
    }

    /// Does what the `sentence` before a block of `code` says.
    fn add(&self, sentence: &str, code: &str) {
        match sentence.split('`').collect::<Vec<_>>()[..] {
            ["At the end of ", file, ", add:"] => self.edit(file, |text| format!("{text}\n{code}")),
            ["In ", file, ", below the line with ", anchor, ", add:"] => self.edit(file, |text| {
                assert_eq!(text.matches(anchor).count(), 1, "`{anchor}` in {file}");
                let (before, after) = text.split_once(anchor).unwrap();
                let (rest_of_line, after) = after.split_once('\n').unwrap();
                format!("{before}{anchor}{rest_of_line}\n\n{code}{after}")
            }),
            _ => panic!("this does not say where its code goes: {sentence}"),
        }
    }

    /// Runs a shell command, which must print each `expected` line, in which `...` is any text. It
    /// must fail if one of them is the compiler's error, and otherwise succeed.
    fn run(&self, command: &str, expected: &[&str]) {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec 2>&1; {command}")]).current_dir(&self.root);
        shell.env("CARGO_TARGET_DIR", self.root.join("target"));
        shell.env("CARGO_BUILD_BUILD_DIR", &self.build_folder).env("CARGO_TERM_COLOR", "never");
        let output = shell.env("XDG_DATA_HOME", self.home.path("")).output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        let must_fail = expected.iter().any(|line| line.starts_with("error"));
        assert_eq!(output.status.success(), !must_fail, "{command}\n{printed}");
        for pattern in expected {
            let is_there = printed.lines().any(|line| fits(line, pattern));
            assert!(is_there, "{command} did not print\n{pattern}\nbut\n{printed}");
        }
    }
}

fn fits(line: &str, pattern: &str) -> bool {
    let mut parts = pattern.split("...").map(str::trim);
    parts.try_fold(line, |rest, part| Some(rest.split_once(part)?.1)).is_some()
}

#[test]
fn the_tutorial_works_as_written_and_a_wrong_number_fails_the_build() {
    let copy = Checkout::copy();
    let parts: Vec<&str> = TUTORIAL.split("```").collect();
    for [prose, block] in parts.as_chunks().0 {
        match block.split_once('\n').unwrap() {
            ("rust", code) => copy.add(prose.trim_end().lines().last().unwrap(), code),
            ("console", session) => {
                for step in format!("\n{session}").split("\n$ ").skip(1) {
                    let lines: Vec<&str> = step.lines().collect();
                    copy.run(lines[0], &lines[1..]);
                }
            }
            (other, _) => panic!("the test cannot follow a block of `{other}`"),
        }
    }
    let kernel = |path: PathBuf| path.canonicalize().unwrap();
    let built = copy.root.join("target/images/Image");
    assert_eq!(kernel(built), kernel(images().kernel()), "the call needed another kernel");

    for (number, error) in [
        ("0xc700_0201", "error...SEALING_KEY and REM_IS_USED have the same number"),
        ("0xc700_0210", "error...GRANULE_DELEGATE_RANGE and REM_IS_USED have the same number"),
        ("0xc700_0300", "error...the number of REM_IS_USED is outside the range"),
    ] {
        let [right, wrong] = [NUMBER, number].map(|number| format!("REM_IS_USED = {number}"));
        copy.edit(DECLARATIONS, |text| text.replace(&right, &wrong));
        copy.run(COMPILE, &[error]);
        copy.edit(DECLARATIONS, |text| text.replace(&wrong, &right));
    }
}
