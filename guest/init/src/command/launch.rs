//! Finding and starting a command's program, or saying why that cannot be done.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::libc;
use nix::unistd::{AccessFlags, access, setsid};
use redoubt_protocol::command::{CANNOT_RUN, Command, NOT_FOUND};
use redoubt_protocol::guest::{ENVIRONMENT, OWN_PROGRAMS};

use super::streams::ChildStreams;
use crate::process::Process;

const DEFAULT_ENVIRONMENT: [(&str, &str); 2] =
    [("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"), ("HOME", "/root")];

const WORKING_DIRECTORY: &str = "/";

pub struct Failure {
    pub status: u8,
    pub reason: String,
}

pub fn launch(
    command: &Command,
    [stdin, stdout, stderr]: ChildStreams,
) -> Result<Process, Failure> {
    let mut argv = command.argv.iter().map(|word| OsStr::from_bytes(word));
    let name = argv.next().unwrap_or_default();
    let failure =
        |status, reason: &str| Failure { status, reason: format!("{}: {reason}", name.display()) };

    let environment = environment(command);
    let program = locate(name, &environment[OsStr::new("PATH")])
        .ok_or_else(|| failure(NOT_FOUND, "command not found"))?;
    // Left to itself, `execvp` would give such a file to the shell as a script.
    if elf_machine(&program)
        .is_some_and(|machine| Some(machine) != elf_machine("/proc/self/exe".as_ref()))
    {
        let reason = format!("exec format error: it is not built for {}", std::env::consts::ARCH);
        return Err(failure(CANNOT_RUN, &reason));
    }

    let mut child = std::process::Command::new(program);
    child.arg0(name).args(argv).env_clear().envs(environment).current_dir(WORKING_DIRECTORY);
    child.stdin(stdin).stdout(stdout).stderr(stderr);
    let has_terminal = command.terminal.is_some();
    // SAFETY: the hook makes only async-signal-safe system calls, and does not allocate.
    unsafe { child.pre_exec(move || start_session(has_terminal)) };
    Process::spawn(child).map_err(|error| match error.kind() {
        ErrorKind::NotFound => failure(
            CANNOT_RUN,
            "its interpreter or dynamic loader is missing: add that too, or link it statically",
        ),
        _ => failure(CANNOT_RUN, &error.to_string()),
    })
}

/// The defaults, then what the root file system asks for, then what the command does.
fn environment(command: &Command) -> BTreeMap<OsString, OsString> {
    let owned = |(name, value): (&str, &str)| (name.into(), value.into());
    let mut environment = BTreeMap::<OsString, OsString>::from(DEFAULT_ENVIRONMENT.map(owned));
    let of_root = fs::read_to_string(ENVIRONMENT).unwrap_or_default();
    environment.extend(of_root.split('\0').filter_map(|entry| entry.split_once('=')).map(owned));
    if Path::new(OWN_PROGRAMS).exists() {
        environment.entry("PATH".into()).or_default().push(format!(":{OWN_PROGRAMS}"));
    }
    for (name, value) in &command.environment {
        environment.insert(OsStr::from_bytes(name).into(), OsStr::from_bytes(value).into());
    }
    environment
}

/// Looks `name` up as a shell does, where a file that is not executable is the last resort.
fn locate(name: &OsStr, search_path: &OsStr) -> Option<PathBuf> {
    let here = Path::new(WORKING_DIRECTORY);
    if name.as_bytes().contains(&b'/') {
        return Some(here.join(name)).filter(|path| path.exists());
    }
    std::env::split_paths(search_path)
        .map(|folder| here.join(folder).join(name))
        .filter(|path| path.is_file())
        .min_by_key(|path| access(path, AccessFlags::X_OK).is_err())
}

/// The `e_machine` field, if `path` is an ELF file.
fn elf_machine(path: &Path) -> Option<[u8; 2]> {
    // Opening a pipe or a device could block.
    let mut file = path.is_file().then(|| File::open(path))?.ok()?;
    let mut header = [0; 20];
    file.read_exact(&mut header).ok()?;
    match header {
        [0x7f, b'E', b'L', b'F', .., low, high] => Some([low, high]),
        _ => None,
    }
}

fn start_session(has_terminal: bool) -> io::Result<()> {
    setsid()?;
    if has_terminal {
        // SAFETY: `TIOCSCTTY` takes an integer, not a pointer.
        Errno::result(unsafe { libc::ioctl(libc::STDIN_FILENO, libc::TIOCSCTTY, 0) })?;
    }
    Ok(())
}
