//! The backtrace of a monitor that has panicked.
//!
//! The monitor keeps no frame pointers, as they would cost instructions in every call. It logs four
//! registers and the words of its stack that may be addresses. The compiler's unwind tables, in the
//! symbol files, tell which of those are return addresses.

use std::{collections::BTreeMap, iter};

use addr2line::{
    Context, demangle_auto,
    gimli::{
        AArch64, BaseAddresses, CfaRule, Dwarf, EhFrame, EndianSlice, LittleEndian, RegisterRule,
        UnwindContext, UnwindSection,
    },
};

use crate::symbols::{Monitor, Stage};

/// Starts each line of `NAME=VALUE` and `ADDRESS=VALUE` pairs, in hex, that `hal` logs.
const PREFIX: &str = "monitor stack:";
const MOST_FRAMES: usize = 64;

type Lines<'a> = Context<EndianSlice<'a, LittleEndian>>;

/// What the monitor logged of its registers and its stack.
struct Dump<'a>(BTreeMap<&'a str, u64>);

/// A function that is running, or waiting for one that it called.
#[derive(Clone, Copy)]
struct Frame {
    /// The instruction that it is at.
    pc: u64,
    sp: u64,
    fp: Option<u64>,
    lr: Option<u64>,
}

/// The backtrace that follows from the monitor's `log`, as lines. Empty if that has no stack.
pub(crate) fn describe(log: &str, monitor: &Monitor) -> String {
    let dump = Dump::parse(log);
    let Some(first) = dump.innermost() else { return String::new() };
    // After a jump into nothing, only the return address tells whose jump it was.
    let is_running = |stage: &Stage| stage.holds(first.pc);
    let (running, others): (Vec<_>, Vec<_>) = monitor.stages().partition(is_running);
    let caller = others.iter().find(|stage| first.lr.is_some_and(|lr| stage.holds(lr)));
    let Some(stage) = running.first().or(caller) else {
        return "there is no backtrace: no file in `symbols`, beside the firmware, fits it\n"
            .into();
    };

    let lines = lines(stage);
    let frames = iter::successors(Some(first), |frame| frame.caller(stage, &dump));
    let mut text = format!("backtrace of {}:\n", stage.name);
    for (number, Frame { pc, .. }) in frames.take(MOST_FRAMES).enumerate() {
        let calls = calls(stage, lines.as_ref(), pc).join("\n     inlined in ");
        text += &format!("{number:>3}: {pc:#010x} {calls}\n");
    }
    text
}

impl<'a> Dump<'a> {
    fn parse(log: &'a str) -> Self {
        let lines = log.lines().filter_map(|line| line.strip_prefix(PREFIX));
        let pair = |text: &'a str| {
            let (name, value) = text.split_once('=')?;
            Some((name, u64::from_str_radix(value, 16).ok()?))
        };
        Self(lines.flat_map(str::split_whitespace).filter_map(pair).collect())
    }

    fn get(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }

    fn innermost(&self) -> Option<Frame> {
        let (fp, lr) = (self.get("fp"), self.get("lr"));
        Some(Frame { pc: self.get("pc")?, sp: self.get("sp")?, fp, lr })
    }
}

impl Frame {
    fn caller(&self, stage: &Stage, dump: &Dump) -> Option<Self> {
        let (address, tables) = stage.section(".eh_frame")?;
        let (tables, mut context) = (EhFrame::new(tables, LittleEndian), UnwindContext::new());
        let bases = BaseAddresses::default().set_eh_frame(address);
        let row =
            tables.unwind_info_for_address(&bases, &mut context, self.pc, EhFrame::cie_from_offset);
        let (sp, fp, lr) = match row {
            // Assembly has no tables. What of it can fault keeps nothing on the stack.
            Err(_) => (self.sp, self.fp, self.lr),
            Ok(row) => {
                let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else {
                    return None;
                };
                let base = if register == AArch64::X29 { self.fp? } else { self.sp };
                let sp = base.wrapping_add_signed(offset);
                let restore = |register, current| match row.register(register) {
                    Some(RegisterRule::Offset(offset)) => {
                        dump.get(&format!("{:x}", sp.wrapping_add_signed(offset)))
                    }
                    _ => current,
                };
                (sp, restore(AArch64::X29, self.fp), restore(AArch64::X30, self.lr))
            }
        };
        // The call is the instruction before the one that it returns to.
        let pc = lr?.checked_sub(4).filter(|&pc| stage.holds(pc))?;
        Some(Self { pc, sp, fp, lr: None })
    }
}

fn lines(stage: &Stage) -> Option<Lines<'_>> {
    let section = |name| stage.section(name).map_or(&[][..], |(_, content)| content);
    let dwarf = Dwarf::load(|id| Ok::<_, ()>(EndianSlice::new(section(id.name()), LittleEndian)));
    Context::from_dwarf(dwarf.ok()?).ok()
}

/// The function at `pc` with its file and line, and then each that it was inlined into.
fn calls(stage: &Stage, lines: Option<&Lines>, pc: u64) -> Vec<String> {
    let symbol = stage.symbol(pc).filter(|_| stage.holds(pc)).unwrap_or("(not the monitor's code)");
    let symbol = demangle_auto(symbol.into(), None);
    let mut frames = lines.and_then(|lines| lines.find_frames(pc).skip_all_loads().ok());
    let frames: Vec<_> = iter::from_fn(|| frames.as_mut()?.next().ok()?).collect();
    let describe = |(index, frame): (usize, &addr2line::Frame<_>)| {
        // Only the linker has a function's whole path, and it knows none that was inlined.
        let inlined = frame.function.as_ref().filter(|_| index + 1 < frames.len());
        let name = inlined.and_then(|name| name.demangle().ok()).unwrap_or(symbol.clone());
        let place = frame.location.as_ref().and_then(|place| place.file.zip(place.line));
        place.map_or(name.to_string(), |(file, line)| format!("{name} at {file}:{line}"))
    };
    match frames.is_empty() {
        true => vec![symbol.to_string()],
        false => frames.iter().enumerate().map(describe).collect(),
    }
}
