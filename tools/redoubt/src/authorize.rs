//! `redoubt authorize` and `redoubt retire`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use redoubt_identity::{Enrolment, Hex, Machine};
use redoubt_image::{Image, Lockbox};
use redoubt_launcher::MachineFolder;

use crate::{
    args::{IdentityArgs, MachineChoice},
    machine, stdio,
};

#[derive(Debug, Args)]
pub struct Authorize {
    /// The sealed image, which is changed in place
    image: PathBuf,
    #[command(flatten)]
    machine: Target,
    /// Accept this value of PCR 6. Up to 8 [default: the machine's, after a secure boot]
    #[arg(long, value_name = "HEX", conflicts_with = "remove")]
    pcr6: Vec<Hex<32>>,
    /// Take the machine's lockbox out. Copies of the image keep theirs
    #[arg(long)]
    remove: bool,
    #[command(flatten)]
    identity: IdentityArgs,
}

/// A machine, which need not be on this computer.
#[derive(Debug, Args)]
#[command(about = None, long_about = None)]
pub struct Target {
    /// The machine's folder, or a file from `machine export` [default, except to revoke: the
    /// default machine]
    #[arg(long, value_name = "DIR|FILE")]
    machine: Option<PathBuf>,
    /// Its serial number in place of that, to remove or revoke a machine that is gone
    #[arg(long, value_name = "HEX", conflicts_with = "machine")]
    serial: Option<Hex<16>>,
}

impl Target {
    /// It makes no machine.
    pub fn serial(&self) -> Result<Hex<16>> {
        let path = match self.serial {
            Some(serial) => return Ok(serial),
            None => self.path()?,
        };
        if is_file(&path) {
            return Enrolment::read(&path)?.serial();
        }
        machine::existing(&path)?.serial()?.parse().map_err(anyhow::Error::msg)
    }

    fn enrolment(&self, identity: &IdentityArgs) -> Result<Enrolment> {
        ensure!(self.serial.is_none(), "a lockbox takes more than --serial: give --machine");
        match self.path()? {
            path if is_file(&path) => Enrolment::read(&path),
            path => machine::open_or_make(Some(&path), identity)?.enrolment(),
        }
    }

    fn path(&self) -> Result<PathBuf> {
        self.machine.clone().map_or_else(Machine::default_path, Ok)
    }
}

/// A pipe counts too, and a mistyped file's name must not become a new machine.
fn is_file(path: &Path) -> bool {
    !path.is_dir() && (path.exists() || path.extension().is_some_and(|kind| kind == "json"))
}

pub fn authorize(args: &Authorize) -> Result<u8> {
    Image::update(
        &args.image,
        |image| if args.remove { remove(image, args) } else { add(image, args) },
    )?;
    Ok(0)
}

fn add(image: &mut Image, args: &Authorize) -> Result<()> {
    let seed = image.seed(&args.identity.owner()?)?;
    let enrolment = args.machine.enrolment(&args.identity)?;
    let vendor = args.identity.vendor_key()?;
    ensure!(
        enrolment.vendor == vendor,
        "another vendor made the machine. To trust that one, name its folder with --vendor"
    );
    let machine = enrolment.check(&vendor).context("the machine cannot be trusted")?;

    let mut pcr6: Vec<_> = args.pcr6.iter().map(|value| value.0).collect();
    if pcr6.is_empty() {
        pcr6.push(machine.pcr6);
    }
    let bytes = redoubt_lockbox::make(&seed, &machine.storage_key, &pcr6)?;
    image.add_lockbox(Lockbox { machine: machine.serial.to_string(), bytes });
    Ok(())
}

/// It takes no key: whoever can write the file could do as much by hand.
fn remove(image: &mut Image, args: &Authorize) -> Result<()> {
    let serial = args.machine.serial()?.to_string();
    ensure!(image.remove_lockbox(&serial), "the image has no lockbox for the machine {serial}");
    Ok(())
}

pub fn retire(choice: &MachineChoice) -> Result<u8> {
    let path = choice.path()?;
    let machine = machine::existing(&path)?;
    let up = || format!("the machine {} is up: stop its guests first", path.display());
    let _claim = MachineFolder::create(&path)?.claim()?.with_context(up)?;
    let serial = machine.serial()?;
    machine.retire()?;
    stdio::note(format_args!("retired the machine {serial} in {}", path.display()))?;
    Ok(0)
}
