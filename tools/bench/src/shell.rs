//! A shell that stays open in a guest or on the host, so that no boot is part of a measurement.

use std::ffi::OsString;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

use crate::Lab;

/// Starts the line that follows a script's output, and gives its status.
const END: &str = "the script ended with status ";

/// A `redoubt run -- sh`. It ends with its input, so also when this process is killed.
pub struct Shell {
    process: Child,
    output: BufReader<ChildStdout>,
    errors: PathBuf,
}

impl Shell {
    /// Opens a shell called `name` on the lab's machine, where the `options` of `run` say, with
    /// the programs of a set of `workloads`.
    pub fn open(lab: &Lab, name: &str, workloads: &str, options: &[OsString]) -> Result<Self> {
        Self::open_with(lab, name, &[&add(lab, workloads), options].concat())
    }

    /// The same, on a throwaway machine of its own.
    pub fn open_alone(
        lab: &Lab,
        name: &str,
        workloads: &str,
        options: &[OsString],
    ) -> Result<Self> {
        Self::run_on(lab, name, &[&add(lab, workloads), options].concat())
    }

    /// As [`Self::open`], with only what the `options` add.
    pub fn open_with(lab: &Lab, name: &str, options: &[OsString]) -> Result<Self> {
        let machine = ["--machine".into(), lab.scratch("machine").into()];
        Self::run_on(lab, name, &[&machine, options].concat())
    }

    fn run_on(lab: &Lab, name: &str, options: &[OsString]) -> Result<Self> {
        let mut run = lab.run_for(lab.rounds + 1);
        Self::start(run.args(options).args(["--", "sh"]), lab.scratch(name).with_extension("log"))
    }

    fn start(command: &mut Command, errors: PathBuf) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(fs::File::create(&errors)?);
        let mut process = command.spawn().context("cannot start a shell")?;
        let output = BufReader::new(process.stdout.take().context("a shell has no output")?);
        let mut shell = Self { process, output, errors };
        shell.run("true")?;
        Ok(shell)
    }

    /// Runs a script that must succeed, and returns all that it printed.
    pub fn run(&mut self, script: &str) -> Result<String> {
        let input = self.process.stdin.as_mut().context("a shell has no input")?;
        // If the shell has gone, so has its output, and its last words say more than this error.
        let _ = writeln!(input, "({script}) </dev/null 2>&1; printf '\\n{END}%s\\n' $?");
        let mut printed = String::new();
        for line in (&mut self.output).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            if let Some(status) = line.strip_prefix(END) {
                ensure!(status == "0", "`{script}` ended with status {status}:\n{printed}");
                return Ok(printed);
            }
            printed.extend([&line, "\n"]);
        }
        self.process.wait()?;
        bail!("the shell ended during `{script}`:\n{printed}{}", fs::read_to_string(&self.errors)?)
    }
}

/// The option that adds the programs of a set of `workloads`.
fn add(lab: &Lab, workloads: &str) -> [OsString; 2] {
    let mut programs = lab.image("workloads").join(workloads).into_os_string();
    // With a bare `/` the folder would go inside the root, and not merge with it.
    programs.push(":/.");
    ["--add".into(), programs]
}

impl Drop for Shell {
    fn drop(&mut self) {
        // Waiting closes the input first.
        let _ = self.process.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_gives_each_scripts_output_and_reports_failures_and_its_own_end() {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", "echo last words >&2; exec sh"]);
        let mut shell = Shell::start(&mut command, folder.path().join("log")).unwrap();
        assert_eq!(shell.run("echo one >&2; cat; printf two").unwrap(), "one\ntwo\n");
        let failure = shell.run("echo why; exit 3").unwrap_err().to_string();
        assert!(failure.contains("status 3:\nwhy"), "{failure}");
        let end = shell.run("kill $$").unwrap_err().to_string();
        assert!(end.contains("the shell ended") && end.ends_with("last words\n"), "{end}");
    }
}
