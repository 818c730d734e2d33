//! One step of a build: its lock, its log, its progress and the report of its failure.

use std::fs::{File, TryLockError};
use std::io::{self, IsTerminal, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::{files, tether};

/// A step that is over sooner says nothing.
const QUIET: Duration = Duration::from_secs(2);
/// How much of its log a failure shows.
const TAIL_LINES: usize = 40;
const TAIL_BYTES: u64 = 16 * 1024;

/// A running step. Of those with one log, only one runs at a time.
///
/// The lock is on the log itself, which every command inherits as its output. So if xtask is
/// killed, the lock lasts until the last process of its build has gone.
pub struct Step {
    title: String,
    path: PathBuf,
    log: File,
    progress: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Step {
    /// Waits for its turn and starts a new log. `title` reads like "building QEMU".
    pub fn start(title: &str, path: &Path) -> Result<Self> {
        files::make_folder(path.parent().context("a log needs a folder")?)?;
        let log = lock(title, path).with_context(|| format!("cannot lock {}", path.display()))?;
        let (running, ended) = mpsc::channel();
        let (title, path) = (title.to_owned(), path.to_owned());
        let reporter = thread::spawn({
            let (title, path) = (title.clone(), path.clone());
            move || report_progress(&title, &path, &ended)
        });
        let progress = Some((running, reporter));
        Ok(Self { title, path, log, progress })
    }

    /// Runs a command with its output in the log.
    pub fn run(&self, command: &mut Command) -> Result<()> {
        self.execute(command.stdout(self.log.try_clone()?))
    }

    /// Runs a command and returns its standard output.
    pub fn read(&self, command: &mut Command) -> Result<String> {
        let path = self.path.with_extension("out");
        self.execute(command.stdout(File::create(&path)?))?;
        let output = files::read_text(&path)?;
        files::remove(&path)?;
        Ok(output)
    }

    fn execute(&self, command: &mut Command) -> Result<()> {
        let program = command.get_program().display().to_string();
        let arguments: Vec<_> = command.get_args().map(|a| a.to_string_lossy()).collect();
        writeln!(&self.log, "$ {program} {}", arguments.join(" "))?;
        let status = tether::run(command.stderr(self.log.try_clone()?))?;
        if !status.success() {
            bail!(
                "{} failed. Its log ends:\n\n{}\n\n{program} ended with {status}. The whole log is {}",
                self.title,
                tail(&self.path, TAIL_LINES)?,
                self.path.display(),
            );
        }
        Ok(())
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        if let Some((running, reporter)) = self.progress.take() {
            drop(running);
            let _ = reporter.join();
        }
        // A daemon that a command left behind must not keep the lock.
        let _ = self.log.unlock();
    }
}

fn lock(title: &str, path: &Path) -> io::Result<File> {
    let log = File::options().create(true).append(true).open(path)?;
    match log.try_lock() {
        Err(TryLockError::WouldBlock) => {
            eprintln!("{0}: waiting for another {0} that is {title}", program());
            log.lock()?;
        }
        result => result?,
    }
    log.set_len(0)?;
    Ok(log)
}

fn report_progress(title: &str, log: &Path, ended: &mpsc::Receiver<()>) {
    let start = Instant::now();
    let lasts = |time| ended.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
    if !lasts(QUIET) {
        return;
    }
    let program = program();
    eprintln!("{program}: {title}");
    let interval = Duration::from_secs(if io::stderr().is_terminal() { 15 } else { 60 });
    while lasts(interval) {
        let line = tail(log, 1).unwrap_or_default();
        eprintln!("{program}: {title}, {}: {:.72}", clock(start), line.trim());
    }
    eprintln!("{program}: {title} took {}", clock(start));
}

/// The name under which this program reports.
fn program() -> String {
    let path = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    path.file_name().unwrap_or_default().display().to_string()
}

fn clock(start: Instant) -> String {
    let seconds = start.elapsed().as_secs();
    format!("{}:{:02}", seconds / 60, seconds % 60)
}

fn tail(path: &Path, count: usize) -> io::Result<String> {
    let mut file = File::open(path)?;
    let length = file.metadata()?.len();
    file.seek(SeekFrom::Start(length.saturating_sub(TAIL_BYTES)))?;
    let mut bytes = Vec::new();
    file.take(TAIL_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<&str> = text.lines().collect();
    Ok(lines[lines.len().saturating_sub(count)..].join("\n"))
}

#[cfg(test)]
mod tests {
    use std::process::Stdio;

    use super::*;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn a_failure_shows_the_end_of_its_log_and_the_path() {
        let folder = tempfile::tempdir().unwrap();
        let log = folder.path().join("step.log");
        let step = Step::start("counting", &log).unwrap();
        let failure = step.run(&mut shell("seq 9000; echo broken >&2; exit 3"));
        let report = failure.unwrap_err().to_string();
        assert!(report.starts_with("counting failed"), "{report}");
        assert!(report.contains("\n8999\n9000\nbroken\n"), "{report}");
        assert!(!report.contains("\n8900\n"), "{report}");
        assert!(report.ends_with(log.to_str().unwrap()), "{report}");
        assert!(files::read_text(&log).unwrap().contains("\n1\n2\n"));
    }

    #[test]
    fn read_returns_standard_output_alone() {
        let folder = tempfile::tempdir().unwrap();
        let step = Step::start("reading", &folder.path().join("step.log")).unwrap();
        let output = step.read(&mut shell("echo out; echo err >&2"));
        assert_eq!(output.unwrap(), "out\n");
    }

    /// The test runs itself as the xtask to be killed.
    #[test]
    fn a_killed_xtask_ends_its_build_and_keeps_the_lock_until_then() {
        const FOLDER: &str = "XTASK_TEST_VICTIM";
        if let Some(folder) = std::env::var_os(FOLDER) {
            let step = Step::start("sleeping", &Path::new(&folder).join("step.log")).unwrap();
            let script = "trap 'sleep 1; touch ended; exit' TERM; sleep 600 & touch began; wait";
            step.run(shell(script).current_dir(folder)).unwrap();
            return;
        }
        let folder = tempfile::tempdir().unwrap();
        let mut victim = Command::new(std::env::current_exe().unwrap())
            .arg(thread::current().name().unwrap())
            .env(FOLDER, folder.path())
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        while !folder.path().join("began").exists() {
            assert!(victim.try_wait().unwrap().is_none());
            thread::sleep(Duration::from_millis(20));
        }
        victim.kill().unwrap();
        victim.wait().unwrap();
        let _next = Step::start("sleeping", &folder.path().join("step.log")).unwrap();
        assert!(folder.path().join("ended").exists());
    }
}
