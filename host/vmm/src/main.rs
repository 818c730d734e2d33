//! The `redoubt-vmm` program.

use std::process::ExitCode;

use redoubt_vmm::ending::Ending;
#[cfg(target_arch = "aarch64")]
use redoubt_vmm::machine::run;
use redoubt_vmm::options::Options;
use redoubt_vmm::parent;

fn main() -> ExitCode {
    let ending = match Options::parse(std::env::args_os().skip(1)) {
        Ok(options) => {
            parent::exit_with_it().and_then(|()| run(&options)).unwrap_or_else(Ending::Failed)
        }
        Err(error) => Ending::Usage(error),
    };
    if !matches!(ending, Ending::PoweredOff) {
        eprintln!("{ending}");
    }
    ending.status().into()
}

#[cfg(not(target_arch = "aarch64"))]
fn run(_: &Options) -> anyhow::Result<Ending> {
    anyhow::bail!("the VMM needs an arm64 host")
}
