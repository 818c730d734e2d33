//! The command line.

use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::PathBuf;

use lexopt::prelude::*;
use redoubt_layout::{CpuFeatures, Devices, HashAlgorithm, Realm};

/// What the command line asks for.
#[derive(Debug, Default)]
pub struct Options {
    /// A sealed realm's stored plan, which stands for its files and CPUs.
    pub plan: Option<PathBuf>,
    /// An inherited socket on which a realm arrives, in place of a plan.
    pub import: Option<RawFd>,
    /// An encrypted program's package. `kernel` is then its runtime.
    pub package: Option<PathBuf>,
    /// What that program is told is the date, in seconds since 1970.
    pub date: u64,
    /// The kernel's file.
    pub kernel: PathBuf,
    /// The initrd's file.
    pub initrd: Option<PathBuf>,
    /// More kernel arguments.
    pub append: String,
    /// The number of vCPUs.
    pub cpus: u32,
    /// What each vCPU has.
    pub features: CpuFeatures,
    /// The size of RAM, in bytes.
    pub memory: u64,
    /// `None` for an ordinary VM.
    pub realm: Option<Realm>,
    /// Whether the realm will consent to being paged, moved and dumped.
    pub movable: bool,
    /// Whether the console is a virtio device.
    pub virtio_console: bool,
    /// Inherited sockets, each with a disk's server at its other end.
    pub disks: Vec<RawFd>,
    /// The network card's tap interface.
    pub tap: Option<String>,
    /// Where to listen for vsock connections.
    pub vsock: Option<PathBuf>,
    /// Where to connect the second UART.
    pub serial: Option<PathBuf>,
    /// Where to listen for requests to export the realm.
    pub control: Option<PathBuf>,
}

impl Options {
    /// Parses the arguments after the program's name.
    pub fn parse(
        arguments: impl IntoIterator<Item: Into<OsString>>,
    ) -> Result<Self, lexopt::Error> {
        let mut options = Self::default();
        let (mut kernel, mut cpus, mut memory) = (None, None, None);
        let (mut is_realm, mut hash, mut personalization) = (false, None, None);
        let mut parser = lexopt::Parser::from_args(arguments);
        while let Some(argument) = parser.next()? {
            match argument {
                Long("plan") => options.plan = Some(parser.value()?.into()),
                Long("import-fd") => {
                    options.import = Some(options.own_descriptor(parser.value()?.parse()?)?);
                }
                Long("kernel") => kernel = Some(parser.value()?.into()),
                Long("initrd") => options.initrd = Some(parser.value()?.into()),
                Long("append") => options.append = parser.value()?.string()?,
                Long("package") => options.package = Some(parser.value()?.into()),
                Long("date") => options.date = parser.value()?.parse()?,
                Long("cpus") => cpus = Some(parser.value()?.parse()?),
                Long("sve") => options.features.sve = Some(parser.value()?.parse()?),
                Long("pmu") => options.features.pmu = true,
                Long("memory") => memory = Some(parser.value()?.parse()?),
                Long("realm") => is_realm = true,
                Long("movable") => options.movable = true,
                Long("hash") => hash = Some(parser.value()?.parse_with(parse_hash)?),
                Long("personalization") => {
                    personalization = Some(parser.value()?.parse_with(parse_personalization)?);
                }
                Long("virtio-console") => options.virtio_console = true,
                Long("disk-fd") => {
                    let disk = options.own_descriptor(parser.value()?.parse()?)?;
                    options.disks.push(disk);
                }
                Long("tap") => options.tap = Some(parser.value()?.string()?),
                Long("vsock") => options.vsock = Some(parser.value()?.into()),
                Long("serial") => options.serial = Some(parser.value()?.into()),
                Long("control") => options.control = Some(parser.value()?.into()),
                _ => return Err(argument.unexpected()),
            }
        }
        if options.import.is_some() && (options.plan.is_some() || personalization.is_some()) {
            return Err("--import-fd takes the realm from its stream".into());
        }
        options.movable |= options.import.is_some();
        if options.plan.is_some() || options.import.is_some() {
            let has_files =
                kernel.is_some() || options.initrd.is_some() || !options.append.is_empty();
            let has_cpus = cpus.is_some() || options.features != CpuFeatures::default();
            if has_files || has_cpus || hash.is_some() || options.virtio_console {
                let option = if options.plan.is_some() { "--plan" } else { "--import-fd" };
                return Err(
                    format!("{option} fixes the guest's files, CPUs, hash and console").into()
                );
            }
            (kernel, cpus, is_realm) = (Some(PathBuf::new()), Some(0), true);
        }
        if options.package.is_some() {
            let is_linux = options.initrd.is_some() || !options.append.is_empty();
            let has_cpus = cpus.is_some() || options.features != CpuFeatures::default();
            if is_linux || has_cpus || hash.is_some() || options.movable {
                return Err("--package takes a runtime as --kernel, and fixes the rest".into());
            }
            (cpus, is_realm) = (Some(1), true);
        }
        if !is_realm && (hash.is_some() || personalization.is_some() || options.movable) {
            return Err("--hash, --personalization and --movable need --realm".into());
        }
        Ok(Self {
            kernel: kernel.ok_or("--kernel is missing")?,
            cpus: cpus.ok_or("--cpus is missing")?,
            memory: memory.ok_or("--memory is missing")?,
            realm: is_realm.then(|| Realm {
                hash: hash.unwrap_or(HashAlgorithm::Sha256),
                personalization: personalization.unwrap_or([0; 64]),
            }),
            ..options
        })
    }

    /// The virtio devices that the options ask for.
    pub fn devices(&self) -> Devices {
        Devices {
            virtio_console: self.virtio_console,
            vsock: self.vsock.is_some(),
            network: self.tap.is_some(),
            disks: self.disks.len(),
        }
    }

    fn own_descriptor(&self, descriptor: RawFd) -> Result<RawFd, String> {
        let is_taken = self.disks.contains(&descriptor) || self.import == Some(descriptor);
        if descriptor <= libc::STDERR_FILENO || is_taken {
            return Err(format!("{descriptor} is not a descriptor of its own"));
        }
        Ok(descriptor)
    }
}

fn parse_hash(name: &str) -> Result<HashAlgorithm, &'static str> {
    match name {
        "sha256" => Ok(HashAlgorithm::Sha256),
        "sha512" => Ok(HashAlgorithm::Sha512),
        _ => Err("expected sha256 or sha512"),
    }
}

fn parse_personalization(digits: &str) -> Result<[u8; 64], String> {
    let mut value = [0; 64];
    let given = value.get_mut(..digits.len() / 2).ok_or("expected at most 64 bytes")?;
    hex::decode_to_slice(digits, given).map_err(|error| error.to_string())?;
    Ok(value)
}
