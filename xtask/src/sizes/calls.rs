//! The deepest that a program's stack can get, from its disassembly.
//!
//! A function's frame is all that its instructions take from the stack pointer, on whatever path.
//! A call through a pointer may reach any function whose address the program holds. Functions that
//! can call each other in a cycle all count, each of them once.

use std::collections::{BTreeMap, BTreeSet};

type Address = u64;

/// A program's functions, by their addresses.
pub struct CallGraph(BTreeMap<Address, Function>);

#[derive(Default)]
struct Function {
    name: String,
    frame: u64,
    /// Where it branches to. [`CallGraph::new`] makes these the starts of other functions.
    targets: BTreeSet<Address>,
    calls_a_pointer: bool,
    /// What it computes with `adr`, or might with `adrp` and `add`.
    addresses: BTreeSet<Address>,
    pages: BTreeSet<Address>,
    offsets: BTreeSet<u64>,
}

impl CallGraph {
    /// Reads `objdump`'s `code`, and the pointers in the `image`. The functions whose names end in
    /// one of `starts` begin on a stack of their own, so no call through a pointer leads there.
    pub fn new(code: &str, image: &[u8], starts: &[&str]) -> Self {
        let mut functions = parse(code);
        let words = image.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
        let mut pointers: BTreeSet<_> = words.collect();
        for Function { addresses, pages, offsets, .. } in functions.values() {
            pointers.extend(addresses);
            pointers.extend(pages.iter().flat_map(|page| offsets.iter().map(move |at| page + at)));
        }
        // The first instruction is where a CPU starts, and its address is also that of the image.
        pointers.remove(functions.keys().next().unwrap_or(&0));
        let is_start = |function: &Function| starts.iter().any(|end| function.name.ends_with(end));
        pointers.retain(|address| functions.get(address).is_some_and(|found| !is_start(found)));

        let entries: BTreeSet<_> = functions.keys().copied().collect();
        for function in functions.values_mut() {
            let holder = |&target: &Address| entries.range(..=target).next_back().copied();
            function.targets = function.targets.iter().filter_map(holder).collect();
            function.targets.extend(pointers.iter().filter(|_| function.calls_a_pointer));
        }
        Self(functions)
    }

    /// The most stack that a function whose name ends in `start` can take, if there is one.
    pub fn depth(&self, start: &str) -> Option<u64> {
        let reach: BTreeMap<_, _> = self.0.keys().map(|&from| (from, self.reach(from))).collect();
        // A function reaches more than any that it calls outside its own cycle, so those come first.
        let mut order: Vec<_> = self.0.keys().copied().collect();
        order.sort_by_key(|function| reach[function].len());
        let mut depths = BTreeMap::new();
        for function in order {
            let (cycle, below): (Vec<_>, Vec<_>) =
                reach[&function].iter().partition(|other| reach[*other].contains(&function));
            let frames: u64 = cycle.iter().map(|member| self.0[member].frame).sum();
            let deepest = below.iter().map(|callee: &Address| depths[callee]).max();
            depths.insert(function, frames + deepest.unwrap_or(0));
        }
        let starts = self.0.iter().filter(|(_, function)| function.name.ends_with(start));
        starts.map(|(address, _)| depths[address]).max()
    }

    /// A function, and all that can run before it returns.
    fn reach(&self, from: Address) -> BTreeSet<Address> {
        let (mut reached, mut waiting) = (BTreeSet::new(), vec![from]);
        while let Some(function) = waiting.pop() {
            if reached.insert(function) {
                waiting.extend(&self.0[&function].targets);
            }
        }
        reached
    }
}

fn parse(code: &str) -> BTreeMap<Address, Function> {
    let mut functions = BTreeMap::new();
    let mut previous = "";
    for line in code.lines() {
        if let Some((address, name)) =
            line.strip_suffix(">:").and_then(|line| line.split_once(" <"))
        {
            let function = Function { name: name.to_owned(), ..Function::default() };
            functions.extend(hex(address).map(|address| (address, function)));
        } else if let Some(((_, instruction), mut last)) =
            line.split_once(":\t").zip(functions.last_entry())
        {
            last.get_mut().read(instruction, previous);
            previous = instruction;
        }
    }
    functions
}

