//! Runs `redoubt` as a new user would, apart from other tests and from the real user's machine.

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{env, fs};

use redoubt_launcher::{Images, LogStore};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::TempDir;

use crate::kept;

/// Turns a hang into a failure. It is far beyond what a busy computer needs.
const PATIENCE: Duration = Duration::from_secs(600);
/// Places the default machine, and marks every process that a sandbox starts.
const HOME_VARIABLE: &str = "XDG_DATA_HOME";

/// What `cargo xtask test` has built.
pub fn images() -> Images {
    Images::from_env().unwrap()
}

/// A file among the images that only tests use.
pub fn image(name: &str) -> PathBuf {
    images().kernel().with_file_name(name)
}

/// Returns once `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        // Some tests make thousands of runs that take milliseconds.
        thread::sleep((start.elapsed() / 4).min(Duration::from_millis(50)));
    }
}

/// Bytes of every value, in no order that compresses or repeats.
pub fn noise(length: usize) -> Vec<u8> {
    let mut state = 1u64;
    let next = |_| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 56) as u8
    };
    (0..length).map(next).collect()
}

/// A user's home and working directory. Its path has a space and a comma, so every test shows
/// that those do no harm.
pub struct Sandbox {
    home: Arc<TempDir>,
    images: Option<PathBuf>,
    /// Whether every `run` and `start` gets `--encrypt-memory`.
    pub encrypts: bool,
}

impl Sandbox {
    pub fn new() -> Self {
        let home = Arc::new(TempDir::with_prefix("redoubt, test").unwrap());
        Self { home, images: None, encrypts: false }
    }

    /// One whose machines all have the memory-encryption engine.
    pub fn encrypting() -> Self {
        let mut this = Self::new();
        this.encrypts = true;
        this
    }

    /// The same user, with another build.
    pub fn with_images(&self, folder: &Path) -> Self {
        Self { home: self.home.clone(), images: Some(folder.to_owned()), ..*self }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn copy(&self, from: &Path, name: &str) {
        fs::copy(from, self.path(name)).unwrap();
    }

    /// Builds the program whose C and assembly are in `tests/NAME`, as the file `NAME`.
    pub fn compile(&self, name: &str) {
        let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(name)).unwrap();
        let files = files.map(|entry| entry.unwrap().path());
        let mut compile = Command::new("aarch64-linux-gnu-gcc");
        compile.args(["-static", "-Wall", "-Wextra", "-Werror", "-o"]).arg(self.path(name));
        compile.args(files.filter(|file| file.extension().is_some_and(|kind| kind != "h")));
        assert!(compile.status().unwrap().success(), "{compile:?}");
    }

    /// `redoubt` with the words of `line`, and then `rest` as they are.
    pub fn command(&self, line: &str, rest: &[&str]) -> Command {
        let program = env::var_os("REDOUBT_BIN").expect("run the tests with `cargo xtask test`");
        let mut command = Command::new(program);
        let mut words: Vec<_> = line.split_whitespace().collect();
        if self.encrypts && matches!(words[..], ["run" | "start", ..]) {
            words.insert(1, "--encrypt-memory");
        }
        command.args(words).args(rest);
        command.current_dir(self.home.path()).env(HOME_VARIABLE, self.home.path());
        command.envs(self.images.iter().map(|folder| (Images::VARIABLE, folder)));
        command
    }

    /// Starts `redoubt` in a process group of its own, as a shell does.
    pub fn spawn(&self, line: &str, rest: &[&str]) -> Running {
        let mut command = self.command(line, rest);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Under `nohup`, it would otherwise inherit that a hang-up is ignored.
        // SAFETY: the hook makes one async-signal-safe call.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGHUP, libc::SIG_DFL);
                Ok(())
            });
        }
        let mut child = command.process_group(0).spawn().unwrap();
        let stdout = Capture::of(child.stdout.take().unwrap());
        let stderr = Capture::of(child.stderr.take().unwrap());
        Running { line: format!("redoubt {line} {rest:?}"), child, stdout, stderr }
    }

    /// Runs `redoubt` to its end, with no input.
    pub fn redoubt(&self, line: &str, rest: &[&str]) -> Outcome {
        self.spawn(line, rest).finish()
    }

    /// Runs a shell script through `redoubt LINE --`. It must succeed. Returns its output.
    #[track_caller]
    pub fn script(&self, line: &str, script: &str) -> String {
        self.redoubt(line, &["--", "sh", "-ec", script]).success()
    }

    /// The names that `ps` lists.
    pub fn guests(&self) -> Vec<String> {
        let table = self.redoubt("ps", &[]).success();
        let rows = table.lines().skip(1);
        rows.map(|row| row.split_whitespace().next().unwrap().to_owned()).collect()
    }

    /// The logs of the machines that it has booted: their paths below the store, and their content.
    pub fn logs(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let boots = LogStore::new(&self.path("redoubt/logs")).and_then(|store| store.boots());
        let folders = boots.into_iter().flatten().flat_map(|boot| fs::read_dir(boot.path()));
        let read = |path: PathBuf| {
            let name = path.strip_prefix(path.ancestors().nth(2)?).ok()?;
            Some((name.to_owned(), fs::read(&path).ok()?))
        };
        folders.flatten().flatten().filter_map(|entry| read(entry.path())).collect()
    }

    /// The living processes that this sandbox started, however indirectly, and their names.
    fn processes(&self) -> Vec<(Pid, String)> {
        let mark = format!("{HOME_VARIABLE}={}", self.home.path().display());
        let describe = |folder: PathBuf| {
            let id = Pid::from_raw(folder.file_name()?.to_str()?.parse().ok()?)?;
            let environment = fs::read(folder.join("environ")).ok()?;
            let name = fs::read_to_string(folder.join("comm")).ok()?;
            let is_ours =
                environment.split(|&byte| byte == 0).any(|entry| entry == mark.as_bytes());
            is_ours.then_some((id, name))
        };
        fs::read_dir("/proc").unwrap().filter_map(|entry| describe(entry.ok()?.path())).collect()
    }

    /// This sandbox's QEMU processes.
    pub fn emulators(&self) -> Vec<Pid> {
        self.running("qemu")
    }

    /// This sandbox's processes whose names start with `program`.
    pub fn running(&self, program: &str) -> Vec<Pid> {
        let processes = self.processes().into_iter();
        processes.filter(|(_, name)| name.starts_with(program)).map(|(id, _)| id).collect()
    }

    /// Sends `SIGKILL` to all that this sandbox started.
    pub fn kill_everything(&self) {
        for (id, _) in self.processes() {
            let _ = kill_process(id, Signal::KILL);
        }
    }

    #[track_caller]
    pub fn assert_nothing_is_left_running(&self) {
        wait_until("nothing is left running", || self.processes().is_empty());
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if Arc::strong_count(&self.home) == 1 {
            self.kill_everything();
            if thread::panicking() && !self.logs().is_empty() {
                eprintln!("{}", kept::keep(self.logs()));
            }
        }
    }
}

