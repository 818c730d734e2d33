//! `redoubt completions`.

use anyhow::Result;
use clap::{Args, Command, CommandFactory};
use clap_complete::Shell;
use redoubt_protocol::command::Pipe;

use crate::{args::Cli, stdio};

const HELP: &str = "\
To load them:
  bash, in ~/.bashrc                  source <(redoubt completions bash)
  zsh, in ~/.zshrc after compinit     source <(redoubt completions zsh)
  fish, in config.fish                redoubt completions fish | source";

#[derive(Debug, Args)]
#[command(after_help = HELP)]
pub struct Completions {
    /// The shell
    #[arg(value_parser = ["bash", "zsh", "fish"])]
    shell: String,
}

pub fn completions(args: &Completions) -> Result<u8> {
    let shell: Shell = args.shell.parse().map_err(anyhow::Error::msg)?;
    // The scripts would offer the hidden verbs and options too.
    let all = Cli::command();
    let verbs = all.get_subcommands().filter(|verb| !verb.is_hide_set()).cloned();
    let mut shown = Command::new("redoubt").version(env!("CARGO_PKG_VERSION")).subcommands(verbs);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut shown, "redoubt", &mut script);
    stdio::write(Pipe::Stdout, &script).map(|()| 0)
}