impl Function {
    fn read(&mut self, instruction: &str, previous: &str) {
        let (mnemonic, operands) = instruction.split_once('\t').unwrap_or((instruction, ""));
        let label = || hex(operands.split_once(" <")?.0.rsplit(' ').next()?);
        let operands: Vec<_> = operands.split(", ").collect();
        match (mnemonic.split('.').next().unwrap_or_default(), &operands[..]) {
            ("b" | "bl" | "cbz" | "cbnz" | "tbz" | "tbnz", _) => self.targets.extend(label()),
            // A table of jumps within the function ends in an addition.
            ("br", [to]) if previous.starts_with(&format!("add\t{to}, {to}, x")) => {}
            ("br" | "blr", _) => self.calls_a_pointer = true,
            ("adr", _) => self.addresses.extend(label()),
            ("adrp", _) => self.pages.extend(label()),
            ("add", [_, _, offset]) => self.offsets.extend(immediate(offset)),
            // A loop probes a large frame, down to an end that is first put in another register.
            ("sub", [_, "sp", size]) => self.frame += immediate(size).unwrap_or(0),
            ("sub", [_, "sp", size, "lsl #12"]) => self.frame += immediate(size).unwrap_or(0) << 12,
            ("and", ["sp", _, mask]) => self.frame += immediate(mask).map_or(0, |mask| !mask),
            (_, [.., "[sp", push]) => {
                let size = push.strip_prefix("#-").and_then(|size| size.strip_suffix("]!"));
                self.frame += size.and_then(|size| size.parse().ok()).unwrap_or(0);
            }
            _ => {}
        }
    }
}

fn hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16).ok()
}

fn immediate(operand: &str) -> Option<u64> {
    hex(operand.strip_prefix("#0x")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The depth of `a`, where the functions `a`, `b` and so on are at 0x100, 0x200 and so on.
    fn depth(functions: &[&str], pointers: &[u64]) -> u64 {
        let mut code = String::new();
        for ((name, body), number) in ('a'..).zip(functions).zip(1..) {
            code += &format!("{:016x} <{name}>:\n", number << 8);
            code.extend(
                body.split("; ").map(|line| format!(" 0:\t{}\n", line.replacen(' ', "\t", 1))),
            );
        }
        let image: Vec<_> = pointers.iter().flat_map(|pointer| pointer.to_le_bytes()).collect();
        CallGraph::new(&code, &image, &["a"]).depth("a").unwrap()
    }

    #[test]
    fn every_way_to_take_stack_counts() {
        let pushes =
            "stp x29, x30, [sp, #-32]!; str x1, [sp, #-16]!; str x1, [sp, #8]; ldr x1, [sp], #16";
        assert_eq!(depth(&[pushes], &[]), 48);
        let large = "sub x9, sp, #0x5, lsl #12; sub sp, sp, #0x1, lsl #12; sub sp, sp, #0x20";
        assert_eq!(depth(&[large], &[]), 0x6020);
        assert_eq!(depth(&["sub x9, sp, #0x80; and sp, x9, #0xffffffffffffffc0"], &[]), 0xbf);
    }

    #[test]
    fn the_deepest_call_counts_and_a_cycle_counts_once() {
        let (small, large) = ("sub sp, sp, #0x10", "sub sp, sp, #0x100");
        let both = "sub sp, sp, #0x1; bl 200 <b>; tbz w0, #3, 304 <c+0x4>";
        assert_eq!(depth(&[both, small, large], &[]), 0x101);
        let back = "sub sp, sp, #0x10; b.ne 100 <a>  // b.any";
        assert_eq!(depth(&[both, back, large], &[]), 0x111);
    }

    #[test]
    fn a_call_through_a_pointer_reaches_what_is_pointed_to() {
        let with = |code: &str, pointers| depth(&[code, "sub sp, sp, #0x10"], pointers);
        assert_eq!(with("blr x1", &[]), 0);
        assert_eq!(with("blr x1", &[0x200]), 0x10);
        assert_eq!(with("adr x1, 200 <b>; br x1", &[]), 0x10);
        assert_eq!(with("adrp x1, 0 <x>; add x1, x1, #0x200; br x1", &[]), 0x10);
        assert_eq!(with("add x9, x9, x11; br x9", &[0x200]), 0);
    }
}