/// All that has come from a pipe or a terminal so far.
pub struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    pub fn of(mut source: impl Read + Send + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let sink = bytes.clone();
        let reader = thread::spawn(move || {
            let mut buffer = [0; 1 << 16];
            while let Ok(length @ 1..) = source.read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..length]);
            }
        });
        Self { bytes, reader }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }

    /// Waits for `text`, and tells whether it came before the end.
    pub fn shows(&self, text: &str) -> bool {
        self.repeats(text, 1)
    }

    fn repeats(&self, text: &str, times: usize) -> bool {
        let has_come = || self.text().matches(text).count() >= times;
        wait_until(&format!("the output has {text:?}"), || self.reader.is_finished() || has_come());
        has_come()
    }

    fn into_bytes(self) -> Vec<u8> {
        wait_until("the output is closed", || self.reader.is_finished());
        self.bytes.lock().unwrap().clone()
    }
}

/// Waits for a process, but not for ever.
pub fn status_of(child: &mut Child) -> ExitStatus {
    wait_until("redoubt ends", || child.try_wait().unwrap().is_some());
    child.wait().unwrap()
}

/// A `redoubt` that has not been waited for.
pub struct Running {
    line: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
}

impl Running {
    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        self.wait_for_repeats(text, 1);
    }

    #[track_caller]
    pub fn wait_for_repeats(&self, text: &str, times: usize) {
        let (line, stdout) = (&self.line, &self.stdout);
        assert!(
            stdout.repeats(text, times),
            "{line} ended without {text:?}:\n{}{}",
            stdout.text(),
            self.stderr.text()
        );
    }

    /// Waits for `text` on its stderr, and returns all of that so far.
    #[track_caller]
    pub fn wait_for_message(&self, text: &str) -> String {
        let (line, stderr) = (&self.line, &self.stderr);
        assert!(stderr.shows(text), "{line} ended without {text:?}:\n{}", stderr.text());
        stderr.text()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Writes a little to its input, which stays open.
    pub fn type_in(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// Writes to its input from another thread, and then closes that.
    pub fn feed(mut self, input: &[u8]) -> Self {
        let (mut stdin, input): (ChildStdin, _) =
            (self.child.stdin.take().unwrap(), input.to_vec());
        thread::spawn(move || stdin.write_all(&input));
        self
    }

    /// Signals its process group, as a terminal does.
    pub fn signal_group(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Signals `redoubt` alone, so that it cannot count on its children getting the signal too.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Closes its input and waits for its end.
    pub fn finish(mut self) -> Outcome {
        drop(self.child.stdin.take());
        let status = status_of(&mut self.child);
        Outcome {
            line: self.line,
            status,
            stdout: self.stdout.into_bytes(),
            stderr: self.stderr.into_bytes(),
        }
    }
}

/// How a `redoubt` ended.
pub struct Outcome {
    line: String,
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Outcome {
    /// Requires this status. Returns stdout.
    #[track_caller]
    pub fn exits(&self, status: i32) -> String {
        assert_eq!(self.status.code(), Some(status), "{self}");
        String::from_utf8_lossy(&self.stdout).into_owned()
    }

    #[track_caller]
    pub fn success(&self) -> String {
        self.exits(0)
    }

    /// Requires Redoubt's own failure, with each of these words in its message.
    #[track_caller]
    pub fn fails_naming(&self, cause: &[&str]) {
        self.exits(125);
        let message = String::from_utf8_lossy(&self.stderr).to_lowercase();
        for word in cause {
            assert!(message.contains(&word.to_lowercase()), "no {word:?} from {self}");
        }
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let end = |bytes: &[u8]| {
            String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(4000)..]).into_owned()
        };
        write!(
            out,
            "{}: {}\nstdout:\n{}\nstderr:\n{}",
            self.line,
            self.status,
            end(&self.stdout),
            end(&self.stderr)
        )
    }
}

/// The number that follows `label` in a report such as /proc/meminfo.
#[track_caller]
pub fn figure(report: &str, label: &str) -> u64 {
    let rest = report.lines().find_map(|line| line.strip_prefix(label));
    let number = rest.and_then(|rest| rest.split_whitespace().next()?.parse().ok());
    number.unwrap_or_else(|| panic!("no figure for {label:?} in:\n{report}"))
}
