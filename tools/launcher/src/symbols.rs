//! Finding the ELF files that have the symbols of what a machine runs.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use elf::{ElfBytes, endian::LittleEndian};

use crate::{Size, input};

const LARGEST_FILE: Size = Size::from_mib(256);
/// The monitor's images: their files' names, and their own.
const STAGES: [(&str, &str); 3] = [("rom", "the ROM"), ("el3", "EL3"), ("rmm", "the RMM")];

/// Where a build leaves the symbols of `layer`: in `symbols`, beside the `image` that holds it.
pub(crate) fn symbols_of(image: &Path, layer: impl AsRef<OsStr>) -> PathBuf {
    image.with_file_name("symbols").join(layer.as_ref()).with_added_extension("elf")
}

/// The monitor that a machine has booted.
pub(crate) struct Monitor {
    firmware: PathBuf,
    flash: Vec<u8>,
}

/// One image of the monitor, with its symbols.
pub(crate) struct Stage {
    pub name: &'static str,
    pub path: PathBuf,
    bytes: Vec<u8>,
}

impl Monitor {
    /// The monitor in `flash`, which was made from the file `firmware`.
    pub fn new(firmware: &Path, flash: Vec<u8>) -> Self {
        Self { firmware: firmware.to_owned(), flash }
    }

    /// The stages whose files hold the very code that is in the flash. Others would mislead: a
    /// machine keeps the ROM that it was made with, and runs on while the monitor is rebuilt.
    pub fn stages(&self) -> impl Iterator<Item = Stage> {
        STAGES.into_iter().filter_map(|(file, name)| {
            let path = symbols_of(&self.firmware, file);
            let bytes = input::read("symbols", &path, LARGEST_FILE).ok()?;
            let stage = Stage { name, path, bytes };
            let (_, code) = stage.section(".text").filter(|(_, code)| !code.is_empty())?;
            self.flash.windows(code.len()).any(|part| part == code).then_some(stage)
        })
    }
}

impl Stage {
    fn elf(&self) -> Option<ElfBytes<'_, LittleEndian>> {
        ElfBytes::minimal_parse(&self.bytes).ok()
    }

    /// The address and the content of a section.
    pub fn section(&self, name: &str) -> Option<(u64, &[u8])> {
        let elf = self.elf()?;
        let header = elf.section_header_by_name(name).ok()??;
        Some((header.sh_addr, elf.section_data(&header).ok()?.0))
    }

    /// Whether `address` is in its code.
    pub fn holds(&self, address: u64) -> bool {
        let code = self.section(".text");
        code.is_some_and(|(start, code)| address.wrapping_sub(start) < code.len() as u64)
    }

    /// The linker's name for the code at `address`.
    pub fn symbol(&self, address: u64) -> Option<&str> {
        let (symbols, names) = self.elf()?.symbol_table().ok()??;
        let before = symbols.iter().filter(|symbol| symbol.st_value <= address);
        let named = before.filter_map(|symbol| {
            // `$x` and `$d` only mark code and data, and `__` starts the linker script's marks.
            let name = names.get(symbol.st_name as usize).ok()?;
            let is_mark = name.is_empty() || name.starts_with('$') || name.starts_with("__");
            (!is_mark).then_some((symbol.st_value, name))
        });
        Some(named.max()?.1)
    }
}
