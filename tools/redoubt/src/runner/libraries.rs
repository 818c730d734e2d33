//! Finding, on this computer, the arm64 libraries that a program loads.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    env,
    fs::File,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use elf::{ElfStream, abi, endian::LittleEndian};
use redoubt_launcher::Addition;

/// The folder in the guest that has them all. Every dynamic loader looks there.
const GUEST_FOLDER: &str = "/lib";
const LINKER_VARIABLE: &str = "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER";
const DEFAULT_LINKER: &str = "aarch64-linux-gnu-gcc";
/// Those of Debian's cross packages, of its multiarch, and of an arm64 computer.
const SYSTEM_FOLDERS: [&str; 4] =
    ["/usr/aarch64-linux-gnu/lib", "/usr/lib/aarch64-linux-gnu", "/usr/lib64", "/usr/lib"];

type Elf = ElfStream<LittleEndian, File>;

/// All that `programs` load, and all that that loads.
pub fn needed_by(programs: &[PathBuf]) -> Result<Vec<Addition>> {
    let (mut found, mut ahead) = (BTreeMap::new(), programs.to_vec());
    while let Some(user) = ahead.pop() {
        let names = open(&user).and_then(|mut elf| names_in(&mut elf));
        for name in names.with_context(|| format!("cannot run {}", user.display()))? {
            let place = Path::new(GUEST_FOLDER).join(&name);
            if let Entry::Vacant(vacant) = found.entry(place) {
                let source = find(&name).with_context(|| {
                    format!(
                        "{} needs the arm64 library {name:?}, which is not on this computer: \
                        name its folder in LD_LIBRARY_PATH, or use --rootfs",
                        user.display()
                    )
                })?;
                ahead.push(source.clone());
                vacant.insert(source);
            }
        }
    }
    Ok(found.into_iter().map(|(destination, source)| Addition { source, destination }).collect())
}

fn open(path: &Path) -> Result<Elf> {
    ensure!(path.is_file(), "it is not a file");
    let elf = Elf::open_stream(File::open(path)?).ok();
    elf.filter(|elf| elf.ehdr.e_machine == abi::EM_AARCH64)
        .context("it is not a program for arm64 Linux: use --target aarch64-unknown-linux-gnu")
}

/// The path of its dynamic loader, and the names of its libraries.
fn names_in(elf: &mut Elf) -> Result<Vec<String>> {
    let mut names = Vec::new();
    if let Some(&section) = elf.section_header_by_name(".interp")? {
        let path = str::from_utf8(elf.section_data(&section)?.0)?;
        names.push(path.trim_end_matches('\0').to_owned());
    }
    let entries = elf.dynamic()?.into_iter().flatten();
    let needed: Vec<_> = entries.filter(|entry| entry.d_tag == abi::DT_NEEDED).collect();
    if let Some(&section) = elf.section_header_by_name(".dynstr")? {
        let strings = elf.section_data_as_strtab(&section)?;
        for entry in needed {
            names.push(strings.get(entry.d_val() as usize)?.to_owned());
        }
    }
    Ok(names)
}

/// Cargo puts the folders of the build's own libraries in `LD_LIBRARY_PATH`.
fn find(name: &str) -> Option<PathBuf> {
    let name = Path::new(name).file_name()?;
    let is_arm64 = |path: &PathBuf| open(path).is_ok();
    let search_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let of_build = env::split_paths(&search_path).map(|folder| folder.join(name)).find(is_arm64);
    let of_linker = || {
        let linker = env::var_os(LINKER_VARIABLE).unwrap_or(DEFAULT_LINKER.into());
        let question = format!("-print-file-name={}", name.to_str()?);
        let answer = Command::new(linker).arg(question).output().ok()?.stdout;
        Some(PathBuf::from(str::from_utf8(&answer).ok()?.trim_end())).filter(is_arm64)
    };
    let of_system =
        || SYSTEM_FOLDERS.iter().map(|folder| Path::new(folder).join(name)).find(is_arm64);
    of_build.or_else(of_linker).or_else(of_system)
}
