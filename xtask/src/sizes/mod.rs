//! `cargo xtask build --sizes`: each layer's code, deepest stacks and lines of trusted code.

mod calls;
mod lines;

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use self::calls::CallGraph;
use self::lines::Lines;
use crate::checkout::Checkout;
use crate::parts::{self, Part, STAGES};
use crate::step::Step;
use crate::{files, rust};

/// What a reader calls the [`STAGES`].
const LAYERS: [&str; 3] = ["ROM", "EL3", "RMM"];

/// Each kind of stack: its name, the function that starts on it, and the symbol of its size.
const STACKS: [(&str, &str, &str); 3] = [
    ("CPU", "__main", "__stack_size"),
    ("task", "redoubt_hal::arm::root::task::enter", "__stack_size"),
    ("exception", "halt_on_exception", "__spare_stack_size"),
];

/// Builds the monitor, and prints the report. Tells whether every stack is large enough.
pub fn report(checkout: &Checkout) -> Result<bool> {
    parts::build(checkout, &[Part::Monitor])?;
    let step = checkout.step("sizes", "measuring the monitor")?;
    let mut sizes = row("Layer", ["Code", "Constants", "Variables", "Our lines", "Crates"]);
    let mut stacks = row("Stack", ["Worst case", "Size"]);
    let (mut all_lines, mut all_crates, mut all_fit) = (Lines::default(), BTreeSet::new(), true);

    for (layer, stage) in LAYERS.into_iter().zip(STAGES) {
        let program = rust::BARE_METAL.output(checkout).join(stage);
        let sections = inspect(&step, &program, "size", &["-A"])?;
        let [code, constants, data, zeros] =
            [".text", ".rodata", ".data", ".bss"].map(|name| section_size(&sections, name));
        let lines = Lines::of(&checkout.root, &program)?;
        let crates = foreign_crates(checkout, &step, stage)?;
        sizes += &row(layer, [code, constants, data + zeros, lines.total(), crates.len() as u64]);
        all_lines.add(lines);
        all_crates.extend(crates);

        for (stack, depth, size) in stack_depths(&step, &program)? {
            stacks += &row(&format!("{layer} {stack}"), [depth, size]);
            if depth > size {
                eprintln!("xtask: {layer}'s {stack} stack may overflow");
                all_fit = false;
            }
        }
    }
    let (lines, crates) = (all_lines.total().to_string(), all_crates.len().to_string());
    sizes += &row("Together", ["", "", "", &lines, &crates]);
    let packages = all_lines.by_package().into_iter().map(|(name, lines)| row(&name, [lines]));
    let packages = row("Package", ["Our lines"]) + &packages.collect::<String>();
    println!(
        "{sizes}\n{stacks}\n{packages}\nSizes are in bytes. docs/debugging.md has the methods."
    );
    Ok(all_fit)
}

/// Our lines, and the bytes of code, of all the [`STAGES`] in the folder `built`.
pub fn totals(checkout: &Checkout, step: &Step, built: &Path) -> Result<[u64; 2]> {
    let (mut lines, mut code) = (Lines::default(), 0);
    for program in STAGES.map(|stage| built.join(stage)) {
        lines.add(Lines::of(&checkout.root, &program)?);
        code += section_size(&inspect(step, &program, "size", &["-A"])?, ".text");
    }
    Ok([lines.total(), code])
}

pub fn row<const N: usize>(name: &str, cells: [impl ToString; N]) -> String {
    let mut line = format!("{name:14}");
    for cell in cells {
        let _ = write!(line, "{:>12}", cell.to_string());
    }
    line + "\n"
}

/// What one of binutils' programs says about `program`.
fn inspect(step: &Step, program: &Path, tool: &str, options: &[&str]) -> Result<String> {
    let mut command = Command::new(format!("aarch64-linux-gnu-{tool}"));
    step.read(command.env("LC_ALL", "C").args(options).arg(program))
}

fn section_size(sections: &str, name: &str) -> u64 {
    let row = sections.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    row.and_then(|row| row.split_whitespace().next()?.parse().ok()).unwrap_or(0)
}

/// The stacks that `program` uses: each one's name, the most bytes that it may hold, and its size.
fn stack_depths(step: &Step, program: &Path) -> Result<Vec<(&'static str, u64, u64)>> {
    let code = inspect(step, program, "objdump", &["-d", "--demangle", "--no-show-raw-insn"])?;
    let image = files::read(&program.with_extension("bin"))?;
    let graph = CallGraph::new(&code, &image, &STACKS.map(|(_, start, _)| start));
    let symbols = inspect(step, program, "nm", &[])?;
    let value = |name| {
        let line = symbols.lines().find(|line| line.split(' ').nth(2) == Some(name));
        let value = line.and_then(|line| u64::from_str_radix(line.split(' ').next()?, 16).ok());
        value.with_context(|| format!("{} has no symbol {name}", program.display()))
    };
    let used =
        STACKS.iter().filter_map(|&(name, start, size)| Some((name, graph.depth(start)?, size)));
    used.map(|(name, depth, size)| Ok((name, depth, value(size)?))).collect()
}

/// The crates from elsewhere that are compiled for a stage. Macros and build scripts do not count.
fn foreign_crates(checkout: &Checkout, step: &Step, stage: &str) -> Result<BTreeSet<String>> {
    let mut trees = vec![rust::BARE_METAL.cargo(checkout, "tree", &[stage])?];
    if Some(&stage) == STAGES.last() {
        trees.push(rust::CRYPTO.cargo(checkout, "tree", rust::CRYPTO.packages)?);
    }
    let mut crates = BTreeSet::new();
    for mut tree in trees {
        let list = step.read(tree.args(["--edges=normal,no-proc-macro", "--prefix=none"]))?;
        let foreign = list.lines().filter(|line| !line.starts_with("redoubt-"));
        crates.extend(foreign.map(|line| line.trim_end_matches(" (*)").to_owned()));
    }
    Ok(crates)
}
