//! What the benchmarks run, and where.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

/// In seconds, for one run or one round. Only a machine that hangs comes near it.
const TIMEOUT: u64 = 600;

/// The built Redoubt, with a vendor, machines and an owner that last as long as this does.
pub struct Lab {
    redoubt: PathBuf,
    images: PathBuf,
    folder: TempDir,
    /// How often each wall-clock figure is measured.
    pub rounds: u32,
    /// A flash image with Arm's firmware.
    pub reference: Option<PathBuf>,
}

impl Lab {
    /// Uses the `redoubt` and the images that xtask names.
    pub fn from_env(rounds: u32, reference: Option<PathBuf>) -> Result<Self> {
        let path = |variable| {
            let value = env::var_os(variable).map(PathBuf::from);
            value.with_context(|| format!("{variable} is not set: use `cargo xtask`"))
        };
        let folder = TempDir::with_prefix("redoubt-bench-").context("cannot make a folder")?;
        let (redoubt, images) = (path("REDOUBT_BIN")?, path("REDOUBT_IMAGES")?);
        Ok(Self { redoubt, images, folder, rounds, reference })
    }

    /// The built image of this name.
    pub(crate) fn image(&self, name: &str) -> PathBuf {
        self.images.join(name)
    }

    /// A path for a file or folder that goes with the lab.
    pub(crate) fn scratch(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `redoubt`, for the lab's own vendor, machine and owner.
    pub(crate) fn redoubt(&self) -> Command {
        let mut command = Command::new(&self.redoubt);
        command.env("XDG_DATA_HOME", self.folder.path()).env_remove("REDOUBT_LOG");
        command
    }

    /// `redoubt run`, for one measurement.
    pub(crate) fn run(&self) -> Command {
        self.run_for(1)
    }

    /// `redoubt run`, for something that stays up for this many rounds.
    pub(crate) fn run_for(&self, rounds: u32) -> Command {
        let mut command = self.redoubt();
        command.args(["run", "--timeout", &(TIMEOUT * u64::from(rounds)).to_string()]);
        command
    }

    /// `redoubt run` of a payload, whose UART gets `input`.
    pub(crate) fn run_payload(&self, image: &str, input: &str) -> Result<Command> {
        let path = self.scratch("input");
        std::fs::write(&path, input)?;
        let mut command = self.run();
        command.arg("--payload").arg(self.image(image)).stdin(File::open(path)?);
        Ok(command)
    }

    /// What a `test` of the bare host prints, which must pass with these `options` of `run`.
    pub(crate) fn pass(&self, test: &str, options: &[&str]) -> Result<String> {
        let output = output(self.run_payload("bare.bin", &format!("{test}\n"))?.args(options))?;
        ensure!(output.ends_with(&format!("PASS {test}\n")), "the bare host failed:\n{output}");
        Ok(output)
    }
}

/// Runs a command that must succeed, and returns its standard output.
pub fn output(command: &mut Command) -> Result<String> {
    let program = Path::new(command.get_program()).display().to_string();
    let Output { status, stdout, stderr } =
        command.output().with_context(|| format!("cannot start {program}"))?;
    let [stdout, stderr] =
        [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let arguments: Vec<_> = command.get_args().map(|word| word.to_string_lossy()).collect();
    ensure!(
        status.success(),
        "{program} {} failed ({status}):\n{stdout}{stderr}",
        arguments.join(" ")
    );
    Ok(stdout)
}

/// The number that follows `label` in a program's output.
pub fn number_after(label: &str, output: &str) -> Result<f64> {
    let number = output.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
    let number = number.and_then(|word| word.parse().ok());
    number.with_context(|| format!("there is no number after `{label}` in:\n{output}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_found_by_its_label_and_its_absence_quotes_the_output() {
        assert_eq!(number_after("Time:", "Running 40 tasks\nTime: 0.25\r\n").unwrap(), 0.25);
        for output in ["Killed", "Time:", "Time: soon 3"] {
            assert!(number_after("Time:", output).unwrap_err().to_string().ends_with(output));
        }
    }
}
