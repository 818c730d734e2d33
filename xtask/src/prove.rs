//! `cargo xtask prove`: has Coq check the proofs, and compares the monitor with their model.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use anyhow::{Result, anyhow};

use crate::checkout::Checkout;
use crate::step::Step;
use crate::{files, rust, system, tether};

const CALLS: &str = "1000000";
/// What `Print Assumptions` says of a theorem that has no axiom and nothing admitted under it.
const CLOSED: &str = "Closed under the global context";

/// The folders of `proof` that its Makefile reads, and how the names of their sources end.
const SOURCES: [(&str, &[&str]); 4] = [
    ("", &[".v", "Makefile", "_CoqProject"]),
    ("model", &[".v"]),
    ("lemmas", &[".v"]),
    ("checker", &[".v", ".ml"]),
];

/// Tells whether every theorem stands, and the monitor passes the random tests of `seed`.
pub fn run(checkout: &Checkout, seed: &str) -> Result<bool> {
    system::require(&checkout.cache, &[system::PROOF])?;
    let (checker, tie) = side_by_side(|| checker(checkout), || tie(checkout))?;
    eprintln!("xtask: comparing the monitor with its model, and racing its commands");
    let passes = |command: &mut Command| Ok(tether::run(command)?.success());
    let (agrees, (assumptions, is_serial)) = side_by_side(
        || passes(Command::new(&tie).args(["compare", seed]).arg(checker).arg(CALLS)),
        || Ok((assumptions(checkout)?, passes(Command::new(&tie).args(["race", seed]))?)),
    )?;
    let (table, stands) = judge(&assumptions);
    print!("\n{table}");

    let checks = [("the theorems", stands), ("the comparison", agrees), ("the races", is_serial)];
    let failed: Vec<_> = checks.iter().filter(|check| !check.1).map(|check| check.0).collect();
    if failed.is_empty() {
        eprintln!("xtask: every theorem is proved, and the monitor agrees with its model");
    } else {
        eprintln!("xtask: these checks failed: {}", failed.join(", "));
    }
    Ok(failed.is_empty())
}

fn side_by_side<A, B: Send>(
    first: impl FnOnce() -> Result<A>,
    second: impl FnOnce() -> Result<B> + Send,
) -> Result<(A, B)> {
    thread::scope(|scope| {
        let second = scope.spawn(second);
        Ok((first()?, second.join().map_err(|_| anyhow!("a step panicked"))??))
    })
}

/// Builds the program that holds the extracted model.
pub fn checker(checkout: &Checkout) -> Result<PathBuf> {
    system::require(&checkout.cache, &[system::PROOF])?;
    let step = checkout.step("proof", "extracting the model")?;
    make(&step, &copy(checkout)?, "checker/check")
}

/// Builds the program that holds the monitor, on the fake machine.
fn tie(checkout: &Checkout) -> Result<PathBuf> {
    let step = checkout.step("tie", "building the monitor for this computer")?;
    step.run(rust::native(checkout, "build").args(["--profile=tie", "--package=redoubt-tie"]))?;
    Ok(checkout.target.join("tie/redoubt-tie"))
}

/// Has Coq check every proof, and say what each theorem rests on.
fn assumptions(checkout: &Checkout) -> Result<String> {
    let step = checkout.step("proof", "checking the proofs")?;
    files::read_text(&make(&step, &copy(checkout)?, "assumptions.txt")?)
}

/// Brings the copy of the sources up to date. A file that has not changed keeps its time there, so
/// Coq checks again only what an edit concerns.
fn copy(checkout: &Checkout) -> Result<PathBuf> {
    let (original, copy) = (checkout.root.join("proof"), checkout.target.join("proof"));
    for (folder, endings) in SOURCES {
        for ending in endings {
            for path in files::list(&original.join(folder), ending)? {
                files::write(&copy.join(path.strip_prefix(&original)?), files::read(&path)?)?;
            }
        }
        // No proof may go on using a file that is gone.
        for compiled in files::list(&copy.join(folder), ".vo")? {
            if !original.join(compiled.strip_prefix(&copy)?).with_extension("v").exists() {
                files::remove(&compiled.with_extension("v"))?;
                files::remove(&compiled)?;
            }
        }
    }
    Ok(copy)
}

fn make(step: &Step, folder: &Path, goal: &str) -> Result<PathBuf> {
    step.run(Command::new("make").arg(crate::jobs()?).arg(goal).current_dir(folder))?;
    Ok(folder.join(goal))
}

/// Makes a table of `assumptions.txt`, and tells whether it has theorems and all are closed.
fn judge(assumptions: &str) -> (String, bool) {
    let theorems = assumptions.split("Theorem ").filter_map(|text| text.split_once('\n'));
    let theorems: Vec<_> = theorems.map(|(name, basis)| (name, basis.trim())).collect();
    let table = theorems.iter().map(|(name, basis)| format!("{name:<48}{basis}\n")).collect();
    (table, !theorems.is_empty() && theorems.iter().all(|&(_, basis)| basis == CLOSED))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the Makefile and [`judge`] make of these theorems, in place of the real ones.
    fn verdict(theorems: &str) -> (String, bool) {
        let folder = tempfile::tempdir().unwrap();
        let original = Checkout::open().unwrap().root.join("proof");
        for name in ["Makefile", "_CoqProject"] {
            files::copy(&original.join(name), &folder.path().join(name)).unwrap();
        }
        let sources = [("Theorems.v", theorems), ("Witnesses.v", ""), ("checker/Extract.v", "")];
        for (name, text) in sources {
            files::write(&folder.path().join(name), text).unwrap();
        }
        let step = Step::start("proving", &folder.path().join("log")).unwrap();
        judge(&files::read_text(&make(&step, folder.path(), "assumptions.txt").unwrap()).unwrap())
    }

    #[test]
    fn a_theorem_stands_only_with_no_axiom_and_nothing_admitted_under_it() {
        let sound = "Theorem sound : True. Proof. exact I. Qed.\n";
        let (table, stands) = verdict(sound);
        assert!(stands && table.starts_with("sound ") && table.contains(CLOSED), "{table}");
        for gap in ["Axiom gap : False.", "Lemma gap : False. Admitted."] {
            let (table, stands) =
                verdict(&format!("{sound}{gap}\nTheorem hollow : False. Proof. exact gap. Qed.\n"));
            assert!(!stands && table.contains("gap : False"), "{table}");
        }
        assert!(!judge("").1);
    }
}
