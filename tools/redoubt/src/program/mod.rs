//! `redoubt program`. The doc comments are the help.

mod owner;
mod provider;

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use redoubt_image::Draft;
use redoubt_launcher::{Images, Results};

use crate::{
    scope::{self, Scope},
    seal::is_same_file,
};

#[derive(Debug, Subcommand)]
pub enum Program {
    /// As the provider: print a machine's certified key and a new session, for an owner to seal to
    Offer(provider::Offer),
    /// As the owner: encrypt a static aarch64 Linux program and its data for one run on one machine
    #[command(
        override_usage = "redoubt program seal [OPTIONS] --out PACKAGE PROGRAM [ARGUMENTS...]"
    )]
    Seal(owner::Seal),
    /// As the provider: run a package in a realm with no guest kernel
    Run(provider::Run),
    /// As the owner: decrypt results, and end with the program's status
    Open(owner::Open),
    /// As anyone: verify results, and print the processing time that the machine has signed
    Bill(provider::Bill),
}

pub fn enter(verb: Program) -> ! {
    match verb {
        Program::Offer(args) => scope::enter(None, move |scope| provider::offer(scope, &args)),
        Program::Seal(args) => scope::enter(None, move |scope| owner::seal(scope, &args)),
        // The first build of the images must not count against `--timeout`.
        Program::Run(args) => match Images::get() {
            Ok(images) => scope::enter(args.timeout, move |it| provider::run(it, &args, &images)),
            Err(error) => scope::finish(Err(error)),
        },
        Program::Open(args) => scope::enter(None, move |_| owner::open(&args)),
        Program::Bill(args) => scope::enter(None, move |_| provider::bill(&args)),
    }
}

/// The file of `--out`, which is removed however the process ends before it is finished.
struct Output {
    file: File,
    draft: Arc<Mutex<Option<Draft>>>,
}

impl Output {
    /// It must be none of the `inputs`.
    fn begin<'a>(
        scope: &Scope,
        path: &Path,
        inputs: impl IntoIterator<Item = &'a PathBuf>,
    ) -> Result<Self> {
        for input in inputs {
            ensure!(!is_same_file(path, input), "--out would replace {}", input.display());
        }
        let draft = Draft::beside_image(path, 0o666)?;
        let (file, draft) = (draft.file().try_clone()?, Arc::new(Mutex::new(Some(draft))));
        let unfinished = Arc::clone(&draft);
        scope.defer(move || {
            unfinished.lock().unwrap().take();
            Ok(())
        });
        Ok(Self { file, draft })
    }

    fn finish(self) -> Result<()> {
        self.draft.lock().unwrap().take().context("it was interrupted")?.finish_alone()
    }
}

/// Gives `read` the results at `path`, and names them in its errors.
fn with_results<T>(path: &Path, read: impl FnOnce(Results<File>) -> Result<T>) -> Result<T> {
    let results = File::open(path).map_err(Into::into).and_then(Results::new);
    results.and_then(read).with_context(|| format!("cannot use the results {}", path.display()))
}
